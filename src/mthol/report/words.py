"""Numbers as people write them, and the user's text as markup that disturbs nothing beside it."""

import math
import re
from collections.abc import Iterable

import pandas as pd
from markupsafe import Markup, escape

from mthol.arrays import Floats
from mthol.tables.columns import plain
from mthol.tables.inputs import Input

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# Only a number outside this range is written with a power of ten.
_LEAST_PLAIN, _MOST_PLAIN = 1e-7, 1e15
_MOST_DIGITS = 6
_QUOTED_OR_EXPONENT = re.compile(r"""(?<!\w)('[^']*'|"[^"]*"|\d(?:\.\d+)?e[+-]\d\d+\b)""")


def label(text: object) -> Markup:
    """Isolated, so that a right-to-left one does not reverse the numbers about it."""
    return Markup("<bdi>{}</bdi>").format(plain(text))


def sentence(template: str, *parts: object) -> Markup:
    """Any of the ``parts`` that is not markup already is escaped."""
    return Markup(template).format(*parts)


def series(items: Iterable[object], most: int = 12) -> Markup:
    """As in "a, b and c"."""
    shown = list(items)
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most:,} more"]
    *others, last = map(escape, shown)
    return sentence("{} and {}", Markup(", ").join(others), last) if others else last


def _magnitude(x: float) -> int:
    return math.floor(math.log10(abs(x))) if x else 0


def _rounded(x: float, place: int, sign: str = "-") -> str:
    """To the digit that counts ``10^place``."""
    x = round(float(x), -place) + 0.0
    size = max(abs(x), 10.0**place)
    power = 0 if _LEAST_PLAIN <= size < _MOST_PLAIN else _magnitude(size)
    text = f"{x / 10.0**power:{sign if x else ''},.{max(power - place, 0)}f}".replace("-", "−")
    return f"{text}×10{str(power).translate(_RAISED)}" if power else text


def number(x: float, digits: int = 3, sign: str = "-") -> str:
    """With so many significant digits. ``sign`` is as in `format`."""
    if not math.isfinite(x):
        return "unknown" if math.isnan(x) else "infinite"
    return _rounded(x, _magnitude(x) - digits + 1, sign) if x else "0"


def exact(x: float) -> str:
    """A round number, or one from the data."""
    return re.sub(r"\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)", r"\1", number(x, 10))


def with_ends(estimate: Floats, sign: str = "-", is_positive: bool = False) -> list[str]:
    """A value and its interval's ends, with two digits of the interval's width.

    If it ``is_positive``, an end near 0 keeps two digits of its own.
    """
    value, lower, upper = map(float, estimate)
    finest = _magnitude(max(abs(lower), abs(upper))) - _MOST_DIGITS + 1
    place = max(_magnitude(upper - lower) - 1, finest) if upper > lower else finest
    return [
        _rounded(x, min(place, _magnitude(x) - 1) if is_positive else place, sign)
        for x in (value, lower, upper)
    ]


def give_or_take(difference: float, margin: float, beside: float) -> str:
    """To the margin's second digit, or to the third of a number that it stands ``beside``."""
    place = (
        max(_magnitude(margin) - 1, _magnitude(beside) - 2) if margin else _magnitude(beside) - 2
    )
    return f"{_rounded(difference, place, '+')} ± {_rounded(margin, place)}"


def input_value(column: Input, value: float) -> str:
    """An encoded number as it was given. Four digits have no comma, since they may be a year."""
    if column.clock is None:
        return exact(value).replace(",", "") if abs(value) < 10_000 else exact(value)
    if column.clock.origin is None:
        return f"{exact(float(f'{value:.4g}'))} days"
    stamp = column.clock.origin.as_unit("us") + pd.Timedelta(round(value * 86400), "s")
    return stamp.tz_localize(None).isoformat(" ").removesuffix(":00").removesuffix(" 00:00")


def prose(message: str) -> Markup:
    """A message of the library's, whose quotes hold the user's text."""
    pieces = _QUOTED_OR_EXPONENT.split(message)
    pieces[1::2] = [label(x) if x[0] in "'\"" else exact(float(x)) for x in pieces[1::2]]
    return Markup().join(pieces)
