"""A column of X as numbers: its own, a time's days, or an indicator for each category."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
import pandas as pd
from pandas.api import types

from mthol.arrays import Floats, Integers, Labels
from mthol.tables.columns import distinct, listing, numbers, own_order, place, plain, positions
from mthol.tables.files.dates import Parsed, parse_times, spell_times
from mthol.tables.files.notes import FileNotes
from mthol.tables.files.quantities import are_shared_labels, is_scale
from mthol.tables.times import Clock, DateStyle, as_times, holds_times

#: The category of a row that has none.
MISSING = "(missing)"
_MOST_INDICATOR_CELLS = 500_000_000


def _where(name: Hashable) -> str:
    return f"Column {name!r} of X"


def read_times(column: pd.Series, style: DateStyle | None = None) -> Parsed:
    """Stamps or durations, from objects or from text."""
    column = column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column
    if holds_times(column):
        order = FileNotes.of(column).date_orders.get(column.name)
        return Parsed(as_times(column, _where(plain(column.name))), order)

    def at(bad: pd.Series) -> str:
        return f"{plain(column[bad.to_numpy()].iloc[0])!r} in {place(column, bad)}"

    remedy = "Convert it with pd.to_datetime, and give that dayfirst=True or a format."
    return parse_times(column, _where(plain(column.name)), at, remedy, style=style)


def _is_categorical(column: pd.Series, where: str) -> bool:
    """Text is, unless it spells numbers. A mix that is mostly numbers is refused."""
    codes, labels = pd.factorize(column.astype(object))
    is_word = pd.isna(pd.to_numeric(labels, errors="coerce"))
    words = pd.Series(np.asarray(is_word)[codes], column.index) & column.notna()
    if not words.any():
        return False
    seen = column.notna()
    mostly_numbers = words.sum() < seen.sum() / 2
    has_ranges = words.sum() < seen.sum() and is_scale(column[seen], words[seen])
    if has_ranges or (mostly_numbers and are_shared_labels(column[seen], words[seen])):
        warnings.warn(
            f"{where} has {column[words].iloc[0]!r} among its numbers, so it is taken as "
            "categories. Write a number there, or confirm with astype('category').",
            stacklevel=3,
        )
    elif mostly_numbers:
        raise ValueError(
            f"{where} is mostly numbers, but has {column[words].iloc[0]!r} in "
            f"{place(column, words)}. Correct it, or use astype('category') for categories."
        )
    return True


@dataclass(frozen=True)
class Input:
    """A number; a time on a ``clock``; or one indicator for each of its ``levels``."""

    name: Hashable
    levels: Labels | None = None
    #: The share of the training rows that each level has.
    shares: Floats | None = None
    clock: Clock | None = None

    @classmethod
    def learn(cls, column: pd.Series) -> Self:
        name = plain(column.name)
        where = _where(name)
        if column.isna().all():
            raise ValueError(f"{where} is NaN (missing) in every row. Leave the column out.")
        if types.is_numeric_dtype(column):
            return cls(name)
        if holds_times(column):
            return cls(name, clock=Clock.learn(*read_times(column)))
        if not isinstance(column.dtype, pd.CategoricalDtype):
            if (bad := ~column.map(types.is_hashable).astype(bool)).any():
                raise TypeError(
                    f"{where} has a {type(column[bad].iloc[0]).__name__} in {place(column, bad)}: "
                    "each argument must be a string or a real number."
                )
            if not _is_categorical(column, where):
                return cls(name)
            if spell_times(column.dropna()):
                try:
                    return cls(name, clock=Clock.learn(*read_times(column)))
                except ValueError as error:
                    raise ValueError(f"{error} For categories, use astype('category').") from None
        levels = own_order(column.dropna())
        if column.hasnans and MISSING not in levels.tolist():
            levels = np.array([*pd.Series(levels), MISSING], object)
        if len(levels) * len(column) > _MOST_INDICATOR_CELLS:
            raise ValueError(
                f"{where} has {len(levels):,} categories in {len(column):,} rows, too many to "
                "encode. If it is an identifier, leave it out."
            )
        codes = cls(name, levels).codes(column)
        return cls(name, levels, shares=np.bincount(codes) / len(column))

    @property
    def names(self) -> list[str]:
        if self.levels is None:
            return [str(self.name)]
        return [f"{self.name}={plain(level)}" for level in self.levels]

    def codes(self, column: pd.Series) -> Integers:
        """Each row's position among the levels, or a negative number of its own if it is new."""
        if column.hasnans:
            column = column.astype(object).where(column.notna(), MISSING)
        return positions(column, cast(Labels, self.levels), _where(self.name))

    def values(self, column: pd.Series) -> Floats:
        """The numbers or the days, with NaN for a gap."""
        if column.isna().all():
            return np.full(len(column), np.nan)
        if self.clock is None:
            return numbers(column, _where(self.name), allow_missing=True)
        times = read_times(column, self.clock.style).times
        return self.clock.days(times, _where(self.name))

    def encode(self, column: pd.Series) -> Floats:
        """An ``(n, len(names))`` block. A new category counts as the training average."""
        if self.levels is None:
            return self.values(column)[:, None]
        codes = self.codes(column)
        block = (codes[:, None] == np.arange(len(self.levels))).astype(float)
        if (new := codes < 0).any():
            block[new] = self.shares
            shown = distinct(column[new].astype(object).where(column[new].notna(), MISSING))
            warnings.warn(
                f"{_where(self.name)} has categories not seen in training ({listing(shown)}), "
                f"in {place(column, new)}. They are treated as the average category.",
                stacklevel=2,
            )
        return block
