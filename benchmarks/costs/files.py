"""The time and memory of the command line, on long files and on files of many tasks.

Each measured process imports this file, so it imports no more of mthol than that process needs.
"""

import contextlib
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import mthol
from benchmarks.harness.processes import COMPILE_AFRESH, in_new_process, peak_gb, wall_timed
from benchmarks.harness.table import Column, memory_column, seconds_column, table


def write_long_file(path, rows):
    rng = np.random.default_rng(0)
    task = rng.integers(100, size=rows)
    X = rng.normal(size=(rows, 10))
    y = (X * rng.normal(1, 0.5, (100, 10))[task]).sum(1) + rng.normal(size=rows)
    frame = pd.DataFrame(X).add_prefix("x")
    frame = frame.assign(task=task, kind=rng.choice(list("abc"), rows), y=y)
    frame.to_csv(path, index=False, float_format="%.5f")


def write_small_tasks(path, tasks, rows=4, inputs=3):
    rng = np.random.default_rng(0)
    task = np.arange(tasks).repeat(rows)
    X = rng.normal(size=(len(task), inputs))
    y = (X * rng.normal(1, 0.5, (tasks, inputs))[task]).sum(1) + 0.5 * rng.normal(size=len(X))
    frame = pd.DataFrame(X).add_prefix("x").assign(task=task, y=y)
    frame.to_csv(path, index=False, float_format="%.5f")


def time_reading(path):
    from mthol.tables.files.frames import Roles, Source, read_training

    _, seconds = wall_timed(read_training, Source(Path(path)), Roles(["y"], "task"))
    return {"seconds": seconds}


def run_command(*arguments):
    from mthol.cli import main

    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        status = main(arguments)
    if status:
        raise RuntimeError(f"mthol {' '.join(arguments)} ended with status {status}.")


def measure_command(*arguments):
    return in_new_process(run_command, *arguments, environment=COMPILE_AFRESH)


def measure_fit(path, model, *options):
    return measure_command("fit", path, "--task", "task", "--target", "y", "--out", model, *options)


def long_file_costs(rows):
    """The seconds and the peak memory of each step."""
    with TemporaryDirectory() as folder:
        path = f"{folder}/rows.csv"
        model = f"{folder}/model"
        write_long_file(path, rows)
        reading = in_new_process(time_reading, path)
        fit = measure_fit(path, model)
        predict = measure_command("predict", model, path)
    return {
        "`mthol fit`": (fit["process_seconds"], fit["peak_gb"]),
        "`mthol predict`": (predict["process_seconds"], predict["peak_gb"]),
        "reading alone": (reading["seconds"], reading["peak_gb"]),
    }


@table(
    "step",
    seconds_column("100,000 rows: seconds"),
    memory_column("GB"),
    seconds_column("1,000,000 rows: seconds"),
    memory_column("GB"),
    Column("ratio of time", ".1f"),
    Column("of memory", ".1f"),
)
def large_files(settings):
    """The command line on a CSV file, and on one ten times as long."""
    short = long_file_costs(settings.pick(100_000, quick=500))
    long = short if settings.quick else long_file_costs(1_000_000)
    for step in short:
        yield step, *short[step], *long[step], *np.divide(long[step], short[step])


def fit_and_summarize(path):
    X = pd.read_csv(path)
    y = X.pop("y")
    model = mthol.MultiTaskRegressor("task").fit(X, y)
    after_fit = peak_gb()
    model.summary()
    return {"fit_gb": after_fit}


@table(
    Column("tasks"),
    memory_column("`fit`, GB"),
    Column("what `summary()` then adds", ".0%"),
    memory_column("`mthol fit --report`, GB"),
    Column("the report's page, MB", ".1f"),
)
def many_tasks(settings):
    """The peak memory of a report on many small tasks, and what `summary()` adds to a fit's."""
    for tasks in settings.pick([3000, 30_000], quick=[10]):
        with TemporaryDirectory() as folder:
            path = f"{folder}/rows.csv"
            report = f"{folder}/report.html"
            write_small_tasks(path, tasks)
            library = in_new_process(fit_and_summarize, path, environment=COMPILE_AFRESH)
            command = measure_fit(path, f"{folder}/model", "--report", report)
            megabytes = os.path.getsize(report) / 1e6
        added = library["peak_gb"] / library["fit_gb"] - 1
        yield tasks, library["fit_gb"], added, command["peak_gb"], megabytes
