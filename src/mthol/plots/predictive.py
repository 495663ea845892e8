"""Predictions, beside what was observed."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from scipy import stats
from sklearn.base import is_classifier

from mthol.arrays import Floats, Mask
from mthol.estimators import settings
from mthol.estimators.base import fit_of
from mthol.estimators.bayesian import BayesianClassifier, BayesianRegressor
from mthol.fitted.fit import Fit
from mthol.likelihoods import Classes
from mthol.plots.canvas import (
    BLUE,
    COLORS,
    GREY,
    ORANGE,
    SKY,
    along_column,
    axes,
    label_ticks,
    literal,
)
from mthol.plots.fonts import legible
from mthol.tables.columns import Table
from mthol.tables.schema import NewRows
from mthol.tables.targets import ClassLabels, Numbers

_LEVELS = (0.2, 0.4, 0.6, 0.8, 0.9, 0.95)
_FEW_CLASSES = len(COLORS)


def predicted(fit: Fit, new: NewRows) -> Floats:
    """``(predictions, 1)`` means; for classes, the probabilities that the fit's scores are of."""
    if not isinstance(fit.likelihood, Classes):
        return fit.moments(new, spread=False)[0].reshape(-1, 1)
    return fit.likelihood.chances(fit.scores(new)).reshape(len(new.rows.task), -1)


def observed(fit: Fit, new: NewRows, y: Table, width: int) -> Floats:
    """The truth of `predicted`: for classes, 0 or 1. A wide table's gaps are NaN."""
    if (classes := fit.schema.classes) is None:
        return fit.schema.observed(y, new, Numbers())[:, None]
    codes = fit.schema.observed(y, new, ClassLabels(classes))[:, None]
    return np.where(np.isnan(codes), np.nan, codes == np.arange(len(classes))[-width:])


def _name(fit: Fit, width: int) -> str:
    if (classes := fit.schema.classes) is None:
        return literal(fit.schema.target or "target")
    return f"probability of {literal(classes[-1]) if width == 1 else 'each class'}"


def _by_class(fit: Fit, chances: Floats, truth: Floats, ax: Axes) -> Axes:
    """The mean probability of each class, among the rows of each observed class."""
    counts, names = np.nansum(truth, 0), fit.schema.class_names
    shares = np.nan_to_num(truth).T @ chances / np.where(counts, counts, np.nan)[:, None]
    image = ax.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="mean predicted probability")
    for i, j in np.argwhere(np.isfinite(shares) & (len(names) <= _FEW_CLASSES)):
        color = "white" if shares[i, j] > 0.6 else "black"
        ax.text(j, i, f"{shares[i, j]:.2f}", ha="center", va="center", color=color)
    label_ticks(ax.xaxis, names, rotation=0 if len(names) <= 4 else 90)
    label_ticks(ax.yaxis, [f"{name} ({n:,.0f})" for name, n in zip(names, counts, strict=True)])
    ax.set(xlabel="predicted class", ylabel="observed class (rows)")
    return legible(ax)


def draw_predictions(
    fit: Fit,
    new: NewRows,
    mean: Floats,
    along: np.ndarray | None,
    rows: Mask,
    truth: Floats | None,
    level: float,
    ax: Axes,
) -> None:
    """The `predicted` means of some ``rows`` with their band, ``along`` an axis or themselves."""
    schema, width = fit.schema, mean.shape[1]
    x = mean if along is None else along
    ends = fit.quantiles(new, settings.tails(level), of_targets=schema.classes is None)
    lower, upper = ends.reshape(2, *mean.shape)
    for k, place in enumerate(np.broadcast_to(x.reshape(len(mean), -1), mean.shape).T):
        order = np.flatnonzero(rows)[np.argsort(place[rows])]
        # The legend leaves out a label that starts with an underscore.
        hidden = "_" if k > 0 else ""
        band = place[order], lower[order, k], upper[order, k]
        label = f"{hidden}{level:.0%} interval"
        if along is None:
            ax.vlines(*band, color=SKY, lw=1, alpha=0.6, label=label)
        else:
            ax.fill_between(*band, color=SKY, alpha=0.4, lw=0, label=label)
        by_class = width > 1 and along is not None
        label = f" {literal(schema.class_names[k])}" if by_class else f"{hidden}prediction"
        ax.plot(
            place[order], mean[order, k], zorder=3, color=None if by_class else BLUE, label=label
        )
        if truth is not None:
            size = 5 if len(order) < 200 else 2
            ax.plot(place[order], truth[order, k], ".k", ms=size, label=f"{hidden}observed")
    ax.set(xlabel="prediction" if along is None else ax.get_xlabel(), ylabel=_name(fit, width))
    # A few large counts would squeeze all the others into a corner.
    skewed = mean.max() > 10 * max(1, float(np.median(mean)))
    if skewed and along is None and not fit.likelihood.is_additive:
        ax.set(xscale="symlog", yscale="symlog")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter("{x:,.0f}")
    ax.legend(fontsize="small")


