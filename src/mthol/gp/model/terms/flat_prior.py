"""A nearly flat prior on the shared slopes that the rows determine. `docs/gp.md` derives it."""

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, Mask

# What one slope needs: rows beyond each task's first, or tasks if its input is constant in each.
_ROWS_A_SLOPE, _TASKS_A_SLOPE = 5.0, 1.5
_MOST_SLOPES = 64
# A direction with less than this share of the largest one's spread is rounding error.
_LEAST_SPREAD = 1e-6


def _whitening(X: Floats, weight: Floats) -> Floats:
    """``(inputs, rank)`` directions ``A``, with ``Aᵀ Xᵀ diag(weight) X A = I``."""
    _, spreads, directions = np.linalg.svd(np.sqrt(weight)[:, None] * X, full_matrices=False)
    kept = spreads > _LEAST_SPREAD * spreads.max(initial=0.0)
    return directions[kept].T / spreads[kept]


def _centered(X: Floats, weight: Floats) -> Floats:
    """A constant input becomes exactly 0."""
    return (X - np.average(X, axis=0, weights=weight)) * (np.ptp(X, axis=0) > 0)


def varies_within(X: Floats, task: Integers) -> Mask:
    """Mark the inputs that change within any task."""
    return np.asarray(pd.DataFrame(X).groupby(task).nunique().max() > 1)


def determined_slopes(X: Floats, task: Integers, weight: Floats) -> Mask:
    """The inputs that vary within tasks are judged as one set, and the other inputs as another."""
    centered = _centered(X, weight)
    num_tasks = len(np.unique(task))
    varies = varies_within(centered, task)
    most_within = (weight.sum() - num_tasks) / _ROWS_A_SLOPE
    most_between = (num_tasks - 1) / _TASKS_A_SLOPE
    determined = np.zeros(len(varies), bool)
    for columns, most in ((varies, most_within), (~varies, most_between)):
        if columns.any():
            rank = _whitening(centered[:, columns], weight).shape[1]
            determined[columns] = rank <= min(most, _MOST_SLOPES)
    return determined


def flat_line(X: Floats, weight: Floats, determined: Mask) -> Floats | None:
    """``(1 + inputs, k)``: times a standard normal vector, it is an intercept and the slopes.

    Their precision is ``Σ h x xᵀ`` over the centred rows, with leverages ``h``. So no linear
    recoding of the inputs changes the prior, and it gives a row a variance of about 1.
    """
    center = np.average(X, axis=0, weights=weight)
    centered = _centered(X, weight)
    if not centered[:, determined].any():
        return None
    spread = np.sqrt(np.average(centered**2, axis=0, weights=weight))
    factor = determined / np.where(spread > 0, spread, np.inf)
    directions = factor[:, None] * _whitening(centered * factor, weight)
    white = centered @ directions
    leverage = weight * (white**2).sum(1)
    slopes = directions @ _whitening(white, leverage)
    return np.vstack([-center @ slopes, slopes])
