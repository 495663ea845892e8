"""Split many inputs into blocks of correlated ones, whatever the order of the columns."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from mthol.arrays import Floats, Integers

#: A block's model costs the cube of its columns, so it has at most this many.
MOST_COLUMNS = 32
# Of those, this many are borrowed from other blocks, for members whose best predictor is there.
_HELPERS = 8
# Every pair is compared within a pool of this many columns, so the cost is linear in the columns.
_POOL = 2048


class Block(NamedTuple):
    """The gaps of the ``members`` are filled from one another and from the ``helpers``."""

    members: Integers
    helpers: Integers


def _squared_correlations(deviations: Floats) -> Floats:
    """Of each pair of columns, over the rows that have both, and less what chance explains."""
    seen = 1.0 * ~np.isnan(deviations)
    values = np.nan_to_num(deviations)
    squares = (values**2).T @ seen
    explained = (values.T @ values) ** 2 / (squares * squares.T + 1e-100)
    # Independent columns have a squared correlation of 1 / rows, on average.
    return (explained - 1 / (seen.T @ seen).clip(1)).clip(0, 1)


def _likeness(Z: Floats, task: Integers) -> Floats:
    """The mean of the squared correlations over all the rows, and within the tasks."""
    within = Z - pd.DataFrame(Z).groupby(task).transform("mean").to_numpy()
    steady = np.nansum(within**2, 0) < 1e-20
    likeness = (_squared_correlations(Z) + _squared_correlations(np.where(steady, Z, within))) / 2
    np.fill_diagonal(likeness, 0)
    return likeness


def _helpers(likeness: Floats, members: Integers) -> Integers:
    """In turn, the column that most shrinks what some member's best predictor leaves unknown."""
    unexplained = 1 + 1e-9 - likeness[members]
    chosen = list(members)
    while len(chosen) < min(MOST_COLUMNS, len(likeness)):
        gains = (unexplained[:, chosen].min(1, keepdims=True) / unexplained).max(0)
        gains[chosen] = 0
        chosen.append(gains.argmax())
    return np.array(chosen[len(members) :])


def _split(columns: Integers, most: int) -> list[Integers]:
    """Into the fewest equal parts that have at most this many columns."""
    return np.array_split(columns, math.ceil(len(columns) / most))


def correlated_blocks(Z: Floats, task: Integers) -> list[Block]:
    """Z has standardised columns, with NaN in the gaps."""
    # An order that depends only on the values settles ties, and brings near twins into one pool.
    direction = np.random.default_rng(0).normal(size=(len(Z), 1))
    by_value = np.abs(np.nansum(Z * direction, 0)).argsort()
    blocks = []
    for pool in _split(by_value, _POOL):
        likeness = _likeness(Z[:, pool], task)
        tree = hierarchy.linkage(squareform(1 - likeness, checks=False), "average")
        for members in _split(hierarchy.leaves_list(tree), MOST_COLUMNS - _HELPERS):
            blocks.append(Block(pool[members], pool[_helpers(likeness, members)]))
    return blocks
