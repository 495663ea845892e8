"""Predictions of a fitted GP, in standardised units, over one or many sets of hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from mthol.approximate.latent import Targets
from mthol.arrays import Floats, Inputs, Integers, joined
from mthol.gp.distribution import MultiTaskGP
from mthol.gp.latent import Process, with_precision
from mthol.gp.model import GPPrior, GPRows, as_distribution, kernel_from, task_covariance
from mthol.gp.prediction import Posterior, Query
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import checked
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import as_floats, as_rows
from mthol.trees import AnyArray

Sites = dict[str, Floats]
# Each draw needs a factorisation of its own, so predictions use a share of them.
_DRAWS, _ITERATIVE_DRAWS = 100, 20
# Under PCG, integrating a task's mean out costs a solve. With this many rows it is all but known.
_ROWS_THAT_FIX_A_MEAN = 200


@jax.jit
@full_precision
def _as_regression(process: Process, targets: Targets) -> tuple[Array, Array, Array]:
    return process.as_regression(targets)


class Given(NamedTuple):
    """One latent function under one draw. ``targets`` are ``y``, or its pseudo-targets."""

    sites: Sites
    posterior: Posterior
    loc: Floats
    targets: Floats


@dataclass(frozen=True)
class FittedGP:
    """``draws`` has a first axis of draws. Tasks past theirs came after the fit.

    A new task's mean has the centre 0 and the standard deviation ``new_mean_scale``.
    """

    data: GPRows
    prior: GPPrior
    solver: Solver
    draws: Sites
    new_mean_scale: float
    _cache: dict[int, list[Given]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.draws["mean"])

    def sites(self, number: int) -> Sites:
        return {name: values[number] for name, values in self.draws.items()}

    def task_covariance(self, sites: Sites, new: int = 0) -> Floats:
        return np.asarray(task_covariance(sites, self.prior.num_tasks - len(sites["mean"]) + new))

    def noise(self, sites: Sites) -> Floats:
        """Each task's standard deviation, and last a new task's; for one draw or for many."""
        known = sites.get("noise", np.ones((*np.shape(sites["shared_scale"]), 1)))
        typical = np.exp(np.log(known).mean(-1, keepdims=True))
        return np.concatenate(
            [known, typical.repeat(self.prior.num_tasks + 1 - known.shape[-1], -1)], -1
        )

    def distribution(self, sites: Sites) -> tuple[MultiTaskGP, AnyArray | float]:
        kernel, B = kernel_from(self.prior.kernel, sites), self.task_covariance(sites)
        gp, extra = as_distribution(self.data, kernel, B, self.noise(sites)[:-1], self.solver)
        gp.solver = self.solver.for_prediction(gp.covariance)
        return gp, extra

    def given(self, number: int) -> list[Given]:
        """Condition each latent function on the data, with the tasks' means integrated out."""
        if number in self._cache:
            return self._cache[number]
        data, prior, sites = self.data, self.prior, self.sites(number)
        (gp, _), fitted = self.distribution(sites), len(sites["mean"])
        center = data.each(prior.mean)
        mean = np.concatenate([sites["mean"], center[fitted:]])
        covariances, targets = [gp.covariance], data.y
        if not data.likelihood.is_conjugate:
            dense = gp.solver.is_dense
            covariance = gp.covariance.with_means(prior.mean_scale**2) if dense else gp.covariance
            process = data.process(gp.solver, covariance, center if dense else mean, prior)
            observed = data.targets(sites, self.noise(sites))
            targets, precision, status = _as_regression(process, observed)
            each = checked(precision, status).reshape(len(precision), -1).T
            covariances = [with_precision(gp.covariance, own) for own in each]
        uncertain = np.ones(prior.num_tasks, bool)
        if gp.solver.is_stochastic and not prior.integrate_means:
            uncertain[:fitted] = np.bincount(data.task)[:fitted] < _ROWS_THAT_FIX_A_MEAN
        locs = np.where(uncertain, prior.mean, mean.reshape(len(mean), -1).T)
        effects, found = as_floats(np.diag(prior.mean_scale)[:, uncertain]), []
        columns = np.asarray(targets).reshape(len(data.y), -1).T
        for covariance, loc, y in zip(covariances, locs, columns, strict=True):
            posterior = Posterior.of(gp.solver, covariance, y - loc[data.task], effects)
            found.append(Given(sites, posterior, loc, y))
        if len(self) == 1:
            self._cache[number] = found
        return found

    def chosen(self) -> Integers:
        """The draws that predictions use."""
        solver = self.solver
        if len(self) > 1 and solver.is_automatic:
            solver = self.distribution(self.sites(0))[0].solver
        return spaced(len(self), _ITERATIVE_DRAWS if solver.is_stochastic else _DRAWS)

    def _queries(
        self, X: Inputs, task: Integers, numbers: Integers, joint: bool
    ) -> Iterator[tuple[Posterior, Query, Floats]]:
        """For each draw and latent function: the GP, the rows as it sees them, and their means."""
        m, new, rows = self.prior.num_tasks, task < 0, as_rows(X)
        index = task.copy()
        index[new] = m + (np.unique(task[new], return_inverse=True)[1] if joint else 0)
        count = max(1, int(index.max()) + 1 - m)
        for number in numbers:
            for sites, posterior, loc, _ in self.given(int(number)):
                effects = np.pad(posterior.effects, ((0, count), (0, 0)))
                parts = jax.device_put((index, self.task_covariance(sites, count), effects))
                yield posterior, Query(rows, *parts), np.pad(loc, (0, count))[index]

    def _arranged(self, values: list[Floats]) -> Floats:
        """From ``(k, rows)`` arrays in the order of `_queries`, to ``(draws * k, rows, ...)``."""
        width = max(self.data.likelihood.shape, default=1)
        return joined([np.concatenate(values[j::width]) for j in range(width)])

    def _noises(self, numbers: Integers, task: Integers) -> Floats:
        return self.noise(self.draws)[numbers[:, None], np.maximum(task, -1)]

    def latent(self, X: Inputs, task: Integers, numbers: Integers, spread: bool = True) -> Latent:
        means, variances = [], []
        for posterior, query, loc in self._queries(X, task, numbers, False):
            mean, variance = jax.device_get(posterior.moments(query, spread))
            variance = variance + (task < 0) * self.new_mean_scale**2 if spread else 0 * loc
            means.append((loc + mean)[None])
            variances.append(variance[None])
        return Latent(self._arranged(means), self._arranged(variances), self._noises(numbers, task))

    def covariance(self, X: Inputs, task: Integers) -> Floats:
        """The covariance between the rows, of the only latent function."""
        means, total = [], np.zeros((len(task), len(task)))
        for posterior, query, loc in self._queries(X, task, self.chosen(), True):
            means.append(loc + np.asarray(posterior.moments(query, False)[0]))
            total += np.asarray(posterior.covariance_at(query))
        spread = np.array(means) - np.mean(means, axis=0)
        same_new_task = (task[:, None] == task) & (task < 0)
        return (total + spread.T @ spread) / len(means) + same_new_task * self.new_mean_scale**2

    def sample(
        self, X: Inputs, task: Integers, numbers: Integers, count: int, rng: np.random.Generator
    ) -> tuple[Integers, Latent]:
        """``count`` joint draws, shared evenly among ``numbers``; and which of them each is of."""
        each, parts = -(-count // len(numbers)), []
        for posterior, query, loc in self._queries(X, task, numbers, True):
            key = jax.random.key(rng.integers(2**31))
            draws = loc + np.asarray(posterior.sample_at(query, key, each))
            means = self.new_mean_scale * rng.normal(size=(each, len(query.B)))
            parts.append(draws + (task < 0) * means[:, np.asarray(query.task)])
        kept = spaced(each * len(numbers), count)
        numbers = numbers.repeat(each)[kept]
        return numbers, Latent(
            self._arranged(parts)[kept], np.zeros(()), self._noises(numbers, task)
        )

    def left_out(self, number: int) -> Latent:
        """Each row's latent value given the other rows, under one draw."""
        means, variances = [], []
        for _, posterior, _, targets in self.given(number):
            error, variance = jax.device_get(posterior.left_out())
            means.append((targets - error)[None])
            variances.append(np.maximum(variance - np.asarray(posterior.prior.noise), 0.0)[None])
        noise = self._noises(np.array([number]), self.data.task)
        return Latent(joined(means), joined(variances), noise)
