"""The coefficients of a linear model."""

from collections.abc import Hashable
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from scipy.special import expit

from mthol.arrays import Floats, Integers, with_intercept
from mthol.estimators import settings
from mthol.estimators.base import fit_of
from mthol.estimators.linear import LinearEstimator
from mthol.fitted import relations
from mthol.likelihoods import Bernoulli, Gaussian
from mthol.linear.fit import LinearFit
from mthol.plots.canvas import BLUE, GREY, MOST_LABELS, ORANGE, axes, label_ticks, literal
from mthol.plots.fonts import legible
from mthol.tables.columns import listing

_MOST_INPUTS = 30
_NEWTON_STEPS = 40


def _linear(model: LinearEstimator) -> LinearFit:
    if not isinstance(model, LinearEstimator):
        raise TypeError("This picture needs a MultiTaskRegressor or a MultiTaskClassifier.")
    return cast(LinearFit, fit_of(model))


def _position(fit: LinearFit, name: Hashable) -> int:
    """Where an input is; by default, the one in whose effect the tasks differ most."""
    if not (names := fit.coefficient_names):
        raise ValueError("This model has no inputs, and so no coefficients to draw.")
    if name is None:
        return fit.most_varied
    if str(name) not in names:
        raise ValueError(f"There is no input {name!r}. Choose from: {listing(names)}.")
    return names.index(str(name))


def _per(fit: LinearFit, name: Hashable) -> str:
    timed = any(str(x.name) == str(name) and x.clock for x in fit.schema.inputs)
    return f"{literal(name)}, per day" if timed else literal(name)


def _can_fit_alone(fit: LinearFit) -> bool:
    return fit.problem.rows.num_rows > 0 and type(fit.likelihood) in (Gaussian, Bernoulli)


def coefficients(
    model: LinearEstimator, input: Hashable = None, ax: Axes | None = None, *, level: float = 0.9
) -> Axes:
    """Each task's coefficient on one input, with its interval.

    Without an ``input``: the 30 inputs with the largest effects, for one standard deviation of
    each, as a tick for each task and an interval for the population.
    """
    fit = _linear(model)
    j = _position(fit, input)
    coef = fit.coefficients(fit.effects[:-1])
    if input is not None:
        order = np.argsort(coef[:, j])
        ax = axes(ax)
        lower, upper = (bound.reshape(coef.shape)[order, j] for bound in model.coef_interval(level))
        ax.vlines(range(len(order)), lower, upper, color=GREY, lw=1, label=f"{level:.0%} interval")
        ax.plot(coef[order, j], "o", color=BLUE, ms=3, label="estimate")
        label_ticks(ax.xaxis, fit.schema.tasks[order], rotation=90)
        ax.set(xlabel="task", ylabel=f"coefficient of {_per(fit, input)}")
    else:
        effects, draws = coef * fit.input_spreads, fit.population_draws() * fit.input_spreads
        order = np.argsort((effects**2).mean(0))[-_MOST_INPUTS:]
        ax = axes(ax, 6.5, 1.5 + 0.22 * len(order))
        rows = np.arange(len(order))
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


def _logistic(X: Floats, y: Floats, weight: Floats) -> Floats:
    """By Newton's method. Where a line separates the classes there is no maximum, and it is NaN."""
    effects = np.zeros(X.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = expit(X @ effects)
        curvature = X.T * (weight * chance * (1 - chance)) @ X
        step = np.linalg.lstsq(curvature, X.T @ (weight * (y - chance)))[0]
        effects += step
    settled = np.abs(step).max() < 1e-6 and np.abs(X @ effects).max() < _NEWTON_STEPS / 2
    return effects if settled else np.nan * effects


def _alone(fit: LinearFit, tasks: Integers, j: int) -> Floats:
    """Each task's coefficient by maximum likelihood, or NaN where its own rows leave that open."""
    rows = fit.problem.rows
    X = with_intercept(rows.X)
    # The coefficient is this combination of the effects, as far as all the rows can tell.
    wanted = fit.coefficients(np.eye(X.shape[1]))[:, j]
    gram = X.T @ X
    wanted = np.linalg.pinv(gram, 1e-10) @ gram @ wanted
    estimates = np.full(len(tasks), np.nan)
    for k, task in enumerate(tasks):
        positions = fit.problem.task_positions[task]
        y, weight = rows.y[positions], rows.weight[positions]
        root = np.sqrt(weight)
        design = X[positions] * root[:, None]
        inverse = np.linalg.pinv(design, 1e-10)
        if np.linalg.norm(inverse @ (design @ wanted) - wanted) <= 1e-6 * np.linalg.norm(wanted):
            if fit.likelihood.has_noise:
                estimates[k] = wanted @ inverse @ (root * y)
            else:
                estimates[k] = wanted @ _logistic(X[positions], y, weight)
    return estimates


def shrinkage(model: LinearEstimator, input: Hashable = None, ax: Axes | None = None) -> Axes:
    """Each task's coefficient, beside that of least squares or logistic regression on it alone.

    The default ``input`` is the one in whose effect the tasks differ most. Of more than 1,000
    tasks it draws the 45 whose coefficient is furthest from the mean.
    """
    fit = _linear(model)
    j = _position(fit, input)
    fit.problem.require_rows("plots.shrinkage")
    if not _can_fit_alone(fit):
        raise ValueError(
            f"No baseline fits each task alone under {type(fit.likelihood).__name__}. Use "
            "plots.coefficients, with an input."
        )
    ours = fit.coefficients(fit.effects[:-1])[:, j]
    shown = np.arange(len(ours))
    title = ""
    if len(ours) > relations.MANY_TASKS:
        shown = np.sort(np.argsort(-np.abs(ours - ours.mean()))[:MOST_LABELS])
        title = f"\nthe {len(shown)} of {len(ours):,} tasks furthest from the mean"
    alone = _alone(fit, shown, j)
    ours, sizes = ours[shown], fit.task_rows[shown]
    if lacking := np.isnan(alone).sum():
        title += f"\n{lacking:,} of {len(alone):,} tasks cannot be fitted alone"
    order = np.lexsort((ours, sizes))
    ax = axes(ax)
    # A task with barely enough rows can be wild enough to flatten all the others.
    low, high = np.nanquantile(np.r_[alone, ours], [0.05, 0.95])
    low, high = min(ours.min(), 2 * low - high), max(ours.max(), 2 * high - low)
    if off := ((alone < low) | (alone > high)).sum():
        title += f"{'; ' if lacking else chr(10)}{off:,} off the scale"
        ax.set_ylim(low - (high - low) / 30, high + (high - low) / 30)
    ax.vlines(range(len(order)), alone[order], ours[order], color=GREY, lw=0.6)
    ax.plot(alone[order], "o", color=ORANGE, mfc="white", ms=4, label="fitted alone")
    ax.plot(ours[order], "o", color=BLUE, ms=3, label="fitted together")
    label_ticks(ax.xaxis, fit.schema.tasks[shown[order]], rotation=90)
    ax.set(
        xlabel=f"task, from {sizes.min():,} rows to {sizes.max():,}",
        ylabel=f"coefficient of {_per(fit, fit.input_names[j])}",
        title=f"What the tasks borrow from each other{title}",
    )
    ax.legend(fontsize="small")
    return legible(ax)
