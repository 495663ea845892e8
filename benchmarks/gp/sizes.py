"""What the size of a table does to the GP's predictions, and to the wait for them."""

import numpy as np
import pandas as pd

import mthol
from benchmarks.cases import league
from benchmarks.harness.processes import COMPILE_AFRESH, in_new_process, timed
from benchmarks.harness.table import Column, memory_column, seconds_column, table

# What changes at each limit: the tasks and the rows just below it, and what is then added.
LIMITS = {
    "a second task": (1, 40, "task"),
    "an eighth task": (7, 140, "task"),
    "the last credible task": (18, 108, "task"),
    "flat slopes": (20, 34, "row"),
    "the first credible row": (20, 193, "row"),
    "none": (20, 239, "row"),
    "optimised code": (60, 299, "row"),
    "no further starts": (4, 400, "row"),
    "anchors, in small tasks": (100, 500, "row"),
    "no averaging": (4, 1000, "row"),
    "anchors and a low rank, in large tasks": (40, 2000, "row"),
    "one term, on a grid": (4, 2000, "grid"),
    "PCG": (4, 3500, "row"),
}


def curves(rng, task, x):
    """A shared wave, and each task's level, slope and share of a second wave."""
    level, slope, share = np.random.default_rng(1).normal(size=(task.max() + 1, 3))[task].T
    f = np.sin(2 * x[:, 0]) + 0.7 * level + 0.2 * slope * x[:, 2]
    f += 0.5 * share * np.cos(x[:, 0] + x[:, 1])
    return pd.DataFrame(x, columns=list("abc")).assign(task=task), rng.normal(f, 0.3)


def fit_beside_limit(label, is_past):
    """Predictions for the tasks that the added row is not of."""
    tasks, rows, added = LIMITS[label]
    rng = np.random.default_rng(0)
    task = np.arange(rows + 1) % tasks
    if added == "task":
        task[-1] = tasks
    x = rng.uniform(-2, 2, (rows + 1, 3))
    X, y = curves(rng, task, x[np.arange(rows + 1) // tasks] if added == "grid" else x)
    others = np.setdiff1d(task, task[-1])
    new, _ = curves(rng, np.resize(others, 200), rng.uniform(-2, 2, (200, 3)))
    model = mthol.MultiTaskGPRegressor("task", progress=False)
    _, seconds = timed(model.fit, X[: rows + is_past], y[: rows + is_past])
    mean, std = model.predict(new, return_std=True)
    with_row = mean if is_past else model.condition(X[rows:], y[rows:]).predict(new)
    return {"mean": mean, "std": std, "seconds": seconds, "with_row": with_row}


@table(
    "what changes",
    Column("tasks"),
    Column("rows"),
    Column("largest move, in standard deviations", ".2f", bold_above=0.2),
    Column("by the row alone, without a refit", ".2f"),
    seconds_column("CPU seconds before"),
    seconds_column("after"),
    Column("the longer over the shorter", ".1f", bold_above=2),
)
def gp_limits(settings):
    """First fits on both sides of each limit: with one more row, or a task of one row."""
    for label in settings.cases(LIMITS):
        before, after = (
            in_new_process(fit_beside_limit, label, is_past, environment=COMPILE_AFRESH)
            for is_past in (0, 1)
        )
        moves = np.abs(np.subtract([after["mean"], before["with_row"]], before["mean"]))
        largest = (moves / before["std"]).max(1)
        seconds = before["seconds"], after["seconds"]
        yield label, *LIMITS[label][:2], *largest, *seconds, max(seconds) / min(seconds)


def time_first_fit(name, gp):
    X, y, (train, *_) = league.load(name)
    model = league.estimator(league.CASES.loc[name], gp)
    _, seconds = timed(model.fit, X[train], y[train])
    return {"seconds": seconds}


@table(
    "case",
    seconds_column("CPU seconds, linear"),
    seconds_column("GP"),
    Column("ratio", ".1f", bold_above=10),
)
def gp_first_fit(settings):
    """A first fit to each league case in a new process, beside the linear model's."""
    for name in settings.cases(league.FIRST_SET):
        linear, gp = (
            in_new_process(time_first_fit, name, is_gp, environment=COMPILE_AFRESH)["seconds"]
            for is_gp in (False, True)
        )
        yield name, linear, gp, gp / linear


def time_small_tasks(tasks):
    rng = np.random.default_rng(0)
    X, y = curves(rng, np.arange(8 * tasks) % tasks, rng.uniform(-2, 2, (8 * tasks, 3)))
    _, seconds = timed(mthol.MultiTaskGPRegressor("task", progress=False).fit, X, y)
    return {"seconds": seconds}


@table(Column("tasks"), seconds_column("CPU seconds"), memory_column())
def gp_many_tasks(settings):
    """A first fit to tasks of 8 rows, as their number grows."""
    for tasks in settings.pick([700, 7000], quick=[20]):
        run = in_new_process(time_small_tasks, tasks, environment=COMPILE_AFRESH)
        yield tasks, run["seconds"], run["peak_gb"]
