"""Where the effects of the further groupings' levels lie in one vector."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mthol.arrays import Floats, Integers, with_intercept
from mthol.rows import Rows

#: The position of the 1 in ``[X, 1]``.
CONSTANT = -1


def own_design(X: Floats, columns: list[int]) -> Floats:
    """These columns of ``[X, 1]``, of which only the last may be the 1."""
    return with_intercept(X[:, columns[:-1]]) if columns[-1] == CONSTANT else X[:, columns]


def first_levels(level_counts: tuple[int, ...]) -> Integers:
    """The number of each grouping's first level, when levels are numbered through them all."""
    return np.cumsum([0, *level_counts])[:-1]


def numbered_through(levels: Integers, level_counts: tuple[int, ...]) -> Integers:
    """From levels that are numbered within each grouping. New ones stay negative."""
    return np.where(levels < 0, levels, levels + first_levels(level_counts))


class LevelLayout(NamedTuple):
    """The vector goes grouping by grouping, then level by level: its slopes, and its intercept."""

    #: How many levels each further grouping has.
    counts: tuple[int, ...] = ()
    #: For each of them, the inputs in which its levels have slopes of their own.
    inputs: tuple[tuple[int, ...], ...] = ()
    #: For each of them, the column of ``[X, 1]`` that its last effect multiplies: usually the 1.
    #: A grouping that has no intercept has one more slope in its place.
    last_columns: tuple[int, ...] = ()

    @property
    def widths(self) -> list[int]:
        """How many effects a level of each grouping has."""
        return [len(inputs) + 1 for inputs in self.inputs]

    @property
    def starts(self) -> Integers:
        """Where each grouping's effects begin, and then the length of the vector."""
        return np.cumsum([0, *np.multiply(self.counts, self.widths)], dtype=np.intp)

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def split(self, level_effects: Floats) -> list[Floats]:
        """From ``(..., size)``, each grouping's ``(..., levels, effects)``."""
        leading = level_effects.shape[:-1]
        bounds = zip(self.starts, self.starts[1:], self.counts, self.widths, strict=False)
        return [
            level_effects[..., start:end].reshape(*leading, count, width)
            for start, end, count, width in bounds
        ]

    def columns(self, grouping: int) -> list[int]:
        """Those of ``[X, 1]`` that multiply a level's effects."""
        return [*self.inputs[grouping], self.last_column(grouping)]

    def last_column(self, grouping: int) -> int:
        return self.last_columns[grouping] if self.last_columns else CONSTANT

    def without(self, grouping: int) -> "LevelLayout":
        others = [number for number in range(len(self.counts)) if number != grouping]
        counts = tuple(self.counts[number] for number in others)
        inputs = tuple(self.inputs[number] for number in others)
        return LevelLayout(counts, inputs, tuple(map(self.last_column, others)))

    def levels(self, rows: Rows) -> Integers:
        """The rows' levels, numbered within each grouping. New ones stay negative."""
        return rows.levels - first_levels(self.counts)

    def entries(self, rows: Rows) -> tuple[Integers, Floats]:
        """Each row's places in the vector, and what multiplies them: 0 for a new level."""
        return self.entries_at(with_intercept(rows.X), self.levels(rows))

    def entries_at(self, design: Floats, levels: Integers) -> tuple[Integers, Floats]:
        """`entries`, from rows of ``[X, 1]`` and their `levels`."""
        places = [np.zeros((len(design), 0), np.intp)]
        values = [np.zeros((len(design), 0))]
        for number, (start, width) in enumerate(zip(self.starts, self.widths, strict=False)):
            level = levels[:, number, None]
            places.append(start + np.maximum(level, 0) * width + np.arange(width))
            values.append(design[:, self.columns(number)] * (level >= 0))
        return np.hstack(places), np.hstack(values)

    def design(self, rows: Rows) -> csr_array:
        """The matrix that takes the vector to the rows' latent values."""
        return sparse_rows(*self.entries(rows), self.size)


def sparse_rows(places: Integers, values: Floats, width: int) -> csr_array:
    """The matrix whose rows have these values in these columns."""
    row_starts = places.shape[1] * np.arange(len(places) + 1)
    return csr_array((values.ravel(), places.ravel(), row_starts), (len(places), width))
