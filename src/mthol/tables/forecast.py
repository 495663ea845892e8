"""Each task's row at another time, as far as its rows so far can say."""

import warnings
from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, Mask
from mthol.tables.columns import listing
from mthol.tables.gaps import Imputed, fill
from mthol.tables.inputs import MISSING, Input
from mthol.tables.schema import FILLED, NewRows, Schema
from mthol.tables.trends import Course, Trend, by_calendar


class Forecast(NamedTuple):
    """The rows to predict, and what became of each column on the way."""

    #: Each task at each moment.
    new: NewRows
    #: The frame's row that each starts from.
    rows: pd.DataFrame
    #: The inputs that follow their course in time.
    carried: list[Hashable]
    #: Those of the carried inputs that cannot be followed as far as is asked.
    curved: list[Hashable]
    #: The inputs that are filled as gaps are.
    estimated: list[Hashable]
    #: The categories and groupings that count as new.
    renewed: list[Hashable]

    def require_inputs(self, remedy: str) -> None:
        if self.curved:
            raise ValueError(
                "These inputs follow a curve in time, which cannot be carried that far: "
                f"{listing(self.curved)}. {remedy}"
            )


def last_fitted(schema: Schema, time: Input) -> float:
    """The latest time of the training rows; infinite if the model does not record it."""
    summary = schema.summary_of(time.name)
    return np.inf if summary is None else float(summary.highest)


class _History(NamedTuple):
    """The frame's rows, sorted by task and time, and the forecasts that are wanted of them."""

    frame: pd.DataFrame
    task: Integers
    #: Each row's time, or NaN if it has none.
    when: Floats
    #: For each forecast, its task's latest row by its moment, or else the task's first.
    start: Integers
    #: The time of each forecast.
    moments: Floats
    #: How many of the model's tasks have no row in the frame.
    absent: int
    #: The latest time of the training rows.
    last_fitted: float

    @classmethod
    def of(
        cls,
        schema: Schema,
        frame: pd.DataFrame,
        time: Input,
        moments: Floats,
        only: Hashable,
        from_last_rows: bool,
    ) -> Self:
        task = np.zeros(len(frame), np.intp)
        wanted = np.ones(1, bool)
        absent = 0
        if schema.task_column is not None:
            task, labels = pd.factorize(frame[schema.task_column], use_na_sentinel=False)
            wanted = labels.isin(labels if only is None else [only])
            absent = int(np.sum(~pd.Index(schema.tasks).isin(labels)))
        when = time.values(frame[time.name])
        undated_first = np.where(np.isnan(when), -np.inf, when)
        order = np.lexsort((undated_first, task))
        sizes = np.bincount(task)
        first_row = sizes.cumsum() - sizes
        moments = np.tile(moments, (len(sizes), 1))
        if from_last_rows:
            last = pd.Series(when).groupby(task).max().fillna(np.nanmax(when))
            moments = moments + last.to_numpy()[:, None]
        rows_so_far = np.column_stack(
            [np.bincount(task, undated_first <= of_tasks[task]) for of_tasks in moments.T]
        )
        start = first_row[:, None] + (rows_so_far.astype(int) - 1).clip(0)
        return cls(
            frame=frame.iloc[order],
            task=task[order],
            when=when[order],
            start=start[wanted].ravel(),
            moments=moments[wanted].ravel(),
            absent=absent,
            last_fitted=last_fitted(schema, time),
        )

    @property
    def has_row(self) -> Mask:
        """The forecasts that have a row of the frame at their very moment, later than the fit's."""
        return (self.when[self.start] == self.moments) & (self.moments > self.last_fitted)

    def unrecorded(self, names: list[Hashable]) -> Mask:
        """The forecasts that are outside the task's record of these columns.

        That is the span of its fitted rows that have them, and any later row that does.
        """
        recorded = self.frame[names].notna().all(axis=1).to_numpy()
        times = pd.Series(self.when).where(recorded & (self.when <= self.last_fitted))
        first = times.groupby(self.task).transform("min").to_numpy()[self.start]
        last = times.groupby(self.task).transform("max").to_numpy()[self.start]
        within = (first <= self.moments) & (self.moments <= last)
        return ~(within | (self.has_row & recorded[self.start]))

    def without_blanks(self) -> pd.DataFrame:
        """A blank cell takes the task's earlier value, or else its first."""
        filled = self.frame.copy()
        for name in filled.columns[filled.isna().any()]:
            rows = pd.Series(np.arange(len(filled))).where(filled[name].notna().to_numpy())
            source = rows.groupby(self.task).ffill().groupby(self.task).bfill()
            source = source.fillna(rows.index.to_series()).to_numpy(int)
            filled[name] = filled[name].array.take(source)
        return filled

    def changes(self, names: list[Hashable], fitted_levels: int) -> Mask:
        """The forecasts for which these labels are not the task's own, but change with time.

        They do in a task that has had several, and in every task if most have. They also do if the
        model knows more levels than the tasks could have at one each, with those in the frame.
        """
        labels = self.frame[names].set_axis(self.task).dropna()
        levels = pd.Series(pd.MultiIndex.from_frame(labels).factorize()[0], labels.index)
        has_several_levels = levels.groupby(level=0).nunique() > 1
        has_several_times = pd.Series(self.when).groupby(self.task).nunique() > 1
        num_unlabelled = len(has_several_times) - len(has_several_levels)
        most_tasks_change = has_several_levels.sum() > has_several_times.sum() / 2
        has_spare_levels = fitted_levels > levels.nunique() + self.absent + num_unlabelled
        changing_tasks = has_several_levels.index[has_several_levels]
        task_changes = np.isin(self.task[self.start], changing_tasks)
        changing = most_tasks_change | has_spare_levels | task_changes
        return changing & self.unrecorded(names)


