"""Dates, time stamps and durations that are written as text. What could be misread is refused."""

import datetime
import re
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mthol.tables.times import POSIX_FIRST_YEAR, DateStyle, durations

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: str(number)
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +"
_NAME = r"[^\W\d_]{3,10}\.?"
_DAYS = (
    r"\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?[.日]?|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)\.?"
    rf"|\d{{1,4}}(?:st|nd|rd|th|\.)?[-/ ]?(?:of )?{_NAME},?[-/ ]?(?:\d{{4}}|\d\d?)"
    rf"|{_NAME}[-/ ]\d\d?(?:st|nd|rd|th)?,?[-/ ](?:\d{{4}}|\d\d)|\d{{4}}-(?:0[1-9]|1[0-2])$"
)
# Its groups are the day, and any time of day.
_STAMP = re.compile(rf"({_DAYS})(?:(?:t|,? +(?:at )?)(\d.*))?")
_CLOCK = re.compile(
    r"(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?)? ?(?:([ap])\.?m\.?)?"
    r" ?(?:(z|utc|gmt)?([+-]\d\d(?::?\d\d)?)?)"
)
_SPAN = re.compile(
    r"(?=.)(?:(-?\d+) days?,? ?)?(?:([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?"
)
#: Names the first of some cells, and its place.
Place = Callable[[pd.Series], str]


class Parsed(NamedTuple):
    """Stamps or durations, and the order of day, month and year if it is known."""

    times: pd.Series
    order: str | None = None


def _plain(text: str) -> str:
    return re.sub(_WEEKDAY, "", " ".join(text.casefold().split()))


def _is_stamp(text: str) -> bool:
    """A word between two numbers must be a month's name, or be set off as one."""
    if not (match := _STAMP.fullmatch(text)):
        return False
    day, _ = match.groups()
    words = set(re.findall(r"[^\W\d_]{3,}", day))
    return words <= set(_MONTH_NUMBERS) or bool(re.fullmatch(r"\d\d?\.?[- ]\S+[- ]\d\d+", day))


