"""The coefficients of a linear model."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from mthol.baselines import SeparateClassifier, SeparateRegressor
from mthol.estimators import settings
from mthol.estimators.linear_base import LinearEstimator
from mthol.inference import relations
from mthol.plots.canvas import BLUE, GREY, MOST_LABELS, ORANGE, axes, label_ticks, literal
from mthol.plots.fonts import legible
from mthol.tables.columns import listing

_MOST_INPUTS = 30


def _position(model: Any, name: Any) -> int:
    """Where an input is; by default, the one in whose effect the tasks differ most."""
    if not isinstance(model, LinearEstimator):
        raise TypeError("This picture needs a MultiTaskRegressor or a MultiTaskClassifier.")
    check_is_fitted(model)
    names = list(model.input_names_)
    if not names:
        raise ValueError("This model has no inputs, and so no coefficients to draw.")
    if name is None:
        return int((model.coef_.std(0) * model._units.inputs.std).argmax())
    if str(name) not in names:
        raise ValueError(f"There is no input {name!r}. Choose from: {listing(names)}.")
    return names.index(str(name))


def coefficients(
    model: Any, input: Any = None, ax: Axes | None = None, *, level: float = 0.9
) -> Axes:
    """Each task's coefficient on one input, with its interval.

    Without an ``input``: the 30 inputs with the largest effects, for one standard deviation of
    each, as a tick for each task and an interval for the population.
    """
    j = _position(model, input)
    if input is not None:
        order, ax = np.argsort(model.coef_[:, j]), axes(ax)
        lower, upper = (bound[order, j] for bound in model.coef_interval(level))
        ax.vlines(range(len(order)), lower, upper, color=GREY, lw=1, label=f"{level:.0%} interval")
        ax.plot(model.coef_[order, j], "o", color=BLUE, ms=3, label="estimate")
        label_ticks(ax.xaxis, model.tasks_[order], rotation=90)
        ax.set(xlabel="task", ylabel=f"coefficient of {literal(input)}")
    else:
        units = model._units
        effects = model.coef_ * units.inputs.std
        draws = units.effects(model._population_draws())[0] * units.inputs.std
        order = np.argsort((effects**2).mean(0))[-_MOST_INPUTS:]
        ax, rows = axes(ax, 6.5, 1.5 + 0.22 * len(order)), np.arange(len(order))
        lower, upper = np.quantile(draws[:, order], settings.tails(level), axis=0)
        ticks = effects[:, order].ravel(), np.tile(rows, len(effects))
        ax.plot(*ticks, "|", color=ORANGE, alpha=max(0.4, len(effects) ** -0.1), label="each task")
        ax.hlines(rows, lower, upper, color=BLUE, lw=3, zorder=3, label=f"population, {level:.0%}")
        ax.plot(np.median(draws[:, order], 0), rows, "o", color=BLUE, ms=4, zorder=3)
        ax.axvline(0, color="black", lw=0.7)
        label_ticks(ax.yaxis, model.input_names_[order])
        on = "log odds" if model._binary else "target"
        ax.set(xlabel=f"change in the {on} for one standard deviation", ylabel="input")
    ax.set_title("Coefficients")
    ax.legend(fontsize="small")
    return legible(ax)


def shrinkage(model: Any, input: Any = None, ax: Axes | None = None) -> Axes:
    """Each task's coefficient here and in a tuned fit to that task alone, by the task's rows.

    The default ``input`` is the one in whose effect the tasks differ most. Of more than 1,000
    tasks it draws the 45 whose coefficient is furthest from the mean.
    """
    j, problem = _position(model, input), model._problem
    ours, shown, title = model.coef_[:, j], np.arange(problem.num_tasks), ""
    if len(ours) > relations.MANY_TASKS:
        shown = np.sort(np.argsort(-np.abs(ours - ours.mean()))[:MOST_LABELS])
        title = f"\nthe {len(shown)} of {len(ours):,} tasks furthest from the mean"
        problem = problem.take(np.isin(problem.task, shown))
        problem = replace(problem, task=np.searchsorted(shown, problem.task), num_tasks=len(shown))
    separate = SeparateClassifier() if problem.binary else SeparateRegressor()
    with settings.numerics(problem.X.shape[1]):
        effects = (
            separate._tune(problem).effects if problem.X.size else model._posterior.effects[shown]
        )
    alone, ours = model._units.effects(effects)[0][:, j], ours[shown]
    sizes = np.bincount(problem.task)
    order, ax = np.lexsort((ours, sizes)), axes(ax)
    ax.vlines(range(len(order)), alone[order], ours[order], color=GREY, lw=0.6)
    ax.plot(alone[order], "o", color=ORANGE, mfc="white", ms=4, label="fitted alone")
    ax.plot(ours[order], "o", color=BLUE, ms=3, label="fitted together")
    label_ticks(ax.xaxis, model.tasks_[shown[order]], rotation=90)
    ax.set(
        xlabel=f"task, from {sizes.min():,} rows to {sizes.max():,}",
        ylabel=f"coefficient of {literal(model.input_names_[j])}",
        title=f"What the tasks borrow from each other{title}",
    )
    ax.legend(fontsize="small")
    return legible(ax)
