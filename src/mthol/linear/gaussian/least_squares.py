"""Weighted normal targets as one small least-squares problem for each task."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, diags_array

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.crossed import LevelRows, LevelSums
from mthol.linear.observations import weighted_blocks
from mthol.linear.problem import Problem


def _sparse_rows(values: Floats, columns: Integers, width: int) -> csr_array:
    """The matrix whose every row has these values, in as many columns."""
    num_rows, per_row = columns.shape
    entries = np.broadcast_to(values, columns.shape).ravel()
    row_starts = per_row * np.arange(num_rows + 1)
    return csr_array((entries, columns.ravel(), row_starts), (num_rows, width))


class LeastSquares(NamedTuple):
    """The likelihood of the effects, with unit noise."""

    #: ``(m, height, p + 2)``: each task's square root of the cross-products of ``[X, 1, y]``.
    root: Floats
    #: That of `LinearTerms`, in which the population's effects are independent.
    basis: Floats | None = None
    #: How many levels each further grouping has, and what the rows say of them.
    level_counts: tuple[int, ...] = ()
    level_sums: LevelSums | None = None

    @classmethod
    def of(cls, problem: Problem, basis: Floats | None, y: Floats, weight: Floats) -> Self:
        """The problem's rows, with these targets and precisions."""
        return cls.with_level_rows(problem, basis, y, weight)[0]

    @classmethod
    def with_level_rows(
        cls, problem: Problem, basis: Floats | None, y: Floats, weight: Floats
    ) -> tuple[Self, LevelRows | None]:
        """`of`, and the rows that its ``level_sums`` are of."""
        if not problem.level_counts:
            return cls(problem.summarize(y, weight).root, basis), None
        rows = problem.rows
        width = problem.num_inputs + 2
        height = min(width, np.bincount(rows.task).max())
        root = np.zeros((problem.num_tasks, height, width))
        frame = np.zeros((rows.num_rows, height))
        for tasks, positions, block in weighted_blocks(rows.X, rows.task, y, weight):
            count = positions.shape[1]
            frame[positions, :count], root[tasks, :count] = np.linalg.qr(block)
        frame_columns = height * rows.task[:, None] + np.arange(height)
        level_rows = LevelRows.of(
            _sparse_rows(np.sqrt(weight)[:, None], rows.levels, sum(problem.level_counts)),
            _sparse_rows(frame, frame_columns, height * problem.num_tasks),
        )
        return cls(root, basis, problem.level_counts, LevelSums.of(level_rows)), level_rows

    def times(self, factor: float) -> Self:
        """With every row times this factor, as if the noise were divided by it."""
        if self.level_sums is None:
            return self._replace(root=factor * self.root)
        sums = self.level_sums.scaled(np.full(sum(self.level_counts), factor))
        sums = sums._replace(outside=factor * sums.outside)
        return self._replace(root=factor * self.root, level_sums=sums)

    def summed(self) -> Self:
        """The same posterior from no more than sums of products, so that no row can be read off.

        A short task's ``root`` is its rows until it is made triangular. With groupings it is so
        already, but the row after the inputs' is the direction of the task's residuals.
        """
        sums = self.level_sums
        if sums is None:
            return self._replace(root=np.asarray(np.linalg.qr(self.root, mode="r")))
        num_tasks, height, width = self.root.shape
        is_residual = np.arange(height) == width - 1
        residuals = (self.root[..., -1] * is_residual).ravel()
        kept = diags_array(np.tile(~is_residual, num_tasks).astype(float))
        inside = (kept @ sums.inside).tocsr()
        inside.eliminate_zeros()
        sums = sums._replace(
            inside=inside,
            outside=sums.outside + sums.inside.T @ residuals,
            inside_noise=kept @ sums.inside_noise,
        )
        return self._replace(root=self.root * ~is_residual[:, None], level_sums=sums)
