"""Where the effects of the further groupings' levels lie in one vector."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mthol.arrays import Floats, Integers, with_intercept
from mthol.rows import Rows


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

    def entries(self, rows: Rows) -> tuple[Integers, Floats]:
        """Each row's places in the vector, and what multiplies them: 0 for a new level."""
        places = [np.zeros((rows.num_rows, 0), np.intp)]
        values = [np.zeros((rows.num_rows, 0))]
        firsts = first_levels(self.counts)
        for number, (inputs, width) in enumerate(zip(self.inputs, self.widths, strict=True)):
            level = rows.levels[:, number, None] - firsts[number]
            places.append(self.starts[number] + np.maximum(level, 0) * width + np.arange(width))
            values.append(with_intercept(rows.X[:, list(inputs)]) * (level >= 0))
        return np.hstack(places), np.hstack(values)

    def design(self, rows: Rows) -> csr_array:
        """The matrix that takes the vector to the rows' latent values."""
        places, values = self.entries(rows)
        row_starts = places.shape[1] * np.arange(rows.num_rows + 1)
        return csr_array((values.ravel(), places.ravel(), row_starts), (rows.num_rows, self.size))
