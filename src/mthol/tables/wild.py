"""Find the cells of a numeric input that lie far from all its other values."""

import numpy as np

from mthol.arrays import Floats, Mask

# The chance of such a jump in the distance is below 1 in 1,000 even for 20 log-normal values.
_JUMP = 20.0
_LEAST_ROWS = 20


def wild_cells(values: Floats) -> Mask:
    """Up to 1 in 50 of the values, if they are 20 times as far from the median as any other."""
    distance = np.abs(values - np.median(values))
    if len(values) < _LEAST_ROWS or not np.median(distance):
        return np.zeros(len(values), bool)
    rest = len(values) - max(1, len(values) // 50) - 1
    farthest = np.sort(np.partition(distance, rest)[rest:])
    jumps = np.flatnonzero(farthest[1:] > _JUMP * farthest[:-1])
    return distance > (farthest[jumps[0]] if len(jumps) else np.inf)


def tamed(X: Floats) -> Floats:
    """The inputs, with each wild cell at its column's median."""
    tamed_X = X
    for j, column in enumerate(X.T):
        if (wild := wild_cells(column)).any():
            if tamed_X is X:
                tamed_X = X.copy()
            tamed_X[wild, j] = np.median(column)
    return tamed_X
