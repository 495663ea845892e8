"""From the sites' average information to the observed information, along `SmallLevels`.

The observed information is what the effects would give if they were known, less the posterior
variance of their score (Louis, 1982). The score has a term in the square of each level's effect
``z`` along its direction. The sites give ``z`` the right mean and variance, but the variance of
``z²``, and its covariance with the rows' scores, have the third and fourth moments too.
"""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, with_intercept
from mthol.linear.gaussian.factors import stacked
from mthol.linear.gaussian.roots import symmetric_root
from mthol.linear.gaussian.solve import Solved
from mthol.linear.levels import sparse_rows
from mthol.linear.scales.information import EvidenceScore
from mthol.linear.scales.small_levels import SmallLevels, grouping_rows
from mthol.linear.scales.tilting import NODES

# Where the evidence is flat or convex at the mode, a normal approximation would have no bound.
_MOST_LOST_SHARE = 0.9


class _Coupling(NamedTuple):
    """How the effects of the population and of the other groupings follow the unknowns."""

    #: ``(p + 1, unknowns)``: the derivatives of the population's mean.
    response: Floats
    #: What the unknowns lose because those effects are not known.
    lost: Floats

    @classmethod
    def of(cls, solved: Solved, small: SmallLevels, of_rows: Floats, of_levels: Floats) -> Self:
        """A row's score has the derivatives ``of_rows[row] * of_levels[level]`` in the unknowns."""
        problem, rows = small.sites.problem, small.rows
        values = problem.rows.weight[rows] * of_rows
        by_level = sparse_rows(small.level[:, None], values[:, None], len(of_levels))
        to_inputs = solved.hierarchy.remainder.to_inputs
        shared = to_inputs.T @ (with_intercept(problem.rows.X[rows]).T @ by_level @ of_levels)
        groupings = []
        for number, grouping in enumerate(grouping_rows(problem, solved.scales)):
            factors = solved.scales.groupings[number]
            count, d = factors.shape
            places = d * grouping.level[rows, None] + np.arange(d)
            design = grouping.design(problem, rows) * (number != small.grouping)
            sums = sparse_rows(places, design, count * d).T @ by_level @ of_levels
            mixing = factors._replace(loadings=np.eye(d)).transposed()
            groupings.append(mixing.apply(sums.reshape(count, d, -1)))
        shared_moves, moves = solved.covariance_times(shared, groupings)
        pairs = zip(groupings, moves, strict=True)
        lost = shared.T @ shared_moves + sum(stacked(x).T @ stacked(y) for x, y in pairs)
        return cls(to_inputs @ shared_moves, lost)


def _excess_coupling(evidence: EvidenceScore, small: SmallLevels) -> _Coupling:
    """What is lost beyond the average information, and the response beyond that at fixed sites."""
    solved, side = evidence.solved, evidence.effects_side(small.grouping)
    of_squares = np.zeros((len(small.levels), evidence.size))
    of_squares[:, side.places] = side.entries.of_squares(small.directions[:, : side.entries.side])
    of_squares *= small.strength[:, None]
    mean = (small.directions * solved.groupings[small.grouping].mean[small.levels]).sum(1)
    squares = (mean[:, None] + np.outer(small.variance**0.5, NODES)) ** 2

    # Within each level. For a normal ``z``, the observed information exceeds the average by twice
    # the resolution times the score. Its mean is the logarithm's curvature, which is counted apart.
    normal_variance = 2 * small.variance**2 + 4 * mean**2 * small.variance
    by_level = small.tilted.covariance(squares, squares) - normal_variance
    by_level -= 2 * (small.resolution - small.resolution.mean()) * (mean**2 - small.resolution)

    # Through the other effects, where the average information has half of a normal's loss.
    site_slopes = -small.precision * small.slopes
    row_scores = small.tilts.gradients + np.outer(site_slopes, NODES)
    with_rows = small.tilted.take(small.level).covariance(squares[small.level], row_scores)
    with_sites = site_slopes * (2 * mean * small.variance**0.5)[small.level]
    exact = _Coupling.of(solved, small, with_rows, of_squares)
    normal = _Coupling.of(solved, small, with_sites, of_squares)
    lost = of_squares.T * by_level @ of_squares + exact.lost - normal.lost / 2
    return _Coupling(exact.response - normal.response, lost)


def observed(
    covariance: Floats, evidence: EvidenceScore, groupings: list[SmallLevels]
) -> tuple[Floats, Floats]:
    """From the unknowns' covariance under the average information, to that under the observed.

    The second result is how the population's mean follows them, beyond what it does at fixed sites.
    """
    if not groupings:
        return covariance, np.zeros((len(evidence.solved.standard), evidence.size))
    couplings = [_excess_coupling(evidence, small) for small in groupings]
    response, lost = (np.sum(parts, 0) for parts in zip(*couplings, strict=True))
    root = symmetric_root(covariance)
    shares, vectors = np.linalg.eigh(root.T @ lost @ root)
    root = root @ vectors / np.sqrt(1 - np.minimum(shares, _MOST_LOST_SHARE))
    return root @ root.T, response
