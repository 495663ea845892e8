"""From least squares and scales, to the posterior of the Gaussian hierarchy."""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats
from mthol.linear.gaussian.crossed import ROUGH_TOLERANCE, Crossed
from mthol.linear.gaussian.hierarchy import Hierarchy
from mthol.linear.gaussian.least_squares import LeastSquares
from mthol.linear.gaussian.two_level import TwoLevel, stacked
from mthol.linear.problem import Problem


class Scales(NamedTuple):
    """The standard deviations of all the terms."""

    #: ``s_j``: of the population's effects, in the basis of `LeastSquares`; 1 for a flat slope.
    shared: Floats
    #: ``L``: ``(p + 1, q)``, with a row of zeros for a slope that does not vary.
    loadings: Floats
    #: ``r_i``: the size of each task's deviation.
    tasks: Floats
    #: ``τ_g``: of each further grouping's effects.
    groups: Floats
    #: ``σ_i``; empty for a likelihood without noise.
    noise: Floats


class Solved:
    """The posterior ``hierarchy``, with the factors that gave it.

    ``standard`` is the mean of the shared effects and then of the levels', in units of their
    scales. ``explained`` is the share of each one's prior variance that the rows have removed.
    """

    def __init__(self, squares: LeastSquares, scales: Scales) -> None:
        self.squares = squares
        self.scales = scales
        design, y = squares.root[..., :-1], squares.root[..., -1:]
        shared_design = design if squares.basis is None else design @ squares.basis
        self.local_design = design @ scales.loadings * scales.tasks[:, None, None]
        self.two_level = two_level = TwoLevel(shared_design * scales.shared, self.local_design)
        level_scales = np.repeat(scales.groups, np.array(squares.level_counts, int))
        if squares.level_sums is None:
            self.crossed = None
            level_means = np.zeros((0, 1))
            means = two_level.solve(y)
            root, leak = two_level.root, two_level.leak
        else:
            self.crossed = Crossed(two_level, squares.level_sums.scaled(level_scales))
            outside = self.crossed.sums.outside[:, None]
            level_means, means = self.crossed.solve(y, np.zeros_like(outside), outside=outside)
            root, leak = _with_levels(two_level, self.crossed)
        self.standard = np.append(means.shared, level_means)
        self.residual = means.residual[..., 0]
        self.explained = np.maximum(1 - (root**2).sum(1), 0.0)
        self.local_mean = (means.local.mT @ two_level.local.basis)[:, 0]
        sizes = np.append(scales.shared, level_scales)
        self.hierarchy = Hierarchy(
            shared=_on_inputs(squares.basis, sizes * self.standard),
            root=_on_inputs(squares.basis, sizes[:, None] * root),
            loadings=scales.loadings,
            local_scale=scales.tasks[:, None],
            local_mean=self.local_mean,
            local=two_level.local,
            leak=leak,
        )

    @property
    def converged(self) -> bool:
        return self.crossed is None or self.crossed.converged

    def products(self, y: Floats, c: Floats) -> Floats:
        """The cross-products of the targets ``y + G c``, under their inverse covariance.

        That quadratic form is the least penalised sum of squares. ``G`` is as in `Crossed`.
        """
        if self.crossed is None:
            means = self.two_level.solve(y)
            of_levels = np.zeros((y.shape[-1], y.shape[-1]))
        else:
            level_means, means = self.crossed.solve(y, c, ROUGH_TOLERANCE)
            of_levels = level_means.T @ level_means + self.crossed.outside(c - level_means)
        parts = means.shared, stacked(means.local), stacked(means.residual)
        return of_levels + sum(part.T @ part for part in parts)


def _with_levels(two_level: TwoLevel, crossed: Crossed) -> tuple[Floats, Floats]:
    """The two-level model's ``root`` and ``leak``, with further columns for the levels' effects."""
    moved = two_level.solve(crossed.as_targets(crossed.root))
    zeros = np.zeros((len(crossed.root), len(two_level.root)))
    root = np.block([[two_level.root, -moved.shared], [zeros, crossed.root]])
    return root, np.concatenate([two_level.leak, moved.local], axis=-1)


def _on_inputs(basis: Floats | None, values: Floats) -> Floats:
    """Take the leading rows, which are the population's, out of their basis. It works in place."""
    if basis is not None:
        values[: len(basis)] = basis @ values[: len(basis)]
    return values


def solve_with_variances(
    problem: Problem, basis: Floats | None, scales: Scales, y: Floats, precision: Floats
) -> tuple[Solved, Floats]:
    """The posterior given normal pseudo-targets, and the variance of each row's latent value."""
    weight = problem.rows.weight * precision
    squares, level_rows = LeastSquares.with_level_rows(problem, basis, y, weight)
    solved = Solved(squares, scales)
    variances = solved.hierarchy.row_variances(problem.rows)
    crossed = solved.crossed
    if level_rows is None or crossed is None or crossed.factor is not None:
        return solved, variances
    # A cavity divides by 1 less the leverage, so that must be positive and accurate.
    level_scales = scales.groups.repeat(squares.level_counts)
    leverages = crossed.bounded_leverages(weight * variances, level_rows, level_scales)
    return solved, leverages / weight
