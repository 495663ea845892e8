"""How the tasks relate."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from mthol.estimators import settings
from mthol.estimators.bayesian import BayesianEstimator, bayesian_fit
from mthol.fitted import relations
from mthol.plots.canvas import BLUE, MOST_LABELS, RED, axes, label_ticks, literals, wide_letters
from mthol.plots.fonts import legible

_MOST_NAMED_NODES = 150
# If every correlation is above this, the colours span only the range in use.
_ALL_ALIKE = 0.8


def _telling(model: BayesianEstimator, order: float, deviations: bool) -> pd.DataFrame:
    """The correlations of all the tasks; of many, those of as many as can be named."""
    tasks = bayesian_fit(model).schema.tasks
    if len(tasks) <= relations.MANY_TASKS:
        return model.task_correlation(order, deviations=deviations)
    factors = bayesian_fit(model).correlation_factors(
        settings.positive("order", order), deviations, False
    )
    shown = relations.most_varied(factors, MOST_LABELS)
    names = tasks[shown]
    return pd.DataFrame(relations.mean_correlation(factors[:, shown]), names, names)


def _choice(model: BayesianEstimator, shown: int) -> str:
    m = len(bayesian_fit(model).schema.tasks)
    return f"\nthe {shown} most varied of {m:,} tasks" if shown < m else ""


def _clustered(model: BayesianEstimator, order: float, deviations: bool) -> pd.DataFrame:
    correlation = _telling(model, order, deviations)
    leaves = relations.alike_together(correlation.to_numpy())
    return correlation.iloc[leaves, leaves]


def _nothing_to_show(reason: str, ax: Axes | None) -> Axes:
    ax = axes(ax)
    text = textwrap.fill(f"There are no task correlations to show. {reason}", 45)
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def task_correlation(
    model: BayesianEstimator, order: float = 1, ax: Axes | None = None, *, deviations: bool = False
) -> Axes:
    """Draw ``model.task_correlation(order)``, with similar tasks next to each other.

    The colours span -1 to 1, or only the range in use when every correlation is above 0.8. Of
    more than 1,000 tasks it draws 45, each in turn the least like those chosen before it.
    """
    if reason := bayesian_fit(model).unrelatable:
        return _nothing_to_show(reason, ax)
    correlation = _clustered(model, order, deviations)
    ax = axes(ax, 7, 6)
    colors, lowest, label = "RdBu_r", -1.0, "correlation"
    if len(correlation) > 2 and correlation.min(axis=None) > _ALL_ALIKE:
        colors, lowest = "Reds", min(correlation.min(axis=None), 0.999)
        label += " (all are high: note the scale)"
    image = ax.imshow(correlation, cmap=colors, vmin=lowest, vmax=1, interpolation="nearest")
    label_ticks(ax.xaxis, correlation.index, rotation=90)
    label_ticks(ax.yaxis, correlation.index)
    what = "Correlation of the tasks' deviations" if deviations else "Task correlation"
    title = f"{what}, order {order:g}{_choice(model, len(correlation))}"
    ax.set(xlabel="task", ylabel="task", title=title)
    ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8)
    return legible(ax)


def task_graph(
    model: BayesianEstimator,
    order: float = 1,
    ax: Axes | None = None,
    *,
    deviations: bool = False,
    links: int = 2,
) -> Axes:
    """The tasks round a circle, each joined to the ``links`` with the strongest correlation.

    Of many tasks, it draws those that `task_correlation` does.
    """
    links = settings.count("links", links)
    if reason := bayesian_fit(model).unrelatable:
        return _nothing_to_show(reason, ax)
    correlation = _clustered(model, order, deviations)
    ax = axes(ax, 7, 7)
    m = len(correlation)
    values = correlation.to_numpy() - np.eye(m)
    angles = 2 * np.pi * np.arange(m) / m
    nodes = np.column_stack([np.cos(angles), np.sin(angles)])
    nearest = np.argsort(-np.abs(values), axis=1)[:, :links]
    pairs = sorted({(min(i, j), max(i, j)) for i in range(m) for j in nearest[i] if i != j})
    t = np.linspace(0, 1, 25)[:, None]
    for sign, color, style in ((1, RED, "solid"), (-1, BLUE, "dashed")):
        signed_pairs = [(i, j) for i, j in pairs if sign * values[i, j] > 0]
        arcs = [
            (1 - t) ** 2 * nodes[i] + 0.7 * t * (1 - t) * (nodes[i] + nodes[j]) + t**2 * nodes[j]
            for i, j in signed_pairs
        ]
        widths = [(3 if m < 50 else 0.8) * abs(values[pair]) for pair in signed_pairs]
        ax.add_collection(LineCollection(arcs, linewidths=widths, colors=color, linestyles=style))
    ax.plot(*nodes.T, "o", color="black", ms=5 if m < 50 else 2)
    names = literals(correlation.index)
    for i in range(0, m, -(-m // _MOST_NAMED_NODES)):
        left = nodes[i, 0] < 0
        ax.text(
            1.04 * nodes[i, 0],
            1.04 * nodes[i, 1],
            names[i],
            rotation=np.degrees(angles[i]) + 180 * left,
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
            fontsize="small" if m < 60 else "xx-small",
        )
    keys = [Line2D([], [], color=RED), Line2D([], [], color=BLUE, ls="dashed")]
    ax.legend(keys, ["alike", "opposed"], loc="lower right", frameon=False, fontsize="small")
    # A wide letter takes about 4% of the picture's radius.
    widest = max(wide_letters(text.get_text()) for text in ax.texts)
    reach = np.clip(1.08 / (1 - 0.04 * widest), 1.3, 3.0)
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    which = " in its deviations" if deviations else ""
    title = f"Each task's strongest links{which}, order {order:g}"
    ax.set_title(title + _choice(model, m))
    ax.set_axis_off()
    return legible(ax)
