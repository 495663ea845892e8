"""Tell rows that were copied, as by a bad join, from the honest ties of discrete data.

A *cell* is the rows that share a task and all the inputs. A design may fill its cells as it likes,
so the evidence is only in how often the targets within a cell are equal. Three tests judge that,
each at a level of about one in a million, and in time linear in the table.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import gammainc

from mthol.arrays import Floats, Inputs, Integers, Mask

_LEVEL = 1e-6
# A share s of copies narrows intervals by about s / 2, so fewer than this do no harm.
_LEAST_SHARE = 0.05
# A reading ties up to this many times as often as it lands one step higher, when its noise is
# a fifth of a step or more.
_TIES_PER_NEIGHBOUR = 3
# The inputs are hashed this many numbers at a time, to bound the memory.
_BLOCK = 1 << 20


class Repeats(NamedTuple):
    #: The observations that equal an earlier one.
    copies: Mask
    #: For each observation, the first that equals it.
    original: Integers


class _Distinct(NamedTuple):
    """The distinct rows."""

    cell: Integers
    #: The rank of the target among its distinct values.
    value: Integers
    #: How many rows of the table are this one.
    multiplicity: Integers

    @property
    def sizes(self) -> Integers:
        """The number of rows in each cell."""
        return np.bincount(self.cell, self.multiplicity).astype(np.intp)


def _scrambled(values: Floats) -> NDArray[np.uint64]:
    """A hash of each number. Adding 0.0 makes -0.0 the same as 0.0."""
    return pd.util.hash_array(values.ravel() + 0.0).reshape(values.shape)


def _cells(X: Inputs, task: Integers) -> Integers:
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
    input_codes, _ = pd.factorize(hashes)
    return pd.factorize(input_codes * (task.max() + 1) + task)[0]


def _more_ties_than_near_ties(rows: _Distinct) -> bool:
    """Rounded noise gives the next value up about as often as the same one; a copy does not.

    The tied rows are tested against a Poisson count. Its mean comes from the rows whose cell holds
    the next value too, and from the chance of a tie by the target's overall frequencies.
    """
    tied = rows.multiplicity > 1
    num_values = rows.value.max() + 1
    # A floor and a ceiling, such as 0 and 100%, tie in many cells with no near ties.
    ties = np.bincount(rows.value[tied], minlength=num_values)
    atoms = [value for value in np.argsort(ties)[-2:] if ties[value] > 1]
    judged = ~np.isin(rows.value, atoms)
    codes = pd.Index(rows.cell * (num_values + 1) + rows.value)
    near = (codes + 1).isin(codes) | (codes - 1).isin(codes)
    share = (np.bincount(rows.value)[rows.value] - 1) / len(codes)
    chance = 1 - (1 - share) ** (rows.sizes[rows.cell] - 1)
    expected = _TIES_PER_NEIGHBOUR * max(near[judged].sum() / 2, chance[judged].sum()) + 0.5
    observed = (tied & judged).sum()
    # For a Poisson count of mean μ, P(count ≥ k) is the regularised incomplete gamma P(k, μ).
    return bool(observed and gammainc(observed, expected) < _LEVEL)


def _no_row_stands_alone(rows: _Distinct, measured: bool) -> bool:
    """In the cells of several rows, every count is a multiple of one number, or nothing varies.

    With target frequencies f, a cell of m rows has Σ m f (1 - f)^(m - 1) lone rows on average, and
    the chance of none at all is about exp(-their sum). Whatever the frequencies, each further
    value in a cell at least halves the chance that all the counts have a common factor.
    """
    sizes = rows.sizes
    counts = rows.multiplicity[sizes[rows.cell] > 1]
    further = len(counts) - (sizes > 1).sum()
    # Discrete inputs meet by chance, and may then settle the target. Measured ones do not meet.
    if np.gcd.reduce(counts) == 1 and (further or not measured):
        return False
    frequencies = np.bincount(rows.value, rows.multiplicity) / sizes.sum()
    m, num_cells = np.unique(sizes[sizes > 1], return_counts=True)
    f, num_values = np.unique(frequencies, return_counts=True)
    lone = (num_cells * m) @ (1 - f) ** (m[:, None] - 1) @ (num_values * f)
    return bool(max(lone, further * np.log(2)) > -np.log(_LEVEL))


def _a_task_is_multiplied(rows: _Distinct, task: Integers) -> bool:
    """The same bound on a common factor, in each task alone, with Bonferroni's correction."""
    factor = np.zeros(task.max() + 1, np.intp)
    np.gcd.at(factor, task, rows.multiplicity)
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


def find_repeats(X: Inputs, task: Integers, y: Floats, weight: Floats) -> Repeats | None:
    """The repeated observations, if there are far more of them than chance explains."""
    cell = _cells(X, task)
    value, _ = pd.factorize(y, sort=True)
    row, _ = pd.factorize(cell * (value.max() + 1) + value)
    first = np.flatnonzero(~pd.Index(row).duplicated())
    # Weights below 1 may already make up for the copies.
    if len(first) > (1 - _LEAST_SHARE) * min(len(y), weight.sum()):
        return None
    rows = _Distinct(cell[first], value[first], np.bincount(row))
    sample = first[:: 1 + len(first) // 1000]
    measured = _seldom_meet(X[sample])
    if (
        _more_ties_than_near_ties(rows)
        or _no_row_stands_alone(rows, measured)
        or _a_task_is_multiplied(rows, task[first])
    ):
        return Repeats(copies=first[row] != np.arange(len(y)), original=first[row])
    return None
