"""The rows as normal observations: exactly so, or by expectation propagation.

Either kind gives the posterior at the scales of the moment, and what the rows say of the noise.
"""

from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from mthol.approximate import parameters
from mthol.approximate.latent import Marginals, Targets
from mthol.approximate.propagation import Sites, Sweep
from mthol.arrays import Floats, SiteValues, joined, padded_rows
from mthol.likelihoods.mixtures import Latent
from mthol.linear.gaussian.least_squares import LeastSquares, WeightedRows
from mthol.linear.gaussian.solve import Scales, Solved, solve_with_variances
from mthol.linear.gaussian.task_residuals import TaskResiduals
from mthol.linear.problem import Problem
from mthol.linear.scales.parameter_errors import ParameterErrors, SiteResponse
from mthol.linear.scales.pooling import VarianceScores
from mthol.linear.scales.small_levels import SmallLevels, small_levels
from mthol.linear.scales.tilting import SiteRows
from mthol.linear.terms import LinearTerms
from mthol.programs import program
from mthol.rules import Rules

_SITE_TOLERANCE = 0.01
# In standard errors. The effects and the cut points follow each other slowly.
_PARAMETER_TOLERANCE = 0.02
# Small levels' sites all lag the same way behind their spread, so their errors add up in it.
_SMALL_LEVELS_TOLERANCE = 0.001
# The sites go at most this share of the way to their match, since the variances move with them.
_DAMPING = 0.6
# Of a difference in a likelihood's unconstrained parameter.
_STEP = 1e-3


class PseudoTargets(NamedTuple):
    """A normal observation of each row's latent values, for one copy of the row."""

    y: Floats
    precision: Floats

    def by_function(self) -> list["PseudoTargets"]:
        y = self.y.reshape(len(self.y), -1)
        precision = self.precision.reshape(y.shape)
        return [PseudoTargets(*columns) for columns in zip(y.T, precision.T, strict=True)]


class NormalTargets:
    """Targets that need no approximation. It answers the same questions as `PropagatedTargets`."""

    has_settled = True
    left_out = None

    def __init__(self, problem: Problem, basis: Floats | None) -> None:
        self.problem = problem
        self.basis = basis
        self.free: SiteValues = {}
        self.small_levels: list[SmallLevels] = []
        self.pseudo = PseudoTargets(problem.rows.y, np.ones(problem.rows.num_rows))
        self._solutions: list[Solved] = []

    @cached_property
    def _cells(self) -> WeightedRows:
        """A task's noise scales all its rows alike, so they are compressed once."""
        rows = self.problem.rows
        return WeightedRows.of(self.problem, rows.y, rows.weight).compressed()

    def condition(self, scales: list[Scales]) -> list[Solved]:
        problem, [at] = self.problem, scales
        # The last posterior may be several times as large as the table.
        self._solutions = []
        if problem.rows.has_own_noise:
            precision = problem.rows.weight / problem.sizes(at.noise) ** 2
            squares = LeastSquares.of(problem, self.basis, problem.rows.y, precision, at)
        elif problem.level_counts:
            values, levels = self._cells
            self._rows = WeightedRows(values / at.noise[levels[:, :1]], levels)
            squares = LeastSquares.of_crossed(problem, self.basis, self._rows, at)
        else:
            squares = LeastSquares(problem.statistics.root / at.noise[:, None, None], self.basis)
        self._solutions = [Solved(squares, at)]
        return self._solutions

    def parameter_errors(self, solved: Solved) -> None:
        return None

    def advance(self) -> VarianceScores:
        """The scores of each task's noise: its squared residuals, and their degrees of freedom."""
        problem, [solved] = self.problem, self._solutions
        if not problem.rows.has_own_noise:
            count = problem.per_task(1.0)
            squares, leverages = (
                TaskResiduals.of_crossed(solved, self._rows)
                if problem.level_counts
                else TaskResiduals.of(solved)
            )
            freedom = np.maximum(count - leverages, 0.0)
            return VarianceScores(squares, freedom, freedom**2 / count / 2)
        hierarchy = solved.hierarchy
        rows = problem.rows
        learned = rows.learned_noise(solved.scales.noise[rows.task]) ** 2
        total = problem.sizes(solved.scales.noise) ** 2
        freedom = learned / total * np.maximum(1 - hierarchy.row_variances(rows) / total, 0.0)
        squares = learned * ((rows.y - hierarchy.means(rows)) / total) ** 2
        return VarianceScores(*map(problem.per_task, (squares, freedom, freedom**2 / 2)))


