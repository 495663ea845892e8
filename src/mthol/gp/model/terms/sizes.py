"""What the size of a table decides: its tasks' credibility, and the solver that its terms suit."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from mthol.arrays import Inputs, Integers
from mthol.gp.covariance.matrix import find_grid
from mthol.gp.model.credibility import manyness, rounded, shows
from mthol.gp.solvers.auto import LEAST_STRUCTURED_ROWS, MOST_DENSE_ROWS

#: This many tasks are a population, whose spread can be learned.
LEAST_POPULATION = 8
#: Beyond this many tasks, the ``W`` of a user's kernel has a low rank.
MOST_FULL_RANK = 200
# The distinct inputs that show a task's size, one length and its loadings.
_POINTS_FOR_A_SHAPE = 16
# A task with this many times those has a length for every input.
_MOST_SHAPES_NEEDED = 5
# The largest task that `Blocks` solves, and the most tasks that `StateSpace` filters together.
_LARGEST_BLOCK = 1000
_MOST_FILTERED_TASKS = 64


class TableSize(NamedTuple):
    """Of the whole table, also where a fold of it is fitted."""

    num_rows: int
    num_tasks: int
    largest_task: int
    #: The distinct inputs of a task, on average. Repeats do not show the shape of its function.
    points_a_task: float
    #: Whether the tasks share most of their inputs, as the outputs of one machine do.
    is_grid: bool

    @classmethod
    def of(cls, X: Inputs, task: Integers) -> Self:
        counts = np.bincount(task)
        num_points, is_grid = len(task), False
        if not scipy.sparse.issparse(X):
            num_points = len(np.unique(np.column_stack([task, X]), axis=0))
            is_grid = find_grid(X, task, len(counts)) is not None
        return cls(len(task), len(counts), int(counts.max()), num_points / len(counts), is_grid)

    # Credibility.

    def _credibility(self, points_needed: float) -> float:
        doubt = manyness(self.num_tasks) * (1 - shows(self.points_a_task, points_needed))
        return rounded(1 - doubt)

    @property
    def shape_credibility(self) -> float:
        """Of the size and the length of each task's own function."""
        return self._credibility(_POINTS_FOR_A_SHAPE)

    def lengths_credibility(self, count: int) -> float:
        """Of the differences among this many lengths in each task."""
        needed = _POINTS_FOR_A_SHAPE * min(count, _MOST_SHAPES_NEEDED)
        return rounded(shows(self.points_a_task, needed))

    def loadings_credibility(self, in_time: bool) -> float:
        """Random walks go together by chance, so relations in time take a time for each task."""
        return self._credibility(max(_POINTS_FOR_A_SHAPE, self.num_tasks * in_time))

    @property
    def has_few_tasks(self) -> bool:
        return self.num_tasks < LEAST_POPULATION

    # Solvers.

    @property
    def has_small_tasks(self) -> bool:
        """Whether they are many, and each is small enough to be factorised alone."""
        return not self.has_few_tasks and self.largest_task <= _LARGEST_BLOCK

    @property
    def affords_a_sum(self) -> bool:
        """On a large grid, one term is a Kronecker product, and a sum would be far slower."""
        is_large_grid = self.is_grid and self.num_rows > MOST_DENSE_ROWS
        return self.num_tasks > 1 and (self.has_small_tasks or not is_large_grid)

    def is_large(self, in_time: bool) -> bool:
        """Whether a structured solver is worth an approximation of the terms that couple tasks.

        The more credible the loadings, the more the approximation would lose.
        """
        limits = LEAST_STRUCTURED_ROWS, MOST_DENSE_ROWS
        most_rows = np.interp(self.loadings_credibility(in_time), (0, 1), limits)
        return bool(self.num_rows > most_rows)

    def suits_blocks(self, in_time: bool, num_anchors: int) -> bool:
        """Whether `Blocks` would be the best solver, rather than `StateSpace` or a general one."""
        has_long_series = in_time and self.largest_task > num_anchors
        is_filtered = (
            has_long_series
            and self.loadings_credibility(in_time) > 0.5
            and self.num_tasks <= _MOST_FILTERED_TASKS
        )
        return self.has_small_tasks and not is_filtered
