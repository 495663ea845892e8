"""Predictions of a fitted GP, in standardised units, over one or many sets of hyperparameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array

from mthol.arrays import Floats, Inputs, Integers, joined
from mthol.gp.covariance import Covariance
from mthol.gp.latent import with_precision
from mthol.gp.model import GPRows, covariance_of, terms_and_noise
from mthol.gp.prediction import Posterior, Query
from mthol.gp.prior import GPPrior, terms_at
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import checked
from mthol.gp.terms import Term
from mthol.inference.static import Arguments
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import on_host
from mthol.programs import program

Sites = dict[str, Floats]
# Each draw needs a factorisation of its own, so predictions use a share of them.
_DRAWS, _ITERATIVE_DRAWS = 100, 20
# Under PCG, integrating a task's mean out costs a solve. With this many rows it is all but known.
_ROWS_THAT_FIX_A_MEAN = 200
# The draws' factorisations are kept between calls if they take no more than this.
_MOST_KEPT_BYTES = 3e8


@program("new")
def _terms(
    prior: Arguments, sites: Sites, new: int
) -> tuple[tuple[Term, ...], Array, tuple[Term, ...]]:
    """`terms_and_noise`, and the terms with ``new`` tasks."""
    return *terms_and_noise(prior.unpack(), sites), terms_at(prior.unpack(), sites, new)


@program()
@full_precision
def _as_regression(
    fixed: Arguments, covariance: Covariance, mean: Floats, sites: Sites, noise: Floats
) -> tuple[Array, Array, Array]:
    data, prior, solver = fixed.unpack()
    return data.process(solver, covariance, mean, prior).as_regression(data.targets(sites, noise))


class Given(NamedTuple):
    """One latent function under one draw. ``targets`` are ``y``, or its pseudo-targets.

    ``terms`` has one new task.
    """

    sites: Sites
    posterior: Posterior
    loc: Floats
    targets: Floats
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class FittedGP:
    """``draws`` has a first axis of draws. Tasks past theirs came after the fit.

    A new task's mean has the centre 0 and the standard deviation ``mean_spread``. A draw's
    ``noise_ratio``, if it has one, scales each task's noise in predictions but not in the weights.
    """

    data: GPRows
    prior: GPPrior
    solver: Solver
    draws: Sites
    mean_spread: float
    _cache: dict[int, list[Given]] = field(default_factory=dict, repr=False, init=False)

    def __len__(self) -> int:
        return len(self.draws["mean"])

    @property
    def new_mean_scale(self) -> float:
        """What the terms leave out of a new task's mean."""
        return self.mean_spread * self.prior.means

    def sites(self, number: int) -> Sites:
        return {name: values[number] for name, values in self.draws.items()}

    @cached_property
    def _prior(self) -> Arguments:
        return Arguments.of(self.prior)

    @property
    def noise(self) -> Floats:
        """In each draw, each task's standard deviation, and last a new task's."""
        known = self.draws.get("noise", np.ones((len(self), 1)))
        typical = np.exp(np.log(known).mean(-1, keepdims=True))
        num_new = self.prior.num_tasks + 1 - known.shape[-1]
        return np.hstack([known * self.draws.get("noise_ratio", 1.0), typical.repeat(num_new, -1)])

    def prior_covariance(self, number: int) -> Covariance:
        terms, noise, _ = _terms(self._prior, self.sites(number), 1)
        return covariance_of(self.data, terms, np.asarray(noise))

    @cached_property
    def _solver(self) -> Solver:
        return self.solver.for_prediction(self.prior_covariance(0))

    def given(self, number: int) -> list[Given]:
        """Condition each latent function on the data, with the tasks' means integrated out."""
        if number in self._cache:
            return self._cache[number]
        prior, solver, sites = self.prior, self._solver, self.sites(number)
        data, fitted = self.data.padded_for(solver), len(sites["mean"])
        terms, noise, wider = _terms(self._prior, sites, 1)
        covariance = covariance_of(data, terms, np.asarray(noise))
        center = data.each(np.zeros(prior.num_tasks) + prior.mean)
        mean = np.concatenate([sites["mean"], center[fitted:]])
        covariances, targets = [covariance], data.y
        if not data.likelihood.is_conjugate:
            whole, loc = covariance, mean
            if solver.is_dense and not prior.integrate_means:
                with_means = Arguments.of(prior._replace(integrate_means=True))
                whole = whole._replace(terms=_terms(with_means, sites, 1)[0], grid=None)
                loc = np.asarray(center)
            given = Arguments.of((data, prior, solver)), whole, loc, sites, self.noise[number]
            targets, precision, status = jax.device_get(_as_regression(*given))
            each = checked(precision, status).reshape(len(precision), -1).T
            covariances = [with_precision(covariance, own) for own in each]
        uncertain = np.full(prior.num_tasks, not prior.integrate_means)
        if solver.is_stochastic:
            uncertain[:fitted] &= np.bincount(data.task)[:fitted] < _ROWS_THAT_FIX_A_MEAN
        locs = np.where(uncertain, prior.mean, mean.reshape(len(mean), -1).T)
        chosen = np.arange(prior.num_tasks)[:, None] == np.flatnonzero(uncertain)
        effects, found = chosen * np.reshape(prior.mean_scale, (-1, 1)).astype(float), []
        columns = np.asarray(targets).reshape(len(data.y), -1).T
        for own, loc, y in zip(covariances, locs, columns, strict=True):
            posterior = Posterior.of(solver, own, y - loc[data.task], effects)
            found.append(Given(sites, posterior, loc, y, wider))
        if len(self) == 1 or 8 * len(self) * len(data.y) ** 2 < _MOST_KEPT_BYTES:
            self._cache[number] = found
        return found

    def chosen(self) -> Integers:
        """The draws that predictions use."""
        iterative = len(self) > 1 and self._solver.is_stochastic
        return spaced(len(self), _ITERATIVE_DRAWS if iterative else _DRAWS)

    def queries(
        self, X: Inputs, task: Integers, numbers: Integers, joint: bool
    ) -> Iterator[tuple[Posterior, Query, Floats]]:
        """For each draw and latent function: the GP, the rows as it sees them, and their means."""
        m, new, rows = self.prior.num_tasks, task < 0, on_host(X)
        index = task.copy()
        index[new] = m + (np.unique(task[new], return_inverse=True)[1] if joint else 0)
        count = max(1, int(index.max()) + 1 - m)
        for number in numbers:
            for sites, posterior, loc, _, terms in self.given(int(number)):
                effects = np.pad(posterior.effects, ((0, count), (0, 0)))
                terms = terms if count == 1 else _terms(self._prior, sites, count)[2]
                yield (
                    posterior,
                    Query(rows, cast(Array, index), terms, cast(Array, effects)),
                    np.pad(loc, (0, count))[index],
                )

    def _arranged(self, values: list[Floats]) -> Floats:
        """From ``(k, rows)`` arrays in the order of `queries`, to ``(draws * k, rows, ...)``."""
        width = max(self.data.likelihood.shape, default=1)
        return joined([np.concatenate(values[j::width]) for j in range(width)])

    def _noises(self, numbers: Integers, task: Integers) -> Floats:
        return self.noise[numbers[:, None], np.maximum(task, -1)]

    def latent(self, X: Inputs, task: Integers, numbers: Integers, spread: bool = True) -> Latent:
        means, variances = [], []
        for posterior, query, loc in self.queries(X, task, numbers, False):
            mean, variance = jax.device_get(posterior.moments(query, spread))
            variance = variance + (task < 0) * self.new_mean_scale**2 if spread else 0 * loc
            means.append((loc + mean)[None])
            variances.append(variance[None])
        return Latent(self._arranged(means), self._arranged(variances), self._noises(numbers, task))

    def covariance(self, X: Inputs, task: Integers) -> Floats:
        """The covariance between the rows, of the only latent function."""
        means, total = [], np.zeros((len(task), len(task)))
        for posterior, query, loc in self.queries(X, task, self.chosen(), True):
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
        for posterior, query, loc in self.queries(X, task, numbers, True):
            key = jax.random.key(rng.integers(2**31))
            draws = loc + np.asarray(posterior.sample_at(query, key, each))
            means = self.new_mean_scale * rng.normal(size=(each, len(query.effects)))
            parts.append(draws + (task < 0) * means[:, np.asarray(query.task)])
        kept = spaced(each * len(numbers), count)
        numbers = numbers.repeat(each)[kept]
        return numbers, Latent(
            self._arranged(parts)[kept], np.zeros(()), self._noises(numbers, task)
        )

    def left_out(self, number: int) -> Latent:
        """Each row's latent value given the other rows, under one draw."""
        means, variances = [], []
        for _, posterior, _, targets, _ in self.given(number):
            (error, variance), n = jax.device_get(posterior.left_out()), len(self.data.y)
            means.append((targets - error)[None, :n])
            variances.append(np.maximum(variance - np.asarray(posterior.prior.noise), 0)[None, :n])
        noise = self._noises(np.array([number]), self.data.task)
        return Latent(joined(means), joined(variances), noise)
