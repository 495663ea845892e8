"""Weighted normal targets, compressed to a few rows for each level of one grouping."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from mthol.arrays import Floats, Integers, batches
from mthol.linear.gaussian.factors import Scales, stacked
from mthol.linear.gaussian.frames import level_frames
from mthol.linear.levels import CONSTANT, LevelLayout, sparse_rows
from mthol.linear.problem import Problem

# A direction of the inputs with less than this share of their sum of squares is rounding error.
_LEAST_SHARE = 1e-13


class CrossedSums(NamedTuple):
    """What the rows say of the groupings that are not eliminated, whose sparse design is ``G``.

    The rows are projected on orthonormal columns: ``F`` spans the design of the eliminated
    grouping, and ``F₀`` what is left of ``[X, 1]``. `LeastSquares.root` is ``Fᵀ [X, 1, y]``.
    """

    #: Of all the groupings, with the tasks first.
    layout: LevelLayout
    #: The number of the eliminated one.
    eliminated: int
    #: ``F₀ᵀ [X, 1, y]``.
    pooled: Floats
    #: ``Fᵀ G``.
    inside: csr_array
    #: ``F₀ᵀ G``.
    pooled_inside: Floats
    #: ``Gᵀ G``.
    gram: csr_array
    #: ``Gᵀ`` times the part of ``y`` that is outside both spans.
    outside: Floats

    def times(self, factor: float) -> Self:
        return self._replace(
            pooled=factor * self.pooled,
            inside=factor * self.inside,
            pooled_inside=factor * self.pooled_inside,
            gram=factor**2 * self.gram,
            outside=factor**2 * self.outside,
        )


class WeightedRows(NamedTuple):
    """Rows with unit noise, in a model that has further groupings."""

    #: ``[X, 1, y]``, times the root of each row's weight.
    values: Floats
    #: Each row's task, and then its level within each further grouping.
    levels: Integers

    @classmethod
    def of(cls, problem: Problem, y: Floats, weight: Floats) -> Self:
        rows = problem.rows
        values = np.column_stack([rows.X, np.ones(rows.num_rows), y])
        values *= np.sqrt(weight)[:, None]
        return cls(values, np.column_stack([rows.task, problem.level_layout.levels(rows)]))

    @property
    def weight(self) -> Floats:
        return self.values[:, -2] ** 2

    def compressed(self) -> Self:
        """The same sums of products, from at most ``p + 2`` rows in each combination of levels."""
        cell = np.zeros(len(self.levels), np.intp)
        for level in self.levels.T:
            cell = np.unique(cell * (level.max() + 1) + level, return_inverse=True)[1]
        width = self.values.shape[1]
        is_kept = np.bincount(cell)[cell] <= width
        values, levels = [self.values[is_kept]], [self.levels[is_kept]]
        crowded = np.flatnonzero(~is_kept)
        for _, positions in batches(cell[crowded]):
            rows = crowded[positions]
            values.append(stacked(np.asarray(np.linalg.qr(self.values[rows], mode="r"))))
            levels.append(self.levels[rows[:, :width].ravel()])
        return type(self)(np.vstack(values), np.vstack(levels))


def _crossed_squares(weighted: WeightedRows, layout: LevelLayout) -> tuple[Floats, CrossedSums]:
    """`LeastSquares.root` and the sums.

    The grouping with the most effects is eliminated, which leaves the smallest dense system.
    """
    rows, levels = weighted
    design = rows[:, :-1]
    eliminated = int(np.diff(layout.starts).argmax())
    count = layout.counts[eliminated]
    frame = level_frames(design[:, layout.columns(eliminated)], levels[:, eliminated], count)
    remaining = layout.without(eliminated)
    G = sparse_rows(*remaining.entries_at(design, np.delete(levels, eliminated, 1)), remaining.size)

    root = frame.T @ rows
    inside = frame.T.tocsr() @ G
    # The cross-products of what is outside F: with itself, and with G.
    products = rows.T @ rows
    rounding = _LEAST_SHARE * np.trace(products[:-1, :-1])
    products -= root.T @ root
    with_levels = G.T @ rows - inside.T @ root
    values, vectors = np.linalg.eigh(products[:-1, :-1])
    is_seen = values > rounding
    # It takes that part of [X, 1] to F₀. Rounding must not leave a column longer than 1.
    to_frame = vectors[:, is_seen] / np.sqrt(values[is_seen] + rounding)
    pooled = to_frame.T @ products[:-1]
    pooled_inside = (with_levels[:, :-1] @ to_frame).T
    sums = CrossedSums(
        layout=layout,
        eliminated=eliminated,
        pooled=pooled,
        inside=inside,
        pooled_inside=pooled_inside,
        gram=G.T.tocsr() @ G,
        outside=with_levels[:, -1] - pooled[:, -1] @ pooled_inside,
    )
    return root.reshape(count, -1, rows.shape[1]), sums


def _all_groupings(problem: Problem, scales: Scales | None) -> LevelLayout:
    """The tasks, with the slopes that vary under these scales or else all, and the others."""
    varying = np.arange(problem.num_inputs)
    if scales is not None:
        varying = varying[scales.groupings[0].loadings[:-1].any(1)]
    further = problem.level_layout
    inputs = tuple(map(int, varying)), *further.inputs
    last_columns = CONSTANT, *map(further.last_column, range(len(further.counts)))
    return LevelLayout((problem.num_tasks, *further.counts), inputs, last_columns)


class LeastSquares(NamedTuple):
    """The likelihood of the effects, with unit noise."""

    #: ``(levels, height, p + 2)``. Without further groupings, it is each task's square root of the
    #: cross-products of ``[X, 1, y]``. With them, see `CrossedSums`.
    root: Floats
    #: That of `LinearTerms`, in which the population's effects are independent.
    basis: Floats | None = None
    crossed: CrossedSums | None = None

    @classmethod
    def of(
        cls,
        problem: Problem,
        basis: Floats | None,
        y: Floats,
        weight: Floats,
        like: Scales | None = None,
    ) -> Self:
        """The problem's rows, with these targets and precisions.

        With further groupings they are far quicker to solve given scales ``like`` those to come.
        Only the slopes that vary between the tasks under these may then do so.
        """
        if not problem.level_counts:
            return cls(problem.summarize(y, weight).root, basis)
        return cls.of_crossed(problem, basis, WeightedRows.of(problem, y, weight), like)

    @classmethod
    def of_crossed(
        cls, problem: Problem, basis: Floats | None, rows: WeightedRows, like: Scales | None
    ) -> Self:
        """As `of`, from rows that stand for the problem's."""
        root, crossed = _crossed_squares(rows, _all_groupings(problem, like))
        return cls(root, basis, crossed)

    @property
    def level_layout(self) -> LevelLayout:
        """That of the further groupings."""
        return LevelLayout() if self.crossed is None else self.crossed.layout.without(0)

    def times(self, factor: float) -> Self:
        """With every row times this factor, as if the noise were divided by it."""
        crossed = None if self.crossed is None else self.crossed.times(factor)
        return self._replace(root=factor * self.root, crossed=crossed)

    def about(self, centre: Floats) -> Self:
        """Of the targets less what these effects of the population make of them."""

        def shifted(rows: Floats) -> Floats:
            return np.concatenate([rows[..., :-1], rows @ np.append(-centre, 1)[:, None]], -1)

        crossed = self.crossed
        if crossed is not None:
            crossed = crossed._replace(pooled=shifted(crossed.pooled))
        return self._replace(root=shifted(self.root), crossed=crossed)

    def summed(self) -> Self:
        """The same posterior from no more than sums of products, so that no row can be read off.

        Without further groupings, a short task's ``root`` is its rows until it is made triangular.
        """
        if self.crossed is not None:
            return self
        return self._replace(root=np.asarray(np.linalg.qr(self.root, mode="r")))
