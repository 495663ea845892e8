"""The pilot model: a line, a wandering level, a wandering slope and noise, in each task.

A *bend* is the change in slope from one pair of a task's rows to the next. It removes the line, and
the bends' covariance has five diagonals at any spacing (Reinsch, 1967). So the whole table is
whitened in time linear in its rows.
"""

from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from mthol.arrays import Floats, Inputs, Integers, rows_by_task
from mthol.tables.steps import typical_step

#: Twelve give any pattern of 24 hours.
MOST_HARMONICS = 12
# The variances a step of the level and of the slope that are tried, where the noise has 1.
_WANDERINGS = list(product((0.02, 0.5, 30.0), (0.0, 0.02, 5.0)))
# Rows that are nearer in time than this share of a step count as one.
_RESOLUTION = 0.125
# A regression whose residuals are to be used needs this many bends for each of its columns.
_BENDS_A_COLUMN = 3
# A sample holds so many of the latest rows of a task, and whole tasks up to so many rows.
_SAMPLED_A_TASK, _SAMPLED = 2000, 4000
# Below this, a standardised bend is rounding error.
_ROUNDING = 1e-7


def num_harmonics(period: float, step: float) -> int:
    """Each needs two steps in its own period. Months differ in length, hence the margin."""
    return min(int(period / step / 2 + 0.15), MOST_HARMONICS)


def residuals(
    y: Floats, columns: Floats, bends_a_column: float = _BENDS_A_COLUMN
) -> tuple[Floats, int]:
    """What least squares leaves, and the rank that it used. Too many columns are not used."""
    columns = columns[:, np.abs(columns).max(0, initial=0) > _ROUNDING]
    if not 0 < bends_a_column * columns.shape[1] <= len(y):
        return y, 0
    coefficients, _, rank, _ = np.linalg.lstsq(columns, y, _ROUNDING)
    return y - columns @ coefficients, int(rank)


class TaskSeries(NamedTuple):
    """The tasks that have three times or more, sorted by task and time."""

    task: Integers
    #: In steps.
    time: Floats
    y: Floats
    #: What may explain ``y``: the other inputs, and the harmonics of the known seasons.
    columns: Floats
    #: The median gap between a task's times, in the time's own units.
    step: float

    @classmethod
    def of(cls, X: Inputs, task: Integers, y: Floats, time_column: int) -> Self | None:
        """None if no task has three times."""
        time, others = X[:, time_column], np.delete(X, time_column, axis=1)
        if (step := typical_step(time, task)) is None:
            return None
        time = (time - time.min()) / step
        others = (others - others.mean(0)) / np.where(np.ptp(others, 0) > 0, others.std(0), np.inf)
        table = pd.DataFrame(np.column_stack([time, y, others]))
        merged = table.groupby([task, np.round(time / _RESOLUTION)]).mean()
        task, values = merged.index.get_level_values(0).to_numpy(), merged.to_numpy()
        series = cls(task, values[:, 0], values[:, 1], values[:, 2:], step)
        is_long = np.bincount(task)[task] >= 3
        return series.take(np.flatnonzero(is_long)) if is_long.any() else None

    def take(self, rows: Integers) -> Self:
        return self._replace(
            task=self.task[rows], time=self.time[rows], y=self.y[rows], columns=self.columns[rows]
        )

    def by_task(self, values: Floats, statistic: str) -> Floats:
        """For each row, this statistic of its task's values."""
        return pd.Series(values).groupby(self.task).transform(statistic).to_numpy()

    def sample(self) -> Self:
        """The latest rows of the longest tasks."""
        tasks = sorted(filter(len, rows_by_task(self.task)), key=len, reverse=True)
        tasks = [rows[-_SAMPLED_A_TASK:] for rows in tasks]
        count = np.searchsorted(np.cumsum(list(map(len, tasks))), _SAMPLED, "right")
        return self.take(np.sort(np.concatenate(tasks[:count])))

    @property
    def spread(self) -> Floats:
        """The standard deviation of each row's task, or 1 if that is constant."""
        std = self.by_task(self.y, "std")
        return np.where(std > 0, std, 1.0)

    @property
    def standardized(self) -> Floats:
        return (self.y - self.by_task(self.y, "mean")) / self.spread

    def averaged(self) -> Self | None:
        """One series of the tasks' mean at each step, in which what they share stands out."""
        values = np.column_stack([self.time, self.standardized, self.columns])
        means = pd.DataFrame(values).groupby(np.round(self.time)).mean().to_numpy()
        task = np.zeros(len(means), np.intp)
        series = self._replace(task=task, time=means[:, 0], y=means[:, 1], columns=means[:, 2:])
        return series if len(means) >= 3 else None

    def harmonics(self, period: float) -> Floats:
        """The cosine and the sine of each in turn. ``period`` is in the time's own units."""
        orders = 1 + np.arange(num_harmonics(period, self.step))
        angles = 2 * np.pi * self.step / period * np.outer(self.time, orders)
        return np.stack([np.cos(angles), np.sin(angles)], -1).reshape(len(angles), -1)

    def with_seasons(self, *periods: float) -> Self:
        return self._replace(columns=np.hstack([self.columns, *map(self.harmonics, periods)]))


