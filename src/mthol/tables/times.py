"""Dates, time stamps and durations as numbers of days, and back."""

import datetime
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api import types

from mthol.arrays import Floats

#: POSIX reads a year of two digits as one of the hundred from this.
POSIX_FIRST_YEAR = 1969
_DAY = np.timedelta64(1, "D")
_NANOSECOND = np.timedelta64(1, "ns") / _DAY
# What pandas' `infer_dtype` calls time stamps, and durations.
_STAMPS = ("date", "datetime", "datetime64")
_SPANS = ("timedelta", "timedelta64")


class DateStyle(NamedTuple):
    """What a column's dates in training say of how to read further ones."""

    #: "dmy", "mdy" or "ymd", if their text showed one.
    order: str | None = None
    #: A year of two digits is one of the hundred from this.
    first_year: int = POSIX_FIRST_YEAR


def durations(seconds: Floats) -> pd.TimedeltaIndex:
    """In microseconds, since nanoseconds overflow at 292 years."""
    return pd.TimedeltaIndex(np.round(seconds * 1e6).astype("timedelta64[us]"))


def period_starts(periods: pd.Series) -> pd.Series:
    """Each period's first moment, in microseconds, with NaT for a gap."""
    starts = [None if pd.isna(period) else period.asfreq("us", "start") for period in periods]
    ordinals = pd.PeriodIndex(starts, freq="us").asi8
    return pd.Series(ordinals.view("datetime64[us]"), periods.index, name=periods.name)


def holds_times(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or types.is_numeric_dtype(column):
        return False
    kinds = *_STAMPS, *_SPANS, "time", "period"
    return column.dtype.kind in "mM" or types.infer_dtype(column.dropna()) in kinds


def as_times(column: pd.Series, where: str) -> pd.Series:
    """A column that `holds_times`, as NumPy's stamps or durations. A period counts as its start."""
    if column.dtype.kind in "mM" and not isinstance(column.dtype, pd.ArrowDtype):
        return column
    if column.dtype.kind == "m":
        return column.astype(column.dtype.numpy_dtype)
    cells = column.astype(object).where(column.notna(), None)
    known = cells.dropna()
    kind = types.infer_dtype(known)
    if kind == "time":
        return pd.to_timedelta(cells.map(datetime.time.isoformat, na_action="ignore"))
    if kind in _SPANS:
        spans = np.array(cells.tolist(), "timedelta64[us]")
        return pd.Series(spans, column.index, name=column.name)
    if kind == "period":
        return period_starts(cells)
    zoned = {getattr(cell, "tzinfo", None) is not None for cell in known}
    if len(zoned) > 1:
        raise ValueError(f"{where} has times with a zone and without. Give it in all or none.")
    # Microseconds span every year, and nanoseconds only 1677 to 2262.
    return cells.astype("datetime64[us, UTC]" if True in zoned else "datetime64[us]")


def _first_year(times: pd.Series) -> int:
    """Of the hundred years that are centred on these stamps, or on most of them."""
    years = times.dt.year
    low, high = years.min(), years.max()
    middle = (low + high + 1) // 2 if high - low < 100 else years.median()
    return int(middle) - 50


class Clock(NamedTuple):
    """The scale on which a column of times is a number of days."""

    #: The midnight that is day 0, with the zone; None for durations.
    origin: pd.Timestamp | None = None
    #: How to read further dates that are given as text.
    style: DateStyle = DateStyle()

    @classmethod
    def learn(cls, times: pd.Series, order: str | None = None) -> Self:
        """``order`` is that of day, month and year in the text that the times were read from."""
        if times.dtype.kind == "m":
            return cls()
        first = times.dt.as_unit("us").min()
        local = first.tz_localize(None)
        since_midnight = local - local.normalize()
        return cls(first - since_midnight, DateStyle(order, _first_year(times)))

    @property
    def scale(self) -> str:
        """What the numbers are, in words."""
        if self.origin is None:
            return "days"
        zone = f" ({self.origin.tz})" if self.origin.tz else ""
        return f"days from {self.origin:%Y-%m-%d}{zone}"

    def days(self, times: pd.Series, where: str) -> Floats:
        if (times.dtype.kind == "m") != (self.origin is None):
            wanted = "durations" if self.origin is None else "dates"
            raise ValueError(f"{where} must hold {wanted}, as it did in training.")
        if self.origin is None:
            return times.to_numpy() / _DAY
        if (times.dt.tz is None) != (self.origin.tz is None):
            had = "no time zone" if self.origin.tz is None else "a time zone"
            raise ValueError(
                f"{where} had {had} in training, so these times could be hours off. Give them "
                f"{had} too."
            )
        # A difference in nanoseconds overflows at 292 years.
        spans = times.dt.as_unit("us") - self.origin.as_unit("us")
        return spans.to_numpy() / _DAY + times.dt.nanosecond.to_numpy(float) * _NANOSECOND

    def times(self, days: Floats) -> pd.Index:
        spans = durations(days * 86400)
        return spans if self.origin is None else self.origin.as_unit("us") + spans