def spell_times(cells: pd.Series) -> bool:
    """Whether most of these texts are dates, or most are durations."""
    texts = [_plain(str(text)) for text in cells.iloc[:: max(1, len(cells) // 200)]]
    num_stamps = sum(map(_is_stamp, texts))
    num_spans = sum(_SPAN.fullmatch(text) is not None for text in texts)
    return max(num_stamps, num_spans) > len(texts) / 2


def _seconds(text: str) -> float | None:
    if not (match := _SPAN.fullmatch(text)):
        return None
    days, sign, hours, minutes, seconds = match.groups("0")
    rest = 3600 * int(hours) + 60 * int(minutes) + float(seconds)
    return 86400 * int(days) + (-rest if sign == "-" else rest)


def _time_of_day(text: str | None) -> str | None:
    """In ISO 8601's form, with any offset."""
    if text is None:
        return "00:00:00"
    if not (match := _CLOCK.fullmatch(text)):
        return None
    hour, minute, second, half, utc, offset = match.groups("")
    if not (minute or half):
        return None
    hours = int(hour)
    if half:
        if not 0 < hours <= 12:
            return None
        hours = hours % 12 + (12 if half == "p" else 0)
    zone = offset or ("Z" if utc else "")
    return f"{hours:02}:{minute or '00'}:{second.replace(',', '.') or '00'}{zone}"


def _fields(text: str, order: str) -> tuple[str, str, str] | None:
    """The digits of the year, month and day. The ``order`` counts where the spelling is open."""
    parts = re.findall(r"\d+|[^\W\d_]{3,}", text)
    if len(parts[0]) == 4 and parts[0].isdecimal():
        order = "ymd"
        # A month alone counts as its first day.
        parts = [*parts, "1"][:3]
    elif not parts[0].isdecimal():
        order = "mdy"
    elif not parts[1].isdecimal():
        order = "ymd" if order == "ymd" and len(parts[2]) == 2 else "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    month = _MONTH_NUMBERS.get(month, month)
    if not (year + month + day).isdecimal() or len(day) > 2 or len(year) % 2:
        return None
    return year, month, day


def _start_of_run(years: Sequence[str]) -> int:
    """The first year of the shortest run that holds these years, which have two digits or four.

    The run lies beside those of four digits. With none, it ends within POSIX's hundred years.
    """
    # Counted from POSIX's first year, so that its reading wins a tie.
    offsets = np.unique([(int(year) - POSIX_FIRST_YEAR) % 100 for year in years])
    steps = np.diff(offsets, prepend=offsets[-1] - 100)
    widest = steps.argmax()
    last = POSIX_FIRST_YEAR + offsets[widest - 1]
    first = last + steps[widest] - 100
    if in_full := [int(year) for year in years if len(year) == 4]:
        first += 100 * round((np.median(in_full) - (first + last) / 2) / 100)
    return int(first)


def _iso_days(days: Sequence[str], order: str, first_year: int | None) -> dict[str, str]:
    """In ISO 8601's form, those of the days that can have this order."""
    fields = {text: parts for text in days if (parts := _fields(text, order))}
    if not fields:
        return {}
    if first_year is None:
        first_year = _start_of_run([year for year, _, _ in fields.values()])
    spelled = {}
    for text, (year, month, day) in fields.items():
        in_full = int(year) if len(year) == 4 else first_year + (int(year) - first_year) % 100
        spelled[text] = f"{in_full:04}-{int(month):02}-{int(day):02}"
    return spelled


def _moment(iso: str) -> datetime.datetime | None:
    try:
        return datetime.datetime.fromisoformat(iso)
    except ValueError:
        return None


def _reading(iso: Sequence[str], zoned: bool) -> pd.Series:
    """NaT where there is no such date. Microseconds span every year, and nanoseconds only 584."""
    dtype = "datetime64[us, UTC]" if zoned else "datetime64[us]"
    return pd.Series([_moment(text) for text in iso], dtype=dtype)


def _settled_order(
    readings: dict[str, pd.Series], usual: str | None, at: Place, remedy: str
) -> str:
    """An order that fits every date: the ``usual`` one, or else one that no other contradicts."""
    fitting = [name for name, times in readings.items() if times.notna().all()]
    if usual is not None and usual in fitting:
        return usual
    if not fitting:
        best = min(readings, key=lambda name: (readings[name].isna().sum(), name != usual))
        raise ValueError(
            f"has {at(readings[best].isna())}, which is no date with the {ORDERS[best]}, or is in "
            "another language. Correct it, and spell all the dates alike, best as 2024-01-31."
        )
    best, *others = fitting
    for name in others:
        if (differ := readings[name] != readings[best]).any():
            raise ValueError(
                f"has {at(differ)}, which could have the {ORDERS[best]} or the {ORDERS[name]}. "
                + remedy
            )
    if usual in readings:
        warnings.warn(
            f"Dates had the {ORDERS[usual]} in training, which {at(readings[usual].isna())} cannot "
            f"have. Its whole column is read with the {ORDERS[best]}. If it is a slip, correct it.",
            stacklevel=1,
        )
    return best


def _stamps(
    texts: pd.Series, order: str | None, style: DateStyle | None, at: Place, remedy: str
) -> Parsed:
    """From the distinct texts. ``at`` takes a mask of them."""
    matches = [_STAMP.fullmatch(text) for text in texts]
    days = pd.Series([match and match[1] for match in matches], dtype=object)
    clock = pd.Series([match and _time_of_day(match[2]) for match in matches], dtype=object)
    if (bad := clock.isna()).any():
        raise ValueError(
            f"has {at(bad)}, which is not a date that can be read. Write it as 2024-01-31, or as "
            "2024-01-31 14:30 with an offset such as +01:00 in place of a zone's name."
        )
    zoned = clock.str.contains("[Z+-]").astype(bool)
    if zoned.any() and not zoned.all():
        raise ValueError(
            f"has {at(zoned)} with a time zone, but {at(~zoned)} without. Give it in all or none."
        )
    usual, first_year = style or (None, None)
    # With a month's name in the middle, a short year comes last unless it is known not to.
    by_name = days.str.contains("[a-z]{3}").all()
    if order:
        candidates = [order]
    elif by_name:
        candidates = [usual or "dmy"]
    else:
        candidates = list(ORDERS)
    readings = {}
    for name in candidates:
        iso_days = _iso_days(days.unique(), name, first_year)
        iso = [f"{iso_days.get(day)}T{time}" for day, time in zip(days, clock, strict=True)]
        readings[name] = _reading(iso, zoned.any())
    best = _settled_order(readings, usual, at, remedy)
    if (short := ~days.str.contains(r"\d{4}").astype(bool)).any():
        low, high = readings[best][short].dt.year.agg(["min", "max"])
        years = f"{low} to {high}" if low < high else low
        warnings.warn(
            f"Years of two digits, as in {at(short)}, are read as {years}. If that is the wrong "
            "century, write them in full.",
            stacklevel=1,
        )
    only_one_fits = sum(times.notna().all() for times in readings.values()) == 1
    return Parsed(readings[best], order or (best if only_one_fits and not by_name else None))


def parse_times(
    cells: pd.Series,
    where: str,
    at: Place,
    remedy: str,
    order: str | None = None,
    style: DateStyle | None = None,
) -> Parsed:
    """Text, with NaN for a gap, as time stamps or as durations. Any offsets are turned into UTC.

    ``remedy`` says how to give the ``order`` of day, month and year. New rows have the ``style``
    of their column in training.
    """
    codes, distinct = pd.factorize(cells)
    texts = pd.Series([_plain(str(text)) for text in distinct], dtype=object)

    def place(bad: pd.Series) -> str:
        return at(pd.Series((codes >= 0) & bad.to_numpy(bool)[codes], cells.index))

    seconds = texts.map(_seconds).astype(float)
    try:
        if seconds.count() < len(texts) / 2:
            times, order = _stamps(texts, order, style, place, remedy)
        elif seconds.isna().any():
            raise ValueError(f"has {place(seconds.isna())} among durations. Write it as 1:30:00.")
        else:
            times = pd.Series(durations(seconds.to_numpy()))
            order = None
    except ValueError as error:
        raise ValueError(f"{where} {error}") from None
    return Parsed(times.reindex(codes).set_axis(cells.index).rename(cells.name), order)
