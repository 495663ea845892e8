"""The GP on the papers' data, on published splits, and on simulations that are hard for it."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import mthol
from benchmarks.cases import published
from benchmarks.harness.measures import coverage, rmse
from benchmarks.harness.processes import timed
from benchmarks.harness.table import Column, coverage_column, seconds_column, table


def jura():
    """Cadmium at the validation sites, from the coordinates, with nickel and zinc everywhere."""
    train, test = (
        replace(data, X=data.X[["metal", "Xloc", "Yloc"]]) for data in mthol.datasets.load_jura()
    )
    train = train.take(np.isin(train.task, ["Cd", "Ni", "Zn"]))
    other_metals = test.take(np.isin(test.task, ["Ni", "Zn"]))
    X = pd.concat([train.X, other_metals.X])
    y = pd.concat([train.y, other_metals.y])
    return replace(train, X=X, y=y), test.take(test.task == "Cd")


# The label, the figure, the data set and the training share.
STUDIES = {
    "sarcos-10": ("SARCOS, 2,000 rows, 10%", "nMSE per torque", "sarcos", 0.1),
    "jura": ("Jura, cadmium from the coordinates", "mean absolute error", "jura", None),
    "sentiment": ("sentiment, TF-IDF, 10%", "error rate", "sentiment", 0.1),
    "letters": ("letters, 10%", "error rate", "letters", 0.1),
    "school": ("School, 10%", "nMSE", "school", 0.1),
    "landmine": ("landmine, 20%", "AUC", "landmine", 0.2),
}


def study_figure(settings, study, *, separate=False, linear=False, **options):
    """The figure on one split. With ``separate``, the estimator is fitted to each task alone."""
    _, _, name, share = STUDIES[study]
    if name == "jura":
        train, test = jura()
    else:
        train, test = published.split(name, 0, settings.pick(share, quick=0.005))
    kind = "Classifier" if name != "jura" and published.has_classes(name) else "Regressor"
    estimator = getattr(mthol, f"MultiTask{kind}" if linear else f"MultiTaskGP{kind}")
    model = estimator(train.task_column, progress=False, **options)

    def figure(train, test):
        model.fit(train.X, train.y)
        if name == "jura":
            return np.abs(model.predict(test.X) - test.y).mean()
        return published.figure(name, model, test)

    if not separate:
        return figure(train, test)
    tasks, sizes = np.unique(test.task, return_counts=True)
    figures = [figure(train.take(train.task == t), test.take(test.task == t)) for t in tasks]
    return np.average(figures, weights=sizes)


# What the default GP is held beside: a label, and the options of `study_figure`.
RIVALS = {
    "sarcos-10": {'`kernel="matern52+linear"`': {"kernel": "matern52+linear"}},
    "jura": {},
    "sentiment": {},
    "letters": {
        "one model a task": {"separate": True},
        "least squares": {"kernel": "rbf", "approximation": "least_squares"},
    },
    "school": {"linear": {"linear": True}},
    "landmine": {"linear": {"linear": True}},
}


@table("data", "figure", Column("default GP", ".3f"), "beside", Column("its figure", ".3f"))
def gp_accuracy(settings):
    """The default GP on one split of the papers' data sets, beside its nearest rivals."""
    for study in settings.cases(RIVALS):
        cells = *STUDIES[study][:2], study_figure(settings, study)
        if not RIVALS[study]:
            yield *cells, None, None
        for label, options in RIVALS[study].items():
            yield *cells, label, study_figure(settings, study, **options)
            cells = None, None, None


def data_folder(name):
    if "MTHOL_DATA" not in os.environ:
        raise ValueError(f"Set MTHOL_DATA to a folder that holds {name}: see docs/results.md.")
    return Path(os.environ["MTHOL_DATA"], name)


