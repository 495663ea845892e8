"""Small seeded fits that reach most paths of both models.

An earlier commit's source runs this file too, so it uses only public names.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import mthol
from benchmarks.harness.processes import timed

SHORT_NUTS = {"inference": "nuts", "num_chains": 1, "num_warmup": 12, "num_samples": 8}
NEW_ROWS = 24


class Data(NamedTuple):
    """A simulated table. Each task has a line of its own, and all share a wave."""

    tasks: int
    rows: int
    inputs: int = 2
    target: str = "real"
    #: The levels of a further grouping, `group`.
    levels: int = 0
    has_gaps: bool = False
    #: Otherwise it has a category.
    has_time: bool = False

    @property
    def has_classes(self):
        return self.target in ("two classes", "three classes")

    def simulate(self):
        """The table, the targets, and the rows to predict."""
        rng = np.random.default_rng(0)
        task = np.arange(self.tasks).repeat(self.rows)
        x = rng.normal(size=(len(task), self.inputs))
        coef = (0.7 + 0.4 * rng.normal(size=(self.tasks, self.inputs))) / self.inputs**0.5
        intercept = 0.7 * rng.normal(size=self.tasks)
        f = intercept[task] + (x * coef[task]).sum(1) + 0.5 * np.sin(2 * x[:, 0])
        X = pd.DataFrame(x).add_prefix("x")
        X = X.assign(task=task, category=rng.choice(list("abc"), len(task)))
        if self.has_time:
            time = np.tile(np.arange(self.rows, dtype=float), self.tasks)
            X = X.drop(columns="category").assign(time=time)
            f += 0.05 * time * rng.normal(1, 0.3, self.tasks)[task]
        if self.levels:
            X["group"] = rng.integers(self.levels, size=len(task))
            f += 0.5 * rng.normal(size=self.levels)[X["group"]]
        if self.has_gaps:
            X.loc[rng.random(len(task)) < 0.1, "x0"] = np.nan
        return X, self._targets(rng, f, task), _new_rows(rng, X)

    def _targets(self, rng, f, task):
        def real():
            noise = rng.normal(size=len(f))
            noise_scale = 0.5 * rng.lognormal(0, 0.3, self.tasks)
            return 10 + 3 * (f + noise * noise_scale[task])

        draw = {
            "real": real,
            "skewed": lambda: rng.lognormal(f, 0.5),
            "counts": lambda: rng.poisson(np.exp(f)),
            "two classes": lambda: rng.logistic(f) > 0,
            "three classes": lambda: np.digitize(rng.logistic(f), [-0.7, 0.7]),
        }
        return draw[self.target]()


def _new_rows(rng, X):
    """Training rows with one input moved. Some get a new task, level or category."""
    new = X.iloc[rng.choice(len(X), NEW_ROWS)].reset_index(drop=True)
    new["x0"] += 0.3
    new.loc[:3, "task"] = [900, 900, 901, 902]
    if "group" in new:
        new.loc[3:6, "group"] = 777
    if "category" in new:
        new.loc[8, "category"] = "z"
    return new


class Case(NamedTuple):
    is_gp: bool
    data: Data
    options: dict

    def estimator(self):
        kind = "Classifier" if self.data.has_classes else "Regressor"
        estimator = getattr(mthol, f"MultiTaskGP{kind}" if self.is_gp else f"MultiTask{kind}")
        return estimator("task", progress=False, random_state=0, **self.options)


def linear(data, **options):
    return Case(False, data, options)


def gp(data, **options):
    return Case(True, data, options)


CASES = {
    "linear": linear(Data(20, 10)),
    "linear, skewed targets": linear(Data(40, 6, target="skewed")),
    "linear, 40 inputs": linear(Data(12, 10, inputs=40)),
    "linear, a grouping and gaps": linear(
        Data(20, 10, levels=7, has_gaps=True), group_columns="group"
    ),
    "linear, a chosen degree": linear(Data(10, 15, inputs=3), degree="auto"),
    "linear, counts and a grouping": linear(
        Data(15, 10, target="counts", levels=6), likelihood="poisson", group_columns="group"
    ),
    "linear, Student's t": linear(Data(10, 12), likelihood="student_t"),
    "linear, two classes": linear(Data(15, 20, target="two classes")),
    "linear, three classes": linear(Data(10, 20, target="three classes")),
    "linear, NUTS": linear(Data(12, 6, target="skewed"), **SHORT_NUTS),
    "GP, few tasks": gp(Data(3, 30)),
    "GP, small tasks": gp(Data(30, 6)),
    "GP, related tasks": gp(Data(10, 25)),
    "GP, a time": gp(Data(9, 24, inputs=1, has_time=True), time_column="time"),
    "GP, blocks and a grouping": gp(Data(150, 8, levels=5), group_columns="group"),
    "GP, low rank": gp(Data(210, 3, inputs=1), kernel="rbf"),
    "GP, two classes": gp(Data(9, 15, target="two classes")),
    "GP, counts": gp(Data(9, 8, target="counts"), likelihood="poisson"),
    "GP, gaps and a chosen degree": gp(
        Data(3, 15, has_gaps=True), kernel="matern32", degree=(1, 2)
    ),
    "GP, PCG": gp(Data(9, 40), kernel="rbf", solver=mthol.solvers.PCG()),
    "GP, NUTS": gp(Data(3, 12), degree="auto", **SHORT_NUTS),
}


def _scaled_predictions(case, X, y, new):
    """Probabilities, or else means and standard deviations over the targets' spread."""
    model = case.estimator().fit(X, y)
    if case.data.has_classes:
        return model.predict_proba(new)
    return np.array(model.predict(new, return_std=True)) / np.std(y)


def fit_cases(names):
    """Each case's scaled predictions, and its CPU seconds to fit and to predict."""
    # The new categories, the gaps and the short chains are all meant, and all warn.
    warnings.simplefilter("ignore", UserWarning)
    runs = {}
    for name in names:
        case = CASES[name]
        predictions, seconds = timed(_scaled_predictions, case, *case.data.simulate())
        runs[name] = {"predictions": predictions, "seconds": seconds}
    return runs
