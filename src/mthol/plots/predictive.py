"""Predictions, beside what was observed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats
from sklearn.base import is_classifier

from mthol.estimators.base import real_targets
from mthol.linear.two_level import Floats
from mthol.plots.canvas import BLUE, GREY, ORANGE, SKY, axes, literal
from mthol.plots.fonts import legible
from mthol.tables import columns
from mthol.tables.schema import as_table, in_order, locate

_LEVELS = (0.2, 0.4, 0.6, 0.8, 0.9, 0.95)


def _observed(model: Any, y: Any, num_rows: int) -> Floats:
    """One number for each prediction: classes as 0 and 1, and NaN for a wide table's gaps."""
    outputs = model._schema.outputs
    table = in_order(as_table(y, "y", num_rows)[0], outputs)
    read = model._known_classes if is_classifier(model) else real_targets
    return read(table, outputs is not None).ravel()


def _means(model: Any, X: Any) -> Floats:
    if not is_classifier(model):
        return model.predict(X).ravel()
    return stats.logistic.cdf(model.decision_function(X)).ravel()


def _name(model: Any) -> str:
    return f"probability of {literal(model.classes_[1])}" if is_classifier(model) else "target"


def predictions(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    along: Any = None,
    task: Any = None,
    level: float = 0.9,
) -> Axes:
    """The predictions for the rows of X with a band, and ``y`` if it is given.

    Parameters
    ----------
    along : column name or position, optional
        The horizontal axis. By default it is the prediction itself.
    task : label, optional
        Draw only this task. ``along`` needs it if X holds several.
    """
    lower, upper = (bound.ravel() for bound in model.predict_interval(X, level))
    (_, numbers, shape), schema = model._read(X), model._schema
    x = mean = _means(model, X)
    rows = np.ones(len(mean), bool)
    if task is not None:
        labels = (
            np.zeros(len(mean)) if schema.outputs is None else np.tile(schema.outputs, shape[0])
        )
        if schema.task_column is not None:
            labels = schema.align(X, "The model")[0][schema.task_column].to_numpy()
        if not (rows := labels == task).any():
            raise ValueError(f"X has no row of the task {task!r}.")
    if along is not None:
        if len(np.unique(numbers[rows])) > 1:
            raise ValueError("A curve along an input is of one task. Choose it with task=.")
        frame = columns.as_frame(X)
        along = locate("along", along, list(frame.columns))
        x = columns.numbers(frame[along], f"Column {along!r}").repeat(len(mean) // shape[0])
    order, ax = np.flatnonzero(rows)[np.argsort(x[rows])], axes(ax)
    band = x[order], lower[order], upper[order]
    if along is None:
        ax.vlines(*band, color=SKY, lw=1, alpha=0.6, label=f"{level:.0%} interval")
    else:
        ax.fill_between(*band, color=SKY, alpha=0.4, lw=0, label=f"{level:.0%} interval")
    ax.plot(x[order], mean[order], color=BLUE, zorder=3, label="prediction")
    if y is not None:
        size = 5 if len(order) < 200 else 2
        ax.plot(x[order], _observed(model, y, shape[0])[order], ".k", ms=size, label="observed")
    title = "Predictions" + f" for {literal(task)}" * (task is not None)
    ax.set(
        xlabel="prediction" if along is None else literal(along), ylabel=_name(model), title=title
    )
    ax.legend(fontsize="small")
    return legible(ax)


def calibration(model: Any, X: Any, y: Any, ax: Axes | None = None) -> Axes:
    """How often what was promised happened, with 90% margins. Use rows that the fit did not see.

    For real targets it is the intervals' coverage; for classes, the rate in each of ten bins.
    """
    truth = _observed(model, y, model._read(X)[2][0])
    seen = ~np.isnan(truth)
    truth, ax = truth[seen], axes(ax, 4.5, 4.5)
    if is_classifier(model):
        chance = _means(model, X)[seen]
        bins = np.array_split(np.argsort(chance), np.clip(len(chance) // 10, 1, 10))
        promised, events = [chance[b].mean() for b in bins], [truth[b] for b in bins]
        ax.set(xlabel=f"predicted {_name(model)}", ylabel="observed share")
    else:
        promised = list(np.array(_LEVELS))
        bounds = (np.reshape(model.predict_interval(X, p), (2, -1))[:, seen] for p in promised)
        events = [(lower <= truth) & (truth <= upper) for lower, upper in bounds]
        ax.set(xlabel="level of the interval", ylabel="share of targets inside")
    hits, counts = np.array([(e.sum(), len(e)) for e in events]).T
    ax.plot([0, 1], [0, 1], "--", color=GREY, label="ideal")
    margins = stats.beta.ppf([[0.05], [0.95]], hits + 0.5, counts - hits + 0.5)
    ax.vlines(promised, *margins, color=ORANGE, lw=2)
    ax.plot(promised, hits / counts, "o-", color=BLUE, ms=4, label="observed")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal", title="Calibration")
    ax.legend(fontsize="small", loc="upper left")
    return legible(ax)
