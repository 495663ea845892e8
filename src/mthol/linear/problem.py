"""The training data as inference sees it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from mthol.linear.observations import (
    BernoulliRows,
    GaussianRows,
    GaussianStatistics,
    Observations,
    rows_by_task,
)
from mthol.linear.two_level import Floats


def with_intercept(X: Floats) -> Floats:
    """Append a column of ones."""
    return np.column_stack([X, np.ones(len(X))])


@dataclass(frozen=True)
class Problem:
    """Checked, centred and scaled rows. Every task has a row, and every weight is positive.

    ``varying`` marks the columns whose coefficient may differ between tasks.
    """

    X: Floats
    task: NDArray[np.intp]
    y: Floats
    weight: Floats
    row_noise: Floats | None
    num_tasks: int
    varying: NDArray[np.bool_]
    binary: bool

    @cached_property
    def groups(self) -> list[NDArray[np.intp]]:
        return rows_by_task(self.task, self.num_tasks)

    @cached_property
    def statistics(self) -> GaussianStatistics:
        return self.summarize(self.y, self.weight)

    def take(self, rows: NDArray[np.bool_]) -> Self:
        """Keep some rows."""
        row_noise = None if self.row_noise is None else self.row_noise[rows]
        X, task, y, weight = self.X[rows], self.task[rows], self.y[rows], self.weight[rows]
        return replace(self, X=X, task=task, y=y, weight=weight, row_noise=row_noise)

    def summarize(self, y: Floats, weight: Floats) -> GaussianStatistics:
        return GaussianStatistics.from_rows(self.X, self.task, y, self.num_tasks, weight)

    def per_task(self, values: Floats) -> Floats:
        """Weighted sums of one value a row."""
        return np.bincount(self.task, self.weight * values, self.num_tasks).astype(float)

    def means(self, effects: Floats) -> Floats:
        """Each row's linear predictor, from ``(m, p + 1)`` coefficients, the intercept last."""
        out = np.empty(len(self.y))
        for rows, effect in zip(self.groups, effects, strict=True):
            out[rows] = self.X[rows] @ effect[:-1] + effect[-1]
        return out

    def observations(self) -> Observations:
        """The cheapest exact form of the likelihood."""
        if not self.binary and self.row_noise is None:
            return self.statistics
        # Padding with rows of weight 0 lets the folds of a search share compiled code.
        step = 2 ** max(5, len(self.y).bit_length() - 4)
        rows = np.arange(-(-len(self.y) // step) * step)
        kept, rows = rows < len(self.y), rows % len(self.y)
        padded = self.X[rows], self.task[rows], self.y[rows], self.weight[rows] * kept
        if self.row_noise is None:
            return BernoulliRows(*padded)
        return GaussianRows(*padded, self.row_noise[rows])