class Whitening(NamedTuple):
    """It turns a series' values into independent errors, one for each bend."""

    bends: sparse.csr_array
    #: The lower Cholesky factor of the bends' covariance, as its three diagonals.
    root: Floats
    #: The series' row in the middle of each bend.
    middle: Integers

    @classmethod
    def of(cls, series: TaskSeries, level: float, slope: float) -> Self:
        """``level`` and ``slope`` are how far each wanders, as a variance a step."""

        def differences(task: Integers) -> tuple[sparse.csr_array, Integers]:
            """Between the neighbours in each task; and the first of each two."""
            first = np.flatnonzero(np.diff(task) == 0)
            identity = sparse.eye_array(len(task), format="csr")
            return identity[first + 1] - identity[first], first

        rises, start = differences(series.task)
        gaps = rises @ series.time
        changes, pair = differences(series.task[start])
        sums = abs(changes)
        bends = changes @ sparse.diags_array(1 / gaps) @ rises
        of_level = changes @ sparse.diags_array(1 / gaps) @ changes.T
        of_slope = (sums @ sparse.diags_array(gaps) @ sums.T + sparse.diags_array(sums @ gaps)) / 6
        covariance = bends @ bends.T + level * of_level + slope * of_slope
        diagonals = [covariance.diagonal(-k) for k in range(3)]
        banded = np.array([np.pad(x, (0, len(pair) - len(x))) for x in diagonals])
        return cls(bends, linalg.cholesky_banded(banded, lower=True), start[pair] + 1)

    def __call__(self, values: Floats) -> Floats:
        """``(rows, k)`` values, as ``(bends, k)``."""
        return linalg.lapack.dtbtrs(self.root, self.bends @ values, uplo="L")[0]


class PilotFit(NamedTuple):
    """The series' errors, in each task's standard deviations. Each task has its own variance."""

    series: TaskSeries
    whitening: Whitening
    errors: Floats
    #: The positions of each task's errors, and their degrees of freedom.
    tasks: list[Integers]
    freedom: Floats

    @classmethod
    def at(cls, series: TaskSeries, wandering: tuple[float, float]) -> Self:
        """The columns' effects are first those of all the tasks, and then those of each."""
        whitening = Whitening.of(series, *wandering)
        white = whitening(np.column_stack([series.standardized, series.columns]))
        errors, _ = residuals(white[:, 0], white[:, 1:])
        tasks = list(filter(len, rows_by_task(series.task[whitening.middle])))
        freedom = np.array(list(map(len, tasks)), float)
        for k in np.flatnonzero(freedom >= _BENDS_A_COLUMN):
            errors[tasks[k]], rank = residuals(errors[tasks[k]], white[tasks[k], 1:])
            freedom[k] -= rank
        return cls(series, whitening, errors, tasks, freedom)

    @classmethod
    def best(cls, series: TaskSeries) -> Self:
        """At the wandering that is likeliest for a sample."""
        sample = series.sample()
        return cls.at(series, max(_WANDERINGS, key=lambda x: cls.at(sample, x).log_likelihood))

    @property
    def first_rows(self) -> Integers:
        """A row of the series in each task."""
        return self.whitening.middle[[positions[0] for positions in self.tasks]]

    @property
    def counts(self) -> Integers:
        return np.array(list(map(len, self.tasks)))

    @property
    def roughness(self) -> Floats:
        """The standard deviation of each task's errors."""
        squares = np.array([(self.errors[positions] ** 2).sum() for positions in self.tasks])
        return np.sqrt(squares / self.freedom).clip(_ROUNDING)

    @property
    def log_likelihood(self) -> float:
        """Of the standardised series, up to a constant."""
        return float(-self.counts @ np.log(self.roughness) - np.log(self.whitening.root[0]).sum())