def _course(history: _History, column: Input, time: Input) -> Course:
    """An input at the forecasts' moments: by the calendar, by its trend, or else unknown."""
    values = column.values(history.frame[column.name])
    if time.clock is not None and time.clock.origin is not None:
        dated = ~np.isnan(history.when)
        dates = time.clock.times(history.when[dated])
        wanted = time.clock.times(history.moments)
        if (known := by_calendar(values[dated], dates, wanted)) is not None:
            return Course.exactly(known)
    # A flag has no line to follow.
    is_flag = pd.Series(values).nunique() <= 2
    trend = None if is_flag else Trend.learn(values, history.when, history.task)
    if trend is not None:
        return trend.at(history.task[history.start], history.moments)
    return Course.exactly(np.full(len(history.start), np.nan))


def _varying(schema: Schema, history: _History, time: Input) -> list[Input]:
    """The other numeric inputs that change within a task, in training or in the frame."""
    in_training = {
        j for filler in schema.fillers for j in np.setdiff1d(filler.columns, filler.steady)
    }
    cells = schema.cells
    return [
        column
        for column in schema.inputs
        if column.levels is None and column.name != time.name
        if cells[column.name].start in in_training
        or history.frame[column.name].groupby(history.task).nunique().max() > 1
    ]


def _completed(schema: Schema, new: NewRows, known: Floats, variance: Floats) -> NewRows:
    """With the gaps filled: from ``known``, where that is not NaN, with its own variance."""
    X = new.rows.X.copy()
    followed = ~np.isnan(known)
    schema.require_fillers((np.isnan(X) & ~followed).any(0))
    roots = np.zeros((*X.shape, 0))
    task = new.rows.task if schema.outputs is None else np.zeros_like(new.rows.task)
    if schema.fillers and (imputed := fill(schema.fillers, X, task)):
        roots = np.zeros((*X.shape, imputed.roots.shape[-1]))
        roots[imputed.rows] = imputed.roots * ~followed[imputed.rows, :, None]
    unsure = np.flatnonzero(variance.any(0))
    unit_vectors = np.arange(X.shape[1])[:, None] == unsure
    roots = np.concatenate([roots, np.sqrt(variance)[..., None] * unit_vectors], -1)
    rows = np.flatnonzero(roots.any((1, 2)))
    imputed = Imputed(rows, roots[rows]) if len(rows) else None
    return new.with_rows(X=np.where(followed, known, X))._replace(imputed=imputed)


