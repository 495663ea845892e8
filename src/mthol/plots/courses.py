"""Each task's course over time."""

import warnings
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mthol.estimators.base import fit_of
from mthol.estimators.bayesian import BayesianClassifier, BayesianRegressor
from mthol.plots.canvas import along_column, literal
from mthol.plots.fonts import legible
from mthol.plots.predictive import observed, predictions
from mthol.tables.columns import Table, plain
from mthol.tables.forecast import at_times
from mthol.tables.schema import FILLED

PANELS, _COLUMNS, _POINTS = 6, 2, 48


def _spread_by_level(labels: np.ndarray, truth: np.ndarray) -> list[Hashable]:
    """Among the tasks with at least the median number of rows, from the lowest to the highest."""
    each = pd.Series(truth).groupby(labels, sort=False).agg(["count", "mean"])
    each = each[
        each["count"] >= each["count"].nlargest(PANELS).min().clip(max=each["count"].median())
    ]
    ranks = np.unique(np.linspace(0, len(each) - 1, PANELS).round().astype(int))
    return list(each.sort_values("mean", kind="stable").index[ranks])


def figure_size(tasks: int) -> tuple[float, float]:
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

    Other numeric inputs that change within a task count as unknown, so the band allows for them.
    The rest are as in the task's latest row at each time.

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
    schema = (fit := fit_of(model)).schema
    if (along := getattr(model, "time_column", None) if along is None else along) is None:
        raise ValueError("Name the column of the time, as along=.")
    time, frame = schema.numeric("along", along), schema.align(X, type(model).__name__)[0]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", FILLED)
        new = schema.read(frame, type(model).__name__)
        truth, row = (
            observed(fit, new, y, 1)[:, 0],
            np.arange(len(new.task)) * len(frame) // len(new.task),
        )
        labels, when = schema.task_labels(frame), time.values(frame[time.name])[row]
        if tasks is None:
            tasks = _spread_by_level(labels[~np.isnan(when)], truth[~np.isnan(when)])
        if figure is None:
            import matplotlib.pyplot as plt

            figure = plt.figure(figsize=figure_size(len(tasks)), layout="constrained")
        for k, task in enumerate(tasks, 1):
            if not (own := (labels == task) & ~np.isnan(when)).any():
                raise ValueError(f"X has no row of the task {plain(task)!r} with a time.")
            ax = figure.add_subplot(-(-len(tasks) // _COLUMNS), min(_COLUMNS, len(tasks)), k)
            span = np.ptp(when[own]) or np.nanstd(when)
            moments = np.linspace(when[own].min(), when[own].max() + ahead * span, _POINTS)
            rows = at_times(schema, frame.iloc[row[own]], time, moments)[0]
            predictions(model, rows, ax=ax, along=time.name, task=task, level=level)
            if len(schema.class_names) <= 2:
                x = along_column(schema, frame.iloc[row[own]], time.name, ax)
                ax.plot(x, truth[own], ".k", ms=5, zorder=4, label="observed")
            ax.set_title(literal(task) if len(schema.tasks) > 1 else "", fontsize="medium")
            if schema.classes is None and getattr(y, "name", None) is not None:
                ax.set_ylabel(literal(y.name))
            ax.legend(fontsize="x-small").set_visible(k == 1)
            legible(ax)
    return figure
