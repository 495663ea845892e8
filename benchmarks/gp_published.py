"""The default GP on three benchmarks with published splits.

MTHOL_DATA must hold the folders fx and weather, as in github.com/vlad17/runlmc, and wages, as in
github.com/fabsig/Compare_ML_HighCardinality_Categorical_Variables.
"""

import argparse
import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from mthol import MultiTaskGPRegressor


def folder(name):
    return Path(os.environ["MTHOL_DATA"], name)


def fx():
    """Dollar prices in 2007. The Canadian dollar, the yen and the Australian lose 50 days each."""
    table = pd.read_csv(folder("fx") / "2007-2009.csv")
    prices = 1 / table.loc[table["YYYY/MM/DD"].str[:4] == "2007", table.columns[3:]].reset_index(
        drop=True
    )
    rows = prices.stack().dropna().rename_axis(["time", "task"]).rename("y").reset_index()
    hidden = {"CAD/USD": 1, "JPY/USD": 2, "AUD/USD": 3}
    yield rows, ((rows.time + 1) // 50 == rows.task.map(hidden)).to_numpy()


def weather():
    """Air temperature at four stations. Two of them lose a stretch."""
    gaps, parts = {"bra": (0, 0), "cam": (10.2, 10.8), "chi": (13.5, 14.2), "sot": (0, 0)}, []
    for name, gap in gaps.items():
        x, y = (pd.read_csv(folder("weather") / f"{name}{k}.csv", header=None) for k in "xy")
        own = pd.DataFrame({"time": x[0], "task": name, "y": y[3], "held": x[0].between(*gap)})
        parts.append(own[own.y != -1])
    rows = pd.concat(parts, ignore_index=True)
    yield rows, rows.pop("held").to_numpy()


def wages():
    names = {"idcode": "task", "ln_wage": "y", "t": "time"}
    rows = pd.read_csv(folder("wages") / "wages.csv.gz").rename(columns=names)
    for seen in json.loads((folder("wages") / "wages.json").read_text())[:5]:
        yield rows, ~np.isin(rows.index + 1, seen)


def judge(rows, held):
    """The SMSE is each task's squared error over that of its training mean, averaged."""
    X, start = rows.drop(columns="y"), time.process_time()
    model = MultiTaskGPRegressor("task", time_column="time", progress=False)
    model.fit(X[~held], rows.y[~held])
    seconds, test = time.process_time() - start, rows[held]
    squares = (model.predict(X[held]) - test.y) ** 2
    naive = (test.task.map(rows[~held].groupby("task").y.mean()) - test.y) ** 2
    return {
        "squared error": squares.mean(),
        # It is infinite where a task has one row, as in wages.
        "SMSE": (squares.groupby(test.task).sum() / naive.groupby(test.task).sum()).mean(),
        "coverage": test.y.between(*model.predict_interval(X[held])).mean(),
        "CPU seconds": seconds,
    }


if __name__ == "__main__":
    sets = {"fx": fx, "weather": weather, "wages": wages}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(sets))
    for name in parser.parse_args().names:
        for split in sets[name]():
            print(name, {k: round(float(x), 4) for k, x in judge(*split).items()}, flush=True)
