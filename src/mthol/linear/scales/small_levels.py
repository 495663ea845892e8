"""What expectation propagation misses in a level whose rows say little.

Each site is matched as if the other rows left a normal cavity. But the rows of a level without
events all cut off the same side of its effect, whose posterior is then skewed, and wider than the
sites make it. So the true likelihoods are integrated along one direction of each level's effects,
given which its rows are taken as independent (Cseke and Heskes, 2011).

That direction's coordinate ``t`` is standard normal under the sites, and independent of all other
levels' and groupings' effects. The sites are changed until the likelihoods give it those moments.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from mthol.arrays import Floats, Integers, batches
from mthol.linear.gaussian.factors import stacked
from mthol.linear.gaussian.resolution import CHUNK_CELLS
from mthol.linear.gaussian.solve import GroupingPosterior, Scales
from mthol.linear.levels import CONSTANT, own_design
from mthol.linear.problem import Problem
from mthol.linear.scales.tilting import SiteRows, Tilted

# Between these sums of its sites' precisions, a level's correction fades out. The sites' relative
# error in its variance is about the inverse of that sum, and in the grouping's far less.
_FADING = 10.0, 20.0


class GroupingRows(NamedTuple):
    """How a grouping's standardised effects enter the rows."""

    level: Integers
    #: Those of ``[X, 1]`` in which the levels have effects.
    columns: list[int]
    #: With a row for each of these.
    loadings: Floats

    def design(self, problem: Problem, rows: Integers) -> Floats:
        """``(rows, d)``: what multiplies the effects of each row's level."""
        return own_design(problem.rows.X[rows], self.columns) @ self.loadings


def grouping_rows(problem: Problem, scales: Scales) -> Iterator[GroupingRows]:
    """The tasks', and then each further grouping's."""
    tasks, *further = scales.groupings
    varying = [*np.flatnonzero(tasks.loadings[:-1].any(1)).tolist(), CONSTANT]
    yield GroupingRows(problem.rows.task, varying, tasks.loadings[varying])
    layout = problem.level_layout
    levels = layout.levels(problem.rows).T
    for number, (level, factors) in enumerate(zip(levels, further, strict=True)):
        yield GroupingRows(level, layout.columns(number), factors.loadings)


class SmallLevels:
    """Those of a grouping's levels whose ``strength``, from 0 to 1, is above 0."""

    def __init__(
        self, sites: SiteRows, number: int, grouping: GroupingRows, strength: Floats
    ) -> None:
        self.sites = sites
        self.grouping = number
        self.rows = rows = np.flatnonzero(strength[grouping.level])
        #: The levels, and each row's place among them.
        self.levels, self.level = np.unique(grouping.level[rows], return_inverse=True)
        self.strength = strength[self.levels]
        self.precision = sites.precision[rows]
        self.weight = weight = sites.problem.rows.weight[rows]
        sums = csc_array((weight, self.level, np.arange(len(rows) + 1)))

        # The direction in which the prior moves the weighted mean of a level's latent values.
        self.design = design = grouping.design(sites.problem, rows)
        directions = sums @ (self.precision[:, None] * design)
        #: ``(levels, d)`` unit vectors, in the standardised effects.
        self.directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        on_direction = np.einsum("nd,nd->n", design, self.directions[self.level])
        #: The variance along each under the sites, given all other effects. The prior's is 1.
        self.variance = 1 / (1 + sums @ (self.precision * on_direction**2))
        #: The covariance of each row's latent value with its level's ``t``.
        self.slopes = on_direction * np.sqrt(self.variance)[self.level]
        #: The share of the precision of ``t`` that is due to the rows.
        self.resolution = sums @ (self.precision * self.slopes**2)

        self.tilts = sites.tilts(rows, self.slopes)
        #: Each level's ``t``, under the true likelihoods of its rows.
        self.tilted = Tilted.by(sums @ self.tilts.logarithms)
        self._sums = sums

    def site_changes(self) -> Floats:
        """``(2, all rows)``: what to add to the precision and the shift of each matched site.

        That is what a level's rows ask for together, less what each asks for alone, which its own
        match gives already. The quadrature's errors cancel too, to the first order.
        """
        alone, together = Tilted.by(self.tilts.logarithms), self.tilted.take(self.level)
        missing_precision = self.tilted.precision - 1 - self._sums @ (alone.precision - 1)
        precisions = self.precision * (missing_precision / self.resolution)[self.level]
        gradients = together.precision * together.mean(self.tilts.gradients)
        gradients -= alone.precision * alone.mean(self.tilts.gradients)
        shifts = gradients + precisions * np.asarray(self.sites.marginals.mean)[self.rows]
        changes = np.zeros((2, len(self.sites.precision)))
        changes[:, self.rows] = self.strength[self.level] * np.stack([precisions, shifts])
        return changes

    def corrected(self, posterior: GroupingPosterior) -> GroupingPosterior:
        """With the covariances that the likelihoods give the effects in the other directions.

        Sites that widen a level along ``t`` widen its slopes too, which the likelihoods do not. The
        difference is ``K H Kᵀ``. ``K`` is the covariance of its effects with its latent values, and
        ``H`` the Hessian of the log mean tilt in their means.
        """
        d = self.design.shape[1]
        if d == 1:
            return posterior
        tilted = self.tilted.take(self.level)
        centred = self.tilts.gradients - tilted.mean(self.tilts.gradients)[:, None]
        # Each level's ``H`` is ``root rootᵀ + diag(diagonal)``.
        root = self.weight[:, None] * centred * np.sqrt(tilted.masses)
        diagonal = self.weight * tilted.mean(self.tilts.second_derivatives)
        resolved = posterior.resolved_effects.copy()
        for levels, rows in batches(self.level, CHUNK_CELLS // d**2):
            design = self.design[rows]
            precision = design.mT * (self.weight * self.precision)[rows][:, None] @ design
            K = np.asarray(np.linalg.solve(np.eye(d) + precision, design.mT), float)
            K *= np.sqrt(self.strength[levels])[:, None, None]
            of_root, of_rows = stacked(root[rows].mT @ K.mT), stacked(K.mT)
            resolved -= of_root.T @ of_root + of_rows.T * diagonal[rows.ravel()] @ of_rows
        return posterior._replace(resolved_effects=resolved)


def small_levels(sites: SiteRows, scales: Scales) -> Iterator[SmallLevels]:
    """For each grouping that has any, if it has an intercept and its levels are not related."""
    precision = sites.problem.rows.weight * sites.precision
    for number, grouping in enumerate(grouping_rows(sites.problem, scales)):
        totals = np.bincount(grouping.level, precision)
        strength = np.interp(totals, _FADING, (1, 0)) * (totals > 0)
        has_intercept = grouping.columns[-1] == CONSTANT
        if strength.any() and has_intercept and not scales.groupings[number].relates_levels:
            yield SmallLevels(sites, number, grouping, strength)
