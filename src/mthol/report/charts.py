"""Where a picture's marks and labels go. The browser draws them, so its text suits any screen."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from markupsafe import Markup
from matplotlib.ticker import LogLocator, MaxNLocator

from mthol.arrays import Floats
from mthol.report.words import exact

#: The side of the square in which a plot's paths are given.
SIDE = 1000
# The share of an axis that is left empty at either end.
_PADDING = 0.04
_MOST_TICKS = 5
# A phone has room for this many along an axis.
_MOST_LETTERS = 28


@lru_cache(maxsize=1024)
def round_values(low: float, high: float, are_whole: bool = False) -> list[float]:
    """Two to six evenly spaced ones within this range."""
    locator = MaxNLocator(_MOST_TICKS, steps=[1, 2, 5, 10], integer=are_whole)
    ticks = [float(f"{x:.12g}") for x in locator.tick_values(low, high)]
    return [x for x in ticks if low <= x <= high]


def _round_multiples(low: float, high: float) -> list[float]:
    """For a logarithmic axis."""
    if high < 5 * low:
        return round_values(low, high)
    locator = LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,), numticks=99)
    ticks = [x for x in locator.tick_values(low, high) if low <= x <= high]
    return ticks[:: -(-len(ticks) // _MOST_TICKS)]


class Axis(NamedTuple):
    title: Markup
    #: The ends, after the ``transform``.
    low: float
    high: float
    transform: Callable[[Floats], Floats]
    #: The value of each tick, and its text.
    ticks: Sequence[tuple[float, str]] = ()

    @classmethod
    def bare(
        cls, title: Markup, values: Floats, transform: Callable[[Floats], Floats] = np.asarray
    ) -> Self:
        places = transform(values)
        low, high = float(np.nanmin(places)), float(np.nanmax(places))
        is_flat = high - low <= 1e-9 * abs(high)
        margin = (0.1 * abs(high) or 1.0) if is_flat else _PADDING * (high - low)
        return cls(title, low - margin, high + margin, transform)

    @classmethod
    def linear(cls, title: Markup, values: Floats, unit: str = "") -> Self:
        axis = cls.bare(title, values)
        return axis._replace(
            ticks=[(x, exact(x) + unit) for x in round_values(axis.low, axis.high)]
        )

    @classmethod
    def of_ratios(cls, title: Markup, values: Floats) -> Self:
        axis = cls.bare(title, values, np.log)
        ticks = _round_multiples(np.exp(axis.low), np.exp(axis.high))
        return axis._replace(ticks=[(x, exact(x)) for x in ticks])

    @classmethod
    def of_amounts(cls, title: Markup, values: Floats) -> Self:
        """Logarithmic from 1 on, where a few large ones would squeeze the others into a corner."""
        largest = np.nanmax(values)
        if np.nanmin(values) < 0 or largest < 20 * max(np.nanmedian(values), 1):
            return cls.linear(title, values)
        axis = cls.bare(title, np.append(values, 0), np.log1p)
        return axis._replace(ticks=[(x, exact(x)) for x in (0, *_round_multiples(3, largest))])

    def shares(self, values: Floats | float) -> Floats:
        """How far along the axis each value is, from 0 to 1."""
        return (self.transform(np.asarray(values)) - self.low) / (self.high - self.low)

    @property
    def marks(self) -> list[tuple[float, str]]:
        """Each tick's place as a percentage, and its text."""
        length = sum(len(text) + 1 for _, text in self.ticks)
        ticks = self.ticks[:: 2 if length > _MOST_LETTERS and len(self.ticks) > 2 else 1]
        return [(round(100 * float(self.shares(x)), 1), text) for x, text in ticks]


class Bar(NamedTuple):
    label: Markup
    #: The value and its interval's ends, as numbers and as text.
    estimate: Floats
    texts: list[str]
    is_marked: bool


class Forest(NamedTuple):
    """Intervals in rows, beside a line at one ``reference`` value."""

    axis: Axis
    bars: list[Bar]
    reference: float
    caption: Markup

    @classmethod
    def of(
        cls,
        bars: list[Bar],
        reference: float,
        make_axis: Callable[[Floats], Axis],
        caption: Markup,
    ) -> Self:
        values = np.append([bar.estimate for bar in bars], reference)
        return cls(make_axis(values), bars, reference, caption)

    def percentages(self, values: Floats | float) -> list[float] | float:
        return (100 * self.axis.shares(values)).round(1).tolist()


class Shape(NamedTuple):
    #: Its class in the style sheet.
    kind: str
    path: str


class Plot(NamedTuple):
    x: Axis
    y: Axis
    shapes: Sequence[Shape] = ()
    #: The kind and the name of each shape that needs one.
    key: Sequence[tuple[str, Markup | str]] = ()
    #: Whether the ticks across are at the two ends, so that their text must turn inwards.
    has_end_ticks: bool = False

    def _points(self, x: Floats, y: Floats) -> list[str]:
        across, down = SIDE * self.x.shares(x), SIDE * (1 - self.y.shares(y))
        return [f"{a:.0f} {b:.0f}" for a, b in zip(across, down, strict=True) if np.isfinite(a + b)]

    def _with(self, kind: str, path: str, name: Markup | str | None) -> Self:
        key = self.key if name is None else [*self.key, (kind, name)]
        return self._replace(shapes=[*self.shapes, Shape(kind, path)], key=key)

    def with_dots(self, kind: str, x: Floats, y: Floats, name: str | None = None) -> Self:
        return self._with(kind, "".join(f"M{x}h0" for x in dict.fromkeys(self._points(x, y))), name)

    def with_line(self, kind: str, x: Floats, y: Floats, name: Markup | str | None = None) -> Self:
        return self._with(kind, "M" + " ".join(self._points(x, y)), name)

    def with_band(self, x: Floats, lower: Floats, upper: Floats, name: str) -> Self:
        outline = self._points(np.append(x, x[::-1]), np.append(lower, upper[::-1]))
        return self._with("band", f"M{' '.join(outline)}z", name)

    def with_divider(self, x: float, name: Markup | str) -> Self:
        return self._with("guide", f"M{SIDE * self.x.shares(x):.0f} 0v{SIDE}", name)

    def with_diagonal(self, name: str) -> Self:
        """For axes of the same range."""
        return self._with("guide", f"M0 {SIDE} {SIDE} 0", name)
