"""Tell rows that were copied, as by a bad join, from the honest ties of discrete data.

A *cell* is the rows that share a task and all the inputs. A design may fill its cells as it likes,
so the evidence is only in how often the targets within a cell are equal. Three tests judge that,
each at a level of about one in a million, and in time linear in the table.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from scipy.special import gammainc

from mthol.arrays import Floats

Codes = NDArray[np.intp]
Inputs: TypeAlias = Floats | scipy.sparse.csr_array

_LEVEL = 1e-6
# A share s of copies narrows intervals by about s / 2, so fewer than this do no harm.
_LEAST_SHARE = 0.05
# A reading ties up to this many times as often as it lands one step higher, when its noise is
# a fifth of a step or more.
_TIES_PER_NEIGHBOUR = 3
_BLOCK = 1 << 20


class Repeats(NamedTuple):
    """Which observations equal an earlier one, and for each observation the first like it."""

    copies: NDArray[np.bool_]
    original: Codes


class _Distinct(NamedTuple):
    """The distinct rows: each one's cell, the rank of its target, and its number of rows."""

    cell: Codes
    value: Codes
    times: Codes

    @property
    def sizes(self) -> Codes:
        """The number of rows in each cell."""
        return np.bincount(self.cell, self.times).astype(np.intp)


def _scrambled(values: Floats) -> NDArray[np.uint64]:
    return pd.util.hash_array(values.ravel() + 0.0).reshape(values.shape)


def _cells(X: Inputs, task: Codes) -> Codes:
    """Number the distinct pairs of task and inputs, by a 64-bit hash of each."""
    n, p = X.shape
    factors = _scrambled(np.arange(1.0, p + 1)) | 1
    if isinstance(X, np.ndarray):
        step = max(1, _BLOCK // max(p, 1))
        hashes = np.concatenate([_scrambled(X[i : i + step]) @ factors for i in range(0, n, step)])
    else:
        sums = np.zeros(len(X.data) + 1, np.uint64)
        np.cumsum(_scrambled(X.data) * factors[X.indices], out=sums[1:])
        hashes = np.diff(sums[X.indptr])
    return pd.factorize(pd.factorize(hashes)[0] * (task.max() + 1) + task)[0]


def _more_ties_than_near_ties(rows: _Distinct) -> bool:
    """Rounded noise gives the next value up about as often as the same one; a copy does not.

    The tied rows are tested against a Poisson count. Its mean comes from the rows whose cell holds
    the next value too, and from the chance of a tie by the target's overall frequencies.
    """
    tied, values = rows.times > 1, rows.value.max() + 1
    # A floor and a ceiling, such as 0 and 100%, tie in many cells with no near ties.
    ties = np.bincount(rows.value[tied], minlength=values)
    atoms = [value for value in np.argsort(ties)[-2:] if ties[value] > 1]
    judged = ~np.isin(rows.value, atoms)
    codes = pd.Index(rows.cell * (values + 1) + rows.value)
    near = (codes + 1).isin(codes) | (codes - 1).isin(codes)
    share = (np.bincount(rows.value)[rows.value] - 1) / len(codes)
    chance = 1 - (1 - share) ** (rows.sizes[rows.cell] - 1)
    expected = _TIES_PER_NEIGHBOUR * max(near[judged].sum() / 2, chance[judged].sum()) + 0.5
    found = (tied & judged).sum()
    return bool(found and gammainc(found, expected) < _LEVEL)


def _no_row_stands_alone(rows: _Distinct, measured: bool) -> bool:
    """In the cells of several rows, every count is a multiple of one number, or nothing varies.

    With target frequencies f, a cell of m rows has Σ m f (1 - f)^(m - 1) lone rows on average, and
    the chance of none at all is about exp(-their sum). Whatever the frequencies, each further
    value in a cell at least halves the chance that all the counts have a common factor.
    """
    sizes = rows.sizes
    counts = rows.times[sizes[rows.cell] > 1]
    further = len(counts) - (sizes > 1).sum()
    # Discrete inputs meet by chance, and may then settle the target. Measured ones do not meet.
    if np.gcd.reduce(counts) == 1 and (further or not measured):
        return False
    m, cells = np.unique(sizes[sizes > 1], return_counts=True)
    f, values = np.unique(np.bincount(rows.value, rows.times) / sizes.sum(), return_counts=True)
    lone = (cells * m) @ (1 - f) ** (m[:, None] - 1) @ (values * f)
    return bool(max(lone, further * np.log(2)) > -np.log(_LEVEL))


def _a_task_is_multiplied(rows: _Distinct, task: Codes) -> bool:
    """The same bound on a common factor, in each task alone, with Bonferroni's correction."""
    factor = np.zeros(task.max() + 1, np.intp)
    np.gcd.at(factor, task, rows.times)
    further = np.bincount(task, pd.Index(rows.cell).duplicated())
    return bool((further[factor > 1] * np.log(2) > np.log(len(factor) / _LEVEL)).any())


def _seldom_meet(X: Inputs) -> bool:
    """Whether an input differs in most rows, or independent inputs would make no two rows equal."""
    n = X.shape[0]
    if not isinstance(X, np.ndarray):
        return len(np.unique(X.data)) > n / 2 or X.shape[1] > n
    shares = [np.unique(column, return_counts=True)[1] / n for column in X.T]
    pairs = n**2 * np.prod([share @ share for share in shares])
    return bool(pairs < _LEVEL or any(len(share) > n / 2 for share in shares))


def find_repeats(X: Inputs, task: Codes, y: Floats, weight: Floats) -> Repeats | None:
    """The repeated observations, if there are far more of them than chance explains."""
    cell, value = _cells(X, task), pd.factorize(y, sort=True)[0]
    row = pd.factorize(cell * (value.max() + 1) + value)[0]
    first = np.flatnonzero(~pd.Index(row).duplicated())
    # Weights below 1 may already make up for the copies.
    if len(first) > (1 - _LEAST_SHARE) * min(len(y), weight.sum()):
        return None
    rows = _Distinct(cell[first], value[first], np.bincount(row))
    measured = _seldom_meet(X[first[:: 1 + len(first) // 1000]])
    if (
        _more_ties_than_near_ties(rows)
        or _no_row_stands_alone(rows, measured)
        or _a_task_is_multiplied(rows, task[first])
    ):
        return Repeats(first[row] != np.arange(len(y)), first[row])
    return None
