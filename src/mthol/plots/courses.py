"""Each task's course over time."""

import warnings
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mthol.arrays import Floats
from mthol.estimators.base import fit_of
from mthol.estimators.bayesian import BayesianClassifier, BayesianRegressor
from mthol.plots.canvas import along_column, literal, literals
from mthol.plots.fonts import legible
from mthol.plots.predictive import draw_predictions, observed, predicted
from mthol.tables.columns import Table, listing, plain
from mthol.tables.forecast import at_times
from mthol.tables.gaps import Imputed
from mthol.tables.inputs import Input
from mthol.tables.schema import FILLED, NewRows, Schema

_PANELS = 6
_COLUMNS = 2
# The moments at which each curve is drawn.
_POINTS = 48


def _spread_by_level(labels: np.ndarray, truth: np.ndarray) -> list[Hashable]:
    """Among the tasks with at least the median number of rows, from the lowest to the highest."""
    by_task = pd.Series(truth).groupby(labels, sort=False).agg(["count", "mean"])
    counts = by_task["count"]
    by_task = by_task[counts >= counts.nlargest(_PANELS).min().clip(max=counts.median())]
    ranks = np.unique(np.linspace(0, len(by_task) - 1, _PANELS).round().astype(int))
    return list(by_task.sort_values("mean", kind="stable").index[ranks])


def _course(
    schema: Schema, frame: pd.DataFrame, time: Input, task: Hashable, moments: Floats
) -> tuple[NewRows, list[Hashable]]:
    """One task's rows at the moments, and the inputs that cannot be carried that far."""
    ahead = at_times(schema, frame, time, moments, task)
    rows = np.flatnonzero(schema.task_labels(ahead.rows) == task)
    new = ahead.new.take(rows)
    if (imputed := ahead.new.imputed) is not None and (kept := np.isin(imputed.rows, rows)).any():
        new = new._replace(
            imputed=Imputed(np.searchsorted(rows, imputed.rows[kept]), imputed.roots[kept])
        )
    return new, ahead.curved


def _figure_size(tasks: int) -> tuple[float, float]:
    return 7.5, 0.4 + 2.3 * -(-tasks // _COLUMNS)


def curves(
    model: BayesianRegressor | BayesianClassifier,
    X: Table,
    y: Table,
    figure: Figure | None = None,
    *,
    along: Hashable = None,
    tasks: Sequence[Hashable] | None = None,
    ahead: float = 0.25,
    level: float = 0.9,
) -> Figure:
    """A panel for each task, with its rows of X and y, its curve and a band.

    The other inputs are as in ``mthol forecast``: those that move with time are carried along, and
    the band allows for those that are unknown, and past the rows for labels that will be new.

    Parameters
    ----------
    figure : Figure, optional
        An empty one, to draw in.
    along : column name or position, optional
        The time. By default it is the model's ``time_column``.
    tasks : list of labels, optional
        By default, six that span the range of the tasks' mean targets.
    ahead : float, default 0.25
        How far to go past each task's last row, as a share of the time that its rows span.
    """
    fit = fit_of(model)
    schema = fit.schema
    if along is None:
        along = getattr(model, "time_column", None)
    if along is None:
        raise ValueError("Name the column of the time, as along=.")
    time = schema.numeric("along", along)
    frame, _ = schema.align(X, type(model).__name__)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", FILLED)
        new = schema.read(frame, type(model).__name__)
        truth = observed(fit, new, y, 1)[:, 0]
        row = np.arange(len(new.rows.task)) * len(frame) // len(new.rows.task)
        labels = schema.task_labels(frame)
        when = time.values(frame[time.name])[row]
        if tasks is None:
            tasks = _spread_by_level(labels[~np.isnan(when)], truth[~np.isnan(when)])
    chosen = [(labels == task) & ~np.isnan(when) for task in tasks]
    for task, rows in zip(tasks, chosen, strict=True):
        if not rows.any():
            raise ValueError(f"X has no row of the task {plain(task)!r} with a time.")
    if figure is None:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=_figure_size(len(tasks)), layout="constrained")
    titles = literals(tasks)
    for k, (task, rows) in enumerate(zip(tasks, chosen, strict=True), 1):
        ax = figure.add_subplot(-(-len(tasks) // _COLUMNS), min(_COLUMNS, len(tasks)), k)
        span = np.ptp(when[rows]) or np.nanstd(when)
        moments = np.linspace(when[rows].min(), when[rows].max() + ahead * span, _POINTS)
        course, curved = _course(schema, frame, time, task, moments)
        if curved:
            warnings.warn(
                f"The curves end with the rows, as these inputs follow a curve in time that cannot "
                f"be carried that far: {listing(curved)}.",
                stacklevel=2,
            )
            moments = np.linspace(when[rows].min(), when[rows].max(), _POINTS)
            course, _ = _course(schema, frame, time, task, moments)
        times = moments if time.clock is None else time.clock.times(moments)
        x = along_column(schema, pd.DataFrame({time.name: times}), time.name, ax)
        mean = predicted(fit, course)
        everywhere = np.ones(_POINTS, bool)
        draw_predictions(fit, course, mean, x, everywhere, None, level, ax)
        if len(schema.class_names) <= 2:
            x = along_column(schema, frame.iloc[row[rows]], time.name, ax)
            ax.plot(x, truth[rows], ".k", ms=5, zorder=4, label="observed")
        ax.set_title(titles[k - 1] if len(schema.tasks) > 1 else "", fontsize="medium")
        if schema.classes is None and getattr(y, "name", None) is not None:
            ax.set_ylabel(literal(y.name))
        ax.legend(fontsize="x-small").set_visible(k == 1)
        legible(ax)
    return figure
