"""Each task's row at another time, as far as its rows so far can say."""

import warnings
from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, Mask
from mthol.tables.gaps import Imputed, fill
from mthol.tables.inputs import MISSING, Input
from mthol.tables.schema import FILLED, NewRows, Schema
from mthol.tables.trends import Course, Trend, by_calendar


class Forecast(NamedTuple):
    """``new`` has each task at each moment, and ``rows`` the frame's row that each starts from.

    The lists say what became of the columns. The ``carried`` ones follow their course in time, and
    of those the ``curved`` cannot be followed as far as is asked. The ``estimated`` are filled as
    gaps are. The ``renewed`` are categories and groupings that count as new.
    """

    new: NewRows
    rows: pd.DataFrame
    carried: list[Hashable]
    curved: list[Hashable]
    estimated: list[Hashable]
    renewed: list[Hashable]


def _cells(schema: Schema) -> dict[Hashable, slice]:
    """Where each input is among the encoded ones."""
    edges = np.cumsum([0, *(len(column.names) for column in schema.inputs)])
    return {column.name: slice(*edges[k : k + 2]) for k, column in enumerate(schema.inputs)}


def last_fitted(schema: Schema, time: Input) -> float:
    """The latest time of the training rows; infinite if the model does not record it."""
    j = _cells(schema)[time.name].start
    ends = (x.bounds[1, x.columns == j][0] for x in schema.fillers if j in x.columns)
    return float(next(ends, np.inf))


class _History(NamedTuple):
    """The frame's rows by task and time, and the forecasts that are wanted of them.

    For each forecast, ``start`` is its task's latest row by its moment, or else the first.
    """

    frame: pd.DataFrame
    task: Integers
    when: Floats
    start: Integers
    moments: Floats
    #: How many of the model's tasks have no row in the frame.
    absent: int
    last_fitted: float

    @classmethod
    def of(
        cls, schema: Schema, frame: pd.DataFrame, time: Input, moments: Floats, only: Hashable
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
        order, sizes = np.lexsort((undated_first, task)), np.bincount(task)
        so_far = np.column_stack([np.bincount(task, undated_first <= x) for x in moments])
        start = (sizes.cumsum() - sizes)[:, None] + (so_far.astype(int) - 1).clip(0)
        last = last_fitted(schema, time)
        forecasts = start[wanted].ravel(), np.tile(moments, wanted.sum())
        return cls(frame.iloc[order], task[order], when[order], *forecasts, absent, last)

    @property
    def given(self) -> Mask:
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
        return ~(within | self.given & recorded[self.start])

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
        several = levels.groupby(level=0).nunique() > 1
        lasting = pd.Series(self.when).groupby(self.task).nunique() > 1
        unlabelled = len(lasting) - len(several)
        everywhere = several.sum() > lasting.sum() / 2
        everywhere |= fitted_levels > levels.nunique() + self.absent + unlabelled
        changing = everywhere | np.isin(self.task[self.start], several.index[several])
        return changing & self.unrecorded(names)


def _course(history: _History, column: Input, time: Input) -> Course:
    values = column.values(history.frame[column.name])
    if time.clock is not None and time.clock.origin is not None:
        dated = ~np.isnan(history.when)
        dates, wanted = map(time.clock.times, (history.when[dated], history.moments))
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
    in_training = {j for x in schema.fillers for j in np.setdiff1d(x.columns, x.steady)}
    cells = _cells(schema)
    return [
        column
        for column in schema.inputs
        if column.levels is None and column.name != time.name
        if cells[column.name].start in in_training
        or history.frame[column.name].groupby(history.task).nunique().max() > 1
    ]


def _completed(schema: Schema, new: NewRows, known: Floats, variance: Floats) -> NewRows:
    """With the gaps filled: from ``known``, where that is not NaN, with its own variance."""
    X, followed = new.rows.X.copy(), ~np.isnan(known)
    schema.require_fillers((np.isnan(X) & ~followed).any(0))
    roots = np.zeros((*X.shape, 0))
    task = new.rows.task if schema.outputs is None else 0 * new.rows.task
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
    width = len(new.rows.task) // len(history.start)
    # Below the numbers of any labels that are new already, and the same in all tasks at a moment.
    fresh = (-1 - len(history.start) - pd.factorize(history.moments)[0]).repeat(width)
    X, cells = new.rows.X.copy(), _cells(schema)
    unseen = (
        np.zeros((len(X), len(cells)), np.intp) if new.categories is None else new.categories.copy()
    )
    renewed: list[Hashable] = []
    for k, column in enumerate(schema.inputs):
        if column.levels is not None:
            count = len(set(column.levels.tolist()) - {MISSING})
            changed = history.changes([column.name], count).repeat(width)
            X[changed, cells[column.name]] = column.shares
            unseen[changed, k] = fresh[changed]
            renewed += [column.name] * bool(changed.any())
    new = new._replace(categories=unseen if (unseen < 0).any() else None)
    levels = new.rows.levels.copy()
    for k, grouping in enumerate(schema.groups):
        changed = history.changes(grouping.columns, len(grouping.levels)).repeat(width)
        levels[changed, k] = fresh[changed]
        renewed += [grouping.name] * bool(changed.any())
    return new.with_rows(X=X, levels=levels), renewed


def at_times(
    schema: Schema, frame: pd.DataFrame, time: Input, moments: Floats, only: Hashable = None
) -> Forecast:
    """Each task of the frame at each moment; or ``only`` one, in the light of them all.

    What is a property of the task stays as in its latest row by then. A row of the frame that is
    at the very moment, and later than the fit's, gives its own numbers.
    """
    history = _History.of(schema, frame, time, moments, only)
    rows = history.without_blanks().iloc[history.start]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", FILLED)
        new = schema.read(rows, "The model")
    cells, width = _cells(schema), len(new.rows.task) // len(rows)
    X = new.rows.X[::width].copy()
    for column in (x for x in schema.inputs if x.levels is None):
        X[:, cells[column.name].start] = column.values(rows[column.name])
    X[:, cells[time.name].start] = history.moments

    known, variance = np.full(X.shape, np.nan), np.zeros(X.shape)
    carried: list[Hashable] = []
    curved: list[Hashable] = []
    for column in _varying(schema, history, time):
        j = cells[column.name].start
        values = column.values(history.frame[column.name])[history.start]
        X[:, j] = np.where(history.given, values, np.nan)
        course = _course(history, column, time)
        followed = np.isnan(X[:, j]) & ~np.isnan(course.mean)
        known[followed, j] = course.mean[followed]
        variance[followed, j] = course.variance[followed]
        carried += [column.name] * bool(followed.any())
        curved += [column.name] * bool(course.lost[followed].any())
    gaps = (np.isnan(X) & np.isnan(known)).any(0)
    estimated = [name for name, place in cells.items() if gaps[place.start]]

    new, renewed = _with_new_labels(schema, history, new.with_rows(X=X.repeat(width, 0)))
    new = _completed(schema, new, known.repeat(width, 0), variance.repeat(width, 0))
    return Forecast(new, rows, carried, curved, estimated, renewed)
