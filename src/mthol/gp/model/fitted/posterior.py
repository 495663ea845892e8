"""A GP's latent functions given its rows, standardised, at one or many sets of hyperparameters."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self, cast

import jax
import numpy as np
from jax import Array

from mthol.arrays import Floats, Integers, SiteValues, chunks, joined
from mthol.fitted.posterior import Posterior
from mthol.fitted.unseen import UnseenEffects
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import TermCovariance
from mthol.gp.distribution.conditional import Conditional, Query
from mthol.gp.distribution.latent import with_precision
from mthol.gp.model.data import GPData
from mthol.gp.model.fitted.backtest import Backtest
from mthol.gp.model.term_list import GPTerms
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import checked
from mthol.inference import progress
from mthol.inference.static import Arguments
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import on_host
from mthol.programs import dense_arithmetic, program
from mthol.rows import Rows

# Each point needs a factorisation or a solve of its own, so predictions use at most this many.
_MOST_POINTS = 100
_MOST_ITERATIVE_POINTS = 20
_POPULATION_POINTS = 32
# A prediction reports its progress after this many rows.
_ROWS_A_REPORT = 4096
# Under PCG, integrating a task's mean out costs a solve. With this many rows it is all but known.
_ROWS_THAT_FIX_A_MEAN = 200
# The points' factorisations are kept between calls if they take no more than this.
_MOST_KEPT_BYTES = 3e8


class _PointCovariances(NamedTuple):
    of_known_tasks: tuple[TermCovariance, ...]
    noise_variances: Array
    with_new_tasks: tuple[TermCovariance, ...]


@program("num_new")
def _covariances(arguments: Arguments, sites: SiteValues, num_new: int) -> _PointCovariances:
    terms = arguments.unpack()
    return _PointCovariances(
        terms.covariances(sites), terms.noise_variances(sites), terms.covariances(sites, num_new)
    )


@program()
@full_precision
def _pseudo_targets(
    arguments: Arguments, covariance: Covariance, mean: Floats, sites: SiteValues, noise: Floats
) -> tuple[Array, Array, Array]:
    """Normal observations that give the approximate posterior, their precisions, and a status."""
    data, solver = arguments.unpack()
    return data.latent_process(solver, covariance, mean).as_regression(data.targets(sites, noise))


class LatentFunction(NamedTuple):
    """One latent function at one point."""

    sites: SiteValues
    conditional: Conditional
    #: Each task's mean, which ``conditional`` leaves out.
    loc: Floats
    #: The standardised ``y``, or its pseudo-targets.
    targets: Floats
    #: The terms' covariances, with one new task.
    covariances: tuple[TermCovariance, ...]


class GPPosterior(Posterior):
    """``draws`` has the hyperparameters along a first axis of points.

    Tasks past those of the draws came after the fit. A "noise_ratio" among the draws scales each
    task's noise in predictions, but not in the weights. A new task's mean has the centre 0 and the
    standard deviation ``new_mean_spread``, unless its line has it.
    """

    def __init__(
        self,
        data: GPData,
        terms: GPTerms,
        solver: Solver,
        draws: SiteValues,
        new_mean_spread: float,
        backtest: Backtest | None = None,
    ) -> None:
        self.data = data
        self.terms = terms
        self.solver = solver
        self.draws = draws
        self.new_mean_spread = 0.0 if terms.means is None else new_mean_spread
        self.backtest = backtest
        self._kept: dict[int, list[LatentFunction]] = {}

    def at(self, draws: SiteValues) -> Self:
        spread = self.new_mean_spread
        return type(self)(self.data, self.terms, self.solver, draws, spread, self.backtest)

    # The points.

    @property
    def num_points(self) -> int:
        return len(self.draws["mean"])

    def points(self, most: int | None = None, spread: bool = True) -> Integers:
        """Any smaller number are among the same ones, whose factorisations may be at hand."""
        is_iterative = self.num_points > 1 and self._working_solver.is_stochastic
        usable = spaced(self.num_points, _MOST_ITERATIVE_POINTS if is_iterative else _MOST_POINTS)
        return usable[spaced(len(usable), most or len(usable))]

    def sites(self, point: int) -> SiteValues:
        return {name: values[point] for name, values in self.draws.items()}

    @property
    def point_noise(self) -> Floats:
        """``(points, m + 1)``: each task's standard deviation, and last a new task's."""
        known = self.draws.get("noise", np.ones((self.num_points, 1)))
        typical = np.exp(np.log(known).mean(-1, keepdims=True))
        num_new = self.terms.num_tasks + 1 - known.shape[-1]
        return np.hstack([known * self.draws.get("noise_ratio", 1.0), typical.repeat(num_new, -1)])

    def noise(self, task: Integers, points: Integers) -> Floats:
        return self.point_noise[points[:, None], np.maximum(task, -1)]

    # Conditioning on the rows.

    @cached_property
    def _terms_as_arguments(self) -> Arguments:
        return Arguments.of(self.terms)

    def prior_covariance(self, point: int) -> Covariance:
        at_point = _covariances(self._terms_as_arguments, self.sites(point), 1)
        return self.data.covariance(at_point.of_known_tasks, np.asarray(at_point.noise_variances))

    @cached_property
    def _working_solver(self) -> Solver:
        return self.solver.for_prediction(self.prior_covariance(0))

    def _as_regressions(
        self, data: GPData, covariance: Covariance, mean: Floats, point: int
    ) -> tuple[Floats, list[Covariance]]:
        """``(functions, rows)`` normal targets, and each function's covariance with their noise."""
        if data.likelihood.is_conjugate:
            return data.rows.y[None], [covariance]
        sites, solver = self.sites(point), self._working_solver
        approximated = covariance
        if solver.is_dense and self.terms.sampled_means is not None:
            # The approximation is better with the means integrated out, and here that is free.
            with_means = _covariances(Arguments.of(self.terms.with_integrated_means()), sites, 1)
            approximated = covariance._replace(terms=with_means.of_known_tasks, grid=None)
            mean = np.asarray(data.for_each_function(self.terms.prior_mean))
        arguments, noise = Arguments.of((data, solver)), self.point_noise[point]
        pseudo = _pseudo_targets(arguments, approximated, mean, sites, noise)
        targets, precision, status = jax.device_get(pseudo)
        precisions = checked(precision, status).reshape(data.num_rows, -1).T
        covariances = [with_precision(covariance, column) for column in precisions]
        return targets.reshape(data.num_rows, -1).T, covariances

    def _mean_effects(self, num_fitted: int) -> Floats:
        """``(m, k)``: times a standard normal vector, the means that are still to be integrated."""
        means = self.terms.sampled_means
        if means is None:
            return np.zeros((self.terms.num_tasks, 0))
        is_uncertain = np.ones(self.terms.num_tasks, bool)
        if self._working_solver.is_stochastic:
            counts = np.bincount(self.data.rows.task)[:num_fitted]
            is_uncertain[:num_fitted] = counts < _ROWS_THAT_FIX_A_MEAN
        chosen = np.arange(len(is_uncertain))[:, None] == np.flatnonzero(is_uncertain)
        return chosen * means.spread[:, None]

    @dense_arithmetic()
    def functions(self, point: int) -> list[LatentFunction]:
        """Each latent function given the rows, with the tasks' means integrated out."""
        if point in self._kept:
            return self._kept[point]
        terms, solver, sites = self.terms, self._working_solver, self.sites(point)
        data = self.data.padded_for(solver)
        at_point = _covariances(self._terms_as_arguments, sites, 1)
        prior = data.covariance(at_point.of_known_tasks, np.asarray(at_point.noise_variances))
        num_fitted = len(sites["mean"])
        of_later_tasks = data.for_each_function(terms.prior_mean)[num_fitted:]
        mean = np.concatenate([sites["mean"], of_later_tasks])
        targets, covariances = self._as_regressions(data, prior, mean, point)
        effects = self._mean_effects(num_fitted)
        locs = np.where(effects.any(1), terms.prior_mean, mean.reshape(len(mean), -1).T)
        functions = []
        for covariance, loc, y in zip(covariances, locs, targets, strict=True):
            residuals = y - loc[data.rows.task]
            conditional = Conditional.of(solver, covariance, residuals, cast(Array, effects))
            functions.append(LatentFunction(sites, conditional, loc, y, at_point.with_new_tasks))
        if self.num_points == 1 or 8 * self.num_points * data.num_rows**2 < _MOST_KEPT_BYTES:
            self._kept[point] = functions
        return functions

    @dense_arithmetic()
    def left_out(self, point: int) -> Latent:
        """Each training row's latent value given the other rows, at one point."""
        num_rows = self.data.num_rows
        means, variances = [], []
        for function in self.functions(point):
            error, error_variance = jax.device_get(function.conditional.left_out())
            noise = np.asarray(function.conditional.prior.noise)
            means.append((function.targets - error)[None, :num_rows])
            variances.append(np.maximum(error_variance - noise, 0)[None, :num_rows])
        noise = self.noise(self.data.rows.task, np.array([point]))
        return Latent(joined(means), joined(variances), noise)

    @dense_arithmetic()
    def backtested(self, time_column: int) -> Backtest | None:
        """At the first point. It needs each row's exact variance, and so a direct solver."""
        if not self._working_solver.is_direct:
            return None
        [function] = self.functions(0)
        residuals = function.targets - function.loc[function.conditional.prior.task]
        time = self.data.rows.X[:, time_column]
        return Backtest.run(function.conditional, residuals, time, time_column)

    # New rows.

    def _widths(self, rows: Rows) -> Floats:
        """The backtest's factor on each row's standard deviation."""
        if self.backtest is None:
            return np.ones(rows.num_rows)
        horizons = self.backtest.horizons_of(rows, self.data.rows)
        return np.sqrt(self.backtest.factor_at(horizons))

    def queries(
        self, rows: Rows, points: Integers, joint: bool
    ) -> Iterator[tuple[Conditional, Query, Floats]]:
        """For each point and latent function: the GP, the rows as it sees them, and their means.

        Unless the rows are wanted ``joint``, one task stands for all the new ones.
        """
        num_known, is_new, X = self.terms.num_tasks, rows.task < 0, on_host(rows.X)
        task = np.where(is_new, num_known, rows.task)
        if joint:
            task[is_new] += np.unique(rows.task[is_new], return_inverse=True)[1]
        num_new = max(1, int(task.max()) + 1 - num_known)
        for point in points:
            for function in self.functions(int(point)):
                covariances = function.covariances
                if num_new > 1:
                    at_point = _covariances(self._terms_as_arguments, function.sites, num_new)
                    covariances = at_point.with_new_tasks
                effects = np.pad(function.conditional.effects, ((0, num_new), (0, 0)))
                query = Query(X, cast(Array, task), covariances, cast(Array, effects))
                yield function.conditional, query, np.pad(function.loc, (0, num_new))[task]

    @property
    def _num_functions(self) -> int:
        return self.data.likelihood.num_functions

    @dense_arithmetic()
    def moments(self, rows: Rows, points: Integers, spread: bool) -> tuple[Floats, Floats]:
        num_queries = len(points) * self._num_functions
        means, variances = np.zeros((2, num_queries, rows.num_rows))
        pieces = chunks(np.arange(rows.num_rows), _ROWS_A_REPORT)
        for number, (conditional, query, loc) in enumerate(self.queries(rows, points, joint=False)):
            for some in pieces:
                piece = query if len(pieces) == 1 else query.take(cast(Array, some))
                mean, variance = jax.device_get(conditional.moments(piece, spread))
                means[number, some] = loc[some] + mean
                variances[number, some] = variance if spread else 0.0
                progress.advance(f"{(number + (some[-1] + 1) / len(loc)) / num_queries:.0%} done")
        variances *= self._widths(rows) ** 2
        shape = len(points), self._num_functions, rows.num_rows
        return means.reshape(shape).mT, variances.reshape(shape).mT

    def joint_draws(self, rows: Rows, points: Integers, rng: np.random.Generator) -> Floats:
        distinct, counts = np.unique(points, return_counts=True)
        draws = np.empty((len(points), rows.num_rows, self._num_functions))
        widths = self._widths(rows)
        for number, (conditional, query, loc) in enumerate(
            self.queries(rows, distinct, joint=True)
        ):
            which, function = divmod(number, self._num_functions)
            # Each point makes equally many, so that one program serves them all.
            key = jax.random.key(rng.integers(2**31))
            drawn = np.asarray(conditional.sample_at(query, key, int(counts.max())))
            if (widths != 1).any():
                mean = np.asarray(conditional.moments(query, False)[0])
                drawn = mean + widths * (drawn - mean)
            draws[points == distinct[which], :, function] = loc + drawn[: counts[which]]
        return draws

    def unseen_effects(self, rows: Rows) -> list[UnseenEffects]:
        """Only a new task's mean. The kernels have all else that is new."""
        spreads = np.full(self.num_points, self.new_mean_spread)
        functions = range(self._num_functions)
        return [UnseenEffects.of_intercepts(function, rows.task, spreads) for function in functions]

    def population_draws(
        self, rows: Rows, twins: Rows, count: int, rng: np.random.Generator
    ) -> tuple[Integers, Floats, Floats]:
        """About ``count`` draws of what the rows share with their ``twins``, and the variance left.

        The twins differ from them only in which new tasks and new levels they are of. The results
        are each draw's point, and two ``(draws, rows, functions)`` arrays.
        """
        points, n = self.points(_POPULATION_POINTS), rows.num_rows
        own_spread = (rows.task < 0) * self.new_mean_spread
        half = max(count // (2 * len(points)), 1)
        draws, variances = np.empty((2, len(points) * self._num_functions, 2 * half, n))
        # Rows in which nothing is new are their own twins.
        both = rows.plus(twins) if (rows.task < 0).any() or (rows.levels < 0).any() else rows
        for number, (conditional, query, loc) in enumerate(self.queries(both, points, joint=True)):
            covariance = np.asarray(conditional.covariance_at(query))
            shared = covariance[:n, -n:]
            variances[number] = (covariance.diagonal()[:n] - shared.diagonal()).clip(0)
            # The centre of the new tasks' means is that of a sample.
            shared = shared + np.outer(own_spread, own_spread) / self.terms.num_tasks
            values, vectors = np.linalg.eigh((shared + shared.T) / 2)
            deviations = rng.normal(size=(half, n)) * np.sqrt(values.clip(0)) @ vectors.T
            mean = loc + np.asarray(conditional.moments(query, False)[0])
            draws[number] = mean[:n] + np.vstack([deviations, -deviations])
        variances += own_spread**2

        def by_draw(values: Floats) -> Floats:
            by_function = values.reshape(len(points), self._num_functions, -1, n)
            return np.moveaxis(by_function, 1, -1).reshape(-1, n, self._num_functions)

        return points.repeat(2 * half), by_draw(draws), by_draw(variances)

    def covariance(self, rows: Rows) -> Floats:
        """Between the rows' values of the only latent function, over all the points."""
        points = self.points()
        means, total = [], np.zeros((rows.num_rows, rows.num_rows))
        for conditional, query, loc in self.queries(rows, points, joint=True):
            means.append(loc + np.asarray(conditional.moments(query, False)[0]))
            total += np.asarray(conditional.covariance_at(query))
        total *= np.outer(self._widths(rows), self._widths(rows))
        deviations = np.array(means) - np.mean(means, axis=0)
        [new_means] = self.unseen_effects(rows)
        return (total + deviations.T @ deviations) / len(points) + new_means.covariance(points)
