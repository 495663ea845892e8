"""Which rows to hold out for each question, and standard errors that respect the tasks."""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.inference.degree import folds_within_tasks

HOLD_OUTS = ("rows", "tasks", "later")
# The share of the rows that the first forecast starts from.
_FIRST_ORIGIN = 0.5
# The same for the last forecast.
_LAST_ORIGIN = 0.9


class Split(NamedTuple):
    train: Integers
    test: Integers


def _by_fold(fold: Integers) -> list[Split]:
    return [Split(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def by_rows(task: Integers, folds: int, rng: np.random.Generator) -> list[Split]:
    if folds > len(task):
        raise ValueError(f"There are {len(task)} rows, too few for {folds} folds. Use fewer.")
    return _by_fold(folds_within_tasks(task, folds, rng))


def by_tasks(task: Integers, folds: int, rng: np.random.Generator) -> list[Split]:
    """With fewer tasks than folds, each task is a fold."""
    if not task.any():
        raise ValueError(
            "hold_out='tasks' needs a task_column with at least two tasks. Use hold_out='rows'."
        )
    return _by_fold(rng.permutation(task.max() + 1)[task] % folds)


def by_time(task: Integers, time: Floats, folds: int) -> list[Split]:
    """From each origin, the later rows of the tasks that have begun. A row needs its time.

    An origin is one moment for all the tasks, since one task's future can give away another's.
    """
    shares = np.linspace(_FIRST_ORIGIN, _LAST_ORIGIN, folds)
    origins = np.nanquantile(time, shares, method="lower")
    # An origin at the very last time would leave nothing to forecast.
    last_but_one = time[time < np.nanmax(time)].max(initial=-np.inf)
    splits = []
    for origin in np.unique(origins.clip(max=last_but_one)):
        train = time <= origin
        test = (time > origin) & np.isin(task, task[train])
        if test.any():
            splits.append(Split(np.flatnonzero(train), np.flatnonzero(test)))
    if not splits:
        raise ValueError(
            "hold_out='later' needs tasks with rows both before and after some moment. Count the "
            "time from each task's own start, or use hold_out='rows'."
        )
    return splits


def standard_error(values: Floats, row: Integers, task: Integers) -> float:
    """Of the mean: the larger of those that take the tasks, and the rows, as independent.

    A task's errors go together. But a few tasks say little of that, and can agree by chance.
    """
    deviations = values - values.mean()
    num_tasks = len(np.unique(task))
    # The cluster-robust variance of a sum is the sum of the clusters' squared totals.
    task_variance = np.sum(np.bincount(task, deviations) ** 2) * num_tasks / max(num_tasks - 1, 1)
    row_variance = np.sum(np.bincount(row, deviations) ** 2)
    return float(np.sqrt(np.maximum(task_variance, row_variance)) / len(values))