def _with_new_labels(
    schema: Schema, history: _History, new: NewRows
) -> tuple[NewRows, list[Hashable]]:
    """A category or a grouping that changes with time takes a level that no row has had."""
    num_outputs = len(new.rows.task) // len(history.start)
    # Below the numbers of any labels that are new already, and the same in all tasks at a moment.
    fresh = (-1 - len(history.start) - pd.factorize(history.moments)[0]).repeat(num_outputs)
    X = new.rows.X.copy()
    cells = schema.cells
    categories = (
        np.zeros((len(X), len(cells)), np.intp) if new.categories is None else new.categories.copy()
    )
    renewed: list[Hashable] = []
    for k, column in enumerate(schema.inputs):
        if column.levels is not None:
            num_levels = len(set(column.levels.tolist()) - {MISSING})
            changed = history.changes([column.name], num_levels).repeat(num_outputs)
            X[changed, cells[column.name]] = column.shares
            categories[changed, k] = fresh[changed]
            if changed.any():
                renewed.append(column.name)
    new = new._replace(categories=categories if (categories < 0).any() else None)
    levels = new.rows.levels.copy()
    for k, grouping in enumerate(schema.groups):
        changed = history.changes(grouping.columns, len(grouping.levels)).repeat(num_outputs)
        levels[changed, k] = fresh[changed]
        if changed.any():
            renewed.append(grouping.name)
    return new.with_rows(X=X, levels=levels), renewed


def at_times(
    schema: Schema,
    frame: pd.DataFrame,
    time: Input,
    moments: Floats,
    only: Hashable = None,
    from_last_rows: bool = False,
) -> Forecast:
    """Each task of the frame at each moment; or ``only`` one, in the light of them all.

    What is a property of the task stays as in its latest row by then. A row of the frame that is
    at the very moment, and later than the fit's, gives its own numbers. With
    ``from_last_rows``, the moments count from each task's last row.
    """
    history = _History.of(schema, frame, time, moments, only, from_last_rows)
    rows = history.without_blanks().iloc[history.start]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", FILLED)
        new = schema.read(rows, "The model")
    cells = schema.cells
    # A wide table has a prediction for each output of each row.
    num_outputs = len(new.rows.task) // len(rows)
    X = new.rows.X[::num_outputs].copy()
    for column in schema.inputs:
        if column.levels is None:
            X[:, cells[column.name].start] = column.values(rows[column.name])
    X[:, cells[time.name].start] = history.moments

    known = np.full(X.shape, np.nan)
    variance = np.zeros(X.shape)
    carried: list[Hashable] = []
    curved: list[Hashable] = []
    for column in _varying(schema, history, time):
        j = cells[column.name].start
        values = column.values(history.frame[column.name])[history.start]
        X[:, j] = np.where(history.has_row, values, np.nan)
        course = _course(history, column, time)
        followed = np.isnan(X[:, j]) & ~np.isnan(course.mean)
        known[followed, j] = course.mean[followed]
        variance[followed, j] = course.variance[followed]
        if followed.any():
            carried.append(column.name)
        if course.lost[followed].any():
            curved.append(column.name)
    has_gaps = (np.isnan(X) & np.isnan(known)).any(0)
    estimated = [name for name, place in cells.items() if has_gaps[place.start]]

    new, renewed = _with_new_labels(schema, history, new.with_rows(X=X.repeat(num_outputs, 0)))
    new = _completed(schema, new, known.repeat(num_outputs, 0), variance.repeat(num_outputs, 0))
    return Forecast(new, rows, carried, curved, estimated, renewed)
