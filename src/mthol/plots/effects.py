"""The coefficients of a linear model."""

from collections.abc import Hashable
from dataclasses import replace
from typing import cast

import numpy as np
from matplotlib.axes import Axes

from mthol.baselines import SeparateClassifier, SeparateRegressor
from mthol.estimators import settings
from mthol.estimators.base import fit_of
from mthol.estimators.linear import LinearEstimator
from mthol.inference import relations
from mthol.inference.numerics import numerics
from mthol.likelihoods import Bernoulli, Gaussian
from mthol.linear.fit import LinearFit
from mthol.plots.canvas import BLUE, GREY, MOST_LABELS, ORANGE, axes, label_ticks, literal
from mthol.plots.fonts import legible
from mthol.tables.columns import listing

_MOST_INPUTS = 30


def _linear(model: LinearEstimator) -> LinearFit:
    if not isinstance(model, LinearEstimator):
        raise TypeError("This picture needs a MultiTaskRegressor or a MultiTaskClassifier.")
    return cast(LinearFit, fit_of(model))


def _position(fit: LinearFit, name: Hashable) -> int:
    """Where an input is; by default, the one in whose effect the tasks differ most."""
    if not (names := fit.coefficient_names):
        raise ValueError("This model has no inputs, and so no coefficients to draw.")
    if name is None:
        return int((fit.coefficients(fit.effects[:-1]).std(0) * fit.input_spreads).argmax())
    if str(name) not in names:
        raise ValueError(f"There is no input {name!r}. Choose from: {listing(names)}.")
    return names.index(str(name))


def separate_baseline(fit: LinearFit) -> SeparateRegressor | SeparateClassifier | None:
    """The baseline that fits each task alone under the same likelihood, if there is one."""
    alike = {Gaussian: SeparateRegressor(), Bernoulli: SeparateClassifier()}
    return alike.get(type(fit.likelihood))


def coefficients(
    model: LinearEstimator, input: Hashable = None, ax: Axes | None = None, *, level: float = 0.9
) -> Axes:
    """Each task's coefficient on one input, with its interval.

    Without an ``input``: the 30 inputs with the largest effects, for one standard deviation of
    each, as a tick for each task and an interval for the population.
    """
    j, coef = _position(fit := _linear(model), input), fit.coefficients(fit.effects[:-1])
    if input is not None:
        order, ax = np.argsort(coef[:, j]), axes(ax)
        lower, upper = (bound.reshape(coef.shape)[order, j] for bound in model.coef_interval(level))
        ax.vlines(range(len(order)), lower, upper, color=GREY, lw=1, label=f"{level:.0%} interval")
        ax.plot(coef[order, j], "o", color=BLUE, ms=3, label="estimate")
        label_ticks(ax.xaxis, fit.schema.tasks[order], rotation=90)
        ax.set(xlabel="task", ylabel=f"coefficient of {literal(input)}")
    else:
        effects, draws = coef * fit.input_spreads, fit.population_draws() * fit.input_spreads
        order = np.argsort((effects**2).mean(0))[-_MOST_INPUTS:]
        ax, rows = axes(ax, 6.5, 1.5 + 0.22 * len(order)), np.arange(len(order))
        lower, upper = np.quantile(draws[:, order], settings.tails(level), axis=0)
        ticks = effects[:, order].ravel(), np.tile(rows, len(effects))
        ax.plot(*ticks, "|", color=ORANGE, alpha=max(0.4, len(effects) ** -0.1), label="each task")
        ax.hlines(rows, lower, upper, color=BLUE, lw=3, zorder=3, label=f"population, {level:.0%}")
        ax.plot(np.median(draws[:, order], 0), rows, "o", color=BLUE, ms=4, zorder=3)
        ax.axvline(0, color="black", lw=0.7)
        label_ticks(ax.yaxis, np.array(fit.coefficient_names)[order])
        on = fit.likelihood.latent_name
        ax.set(xlabel=f"change in the {on} for one standard deviation", ylabel="input")
    ax.set_title("Coefficients")
    ax.legend(fontsize="small")
    return legible(ax)


def shrinkage(model: LinearEstimator, input: Hashable = None, ax: Axes | None = None) -> Axes:
    """Each task's coefficient here and in a tuned fit to that task alone, by the task's rows.

    The default ``input`` is the one in whose effect the tasks differ most. Of more than 1,000
    tasks it draws the 45 whose coefficient is furthest from the mean.
    """
    j, problem = _position(fit := _linear(model), input), fit.problem
    if (separate := separate_baseline(fit)) is None:
        raise ValueError(
            f"No baseline fits each task alone under {type(fit.likelihood).__name__}. Use "
            "plots.coefficients, with an input."
        )
    coef = fit.coefficients(fit.effects[:-1])
    ours, shown, title = coef[:, j], np.arange(problem.num_tasks), ""
    if len(ours) > relations.MANY_TASKS:
        shown = np.sort(np.argsort(-np.abs(ours - ours.mean()))[:MOST_LABELS])
        title = f"\nthe {len(shown)} of {len(ours):,} tasks furthest from the mean"
        problem = problem.take(np.isin(problem.task, shown))
        problem = replace(problem, task=np.searchsorted(shown, problem.task), num_tasks=len(shown))
    with numerics(problem.X.shape[1]):
        effects = separate._tune(problem).effects if problem.X.size else fit.effects[shown]
    alone, ours = fit.coefficients(effects)[:, j], ours[shown]
    sizes = np.bincount(problem.task)
    order, ax = np.lexsort((ours, sizes)), axes(ax)
    ax.vlines(range(len(order)), alone[order], ours[order], color=GREY, lw=0.6)
    ax.plot(alone[order], "o", color=ORANGE, mfc="white", ms=4, label="fitted alone")
    ax.plot(ours[order], "o", color=BLUE, ms=3, label="fitted together")
    label_ticks(ax.xaxis, fit.schema.tasks[shown[order]], rotation=90)
    ax.set(
        xlabel=f"task, from {sizes.min():,} rows to {sizes.max():,}",
        ylabel=f"coefficient of {literal(fit.input_names[j])}",
        title=f"What the tasks borrow from each other{title}",
    )
    ax.legend(fontsize="small")
    return legible(ax)
