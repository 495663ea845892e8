"""What the pictures share: figures, labels, and Okabe and Ito's colour-blind-safe colours."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from unicodedata import east_asian_width

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from mthol.tables import columns
from mthol.tables.columns import Table
from mthol.tables.schema import Schema

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, GREY = "#56B4E9", "#CC79A7", "#777777"
COLORS = BLUE, ORANGE, GREEN, PURPLE, RED, SKY, "black"
#: As many as can be read along one axis.
MOST_LABELS = 45
# In letters. A longer label loses its middle.
_LONGEST_LABEL = 28
_LONGEST_WIDE_LABEL = 20
# What is kept of the start of labels that look alike, and on either side of their difference.
_HEAD, _CONTEXT = 8, 5


def new_figure(width: float, height: float) -> Figure:
    """A figure for a file, which opens no window."""
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def axes(ax: Axes | None, width: float = 6.5, height: float = 4.0) -> Axes:
    """The caller's axes, or those of a new pyplot figure."""
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def wide_letters(text: str) -> int:
    """How many letters are as wide as they are high, as Chinese, Japanese and Korean ones are."""
    return sum(east_asian_width(c) in "WF" for c in text)


def literal(label: object) -> str:
    """A user's label, shortened, in which a dollar sign starts no formula."""
    text = " ".join(str(label).split())
    wide = wide_letters(text) > len(text) / 2
    half = (_LONGEST_WIDE_LABEL if wide else _LONGEST_LABEL) // 2
    text = text if len(text) <= 2 * half else f"{text[: half - 1]}…{text[-half:]}"
    return text.replace("$", r"\$")


def _shared_length(texts: list[str]) -> int:
    """That of the start which these different texts have in common."""
    first, last = min(texts), max(texts)
    return next(k for k in count() if first[k : k + 1] != last[k : k + 1])


def literals(labels: Iterable[object]) -> list[str]:
    """The `literal` of each. Any that would then look alike keep the part that differs."""
    texts = [" ".join(str(label).split()) for label in labels]
    shown = list(map(literal, texts))
    for twins in pd.Series(shown).groupby(shown).indices.values():
        if len({texts[k] for k in twins}) == 1:
            continue
        start = max(_shared_length([texts[k] for k in twins]) - _CONTEXT, 0)
        end = max(_shared_length([texts[k][::-1] for k in twins]) - _CONTEXT, 0)
        for k in twins:
            middle = texts[k][start : len(texts[k]) - end]
            head = texts[k][:start] if start <= _HEAD else f"{texts[k][:_HEAD]}…"
            shown[k] = f"{head}{middle}{'…' * (end > 0)}".replace("$", r"\$")
    return shown


def label_ticks(
    axis: Axis, labels: Sequence[object] | np.ndarray, rotation: float | None = None
) -> None:
    """Name the positions 0, 1, 2 and so on; of many, only as many as can be read."""
    ticks = np.arange(0, len(labels), max(1, -(-len(labels) // MOST_LABELS)))
    size = "x-small" if len(ticks) > 25 else "small"
    axis.set_ticks(
        ticks, literals(labels[i] for i in ticks.tolist()), fontsize=size, rotation=rotation
    )


def along_column(schema: Schema, X: Table, along: Hashable, ax: Axes) -> np.ndarray:
    """Make a column of X the horizontal axis, and give its values. Dates are in their own zone."""
    frame = columns.as_frame(X)
    name = columns.locate("along", along, list(frame.columns))
    ax.set_xlabel(literal(name))
    column = next((x for x in schema.inputs if x.name == name), None)
    if column is None or column.clock is None:
        return columns.numbers(frame[name], f"Column {name!r}", allow_missing=True)
    days = column.values(frame[name])
    if column.clock.origin is None:
        ax.set_xlabel(f"{literal(name)}, in days")
        return days
    locator = AutoDateLocator(minticks=3, maxticks=8)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return pd.DatetimeIndex(column.clock.times(days)).tz_localize(None).to_numpy()
