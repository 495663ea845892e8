"""What the size of a table decides about its terms. `docs/gp.md` gives the reason for each rule."""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Integers
from mthol.gp.solvers.auto import LEAST_STRUCTURED_ROWS, MOST_DENSE_ROWS

#: This many tasks are a population, whose spread can be learned.
LEAST_POPULATION = 8
#: Beyond this many tasks, ``W`` has a low rank.
MOST_FULL_RANK = 200
# The rows that show a task's own size and one lengthscale, and those that show its relations.
_ROWS_FOR_A_SHAPE = 20
_ROWS_TO_RELATE = 12
# A task with this many times the rows for a shape has a lengthscale for every input.
_MOST_SHAPES_NEEDED = 5
# The largest task that `Blocks` solves, and the most tasks that `StateSpace` filters together.
_LARGEST_BLOCK = 1000
_MOST_FILTERED_TASKS = 64


class TableSize(NamedTuple):
    """Of the whole table, also where a fold of it is fitted."""

    num_rows: int
    num_tasks: int
    largest_task: int

    @classmethod
    def of(cls, task: Integers) -> Self:
        counts = np.bincount(task)
        return cls(len(task), len(counts), int(counts.max()))

    @property
    def has_few_tasks(self) -> bool:
        return self.num_tasks < LEAST_POPULATION

    @property
    def has_small_tasks(self) -> bool:
        """Whether they are many, and each is small enough to be factorised alone."""
        return not self.has_few_tasks and self.largest_task <= _LARGEST_BLOCK

    @property
    def affords_a_sum(self) -> bool:
        """Whether several terms have an exact and quick solver, and tasks to tell apart."""
        return self.num_tasks > 1 and (self.has_small_tasks or self.num_rows <= MOST_DENSE_ROWS)

    @property
    def _shapes_a_task(self) -> float:
        return self.num_rows / self.num_tasks / _ROWS_FOR_A_SHAPE

    @property
    def shows_task_shapes(self) -> bool:
        """Whether each task's own function can have its own size and length."""
        return self.has_few_tasks or self._shapes_a_task >= 1

    def shows_task_lengths(self, count: int) -> bool:
        """Whether it can have this many lengths."""
        return self._shapes_a_task >= min(count, _MOST_SHAPES_NEEDED)

    def shows_relations(self, in_time: bool) -> bool:
        """Whether the mode of ``W`` is sound. In smaller tasks it would fit each one's rows."""
        if in_time:
            rows_a_task = max(self.num_tasks, _ROWS_FOR_A_SHAPE)
        else:
            rows_a_task = min(self.num_tasks, _ROWS_TO_RELATE)
        return self.has_few_tasks or self.num_rows >= self.num_tasks * rows_a_task

    def is_large(self, is_related: bool) -> bool:
        """Whether a structured solver is worth an approximation of the terms that couple tasks."""
        most_rows = MOST_DENSE_ROWS if is_related else LEAST_STRUCTURED_ROWS
        return self.num_rows > most_rows or self.num_tasks > MOST_FULL_RANK

    def suits_blocks(self, is_related: bool, in_time: bool) -> bool:
        """Whether `Blocks` would be the best solver, rather than `StateSpace` or a dense one."""
        is_filtered = is_related and in_time and self.num_tasks <= _MOST_FILTERED_TASKS
        return self.has_small_tasks and not is_filtered
