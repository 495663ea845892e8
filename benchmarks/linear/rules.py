"""What each rule of the linear model earns.

Each error or coverage here is a function of the settings and of the rules that are off.
"""

from functools import cache, partial

import numpy as np
import pandas as pd

import mthol
from benchmarks.cases import league
from benchmarks.harness.measures import geometric_mean, rmse
from benchmarks.harness.table import Column, table
from benchmarks.internals import without
from benchmarks.linear.intervals import TASK_COUNTS, one_set

SLOW_CASES = "lectures", "pupils", "aggression"


def simulated_error(settings, rules_off, *, tasks, inputs, rows, rank, distort=None, sizes=1.0):
    """The root mean square error of the fitted values, in all tasks but the first, over 5 sets."""
    task = np.arange(tasks).repeat(rows)
    errors = []
    for seed in settings.seeds(5):
        rng = np.random.default_rng(seed)
        coef = rng.normal(size=(tasks, rank)) @ rng.normal(size=(rank, inputs)) / rank**0.5 * sizes
        X = rng.normal(size=(len(task), inputs))
        f = (X * coef[task]).sum(1)
        seen = np.column_stack([task, distort(X, task) if distort else X])
        model = without(mthol.MultiTaskRegressor(0), *rules_off)
        model.fit(seen, f + rng.normal(size=len(f)))
        errors.append(rmse(model.predict(seen)[task > 0], f[task > 0]))
    return np.mean(errors)


def in_windows(X, task):
    return X + 500.0 * task[:, None]


def with_a_slip(X, _):
    slipped = X.copy()
    slipped[0, 0] = 1e5
    return slipped


def digits_error(_, rules_off):
    train, test = mthol.datasets.load_digit_pairs().split(0.1, stratify=True)
    model = without(mthol.MultiTaskClassifier("pair"), *rules_off)
    return 1 - model.fit(train.X, train.y).score(test.X, test.y)


def coverage_with_five_tasks(settings, rules_off, *, of):
    seeds = [seed * len(TASK_COUNTS) for seed in settings.seeds(60)]
    return np.mean([one_set(seed, rules_off)[of] for seed in seeds])


# Each rule, by its name in `mthol.estimators.ablation`, and the model that is left without it.
CHANGES = {
    "high_order_prior": "independent effects",
    "input_variances": "one scale for all inputs",
    "own_noise": "one noise for all tasks",
    "narrow_slope_prior": "slopes' scale about half-Cauchy of 1 / √p",
    "within_task_spread": "no spread within tasks",
    "tamed_inputs": "wild cells in the scaling",
    "calibration": "two classes not calibrated",
    "averaging": "scales at their mode",
}
RANK_TWO = "error at rank 2", partial(simulated_error, tasks=60, inputs=12, rows=10, rank=2)
# The figure on which a rule matters most, where that is not the league.
TELLING_FIGURES = {
    "high_order_prior": RANK_TWO,
    "input_variances": (
        "error with inputs of unlike importance",
        partial(simulated_error, tasks=30, inputs=12, rows=10, rank=12, sizes=0.5 ** np.arange(12)),
    ),
    "within_task_spread": (
        "error with tasks in their own windows",
        partial(simulated_error, tasks=10, inputs=1, rows=20, rank=1, distort=in_windows),
    ),
    "tamed_inputs": (
        "error with one slip",
        partial(simulated_error, tasks=30, inputs=3, rows=6, rank=3, distort=with_a_slip),
    ),
    "calibration": ("error rate on digit pairs", digits_error),
    "averaging": (
        "coverage of new tasks, with 5 tasks",
        partial(coverage_with_five_tasks, of="new tasks"),
    ),
}


@table("change", Column("league", ".3f"), Column("worst case", ".3f"), Column("density", ".3f"))
def rules(settings):
    """The league without each rule of the linear model."""
    names = [name for name in league.CASES.index if name not in SLOW_CASES]
    names = settings.pick(names, quick=names[:1])
    splits = settings.pick(3, quick=1)

    def figures(*rules_off):
        cases = pd.DataFrame([league.judge(name, False, splits, rules_off) for name in names])
        return geometric_mean(cases["ratio"]), cases["ratio"].max(), cases["density"].mean()

    yield "none", *figures()
    for rule in settings.cases(CHANGES):
        yield CHANGES[rule], *figures(rule)


@table("change", "figure", Column("before", ".4f"), Column("after", ".4f"))
def rules_elsewhere(settings):
    """Each rule of the linear model, on the figure where it matters most."""
    unchanged = cache(lambda measure: measure(settings, ()))
    for rule in settings.cases(TELLING_FIGURES):
        label, measure = TELLING_FIGURES[rule]
        yield CHANGES[rule], label, unchanged(measure), measure(settings, (rule,))
