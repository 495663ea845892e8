"""Switch off each rule of the linear model in turn, and measure what it earns.

Rules of the scales are measured on the Gaussian hierarchy, which compiles nothing.
"""

import argparse
import warnings
from contextlib import ExitStack
from unittest import mock

import league
import numpy as np
import pandas as pd
from coverage_simulated import SIZES, one_set

import mthol
from mthol.experiments.protocol import PROTOCOLS
from mthol.experiments.scores import score
from mthol.inference.mode import Mode
from mthol.linear import averaging, fitting, layout, pooling, problem


def without_search(found, *_):
    return found.hierarchy.effects, Mode({}, 0.0, 0, np.zeros(1))


def at_the_mode(evidence, part, z):
    return np.tile(part.point.theta, (len(z), 1))


GAUSSIAN = fitting, "find_centre", without_search
CHANGES = {
    "the default": [],
    "the Gaussian hierarchy": [GAUSSIAN],
    "no correlations": [GAUSSIAN, (layout, "_MOST_LINKED", 0)],
    "no links among slopes": [GAUSSIAN, (layout.Layout, "well_known", lambda *_: False)],
    "links among all slopes": [GAUSSIAN, (layout.Layout, "well_known", lambda *_: True)],
    "one variance for all inputs": [GAUSSIAN, (layout, "SPREAD_SCALES", (0.01, 0.01, 0.5))],
    "one noise": [GAUSSIAN, (pooling, "NOISE_SPREAD", 1e-3)],
    "deviations ignore the noise": [GAUSSIAN, (layout, "NOISE_POWER", 0.0)],
    "a wide prior on slopes": [GAUSSIAN, (layout, "SLOPE_SCALE", 1.0)],
    "no floor under shared effects": [GAUSSIAN, (layout, "PRIOR_EFFECTS", 0.01)],
    "no spread within tasks": [
        GAUSSIAN,
        (problem.Problem, "gaps", property(lambda x: 0.0 * x.varying)),
    ],
    "wild cells in the scaling": [GAUSSIAN, (problem, "tamed", lambda X: X)],
    "classes not calibrated": [GAUSSIAN, (fitting, "calibrate", lambda found: found)],
    "scales at their mode": [GAUSSIAN, (averaging, "_vectors", at_the_mode)],
}
QUICK = [name for name in league.CASES.index if name not in ("lectures", "pupils", "aggression")]


def simulated(seed, tasks, inputs, rows, rank, change=lambda X, task: X, **options):
    """The root mean square error of the fitted values, in all tasks but the first."""
    rng, task = np.random.default_rng(seed), np.arange(tasks).repeat(rows)
    coef = rng.normal(size=(tasks, rank)) @ rng.normal(size=(rank, inputs)) / rank**0.5
    X = rng.normal(size=(len(task), inputs))
    f, table = (X * coef[task]).sum(1), np.column_stack([task, change(X.copy(), task)])
    model = mthol.MultiTaskRegressor(0, **options).fit(table, f + rng.normal(size=len(f)))
    return np.sqrt(np.mean((model.predict(table) - f)[task > 0] ** 2))


def in_windows(X, task):
    return X + 500.0 * task[:, None]


def with_a_slip(X, _):
    X[0, 0] = 1e5
    return X


def figures():
    real = pd.DataFrame({name: league.judge(name) for name in QUICK}).T
    few = pd.DataFrame([one_set(seed * len(SIZES)) for seed in range(60)]).mean()
    splits = map(PROTOCOLS["school"].split, range(5))
    school = [
        score("nmse", mthol.MultiTaskRegressor("school").fit(a.X, a.y), b)[0] for a, b in splits
    ]
    train, test = mthol.datasets.load_digit_pairs().split(0.1, stratify=True)
    cases = {
        "rank 2": (60, 12, 10, 2),
        "windows": (10, 1, 20, 1, in_windows),
        "slip": (30, 3, 6, 3, with_a_slip),
    }
    return {
        "league": league.geometric_mean(real.ratio),
        "worst": real.ratio.max(),
        "density": real.density.mean(),
        "School": np.mean(school),
        "digits": 1 - mthol.MultiTaskClassifier("pair").fit(train.X, train.y).score(test.X, test.y),
        "new tasks": few["new tasks"],
        "population": few["population"],
        **{k: np.mean([simulated(seed, *x) for seed in range(5)]) for k, x in cases.items()},
    }


def by_degree():
    """Truths of rank 2, and one of full rank."""
    shapes = {
        "12 inputs": (60, 12, 10, 2),
        "40 inputs": (60, 40, 20, 2),
        "full rank": (60, 12, 10, 12),
    }

    def errors(**options):
        return {
            k: np.mean([simulated(s, *x, **options) for s in range(5)]) for k, x in shapes.items()
        }

    found = {f"degree {t}": errors(degree=t) for t in (1, 2, 3)}
    with mock.patch.object(*GAUSSIAN):
        return pd.DataFrame(found | {"the Gaussian hierarchy": errors()}).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["degrees", *CHANGES])
    warnings.simplefilter("ignore")
    for name in parser.parse_args().names:
        if name == "degrees":
            print(by_degree().round(3), flush=True)
            continue
        with ExitStack() as stack:
            for change in CHANGES[name]:
                stack.enter_context(mock.patch.object(*change))
            print(name, {k: round(float(x), 4) for k, x in figures().items()}, flush=True)
