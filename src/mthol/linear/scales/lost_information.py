"""How far the sites' average information overstates what `SmallLevels` say of the covariances.

The observed information is what the effects ``z`` would give if they were known, less the posterior
variance of their score ``zᵀ δ z / 2`` (Louis, 1982). The sites give ``z`` the right mean and
covariance, but that variance has the third and fourth cumulants too. `docs/method.md` derives it.
"""

import numpy as np
import scipy.linalg

from mthol.arrays import Floats, chunks
from mthol.linear.scales.information import BLOCK_CELLS, Evidence
from mthol.linear.scales.small_levels import SmallLevels

# Where the evidence is flat or convex at the mode, a normal approximation would have no bound.
_MOST_LOST_SHARE = 0.9


def lost_information(evidence: Evidence, small: SmallLevels) -> Floats:
    """In the evidence's unknowns."""
    solved, side = evidence.solved, evidence.effects_side(small.grouping)
    resolution, open_share = small.resolution, 1 - small.resolution
    units = small.directions / np.sqrt(open_share)[:, None]
    # The score's coefficient of the square of ``z`` along each level's unit direction.
    quadratic = side.entries.of_squares(units[:, : side.entries.side])
    means = (units * solved.groupings[small.grouping].mean[small.levels]).sum(1)

    # Levels that are surprising say least, where the average information takes them as typical.
    by_level = 2 * (resolution.mean() - resolution) * (means**2 - resolution)
    by_level += open_share**2 * (small.excess_kurtosis + small.skewness**2 * open_share / resolution)
    lost = np.zeros((evidence.size, evidence.size))
    lost[np.ix_(side.places, side.places)] = quadratic.T * by_level @ quadratic

    # Under skewness the square goes with the level's mean, and so with the population's effects.
    # That takes each ``2 c`` of the average information to ``2 c - u``.
    skews = small.directions * (small.skewness * open_share / resolution)[:, None]
    for some in chunks(np.arange(len(side.places)), max(1, BLOCK_CELLS // evidence.num_effects)):
        shared = np.zeros((len(solved.standard), len(some)))
        u = [np.zeros((*posterior.mean.shape, len(some))) for posterior in solved.groupings]
        u[small.grouping][small.levels] = skews[..., None] * quadratic[:, None, some]
        shared_open, left_open = solved.covariance_times(shared, u)
        resolved = list(map(np.subtract, u, left_open))
        change = 4 * evidence.products(-shared_open, resolved)
        along_skews = np.einsum("id,idc->ic", skews, resolved[small.grouping][small.levels])
        change[side.places] -= quadratic.T @ along_skews
        lost[:, side.places[some]] += change
    return (lost + lost.T) / 2


def widened(covariance: Floats, evidence: Evidence, groupings: list[SmallLevels]) -> Floats:
    """The unknowns' posterior covariance, from the one that the average information gives."""
    if not groupings:
        return covariance
    lost = sum(lost_information(evidence, small) for small in groupings)
    root = scipy.linalg.cholesky(covariance, lower=True)
    shares, vectors = np.linalg.eigh(root.T @ lost @ root)
    root = root @ vectors / np.sqrt(1 - np.minimum(shares, _MOST_LOST_SHARE))
    return root @ root.T
