"""Dates, time stamps and durations that are written as text. What could be misread is refused."""

import re
import warnings
from collections.abc import Callable

import pandas as pd

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MONTHS = "january february march april may june july august september october november december"
_NUMBERS = {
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


def _plain(text: str) -> str:
    return re.sub(_WEEKDAY, "", " ".join(text.casefold().split()))


def _is_stamp(text: str) -> bool:
    """A word between two numbers must be a month's name, or be set off as one."""
    if not (found := _STAMP.fullmatch(text)):
        return False
    words = set(re.findall(r"[^\W\d_]{3,}", found[1]))
    return words <= set(_NUMBERS) or bool(re.fullmatch(r"\d\d?\.?[- ]\S+[- ]\d\d+", found[1]))


def spell_times(cells: pd.Series) -> bool:
    """Whether most of these texts are dates, or most are durations."""
    texts = [_plain(str(text)) for text in cells.iloc[:: max(1, len(cells) // 200)]]
    return any(sum(map(bool, map(f, texts))) > len(texts) / 2 for f in (_is_stamp, _SPAN.fullmatch))


def _seconds(text: str) -> float | None:
    if not (found := _SPAN.fullmatch(text)):
        return None
    days, sign, hours, minutes, seconds = found.groups("0")
    rest = 3600 * int(hours) + 60 * int(minutes) + float(seconds)
    return 86400 * int(days) + (-rest if sign == "-" else rest)


def _time_of_day(text: str | None) -> str | None:
    """In ISO 8601's form, with any offset."""
    if text is None:
        return "00:00:00"
    if not (found := _CLOCK.fullmatch(text)) or not (found[2] or found[4]):
        return None
    hour, minute, second, half, utc, offset = found.groups("")
    if half and not 0 < int(hour) <= 12:
        return None
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    return (
        f"{hours:02}:{minute or '00'}:{second.replace(',', '.') or '00'}{offset or 'Z' * bool(utc)}"
    )


def _day(text: str, order: str) -> str | None:
    """In ISO 8601's form. The ``order`` counts only where the spelling leaves it open."""
    parts = re.findall(r"\d+|[^\W\d_]{3,}", text)
    if len(parts[0]) == 4 and parts[0].isdecimal():
        order, parts = "ymd", [*parts, "1"][:3]
    elif not parts[0].isdecimal():
        order = "mdy"
    elif not parts[1].isdecimal():
        order = "ymd" if order == "ymd" and len(parts[2]) == 2 else "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if not (month := _NUMBERS.get(month, month)).isdecimal() or len(day) > 2 or len(year) % 2:
        return None
    century = "" if len(year) == 4 else "20" if year < "69" else "19"
    return f"{century}{year}-{month:0>2}-{day:0>2}"


def _stamps(texts: pd.Series, order: str | None, at: Place, remedy: str) -> pd.Series:
    """From the distinct texts. ``at`` takes a mask of them."""
    found = [_STAMP.fullmatch(text) for text in texts]
    days = pd.Series([x and x[1] for x in found], dtype=object)
    clock = pd.Series([x and _time_of_day(x[2]) for x in found], dtype=object)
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
    distinct, readings = days.unique(), {}
    for name in [order] if order else ORDERS:
        iso = days.map({day: _day(day, name) for day in distinct}).fillna("?") + "T" + clock
        readings[name] = pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=zoned.any())
    # With a month's name in the middle, a short year comes last unless the user says otherwise.
    if not order and days.str.contains("[a-z]{3}").all():
        readings = {"dmy": readings["dmy"]}
    best = min(readings, key=lambda name: readings[name].isna().sum())
    if (bad := readings[best].isna()).any():
        raise ValueError(
            f"has {at(bad)}, which is no date with the {ORDERS[best]}, or is in another language. "
            "Correct it, and spell all the dates alike, best as 2024-01-31."
        )
    for name, other in readings.items():
        if other.notna().all() and (differ := other != readings[best]).any():
            raise ValueError(
                f"has {at(differ)}, which could have the {ORDERS[best]} or the {ORDERS[name]}. "
                + remedy
            )
    if (short := ~days.str.contains(r"\d{4}").astype(bool)).any():
        warnings.warn(
            f"Years of two digits, as in {at(short)}, are read as 1969 to 2068. Write any others "
            "in full.",
            stacklevel=1,
        )
    return readings[best]


def parse_times(
    cells: pd.Series, where: str, at: Place, remedy: str, order: str | None = None
) -> pd.Series:
    """Text, with NaN for a gap, as time stamps or as durations. Any offsets are turned into UTC.

    ``remedy`` says how to give the ``order`` of day, month and year.
    """
    codes, distinct = pd.factorize(cells)
    texts = pd.Series([_plain(str(text)) for text in distinct], dtype=object)

    def place(bad: pd.Series) -> str:
        return at(pd.Series((codes >= 0) & bad.to_numpy(bool)[codes], cells.index))

    seconds = texts.map(_seconds).astype(float)
    try:
        if seconds.count() < len(texts) / 2:
            found = _stamps(texts, order, place, remedy)
        elif seconds.isna().any():
            raise ValueError(f"has {place(seconds.isna())} among durations. Write it as 1:30:00.")
        else:
            found = pd.to_timedelta(seconds, "s")
    except ValueError as error:
        raise ValueError(f"{where} {error}") from None
    return found.reindex(codes).set_axis(cells.index).rename(cells.name)
