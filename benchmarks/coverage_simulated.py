"""How often 90% intervals cover, over simulated sets of 5 to 200 tasks with correlated effects."""

import argparse
import warnings

import numpy as np
import pandas as pd

import mthol

SIZES, NEW_TASKS = (5, 8, 15, 30, 80, 200), 100


def one_set(seed, **options):
    """The shares that are covered. Rows, scales and correlations are all drawn at random."""
    rng, tasks = np.random.default_rng(seed), SIZES[seed % len(SIZES)]
    population, noise = rng.normal(size=3), np.exp(rng.uniform(-1.2, 0.4))
    root = rng.normal(size=(3, 4))
    root *= (np.exp(rng.uniform(-1.6, 0.2, 3)) / np.linalg.norm(root, axis=1))[:, None]
    effects = population + rng.normal(size=(tasks + NEW_TASKS, 4)) @ root.T

    def rows(task):
        x = rng.normal(size=(len(task), 2))
        f = effects[task, 0] + (x * effects[task, 1:]).sum(1)
        table = pd.DataFrame({"task": task, "a": x[:, 0], "b": x[:, 1]})
        return table, f + noise * rng.normal(size=len(task))

    def covered(X, y):
        lower, upper = model.predict_interval(X, level=0.9)
        return np.mean((lower <= y) & (y <= upper))

    train = rows(np.arange(tasks).repeat(rng.integers(3, 13, tasks)))
    model = mthol.MultiTaskRegressor("task", progress=False, **options).fit(*train)
    found = model.population_effects(level=0.9)
    return {
        "tasks": tasks,
        "new rows": covered(*rows(rng.integers(tasks, size=400))),
        "new tasks": covered(*rows(tasks + np.arange(NEW_TASKS).repeat(4))),
        "population": np.mean((found["lower"] <= population) & (population <= found["upper"])),
        "converged": model.converged_,
    }


def coverage(sets):
    table = pd.DataFrame([one_set(seed) for seed in range(sets)])
    return pd.concat([table.groupby("tasks").mean(), table.mean().drop("tasks").to_frame("all").T])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=200)
    warnings.simplefilter("once")
    print(coverage(parser.parse_args().sets).round(3))
