"""From least squares and scales, to the posterior of the Gaussian hierarchy."""

from functools import cached_property

import numpy as np

from mthol.arrays import Floats
from mthol.linear.gaussian.crossed import CrossedRemainder
from mthol.linear.gaussian.eliminated import IndependentLevels, RelatedLevels
from mthol.linear.gaussian.factors import Factors, Scales, stacked
from mthol.linear.gaussian.hierarchy import Hierarchy
from mthol.linear.gaussian.least_squares import CrossedSums, LeastSquares
from mthol.linear.gaussian.probed import VARIANCE_ERROR
from mthol.linear.gaussian.remainder import Remainder
from mthol.linear.gaussian.resolution import GroupingPosterior
from mthol.linear.problem import Problem

__all__ = ["Factors", "GroupingPosterior", "Scales", "Solved", "solve_with_variances"]


def _parted(groupings: list[Factors], sums: CrossedSums | None) -> tuple[Factors, list[Factors]]:
    """The eliminated grouping, with loadings for all of ``[X, 1]``; and the others, for theirs."""
    tasks, *further = groupings
    if sums is None:
        return tasks, []
    remaining = [tasks._replace(loadings=tasks.loadings[sums.layout.columns(0)]), *further]
    eliminated = remaining.pop(sums.eliminated)
    loadings = np.zeros((len(tasks.loadings), eliminated.shape[1]))
    loadings[sums.layout.columns(sums.eliminated)] = eliminated.loadings
    return eliminated._replace(loadings=loadings), remaining


def _hierarchy(squares: LeastSquares, scales: Scales, to_predict: bool) -> Hierarchy:
    if scales.centre is not None:
        squares = squares.about(scales.centre)
    sums = squares.crossed
    factors, remaining = _parted(scales.groupings, sums)
    kind = RelatedLevels if factors.relates_levels else IndependentLevels
    eliminated = kind(squares.root, factors)
    rows = eliminated.whiten(stacked(squares.root)[eliminated.kept])
    to_inputs = np.diag(scales.shared) if squares.basis is None else squares.basis * scales.shared
    if sums is None:
        remainder = Remainder(eliminated, rows, to_inputs)
    else:
        remainder = CrossedRemainder(eliminated, rows, to_inputs, sums, remaining, to_predict)
    position = 0 if sums is None else sums.eliminated
    return Hierarchy(scales, squares.level_layout, position, eliminated, remainder)


class Solved:
    """The posterior ``hierarchy``, and what it says of the effects in units of their scales.

    One that is ``to_predict`` spends longer on exact variances, where the levels are many.
    """

    def __init__(self, squares: LeastSquares, scales: Scales, to_predict: bool = False) -> None:
        self.squares = squares
        self.scales = scales
        self.hierarchy = _hierarchy(squares, scales, to_predict)

    @property
    def converged(self) -> bool:
        return self.hierarchy.remainder.converged

    @property
    def standard(self) -> Floats:
        """The mean of the population's standardised effects."""
        return self.hierarchy.standard_means[0][:, 0]

    @property
    def shared_root(self) -> Floats:
        """A square root of their covariance."""
        return self.hierarchy.remainder.shared_root

    @property
    def explained(self) -> Floats:
        """The share of each one's prior variance that the rows have removed."""
        return np.maximum(1 - (self.shared_root**2).sum(1), 0.0)

    @cached_property
    def groupings(self) -> list[GroupingPosterior]:
        """The posterior of each grouping's ``Z``, with the tasks first."""
        hierarchy = self.hierarchy
        mean = hierarchy.standard_means[1][hierarchy.position][..., 0]
        eliminated = hierarchy.eliminated.posterior(mean, hierarchy.remainder)
        posteriors = hierarchy.remainder.posteriors()
        posteriors.insert(hierarchy.position, eliminated)
        return posteriors

    def covariance_times(
        self, shared: Floats, groupings: list[Floats]
    ) -> tuple[Floats, list[Floats]]:
        """As in `Hierarchy`."""
        return self.hierarchy.covariance_times(shared, groupings)

    @property
    def num_resolved(self) -> float:
        """The effective number of effects, which is the sum of all the rows' leverages."""
        of_groupings = sum(np.trace(posterior.resolved_effects) for posterior in self.groupings)
        return float(self.explained.sum() + of_groupings)


def solve_with_variances(
    problem: Problem, basis: Floats | None, scales: Scales, y: Floats, precision: Floats
) -> tuple[Solved, Floats]:
    """The posterior given normal pseudo-targets, and the variance of each row's latent value."""
    weight = problem.rows.weight * precision
    squares = LeastSquares.of(problem, basis, y, weight, scales)
    solved = Solved(squares, scales)
    variances = solved.hierarchy.row_variances(problem.rows)
    if solved.hierarchy.remainder.is_exact:
        return solved, variances
    # A cavity divides by 1 less the leverage, which must stay clear of its sampling error.
    return solved, np.minimum(variances, (1 - VARIANCE_ERROR) / weight)
