"""Predictions of a fitted GP, in standardised units, over one or many sets of hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from mthol.gp import classes, laplace
from mthol.gp.covariance import WithMeans
from mthol.gp.distribution import MultiTaskGP
from mthol.gp.model import (
    GPPrior,
    GPRows,
    as_distribution,
    kernel_from,
    labels_of,
    task_covariance,
)
from mthol.gp.prediction import Posterior, Query
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import checked
from mthol.inference.mixtures import spaced
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import as_rows
from mthol.linear.posterior import Tasks
from mthol.linear.two_level import Floats

# Each draw needs a factorisation of its own, so predictions use a share of them.
_DRAWS, _ITERATIVE_DRAWS = 100, 20
# Under PCG, integrating a task's mean out costs a solve. With this many rows it is all but known.
_ROWS_THAT_FIX_A_MEAN = 200


@partial(jax.jit, static_argnames=("link", "allowed"))
@full_precision
def _as_regression(gp: MultiTaskGP, y: Array, weight: Any, link: str, allowed: bool) -> Any:
    labels = labels_of(GPRows(None, None, y, weight, link=link))
    propagate = classes.propagates(gp.solver, weight is not None, allowed)
    return classes.as_regression(gp.solver, gp.covariance, gp.loc, labels, propagate)


class Given(NamedTuple):
    """The GP under one draw. ``targets`` are ``y``, or the stand-ins for the classes."""

    sites: dict[str, Floats]
    posterior: Posterior
    loc: Floats
    targets: Floats
    weight_terms: Any


@dataclass(frozen=True)
class FittedGP:
    """``draws`` has a first axis of draws. Tasks past theirs came after the fit.

    A new task's mean has the centre 0 and the standard deviation ``new_mean_scale``.
    """

    data: GPRows
    prior: GPPrior
    solver: Solver
    draws: dict[str, Floats]
    new_mean_scale: float
    _cache: dict[int, Given] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def __len__(self) -> int:
        return len(self.draws["mean"])

    def with_rows(self, data: GPRows, prior: GPPrior) -> Self:
        return replace(
            self,
            data=data,
            prior=self.prior._replace(
                num_tasks=prior.num_tasks, mean=prior.mean, mean_scale=prior.mean_scale
            ),
            _cache={},
        )

    def sites(self, number: int) -> dict[str, Floats]:
        return {name: values[number] for name, values in self.draws.items()}

    def task_covariance(self, sites: dict[str, Floats], new: int = 0) -> Floats:
        return task_covariance(sites, self.prior.num_tasks - len(sites["mean"]) + new)

    def noise(self, sites: dict[str, Floats]) -> Floats:
        """Each task's standard deviation, and last a new task's; for one draw or for many."""
        if "noise" not in sites:
            return np.zeros((*sites["mean"].shape[:-1], self.prior.num_tasks + 1))
        known = sites["noise"]
        typical = np.exp(np.log(known).mean(-1, keepdims=True))
        return np.concatenate(
            [known, typical.repeat(self.prior.num_tasks + 1 - known.shape[-1], -1)], -1
        )

    def distribution(self, sites: dict[str, Floats], mean: Floats) -> tuple[MultiTaskGP, Any]:
        kernel, B = kernel_from(self.prior.kernel, sites), self.task_covariance(sites)
        gp, extra = as_distribution(self.data, kernel, B, self.noise(sites)[:-1], mean, self.solver)
        gp.solver = self.solver.for_prediction(gp.covariance)
        return gp, extra

    def given(self, number: int) -> Given:
        """Condition on the data, with the tasks' means integrated out."""
        if number in self._cache:
            return self._cache[number]
        data, prior, sites = self.data, self.prior, self.sites(number)
        fitted = len(sites["mean"])
        mean = np.concatenate([sites["mean"], prior.mean[fitted:]])
        gp, weight_terms = self.distribution(sites, mean)
        covariance, targets = gp.covariance, data.y
        if data.link is not None:
            if gp.solver.is_dense:
                gp.covariance = WithMeans(**vars(covariance), mean_variance=prior.mean_scale**2)
                gp.loc = prior.mean[data.task]
            noise, targets, status = _as_regression(
                gp, data.y, data.weight, data.link, prior.propagate
            )
            covariance = laplace.with_noise(covariance, checked(noise, status))
        uncertain = np.ones(prior.num_tasks, bool)
        if gp.solver.is_stochastic and not prior.integrate_means:
            uncertain[:fitted] = np.bincount(data.task)[:fitted] < _ROWS_THAT_FIX_A_MEAN
        loc, effects = (
            np.where(uncertain, prior.mean, mean),
            np.diag(prior.mean_scale)[:, uncertain],
        )
        posterior = Posterior.of(gp.solver, covariance, targets - loc[data.task], as_rows(effects))
        found = Given(sites, posterior, loc, np.asarray(targets), weight_terms)
        if len(self) == 1:
            self._cache[number] = found
        return found

    def _chosen(self) -> Tasks:
        solver = self.solver
        if len(self) > 1 and solver.is_automatic:
            solver = self.distribution(self.sites(0), self.prior.mean)[0].solver
        return spaced(len(self), _ITERATIVE_DRAWS if solver.is_stochastic else _DRAWS)

    def _queries(
        self, X: Any, task: Tasks, numbers: Tasks, joint: bool
    ) -> Iterator[tuple[Given, Query, Floats]]:
        """For each draw: the GP, the rows as it sees them, and their prior means."""
        m, new, X = self.prior.num_tasks, task < 0, as_rows(X)
        index = task.copy()
        index[new] = m + (np.unique(task[new], return_inverse=True)[1] if joint else 0)
        count = max(1, int(index.max()) + 1 - m)
        for number in numbers:
            given = self.given(int(number))
            effects = np.pad(given.posterior.effects, ((0, count), (0, 0)))
            query = Query(
                X, *jax.device_put((index, self.task_covariance(given.sites, count), effects))
            )
            yield given, query, np.pad(given.loc, (0, count))[index]

    def moments(self, X: Any, task: Tasks, spread: bool = True) -> tuple[Floats, Floats, Floats]:
        """The latent means and variances, and the noise variances: each ``(draws, rows)``."""
        parts = []
        for given, query, loc in self._queries(X, task, self._chosen(), False):
            mean, variance = jax.device_get(given.posterior.moments(query, spread))
            variance = variance + (task < 0) * self.new_mean_scale**2 if spread else 0 * loc
            parts.append((loc + mean, variance, self.noise(given.sites)[np.maximum(task, -1)] ** 2))
        means, variances, noises = np.stack(parts, axis=1)
        return means, variances, noises

    def covariance(self, X: Any, task: Tasks) -> Floats:
        """The latent covariance between the rows."""
        means, total = [], np.zeros((len(task), len(task)))
        for given, query, loc in self._queries(X, task, self._chosen(), True):
            means.append(loc + np.asarray(given.posterior.moments(query, False)[0]))
            total += np.asarray(given.posterior.covariance_at(query))
        spread = np.array(means) - np.mean(means, axis=0)
        same_new_task = (task[:, None] == task) & (task < 0)
        return (total + spread.T @ spread) / len(means) + same_new_task * self.new_mean_scale**2

    def sample(
        self,
        X: Any,
        task: Tasks,
        count: int,
        rng: np.random.Generator,
        numbers: Tasks | None = None,
    ) -> tuple[Floats, Floats]:
        """``(count, rows)`` joint latent draws and their noise variances, in order of the draws."""
        if numbers is None:
            numbers = self._chosen()
            numbers = numbers[spaced(len(numbers), count)]
        each, parts = -(-count // len(numbers)), []
        for given, query, loc in self._queries(X, task, numbers, True):
            key = jax.random.key(rng.integers(2**31))
            draws = loc + np.asarray(given.posterior.sample_at(query, key, each))
            means = self.new_mean_scale * rng.normal(size=(each, len(query.B)))
            draws += (task < 0) * means[:, np.asarray(query.task)]
            noise = self.noise(given.sites)[np.maximum(task, -1)] ** 2
            parts.append((draws, np.broadcast_to(noise, draws.shape)))
        draws, noise = np.concatenate(parts, axis=1)[:, spaced(each * len(numbers), count)]
        return draws, noise

    def latent_left_out(self, number: int) -> tuple[Floats, Floats]:
        """The mean and variance of each row's latent value, given the other rows."""
        given = self.given(number)
        error, variance = jax.device_get(given.posterior.left_out())
        noise = np.asarray(given.posterior.prior.noise)
        return given.targets - error, np.maximum(variance - noise, 0.0)

    def left_out(self, number: int) -> tuple[Floats, Floats, Any]:
        """Each row's prediction from the others: of ``y``, or for classes of the latent value."""
        if self.data.link is not None:
            return *self.latent_left_out(number), 0.0
        given = self.given(number)
        error, variance = jax.device_get(given.posterior.left_out())
        return given.targets - error, variance, np.asarray(given.weight_terms)
