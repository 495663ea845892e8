"""How often the linear model's 90% intervals cover."""

import numpy as np
import pandas as pd

import mthol
from benchmarks.cases import published
from benchmarks.harness.measures import coverage
from benchmarks.harness.table import coverage_column, table
from benchmarks.internals import without

TASK_COUNTS = (5, 8, 15, 30, 80, 200)
NEW_TASKS = 100


def one_set(seed, rules_off=()):
    """The shares that are covered. Rows, scales and correlations are all drawn at random."""
    rng = np.random.default_rng(seed)
    tasks = TASK_COUNTS[seed % len(TASK_COUNTS)]
    population = rng.normal(size=3)
    noise = np.exp(rng.uniform(-1.2, 0.4))
    root = rng.normal(size=(3, 4))
    root *= (np.exp(rng.uniform(-1.6, 0.2, 3)) / np.linalg.norm(root, axis=1))[:, None]
    effects = population + rng.normal(size=(tasks + NEW_TASKS, 4)) @ root.T

    def rows(task):
        x = rng.normal(size=(len(task), 2))
        f = effects[task, 0] + (x * effects[task, 1:]).sum(1)
        X = pd.DataFrame({"task": task, "a": x[:, 0], "b": x[:, 1]})
        return X, f + noise * rng.normal(size=len(task))

    model = without(mthol.MultiTaskRegressor("task", progress=False), *rules_off)
    model.fit(*rows(np.arange(tasks).repeat(rng.integers(3, 13, tasks))))
    intervals = model.population_effects(level=0.9)
    inside = (intervals["lower"] <= population) & (population <= intervals["upper"])
    return {
        "tasks": tasks,
        "new rows": coverage(model, *rows(rng.integers(tasks, size=400))),
        "new tasks": coverage(model, *rows(tasks + np.arange(NEW_TASKS).repeat(4))),
        "population": inside.mean(),
    }


@table(
    coverage_column("new rows"),
    coverage_column("rows of new tasks"),
    coverage_column("the population's effects"),
)
def simulated_coverage(settings):
    """Coverage over simulated sets of 5 to 200 tasks with correlated effects."""
    shares = pd.DataFrame([one_set(seed) for seed in settings.seeds(200)]).mean()
    yield shares["new rows"], shares["new tasks"], shares["population"]


@table(coverage_column("known schools"), coverage_column("schools left out"))
def school_coverage(settings):
    """Coverage on School, in known schools and in 28 that are left out of training."""
    model = mthol.MultiTaskRegressor("school")
    known = []
    unknown = []
    for seed in settings.seeds(10):
        train, test = published.split("school", seed)
        known.append(coverage(model.fit(train.X, train.y), test.X, test.y))
        left_out = np.random.default_rng(seed).choice(np.unique(train.task), 28, replace=False)
        train = train.take(~np.isin(train.task, left_out))
        test = test.take(np.isin(test.task, left_out))
        unknown.append(coverage(model.fit(train.X, train.y), test.X, test.y))
    yield np.mean(known), np.mean(unknown)
