"""The time and memory of the command line on a CSV file, and on one ten times as long."""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from process import run_cold


def write(path, rows):
    rng = np.random.default_rng(0)
    task, X = rng.integers(100, size=rows), rng.normal(size=(rows, 10))
    y = (X * rng.normal(1, 0.5, (100, 10))[task]).sum(1) + rng.normal(size=rows)
    table = pd.DataFrame(X).add_prefix("x").assign(task=task, kind=rng.choice(list("abc"), rows))
    table.assign(y=y).to_csv(path, index=False, float_format="%.5f")
    return {}


def read(path):
    import time

    from mthol.tables.files.frames import Roles, Source, read_training

    begin = time.perf_counter()
    read_training(Source(Path(path)), Roles(["y"], "task"))
    return {"seconds": time.perf_counter() - begin}


def command(*arguments):
    from mthol.cli import main

    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        assert main(arguments) == 0
    return {}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
        path, model, found = f"{folder}/rows.csv", f"{folder}/model", {}
        for rows in (100_000, 1_000_000):
            run_cold("file_scale", "write", path, rows)
            fit = "fit", path, "--task", "task", "--target", "y", "--out", model
            found["read", rows] = run_cold("file_scale", "read", path)
            found["fit", rows] = run_cold("file_scale", "command", *fit)
            found["predict", rows] = run_cold("file_scale", "command", "predict", model, path)
    table = pd.DataFrame(found).T.unstack()
    ratios = table.xs(1_000_000, axis=1, level=1) / table.xs(100_000, axis=1, level=1)
    print(table.round(2), ratios.round(1), sep="\n")