class _Update(NamedTuple):
    """What one sweep of expectation propagation gives."""

    sweep: Sweep
    #: Each row's latent value given the others, under the sites before the sweep.
    cavities: Marginals
    #: The likelihood's next unconstrained parameters.
    free: dict[str, Array]
    #: The log posterior's gradient in the present ones.
    free_gradient: Array
    #: The derivative of each row's log density in its log noise, if it has any.
    noise_gradients: Array | None


@program()
def _first_sites(targets: Targets, free: dict[str, Array]) -> Sites:
    return Sites.first(targets._replace(likelihood=targets.likelihood.at_free(free)))


@program()
def _update(
    targets: Targets, free: dict[str, Array], sweep: Sweep, marginals: Marginals, changes: Array
) -> _Update:
    fixed = targets._replace(likelihood=targets.likelihood.at_free(free))
    mean, variance = sweep.sites.cavities(fixed, marginals)
    gradients = (
        parameters.size_scores(fixed, mean, variance) if fixed.likelihood.has_noise else None
    )
    wanted = Sites.matching(fixed, mean, variance).plus(*changes)
    moved = sweep.towards(wanted, fixed, marginals, _DAMPING)
    improved, free_gradient = parameters.improved(targets, free, mean, variance)
    return _Update(moved, Marginals(mean, variance), improved, free_gradient, gradients)


