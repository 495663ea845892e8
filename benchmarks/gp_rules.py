"""Switch off each rule of the GP in turn, and measure what it earns.

The columns are the geometric mean and the mean test log density over the first split of four small
cases of the league, and errors against the truth on small simulations.
"""

import argparse
import warnings
from contextlib import ExitStack, contextmanager
from unittest import mock

import league
import numpy as np
import pandas as pd
from scipy import stats

from mthol import MultiTaskGPRegressor
from mthol.estimators import gp as estimators
from mthol.gp import averaging, fitting, search, start, structure

CASES = "oxboys", "chicks-later", "theophylline", "grunfeld"


def without(*names):
    def choose(*arguments):
        prior = structure.choose_prior(*arguments)
        return prior._replace(parts=[part for part in prior.parts if part.name not in names])

    return estimators, "choose_prior", choose


CHANGES = {
    "none": [],
    "at the mode": [(fitting, "_around", lambda _: None)],
    "points not drawn in": [(averaging, "RETREATS", 0)],
    "one start": [(search, "MOST_ROWS_TO_RESTART", 0)],
    "W's coordinates fixed": [(search, "MOST_DISTORTION", np.inf)],
    "no shorter starts": [(start, "SHORTER", 1e9)],
    "no drifts": [without("drift", "trend")],
    "related small tasks": [(structure, "FEW_TASKS", 10**9)],
    "one noise in intervals": [(fitting, "_with_own_noise", lambda fit, *_: fit)],
    "no spread within tasks": [(structure, "_narrowing", lambda X, _: np.ones(X.shape[1]))],
}


def two_tasks(first, second, counts, noise):
    x = np.concatenate([np.linspace(0, 1, count) for count in counts])
    X = pd.DataFrame({"task": np.repeat([0, 1], counts), "x": x})
    y = np.where(X.task, second(x), first(x)) + noise * np.random.default_rng(0).normal(size=len(x))
    new = pd.DataFrame({"task": 1, "x": np.linspace(0, 1, 101)})
    return X, y, new, second(new.x)


def forrester(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def windows():
    rng, task, day = np.random.default_rng(0), np.arange(10).repeat(20), np.arange(200) % 20
    f = rng.normal(size=10)[task] + rng.normal(0.3, 0.1, 10)[task] * day
    X = pd.DataFrame({"task": task, "day": day + 2000 * task})
    return X, f + 0.3 * rng.normal(size=200), X, f


SIMULATED = {
    "fidelities": two_tasks(lambda x: forrester(x) / 2 + 10 * x, forrester, (56, 4), 0.0),
    "quick": two_tasks(lambda x: np.sin(4 * x), lambda x: np.sin(60 * x), (10, 50), 0.1),
    "windows": windows(),
}


def two_codes(rng):
    """Five runs of a costly code beside 35 of a cheap one, which is off by a factor and a line."""
    task, x = np.repeat([0, 1], [35, 45]), np.r_[np.linspace(0, 1, 35), np.linspace(0, 1, 5)]
    x = np.append(x, rng.random(40))
    f = 8 * x**2 * np.cos(rng.uniform(8, 14) * x)
    return task, x, np.where(task, f, rng.uniform(0.3, 1) * f + rng.normal(0, 3) * x), 0.01


def own_windows(rng):
    """Four tasks, each with a curve in a stretch of the input far from the others'."""
    task, x = np.arange(240) % 4, rng.random(240)
    return task, x + 2000 * task, np.sin(6 * x + rng.uniform(0, 2 * np.pi, 4)[task]), 0.15


def unlike_noise(rng):
    """Forty tasks of five training rows, whose noises differ by a factor of about e."""
    task, x = np.arange(400) % 40, rng.random(400)
    return task, x, np.sin(5 * x) + rng.normal(size=40)[task], 0.2 * rng.lognormal(size=40)[task]


#: For a rule that the other cases do not call on: data of the kind that it is for.
MEANT_FOR = {
    "one start": two_codes,
    "no spread within tasks": own_windows,
    "one noise in intervals": unlike_noise,
}


def densities(make, sets=12):
    """Each set's test log density a row. Its first half is for training."""
    for seed in range(sets):
        task, x, f, noise = make(rng := np.random.default_rng(seed))
        X, y, half = pd.DataFrame({"task": task, "x": x}), rng.normal(f, noise), len(f) // 2
        model = MultiTaskGPRegressor("task", progress=False).fit(X[:half], y[:half])
        yield model.log_predictive_density(X[half:], y[half:]).mean()


@contextmanager
def changed(changes):
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(mock.patch.object(*change))
        yield


def gain(name):
    kept = np.array(list(densities(MEANT_FOR[name])))
    with changed(CHANGES[name]):
        each = kept - list(densities(MEANT_FOR[name]))
    return f"{each.mean():.3f} ± {stats.sem(each):.3f} nats a row, from {each.round(2)}"


def measure(changes):
    with changed(changes):
        each = pd.DataFrame([league.judge(name, gp=True, splits=1) for name in CASES])
        found = {"league": league.geometric_mean(each.ratio), "density": each.density.mean()}
        for name, (X, y, new, truth) in SIMULATED.items():
            mean = MultiTaskGPRegressor("task", progress=False).fit(X, y).predict(new)
            found[name] = np.sqrt(np.mean((mean - truth) ** 2))
    return {name: round(float(x), 3) for name, x in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CHANGES))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().names:
        print(name, gain(name) if name in MEANT_FOR else measure(CHANGES[name]), flush=True)
