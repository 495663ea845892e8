"""Each task's sum of squared residuals, and of leverages, from which its noise is learned."""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats
from mthol.linear.gaussian.least_squares import WeightedRows
from mthol.linear.gaussian.solve import Solved

# With so many rows for each effect, leverages take at most a fifth of the degrees of freedom.
_MANY_ROWS = 5


class TaskResiduals(NamedTuple):
    """Both are under unit noise."""

    squares: Floats
    leverages: Floats

    @classmethod
    def of(cls, solved: Solved) -> Self:
        """Where there are no further groupings."""
        root, hierarchy = solved.squares.root, solved.hierarchy
        fitted = np.einsum("ihp,ip->ih", root[..., :-1], hierarchy.effects[:-1])
        leverages = hierarchy.eliminated.leverages(hierarchy.remainder)
        return cls(((root[..., -1] - fitted) ** 2).sum(1), leverages)

    @classmethod
    def of_crossed(cls, solved: Solved, rows: WeightedRows) -> Self:
        """From the rows that the least squares were made of."""
        design, y = rows.values[:, :-1], rows.values[:, -1]
        squares = (y - solved.hierarchy.fitted(design, rows.levels)) ** 2
        if _can_apportion(solved, rows):
            leverages = _apportioned_leverages(solved, rows)
        else:
            leverages = solved.hierarchy.variances(design, rows.levels)
        task = rows.levels[:, 0]
        return cls(*(np.bincount(task, values).astype(float) for values in (squares, leverages)))


def _can_apportion(solved: Solved, rows: WeightedRows) -> bool:
    """Whether `_apportioned_leverages` are good enough."""
    groupings = solved.scales.groupings
    if any(factors.relates_levels for factors in groupings):
        return False
    num_effects = len(solved.standard) + sum(np.prod(factors.shape) for factors in groupings)
    return bool(len(rows.values) >= _MANY_ROWS * num_effects)


def _apportioned_leverages(solved: Solved, rows: WeightedRows) -> Floats:
    """What is resolved of each level's effects, shared among its rows by their weights.

    Their sum is exact. The rows' own leverages would take as long as all the rest of a step.
    """
    weight = rows.weight
    shares = np.full(len(weight), solved.explained.sum() / weight.sum())
    for level, posterior in zip(rows.levels.T, solved.groupings, strict=True):
        shares += (posterior.resolved_levels / np.bincount(level, weight))[level]
    return weight * shares