class PropagatedTargets:
    """Any other targets, from the sites ``start`` if there are any.

    ``free`` has the likelihood's unconstrained parameters. After `condition`, ``pseudo`` has the
    sites, and ``left_out`` each row's latent value given the others. The sites allow for
    ``small_levels`` only if it ``integrates_levels``.
    """

    def __init__(
        self,
        problem: Problem,
        basis: Floats | None,
        start: PseudoTargets | None = None,
        integrates_levels: bool = False,
    ) -> None:
        self.integrates_levels = integrates_levels
        self.small_levels: list[SmallLevels] = []
        self.problem = problem
        self.basis = basis
        self.free = problem.likelihood.start()
        # The compiled programs see the rows padded with some of no weight.
        self._count = problem.rows.num_rows
        self._padded = padded_rows(self._count) % self._count
        self._padded_rows = problem.rows.without_inputs().padded(0.0)
        self._sweep: Sweep | None = None
        if start is not None:
            precision = start.precision[self._padded]
            shift = precision * start.y[self._padded]
            self._sweep = Sweep.start(Sites(*jax.device_put((precision, shift))), _DAMPING)

    def _targets(self, sizes: Floats) -> Targets:
        rows = self._padded_rows
        y, weight, size = jax.device_put((rows.y, rows.weight, sizes[self._padded]))
        return Targets(self.problem.likelihood, y, weight, size, self.problem.origins(rows))

    def _solve(self, scales: list[Scales]) -> tuple[list[Solved], Marginals]:
        """Each latent function's posterior given ``pseudo``, and the padded rows' marginals."""
        solutions, variances = [], []
        for function_scales, pseudo in zip(scales, self.pseudo.by_function(), strict=True):
            solved, variance = solve_with_variances(
                self.problem, self.basis, function_scales, *pseudo
            )
            solutions.append(solved)
            variances.append(variance)
        means = [solved.hierarchy.means(self.problem.rows) for solved in solutions]
        return solutions, Marginals(joined(means)[self._padded], joined(variances)[self._padded])

    def _integrate_levels(self, solved: Solved, marginals: Marginals) -> Floats:
        """Correct the groupings' moments in ``solved``, and give what to add to the next sites."""
        family = self.problem.likelihood.at_free(self.free)
        rows = SiteRows(self.problem, family, self.pseudo.precision, self.pseudo.y, marginals)
        self.small_levels = list(small_levels(rows, solved.scales))
        changes = np.zeros((2, self._count))
        for small in self.small_levels:
            changes += small.site_changes()
            solved.groupings[small.grouping] = small.corrected(solved.groupings[small.grouping])
        return changes[:, self._padded]

    def condition(self, scales: list[Scales]) -> list[Solved]:
        """The posterior of each latent function, under the present sites."""
        self._noise = scales[0].noise
        sizes = self.problem.sizes(self._noise)
        targets = self._targets(sizes)
        if self._sweep is None:
            self._sweep = Sweep.start(_first_sites(targets, self.free), _DAMPING)
        sweep = jax.device_get(self._sweep)
        sites = Sites(*(values[: self._count] for values in sweep.sites))
        self.pseudo = PseudoTargets(np.asarray(sites.pseudo_targets), np.asarray(sites.precision))
        solutions, marginals = self._solve(scales)
        changes = np.zeros((2, *marginals.mean.shape))
        if self.integrates_levels:
            changes = self._integrate_levels(solutions[0], marginals)
        self._update_at = lambda free: jax.device_get(
            _update(targets, free, sweep, marginals, changes)
        )
        self._next = self._update_at(self.free)
        self._conditioned = self.free, marginals
        tolerance = _SMALL_LEVELS_TOLERANCE if self.small_levels else _SITE_TOLERANCE
        self.has_settled = not (self._next.sweep.size > tolerance or self._parameters_are_moving)
        mean, variance = (values[None, : self._count] for values in self._next.cavities)
        self.left_out = Latent(
            self.problem.origins(self.problem.rows) + mean, variance, sizes[None]
        )
        return solutions

    @property
    def _parameters_are_moving(self) -> bool:
        """Their step times their gradient is the square of its length in standard errors."""
        steps = [np.ravel(self._next.free[name] - self.free[name]) for name in sorted(self.free)]
        squared_length = np.concatenate([[], *steps]) @ self._next.free_gradient
        return bool(squared_length > _PARAMETER_TOLERANCE**2)

    def parameter_errors(self, solved: Solved) -> ParameterErrors | None:
        """At the last `condition`, by differences of its update."""
        free, marginals = self._conditioned
        if not free or self.problem.likelihood.shape:
            return None
        free = {name: np.asarray(free[name]) for name in sorted(free)}
        moves, gradients = [], []
        for name, values in free.items():
            for unit in np.eye(values.size):
                update = self._update_at(free | {name: values + _STEP * unit.reshape(values.shape)})
                moves.append((update.sweep.move - self._next.sweep.move)[0, : self._count])
                gradients.append(update.free_gradient - self._next.free_gradient)
        # A `Sweep` has its moves in units of the marginals' spread, for all of a row's copies.
        units = np.sqrt(self.problem.rows.weight * marginals.variance[: self._count])
        response = SiteResponse(
            shifts=np.transpose(moves / units) / _STEP,
            curvature=-np.array(gradients) / _STEP,
            precision=self.pseudo.precision,
            cavity_variance=np.asarray(self._next.cavities.variance[: self._count]),
        )
        return ParameterErrors.of(self.problem, solved, free, response)

    def advance(self) -> VarianceScores | None:
        """Take the next sites and parameters, and give the scores of each task's noise."""
        self._sweep = self._next.sweep
        self.free = self._next.free
        if self._next.noise_gradients is None:
            return None
        problem = self.problem
        learned = problem.rows.learned_noise(self._noise[problem.rows.task]) ** 2
        total = self.left_out.size[0] ** 2
        freedom = learned / (total + self.left_out.variance[0])
        # As for normal targets, the gradient in the log noise is the squares less their freedom.
        squares = freedom + self._next.noise_gradients[: self._count] * learned / total
        return VarianceScores(
            squares=np.maximum(problem.per_task(squares), 0),
            explained=problem.per_task(freedom),
            information=problem.per_task(freedom**2 / 2),
        )


def targets_of(
    problem: Problem, terms: LinearTerms, rules: Rules
) -> NormalTargets | PropagatedTargets:
    family, basis = problem.likelihood, terms.basis
    if family.is_conjugate:
        return NormalTargets(problem, basis)
    # A row with noise bounds its latent value on both sides, so it leaves a level little skew.
    integrates_levels = rules.small_levels and not family.has_noise and not family.shape
    # The shrunk slopes' variances get no such correction, and nothing would hold the scales back.
    integrates_levels &= not len(terms.shrunk.inputs)
    return PropagatedTargets(problem, basis, integrates_levels=integrates_levels)
