"""Each task's own rows beside their predictions, and with a time, its forecast."""

from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, rows_by_task
from mthol.estimators import settings
from mthol.estimators.scoring import LEVEL
from mthol.fitted.bayesian import BayesianFit
from mthol.plots.predictive import observed, predicted
from mthol.report.measure import Measure
from mthol.tables.cells import Settable
from mthol.tables.files.frames import Training
from mthol.tables.forecast import at_times
from mthol.tables.inputs import Input
from mthol.tables.schema import NewRows
from mthol.tables.steps import next_times

# The page holds about the first number of rows, and for each task between the other two.
_ROWS_IN_ALL, _LEAST_ROWS, _MOST_ROWS = 200_000, 8, 400
# A forecast has this share as many steps as a typical task has times on the page, and at least two.
_AHEAD = 0.25


def _on_page(measure: Measure, values: Floats) -> Floats:
    """``(rows, parts)``, from those of `predicted` or `observed`. A chance is a percentage."""
    if measure.schema.classes is None:
        return values
    return 100 * (values if values.shape[1] == 1 else measure.in_parts(values))


class Predictions(NamedTuple):
    """Of some rows. ``mean`` and ``truth`` are ``(rows, parts)``, and ``ends`` is ``(2, rows)``."""

    task: Integers
    mean: Floats
    truth: Floats | None = None
    time: Floats | None = None
    ends: Floats | None = None

    @classmethod
    def of(cls, fit: BayesianFit, measure: Measure, new: NewRows, y: object = None) -> Self:
        mean = predicted(fit, new)
        truth = None if y is None else _on_page(measure, observed(fit, new, y, mean.shape[1]))
        return cls(new.rows.task, _on_page(measure, mean), truth)

    def in_time(self, fit: BayesianFit, new: NewRows, time: Input) -> Self:
        """With the times; and but for many classes, with the intervals."""
        classes, ends = fit.schema.class_names, None
        if len(classes) <= 2:
            ends = fit.quantiles(new, settings.tails(LEVEL), not classes).reshape(2, -1)
            ends = 100 * ends if classes else ends
        return self._replace(time=new.rows.X[:, fit.schema.cells[time.name].start], ends=ends)

    def take(self, rows: Integers) -> Self:
        task, mean, truth, time, ends = self
        return type(self)(
            task[rows],
            mean[rows],
            None if truth is None else truth[rows],
            None if time is None else time[rows],
            None if ends is None else ends[:, rows],
        )

    def by_task(self, num_tasks: int) -> list[Self]:
        """Each in the order of its times."""
        order = np.arange(len(self.task)) if self.time is None else self.time.argsort(kind="stable")
        known = self.take(order[self.task[order] >= 0])
        return [known.take(rows) for rows in rows_by_task(known.task, num_tasks)]


def time_input(fit: BayesianFit, name: Hashable | None) -> Input | None:
    column = Settable(fit.schema).input(name)
    return column if column is not None and column.levels is None else None


def _shown_entries(fit: BayesianFit, data: Training, time: Input | None) -> tuple[Integers, ...]:
    """The row and the column of y of those on the page: each task's latest, or a random few."""
    schema, seen = fit.schema, pd.DataFrame(data.y).notna().to_numpy()
    task = schema.read(data.X, "The model").rows.task.reshape(seen.shape)
    if time is None:
        priority = np.random.default_rng(0).random(len(seen))
    else:
        priority = time.values(data.X[time.name])
        # A wide table's curves go on through its gaps.
        seen = (seen | (schema.outputs is not None)) & ~np.isnan(priority)[:, None]
    row, column = np.nonzero(seen)
    rank = pd.Series(priority[row]).groupby(task[row, column]).rank("first", ascending=False)
    most = np.clip(_ROWS_IN_ALL // len(schema.tasks), _LEAST_ROWS, _MOST_ROWS)
    is_shown = rank.to_numpy() <= most
    return row[is_shown], column[is_shown]


def fitted_rows(
    fit: BayesianFit, measure: Measure, data: Training, time: Input | None
) -> list[Predictions]:
    """For each task."""
    row, column = _shown_entries(fit, data, time)
    used, position = np.unique(row, return_inverse=True)
    new = fit.schema.read(data.X.iloc[used], "The model")
    predictions = Predictions.of(fit, measure, new, data.y.iloc[used])
    if time is not None:
        predictions = predictions.in_time(fit, new, time)
    width = len(predictions.task) // len(used)
    return predictions.take(position * width + column).by_task(len(fit.schema.tasks))


def forecasts(
    fit: BayesianFit, measure: Measure, data: Training, time: Input, shown: list[Predictions]
) -> list[Predictions]:
    """For each task, after its last row, with the inputs as in ``mthol forecast``."""
    times = [np.unique(rows.time) for rows in shown if rows.time is not None]
    counts = list(map(len, times))
    known, task = np.concatenate(times), np.repeat(range(len(times)), counts)
    steps = max(int(_AHEAD * np.median(counts)), 2)
    offsets = time.values(next_times(known, task, time.clock, steps)) - known.max()
    frame, _ = fit.schema.align(data.X, "The model")
    ahead = at_times(fit.schema, frame, time, offsets, from_last_rows=True)
    ahead.require_inputs("Use mthol forecast, with rows that give their values.")
    predictions = Predictions.of(fit, measure, ahead.new).in_time(fit, ahead.new, time)
    return predictions.by_task(len(fit.schema.tasks))
