"""Task correlations of any order."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.cluster import hierarchy

from mthol.arrays import Floats, chunks
from mthol.memory import require_bytes

#: With more tasks than this, summaries and pictures show a choice of them.
MANY_TASKS = 1000
# Pairs of tasks are searched in blocks of about this many.
_BLOCK_ENTRIES = 1_000_000
# The best order of a tree's leaves is too slow to find for more tasks than this.
_MOST_OPTIMALLY_ORDERED = 500
_REMEDY = "Fit fewer, or use summary() and mthol.plots, which show the most telling ones."


def require_matrices(count: int, num_tasks: int, what: str, remedy: str = _REMEDY) -> None:
    """Refuse work that holds ``count`` matrices of tasks by tasks, if they do not fit in memory."""
    require_bytes(
        8.0 * count * num_tasks**2,
        f"{what} for {num_tasks:,} tasks",
        f"It holds a number for every pair of tasks. {remedy}",
    )


def correlation_factor(coef: Floats, order: float, own: float = 0.0) -> Floats:
    """``F`` with ``F Fᵀ``, off its diagonal, the correlations of ``(C Cᵀ + own² I)^order``.

    ``coef`` is ``C``, ``(tasks, inputs)``, and ``own`` the standard deviation of each task's own
    term. A task whose coefficients are all 0 gets a row of zeros.
    """
    u, s, _ = np.linalg.svd(coef, full_matrices=False)
    # With C = U diag(s) Vᵀ, the power t is U diag((s² + own²)^t - own^2t) Uᵀ + own^2t I.
    s = np.hypot(s, own)
    # Correlations have no scale, and powers of numbers up to 1 cannot overflow.
    largest = s.max(initial=np.finfo(float).tiny)
    powers = np.where(s > 1e-13 * largest, (s / largest) ** order, 0.0)
    own_power = (own / largest) ** order
    factor = u * np.sqrt(np.maximum(powers**2 - own_power**2, 0.0))
    factor *= coef.any(-1, keepdims=True)
    norm = np.hypot(np.linalg.norm(factor, axis=-1, keepdims=True), own_power)
    return factor / np.where(norm > 0, norm, 1.0)


def stack(factors: Iterable[Floats], count: int) -> Floats:
    """``(draws, tasks, k)``, laid out so that putting the draws side by side takes no copy."""
    for i, factor in enumerate(factors):
        if i == 0:
            by_task = np.empty((len(factor), count, factor.shape[1]))
        by_task[:, i] = factor
    return by_task.swapaxes(0, 1)


def _side_by_side(factors: Floats) -> Floats:
    return factors.swapaxes(0, 1).reshape(factors.shape[1], -1)


def mean_correlation(factors: Floats) -> Floats:
    """The mean correlation matrix over ``(draws, tasks, k)`` factors."""
    stacked = _side_by_side(factors)
    correlation = np.clip(stacked @ stacked.T / len(factors), -1.0, 1.0)
    np.fill_diagonal(correlation, 1.0)
    return correlation


def most_varied(factors: Floats, count: int) -> NDArray[np.intp]:
    """The most typical task, then again and again the one least like any chosen so far.

    This farthest-first traversal reaches every cluster and every outlier, in linear time.
    """
    stacked = _side_by_side(factors)
    chosen = [(stacked @ stacked.mean(0)).argmax()]
    # Each task's highest correlation with a chosen one, times the number of draws.
    nearest = np.full(len(stacked), -np.inf)
    while len(chosen) < min(count, len(stacked)):
        nearest = np.maximum(nearest, stacked @ stacked[chosen[-1]])
        nearest[chosen[-1]] = np.inf
        chosen.append(nearest.argmin())
    return np.sort(chosen)


def alike_together(correlation: Floats) -> NDArray[np.intp]:
    """An order of the tasks in which similar ones are neighbours."""
    if (m := len(correlation)) <= 2:
        return np.arange(m)
    distances = 1 - correlation[np.triu_indices(m, 1)]
    tree = hierarchy.linkage(distances, "average", optimal_ordering=m <= _MOST_OPTIMALLY_ORDERED)
    return hierarchy.leaves_list(tree)


def in_extreme_pairs(factors: Floats, among: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """Tasks that include the ``most`` highest and lowest pairs with a member in ``among``."""
    stacked = _side_by_side(factors)
    pairs: list[tuple[float, int, int]] = []
    size = max(1, _BLOCK_ENTRIES // len(stacked))
    for rows in chunks(among, size):
        block = stacked[rows] @ stacked.T
        block[np.arange(len(rows)), rows] = np.nan
        for sign in (-1, 1):
            # A pair can come twice, once from each of its members. NaN sorts last.
            extreme = (sign * block).argpartition(2 * most, None)[: 2 * most].copy()
            i, j = np.divmod(extreme, len(stacked))
            pairs += zip(block[i, j], rows[i], j, strict=True)
    pairs.sort()
    return np.unique(
        [(first, second) for _, first, second in pairs[: 2 * most] + pairs[-2 * most :]]
    )


def correlation_quantiles(factors: Floats, tails: Floats) -> Floats:
    """Quantiles of each entry over the draws, one task at a time to save memory."""
    rows = [
        np.quantile((factors @ of_task[..., None])[..., 0], tails, axis=0)
        for of_task in factors.swapaxes(0, 1)
    ]
    bounds = np.clip(np.stack(rows, axis=1), -1.0, 1.0)
    bounds[:, *np.diag_indices(len(rows))] = 1.0
    return bounds
