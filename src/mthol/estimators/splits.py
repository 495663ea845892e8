"""Which rows to hold out for each question, and standard errors that respect the tasks."""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.inference.degree import folds_within_tasks

HOLD_OUTS = ("rows", "tasks", "later")
# The shares of the rows that the first and the last forecast start from.
_FIRST_ORIGIN, _LAST_ORIGIN = 0.5, 0.9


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
    found = []
    for origin in np.unique(origins.clip(max=time[time < np.nanmax(time)].max(initial=-np.inf))):
        train = time <= origin
        test = (time > origin) & np.isin(task, task[train])
        found += [Split(np.flatnonzero(train), np.flatnonzero(test))] * bool(test.any())
    if not found:
        raise ValueError(
            "hold_out='later' needs tasks with rows both before and after some moment. Count the "
            "time from each task's own start, or use hold_out='rows'."
        )
    return found


def standard_error(values: Floats, row: Integers, task: Integers) -> float:
    """Of the mean: the larger of those that take the tasks, and the rows, as independent.

    A task's errors go together. But a few tasks say little of that, and can agree by chance.
    """
    away, count = values - values.mean(), len(np.unique(task))
    by_task = np.sum(np.bincount(task, away) ** 2) * count / max(count - 1, 1)
    return float(np.sqrt(np.maximum(by_task, np.sum(np.bincount(row, away) ** 2))) / len(values))
