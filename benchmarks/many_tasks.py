"""The peak memory of a report on many small tasks, and what ``summary()`` adds to a fit's."""

import os
import sys
import tempfile

import numpy as np
import pandas as pd
from process import peak_gb, run_cold

ROWS, INPUTS = 4, 3


def write(path, tasks):
    rng = np.random.default_rng(0)
    task, X = np.arange(tasks).repeat(ROWS), rng.normal(size=(tasks * ROWS, INPUTS))
    y = (X * rng.normal(1, 0.5, (tasks, INPUTS))[task]).sum(1) + 0.5 * rng.normal(size=len(X))
    table = pd.DataFrame(X).add_prefix("x").assign(task=task, y=y)
    table.to_csv(path, index=False, float_format="%.5f")
    return {}


def fit_and_summarize(path):
    import mthol

    X = pd.read_csv(path)
    y = X.pop("y")
    model = mthol.MultiTaskRegressor("task").fit(X, y)
    before = peak_gb()
    model.summary()
    return {"fit_gb": before}


def measure(tasks, folder):
    path, page = f"{folder}/rows.csv", f"{folder}/report.html"
    run_cold("many_tasks", "write", path, tasks)
    alone = run_cold("many_tasks", "fit_and_summarize", path)
    options = "--task", "task", "--target", "y", "--out", f"{folder}/model", "--report", page
    command = run_cold("file_scale", "command", "fit", path, *options)
    return {
        "fit, GB": alone["fit_gb"],
        "with summary(), GB": alone["peak_gb"],
        "summary() adds, %": 100 * (alone["peak_gb"] / alone["fit_gb"] - 1),
        "mthol fit --report, GB": command["peak_gb"],
        "the page, MB": os.path.getsize(page) / 1e6,
    }


if __name__ == "__main__":
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
    with tempfile.TemporaryDirectory() as folder:
        sizes = map(int, sys.argv[1:] or (3000, 30_000))
        print(pd.DataFrame({tasks: measure(tasks, folder) for tasks in sizes}).round(2))
