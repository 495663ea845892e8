"""The spacing of a table's times, and the times that follow them."""

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers
from mthol.tables.times import Clock

_DAYS_A_MONTH = 365.25 / 12
# Any run of whole months is within this many days of its mean length.
_MONTHS_MARGIN = 2.5


def typical_step(time: Floats, task: Integers) -> float | None:
    """The median gap between a task's distinct times; None if no task has two."""
    distinct = np.unique(np.column_stack([task, time]), axis=0)
    gaps = np.diff(distinct[:, 1])[np.diff(distinct[:, 0]) == 0]
    return float(np.median(gaps)) if len(gaps) else None


def _calendar_step(dates: pd.DatetimeIndex, days: float) -> pd.offsets.BaseOffset:
    months = round(days / _DAYS_A_MONTH)
    if months and abs(days - months * _DAYS_A_MONTH) < _MONTHS_MARGIN:
        if dates.is_month_end.all():
            return pd.offsets.MonthEnd(months)
        if dates.day.nunique() == 1:
            return pd.DateOffset(months=months)
    spans_a_weekend = (dates[-1] - dates[0]).days >= 7
    if days == 1 and spans_a_weekend and (dates.day_of_week < 5).all():
        return pd.offsets.BusinessDay()
    if days % 1 == 0:
        return pd.DateOffset(days=int(days))
    return pd.offsets.Micro(round(days * 86400e6))


def next_times(time: Floats, task: Integers, clock: Clock | None, count: int) -> pd.Series:
    """After the last of these, at their own spacing. With a ``clock``, they are in its days."""
    if (step := typical_step(time, task)) is None:
        raise ValueError("No task has two times, so a step has no length. Give the times instead.")
    numbers = range(1, count + 1)
    later = time.max() + step * np.array(numbers)
    if clock is None:
        return pd.Series(later.astype(int) if (later % 1 == 0).all() else later)
    if clock.origin is None:
        return pd.Series(clock.times(later))
    dates = pd.DatetimeIndex(clock.times(np.unique(time)))
    offset = _calendar_step(dates, step)
    return pd.Series([dates[-1] + number * offset for number in numbers])