def fx_splits():
    """Dollar prices in 2007. The Canadian dollar, the yen and the Australian lose 50 days each."""
    rates = pd.read_csv(data_folder("fx") / "2007-2009.csv")
    in_2007 = rates["YYYY/MM/DD"].str[:4] == "2007"
    prices = 1 / rates.loc[in_2007, rates.columns[3:]].reset_index(drop=True)
    rows = prices.stack().dropna().rename_axis(["time", "task"]).rename("y").reset_index()
    hidden_stretch = rows["task"].map({"CAD/USD": 1, "JPY/USD": 2, "AUD/USD": 3})
    yield rows, ((rows["time"] + 1) // 50 == hidden_stretch).to_numpy()


def weather_splits():
    """Air temperature at four stations. Two of them lose a stretch."""
    hidden = {"bra": (0, 0), "cam": (10.2, 10.8), "chi": (13.5, 14.2), "sot": (0, 0)}
    stations = []
    for name, stretch in hidden.items():
        time = pd.read_csv(data_folder("weather") / f"{name}x.csv", header=None)[0]
        y = pd.read_csv(data_folder("weather") / f"{name}y.csv", header=None)[3]
        station = pd.DataFrame({"time": time, "task": name, "y": y, "held": time.between(*stretch)})
        stations.append(station[y != -1])
    rows = pd.concat(stations, ignore_index=True)
    yield rows, rows.pop("held").to_numpy()


def wages_splits():
    names = {"idcode": "task", "ln_wage": "y", "t": "time"}
    rows = pd.read_csv(data_folder("wages") / "wages.csv.gz").rename(columns=names)
    for seen in json.loads((data_folder("wages") / "wages.json").read_text())[:5]:
        yield rows, ~np.isin(rows.index + 1, seen)


def held_out_figures(rows, held):
    """The SMSE is each task's squared error over that of its training mean, averaged."""
    X = rows.drop(columns="y")
    train = rows[~held]
    test = rows[held]
    model = mthol.MultiTaskGPRegressor("task", time_column="time", progress=False)
    _, seconds = timed(model.fit, X[~held], train["y"])
    squares = (model.predict(X[held]) - test["y"]) ** 2
    naive = (test["task"].map(train.groupby("task")["y"].mean()) - test["y"]) ** 2
    return {
        "squared error": squares.mean(),
        # It is infinite where a task has one row, as in wages.
        "SMSE": (squares.groupby(test["task"]).sum() / naive.groupby(test["task"]).sum()).mean(),
        "coverage": coverage(model, X[held], test["y"]),
        "seconds": seconds,
    }


# The splits, the figure, and its published value.
PUBLISHED = {
    "FX2007": (fx_splits, "SMSE", 0.21),
    "weather": (weather_splits, "SMSE", 0.09),
    "wages": (wages_splits, "squared error", 0.0830),
}


@table(
    "data",
    "figure",
    Column("published", ".3g"),
    Column("mthol", ".3g"),
    coverage_column(),
    seconds_column("CPU seconds a fit"),
)
def gp_published(settings):
    """The default GP on three benchmarks with published splits."""
    for name in settings.cases(PUBLISHED):
        splits, figure, published_value = PUBLISHED[name]
        thinned = settings.pick(slice(None), quick=slice(None, None, 40))
        figures = [held_out_figures(rows[thinned], held[thinned]) for rows, held in splits()]
        means = pd.DataFrame(figures).mean()
        yield name, figure, published_value, means[figure], means["coverage"], means["seconds"]


def joint_over_separate_error(seed, tasks, rows=30):
    """Each task is a wave in a direction, and at a speed, of its own."""
    rng = np.random.default_rng(seed)
    speed = rng.normal(size=(tasks, 2)) * rng.lognormal(0, 0.5, (tasks, 1))
    task = np.arange(tasks * 230) % tasks
    x = rng.uniform(-2, 2, (len(task), 2))
    f = np.sin((x * speed[task]).sum(1) + rng.uniform(0, 6, tasks)[task])
    X = pd.DataFrame(x).assign(task=task).rename(columns=str)
    y = f + 0.1 * rng.normal(size=len(f))
    seen = np.arange(len(f)) < tasks * rows
    model = mthol.MultiTaskGPRegressor("task", progress=False)

    def errors(chosen):
        model.fit(X[chosen & seen], y[chosen & seen])
        return model.predict(X[chosen & ~seen]) - f[chosen & ~seen]

    separate = np.concatenate([errors(task == t) for t in range(tasks)])
    return rmse(errors(task >= 0), 0) / rmse(separate, 0)


@table(Column("error over that of a GP for each, on average", ".2f"), Column("at worst", ".2f"))
def gp_unrelated(settings):
    """The default GP on five unrelated tasks, beside a GP for each."""
    tasks = settings.pick(5, quick=2)
    ratios = [joint_over_separate_error(seed, tasks) for seed in settings.seeds(6)]
    yield np.mean(ratios), max(ratios)


@table("outputs", Column("converges"), Column("test R²", ".2f"))
def gp_emulator(settings):
    """An emulator of 100 inputs and 10 outputs without noise, on 100 runs."""
    runs = settings.pick(100, quick=20)
    inputs = settings.pick(100, quick=6)
    # The size of what each output adds to its mixture.
    additions = {"mixtures of three functions, each plus its own": 1, "exact mixtures": 0}
    for label in settings.cases(additions):
        rng = np.random.default_rng(0)
        X = rng.uniform(-1, 1, (runs + 200, inputs))
        parts = np.c_[np.sin(2 * X[:, 0]) + X[:, 1], X[:, 2] * X[:, 3], np.exp(X[:, 4]) - X[:, 5]]
        Y = parts @ rng.normal(size=(3, 10))
        Y += additions[label] * np.sin(X[:, :6] @ rng.normal(size=(6, 10)) / 2)
        model = mthol.MultiTaskGPRegressor(progress=False).fit(X[:runs], Y[:runs])
        yield label, model.converged_, model.score(X[runs:], Y[runs:])
