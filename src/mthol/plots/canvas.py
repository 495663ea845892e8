"""What the pictures share: figures, labels, and Okabe and Ito's colour-blind-safe colours."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, GREY = "#56B4E9", "#CC79A7", "#777777"
_MOST_LABELS, _LONGEST_LABEL = 45, 28


def new_figure(width: float, height: float) -> Figure:
    """A figure for a file, which opens no window."""
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def axes(ax: Axes | None, width: float = 6.5, height: float = 4.0) -> Axes:
    """The caller's axes, or those of a new pyplot figure."""
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def literal(label: Any) -> str:
    """A user's label, shortened, in which a dollar sign starts no formula."""
    text = " ".join(str(label).split())
    text = text if len(text) <= _LONGEST_LABEL else f"{text[:13]}…{text[-14:]}"
    return text.replace("$", r"\$")


def label_ticks(axis: Axis, labels: Any, **style: Any) -> None:
    """Name the positions 0, 1, 2 and so on; of many, only as many as can be read."""
    ticks = np.arange(0, len(labels), max(1, -(-len(labels) // _MOST_LABELS)))
    size = "x-small" if len(ticks) > 25 else "small"
    axis.set_ticks(ticks, [literal(labels[i]) for i in ticks], fontsize=size, **style)