def predictions(
    model: BayesianRegressor | BayesianClassifier,
    X: Table,
    y: Table = None,
    ax: Axes | None = None,
    *,
    along: Hashable = None,
    task: Hashable = None,
    level: float = 0.9,
) -> Axes:
    """The predictions for the rows of X with a band, and ``y`` if it is given.

    With more than two classes, a ``y`` and no ``along``, it is a table of the mean probability of
    each class among the rows of each.

    Parameters
    ----------
    along : column name or position, optional
        The horizontal axis. By default it is the prediction itself.
    task : label, optional
        Draw only this task. ``along`` needs it if X holds several.
    """
    fit = fit_of(model)
    schema = fit.schema
    new = schema.read(X, type(model).__name__)
    mean = predicted(fit, new)
    x = None
    numbers, shape, width = new.rows.task, new.shape, mean.shape[1]
    rows = np.ones(len(mean), bool)
    if task is not None:
        labels = schema.task_labels(schema.align(X, "The model")[0])
        if not (rows := labels == task).any():
            raise ValueError(f"X has no row of the task {task!r}.")
    if along is not None:
        if len(np.unique(numbers[rows])) > 1:
            raise ValueError("A curve along an input is of one task. Choose it with task=.")
        ax = axes(ax)
        x = along_column(schema, X, along, ax).repeat(len(mean) // shape[0])
    truth = None if y is None else observed(fit, new, y, width)
    ax = axes(ax)
    ax.set_title("Predictions" if task is None else f"Predictions for {literal(task)}")
    if width > 1 and along is None and truth is not None:
        return _by_class(fit, mean[rows], truth[rows], ax)
    draw_predictions(fit, new, mean, x, rows, truth, level, ax)
    return legible(ax)


def _rates(
    ax: Axes, promised: list[float], events: list[np.ndarray], color: str, label: str
) -> None:
    hits, counts = np.array([(e.sum(), len(e)) for e in events]).T
    margins = stats.beta.ppf([[0.05], [0.95]], hits + 0.5, counts - hits + 0.5)
    ax.vlines(promised, *margins, color=ORANGE if label == "observed" else color, lw=2)
    ax.plot(promised, hits / counts, "o-", color=color, ms=4, label=label)


def calibration(
    model: BayesianRegressor | BayesianClassifier, X: Table, y: Table, ax: Axes | None = None
) -> Axes:
    """How often what was promised happened, with 90% margins. Use rows that the fit did not see.

    For numbers it is the intervals' coverage; for classes, the rate in each of ten bins.
    """
    fit = fit_of(model)
    new = fit.schema.read(X, type(model).__name__)
    mean = predicted(fit, new)
    width = mean.shape[1]
    truth = observed(fit, new, y, width)
    seen = ~np.isnan(truth[:, 0])
    ax = axes(ax, 4.5, 4.5)
    ax.plot([0, 1], [0, 1], "--", color=GREY, label="ideal")
    if is_classifier(model):
        apart = 1 < width <= _FEW_CLASSES
        names = [f" {literal(name)}" for name in fit.schema.class_names] if apart else ["observed"]
        chances, truths = (x[seen].T.reshape(len(names), -1) for x in (mean, truth))
        for name, chance, happened, color in zip(names, chances, truths, COLORS, strict=False):
            bins = np.array_split(np.argsort(chance), np.clip(len(chance) // 10, 1, 10))
            _rates(ax, [chance[b].mean() for b in bins], [happened[b] for b in bins], color, name)
        ax.set(xlabel=f"predicted {_name(fit, width)}", ylabel="observed share")
    else:
        bounds = [np.reshape(model.predict_interval(X, p), (2, -1))[:, seen] for p in _LEVELS]

        def inside(values: np.ndarray) -> list[np.ndarray]:
            return [(lower <= values) & (values <= upper) for lower, upper in bounds]

        promised = list[float](_LEVELS)
        if fit.likelihood.is_discrete:
            # An interval of whole numbers holds more than its level.
            draws = np.reshape(model.sample_predictive(X, 200), (200, -1))[:, seen]
            promised = [float(held.mean()) for held in inside(draws)]
        _rates(ax, promised, inside(truth[seen, 0]), BLUE, "observed")
        what = "predicted probability" if fit.likelihood.is_discrete else "level"
        ax.set(xlabel=f"{what} of the interval", ylabel="share of targets inside")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal", title="Calibration")
    ax.legend(fontsize="small", loc="upper left")
    return legible(ax)
