"""Dates, time stamps and durations as numbers of days, and back."""

import datetime
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api import types

from mthol.arrays import Floats

_DAY = pd.Timedelta(days=1)
_STAMPS, _SPANS = ("date", "datetime", "datetime64"), ("timedelta", "timedelta64")


def holds_times(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or types.is_numeric_dtype(column):
        return False
    kinds = *_STAMPS, *_SPANS, "time", "period"
    return column.dtype.kind in "mM" or types.infer_dtype(column.dropna()) in kinds


def as_times(column: pd.Series, where: str) -> pd.Series:
    """A column that `holds_times`, as NumPy's stamps or durations. A period counts as its start."""
    if column.dtype.kind in "mM" and not isinstance(column.dtype, pd.ArrowDtype):
        return column
    cells = column.astype(object).where(column.notna(), None)
    kind = types.infer_dtype(known := cells.dropna())
    if kind == "time":
        return pd.to_timedelta(cells.map(datetime.time.isoformat, na_action="ignore"))
    if kind in _SPANS:
        return pd.to_timedelta(cells)
    if kind == "period":
        return pd.to_datetime(cells.map(lambda period: period.start_time, na_action="ignore"))
    zoned = {getattr(cell, "tzinfo", None) is not None for cell in known}
    if len(zoned) > 1:
        raise ValueError(f"{where} has times with a zone and without. Give it in all or none.")
    return pd.to_datetime(cells, utc=True in zoned)


class Clock(NamedTuple):
    """Days from the midnight at the ``origin``, which has the zone; or with None, a duration's."""

    origin: pd.Timestamp | None = None

    @classmethod
    def learn(cls, times: pd.Series) -> Self:
        if times.dtype.kind == "m":
            return cls()
        first = times.min()
        return cls(first - (first.tz_localize(None) - first.tz_localize(None).normalize()))

    @property
    def scale(self) -> str:
        """What the numbers are, in words."""
        if self.origin is None:
            return "days"
        return f"days from {self.origin:%Y-%m-%d}" + f" ({self.origin.tz})" * bool(self.origin.tz)

    def days(self, times: pd.Series, where: str) -> Floats:
        if (times.dtype.kind == "m") != (self.origin is None):
            wanted = "durations" if self.origin is None else "dates"
            raise ValueError(f"{where} must hold {wanted}, as it did in training.")
        if self.origin is not None:
            if (times.dt.tz is None) != (self.origin.tz is None):
                had = "no time zone" if self.origin.tz is None else "a time zone"
                raise ValueError(
                    f"{where} had {had} in training, so these times could be hours off. Give them "
                    f"{had} too."
                )
            times = times - self.origin
        return (times / _DAY).to_numpy(float, na_value=np.nan)

    def times(self, days: Floats) -> pd.Index:
        spans = pd.to_timedelta(np.round(days * 86400, 6), "s")
        return spans if self.origin is None else self.origin + spans
