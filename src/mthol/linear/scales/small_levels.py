"""What expectation propagation misses in a level whose rows say little.

Each site is matched as if the other rows left a normal cavity. But the rows of a level without
events all cut off the same side of its effect, whose posterior is then skewed, and wider than the
sites make it. So the true likelihoods are integrated along one direction of each level's effects,
given which its rows are taken as independent (Cseke and Heskes, 2011).

That direction's coordinate ``t`` is standard normal under the sites, and independent of all other
levels' and groupings' effects.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csc_array
from scipy.special import logsumexp, softmax

from mthol.approximate.latent import Marginals
from mthol.arrays import Floats, Integers, with_intercept
from mthol.likelihoods import Likelihood
from mthol.linear.gaussian.resolution import slices
from mthol.linear.gaussian.solve import Factors, Scales
from mthol.linear.problem import Problem

# The trapezoid rule in ``asinh(t / 2)``: fine at a likelihood's edge, and out to the prior's tail.
_NODES = 2 * np.sinh(np.linspace(-1.9, 1.9, 20))
_LOG_WEIGHTS = np.log(4 + _NODES**2) / 2 - _NODES**2 / 2
# Gauss and Hermite's rule, for the part of a row's latent value that ``t`` leaves open.
_RESIDUAL_NODES = 3**0.5 * np.array([-1.0, 0.0, 1.0])
_RESIDUAL_WEIGHTS = np.array([1.0, 4.0, 1.0]) / 6
# Between these sums of its sites' precisions, a level's correction fades out. The sites' relative
# error in its variance is about the inverse of that sum, and in the grouping's far less.
_FADING = 10.0, 20.0


class SiteRows(NamedTuple):
    """Each row's likelihood, its site, and its latent value's posterior under all the sites."""

    problem: Problem
    #: With its parameters at their present values.
    likelihood: Likelihood
    precision: Floats
    pseudo_targets: Floats
    marginals: Marginals

    def log_ratios(self, rows: Integers, slopes: Floats) -> Floats:
        """``(rows, nodes)``: ``log E[likelihood / site | t]``, given the rows' slopes in ``t``."""
        observed = self.problem.rows
        residual = np.sqrt(np.maximum(self.marginals.variance[rows] - slopes**2, 0))
        f = self.marginals.mean[rows] + np.outer(_NODES, slopes)
        f = (f + _RESIDUAL_NODES[:, None, None] * residual).reshape(-1, len(rows))
        size = np.broadcast_to(observed.size[rows], f.shape)
        log_ratios = self.likelihood.log_probs(observed.y[rows], self.problem.origin + f, size)
        log_ratios = log_ratios + self.precision[rows] * f * (f / 2 - self.pseudo_targets[rows])
        by_residual = log_ratios.reshape(len(_RESIDUAL_NODES), len(_NODES), -1)
        return logsumexp(by_residual, 0, _RESIDUAL_WEIGHTS[:, None, None]).T


class _Moments(NamedTuple):
    """Of ``t``, under the standard normal density times a factor."""

    mean: Floats
    variance: Floats
    skewness: Floats
    excess_kurtosis: Floats

    @classmethod
    def of(cls, log_factors: Floats) -> Self:
        """From ``(factors, nodes)`` values."""
        masses = softmax(log_factors + _LOG_WEIGHTS, axis=1)
        mean = masses @ _NODES
        centred = _NODES - mean[:, None]
        squares = masses * centred**2
        # The nodes cannot show a density that is narrower than their spacing.
        variance = np.maximum(squares.sum(1), np.diff(_NODES).min() ** 2)
        skewness = (squares * centred).sum(1) / variance**1.5
        return cls(mean, variance, skewness, (squares * centred**2).sum(1) / variance**2 - 3)

    @property
    def site(self) -> Floats:
        """``(factors, 2)``: the precision and the shift that would give this mean and variance."""
        return np.column_stack([1 / self.variance - 1, self.mean / self.variance])


class SmallLevels(NamedTuple):
    """The levels of one grouping that are integrated over."""

    grouping: int
    levels: Integers
    #: ``(levels, d)``: the covariance of a level's standardised effects with its ``t``.
    directions: Floats
    #: The share of the precision of ``t`` that is due to the rows.
    resolution: Floats
    #: Of ``t``, under the true likelihoods.
    skewness: Floats
    excess_kurtosis: Floats
    #: ``(2, rows)``: what the levels add to the precision and the shift of each row's matched site.
    site_changes: Floats


def _sums(level: Integers, weight: Floats, count: int) -> csc_array:
    """The matrix that takes values of the rows to each level's weighted sum."""
    return csc_array((weight, level, np.arange(len(level) + 1)), (count, len(level)))


def _integrate(
    sites: SiteRows, grouping: int, all_levels: Integers, inputs: Integers, factors: Factors
) -> SmallLevels | None:
    observed = sites.problem.rows
    fading = np.interp(np.bincount(all_levels, observed.weight * sites.precision), _FADING, (1, 0))
    rows = np.flatnonzero(fading[all_levels])
    if factors.relates_levels or not len(rows):
        return None
    levels, level = np.unique(all_levels[rows], return_inverse=True)
    fading, weight, precision = fading[levels], observed.weight[rows], sites.precision[rows]
    sums = _sums(level, weight, len(levels))

    # The direction in which the prior moves the weighted mean of a level's latent values.
    design = with_intercept(observed.X[np.ix_(rows, inputs)]) @ factors.loadings
    directions = sums @ (precision[:, None] * design)
    slopes = np.einsum("nd,nd->n", design, directions[level])
    from_rows = sums @ (precision * slopes**2)
    from_all = from_rows + (directions**2).sum(1)
    directions /= np.sqrt(from_all)[:, None]
    slopes /= np.sqrt(from_all)[level]
    resolution = from_rows / from_all

    log_factors = np.zeros((len(levels), len(_NODES)))
    of_single_rows = np.zeros((len(levels), 2))
    for some in slices(len(rows), len(_NODES) * len(_RESIDUAL_NODES)):
        log_ratios = sites.log_ratios(rows[some], slopes[some])
        log_factors += sums[:, some] @ log_ratios
        of_single_rows += sums[:, some] @ _Moments.of(log_ratios).site
    moments = _Moments.of(log_factors)
    # What each row asks for alone, its own site is about to give.
    missing = (moments.site - of_single_rows) * (fading / resolution)[:, None]
    # The rows share that in proportion to their precisions.
    precision_changes, pulls = precision * missing[level].T
    site_changes = np.zeros((2, observed.num_rows))
    site_changes[0, rows] = precision_changes
    site_changes[1, rows] = precision_changes * sites.marginals.mean[rows] + pulls * slopes
    skewness, kurtosis = fading * moments.skewness, fading * moments.excess_kurtosis
    return SmallLevels(grouping, levels, directions, resolution, skewness, kurtosis, site_changes)


def small_levels(sites: SiteRows, scales: Scales) -> list[SmallLevels]:
    """For each grouping that has any, unless its prior relates the levels."""
    problem = sites.problem
    tasks, *further = scales.groupings
    varying = np.flatnonzero(tasks.loadings[:-1].any(1))
    tasks = tasks._replace(loadings=tasks.loadings[np.append(varying, -1)])
    levels = [problem.rows.task, *problem.level_layout.levels(problem.rows).T]
    inputs = [varying, *(np.array(x, np.intp) for x in problem.level_layout.inputs)]
    groupings = enumerate(zip(levels, inputs, [tasks, *further], strict=True))
    integrated = (_integrate(sites, number, *grouping) for number, grouping in groupings)
    return [x for x in integrated if x is not None]
