"""The names of NumPy's array types, and rows grouped by task."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Mask = NDArray[np.bool_]
#: Task labels, class labels or column names, of any type.
Labels = NDArray[np.generic]
Inputs = Floats | scipy.sparse.csr_array
#: The values of a NumPyro model's sites, by name.
SiteValues = dict[str, Floats]


def rows_by_task(task: Integers, num_tasks: int = 0) -> list[Integers]:
    """The positions of each task's rows."""
    order = np.argsort(task, kind="stable")
    return np.split(order, np.cumsum(np.bincount(task, minlength=num_tasks))[:-1])


def batches(task: Integers, most: int = 16_384) -> Iterator[tuple[Integers, Integers]]:
    """Tasks with equally many rows, and those rows as a matrix of about ``most`` at most."""
    order = np.argsort(task, kind="stable")
    present, first, counts = np.unique(task[order], return_index=True, return_counts=True)
    for count in np.unique(counts):
        for some in chunks(np.flatnonzero(counts == count), max(1, most // count)):
            yield present[some], order[first[some, None] + np.arange(count)]


def chunks(positions: Integers, size: int) -> list[Integers]:
    """The positions, ``size`` at a time. There is always at least one chunk."""
    return np.split(positions, range(size, len(positions), size))


def padded_rows(count: int) -> Integers:
    """``0, ..., count - 1`` and on to one of a few lengths, so that compiled code is reused."""
    step = 2 ** max(5, count.bit_length() - 4)
    return np.arange(-(-count // step) * step)


def with_intercept(X: Floats) -> Floats:
    """Append a 1 along the last axis."""
    return np.concatenate([X, np.ones((*X.shape[:-1], 1))], axis=-1)


def joined(parts: Sequence[Floats], axis: int = -1) -> Floats:
    """The latent functions' arrays along a new axis; or the only one as it is."""
    return np.stack(parts, axis) if len(parts) > 1 else parts[0]
