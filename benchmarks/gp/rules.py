"""What each rule of the GP earns. Rules go by their names in `mthol.estimators.ablation`."""

import numpy as np
import pandas as pd
from scipy import stats

import mthol
from benchmarks.cases import league
from benchmarks.harness.measures import geometric_mean, rmse
from benchmarks.harness.table import Column, table
from benchmarks.internals import without

SMALL_CASES = "oxboys", "chicks-later", "theophylline", "grunfeld"
CHANGES = {
    "none": "none",
    "averaging": "hyperparameters at their mode",
    "drawn_in_points": "points not drawn in",
    "shorter_starts": "no shorter starts",
    "drifts": "no drifts",
    "credibility": "the loadings of small tasks count in full",
    "high_order_prior": "a task's intercept and slopes are independent",
    "moving_frame": "`W`'s coordinates fixed",
}


def gp_without(rules_off):
    return without(mthol.MultiTaskGPRegressor("task", progress=False), *rules_off)


def two_tasks(first, second, counts, noise):
    """Training rows of two functions; then new rows of the second, and its values there."""
    x = np.concatenate([np.linspace(0, 1, count) for count in counts])
    X = pd.DataFrame({"task": np.repeat([0, 1], counts), "x": x})
    f = np.where(X["task"], second(x), first(x))
    y = f + noise * np.random.default_rng(0).normal(size=len(x))
    new = pd.DataFrame({"task": 1, "x": np.linspace(0, 1, 101)})
    return X, y, new, second(new["x"])


def forrester(x):
    return (6 * x - 2) ** 2 * np.sin(12 * x - 4)


def two_fidelities():
    return two_tasks(lambda x: forrester(x) / 2 + 10 * x, forrester, (56, 4), 0.0)


def quick_beside_slow():
    return two_tasks(lambda x: np.sin(4 * x), lambda x: np.sin(60 * x), (10, 50), 0.1)


def lines_in_windows():
    rng = np.random.default_rng(0)
    task = np.arange(10).repeat(20)
    day = np.arange(200) % 20
    f = rng.normal(size=10)[task] + rng.normal(0.3, 0.1, 10)[task] * day
    X = pd.DataFrame({"task": task, "day": day + 2000 * task})
    return X, f + 0.3 * rng.normal(size=200), X, f


@table(
    "change",
    Column("league", ".3f", bold_above=1),
    Column("density", ".3f", bold_below=-3.25),
    Column("fidelities", ".3f", bold_above=0.5),
    Column("quick", ".3f", bold_above=0.5),
    Column("windows", ".3f", bold_above=0.5),
)
def gp_rules(settings):
    """Four small league cases and three simulations, without each rule of the GP."""
    names = settings.pick(SMALL_CASES, quick=SMALL_CASES[:1])
    for rule in settings.cases(CHANGES):
        rules_off = () if rule == "none" else (rule,)
        cases = pd.DataFrame([league.judge(name, True, 1, rules_off) for name in names])
        errors = []
        for X, y, new, truth in (two_fidelities(), quick_beside_slow(), lines_in_windows()):
            errors.append(rmse(gp_without(rules_off).fit(X, y).predict(new), truth))
        yield CHANGES[rule], geometric_mean(cases["ratio"]), cases["density"].mean(), *errors


def two_codes(rng):
    """Five runs of a costly code beside 35 of a cheap one, which is off by a factor and a line."""
    task = np.repeat([0, 1], [35, 45])
    x = np.r_[np.linspace(0, 1, 35), np.linspace(0, 1, 5), rng.random(40)]
    f = 8 * x**2 * np.cos(rng.uniform(8, 14) * x)
    return task, x, np.where(task, f, rng.uniform(0.3, 1) * f + rng.normal(0, 3) * x), 0.01


def curves_in_windows(rng):
    """Four tasks, each with a curve in a stretch of the input far from the others'."""
    task = np.arange(240) % 4
    x = rng.random(240)
    return task, x + 2000 * task, np.sin(6 * x + rng.uniform(0, 2 * np.pi, 4)[task]), 0.15


def unlike_noise(rng):
    """Forty tasks of five training rows, whose noises differ by a factor of about e."""
    task = np.arange(400) % 40
    x = rng.random(400)
    return task, x, np.sin(5 * x) + rng.normal(size=40)[task], 0.2 * rng.lognormal(size=40)[task]


def precise_beside_noisy(rng):
    """One curve, in 12 training rows of a precise instrument and 48 of a rough one."""
    task = np.sign(np.arange(120) % 5)
    x = rng.random(120)
    return task, x, np.sin(7 * x), np.where(task, 0.5, 0.005)


# For a rule that the other cases do not call on: its label, and data of the kind that it is for.
MEANT_FOR = {
    "restarts": ("several starts", "5 costly runs beside 35 cheap ones", two_codes),
    "within_task_spread": (
        "lengthscales start from the spread within tasks too",
        "4 tasks in windows far apart",
        curves_in_windows,
    ),
    "own_noise": (
        "each task's noise is learned, for its intervals",
        "40 tasks of 5 rows, with unlike noise",
        unlike_noise,
    ),
    "open_noise_spread": (
        "the spread of a few tasks' noises is integrated out",
        "a precise task beside a noisy one",
        precise_beside_noisy,
    ),
}


def held_out_density(simulate, seed, rules_off):
    """The log density a row of a set's second half, after training on its first."""
    rng = np.random.default_rng(seed)
    task, x, f, noise = simulate(rng)
    X = pd.DataFrame({"task": task, "x": x})
    y = rng.normal(f, noise)
    half = len(y) // 2
    model = gp_without(rules_off).fit(X[:half], y[:half])
    return model.log_predictive_density(X[half:], y[half:]).mean()


@table(
    "rule",
    "data",
    Column("gain in test log density, nats a row", ".2f"),
    Column("standard error", ".2f"),
)
def gp_rules_elsewhere(settings):
    """More rules of the GP, each on 12 simulated sets of the kind that it is for."""
    for rule in settings.cases(MEANT_FOR):
        label, description, simulate = MEANT_FOR[rule]
        gains = [
            held_out_density(simulate, seed, ()) - held_out_density(simulate, seed, (rule,))
            for seed in settings.seeds(12)
        ]
        yield label, description, np.mean(gains), stats.sem(gains)


@table("case", Column("loss over the peer's", ".3f"), Column("without the traits' drift", ".3f"))
def gp_traits(settings):
    """The league's smaller cases with a time, and an input that is constant in each task."""
    splits = settings.pick(3, quick=1)
    for name in settings.cases(["theophylline", "chicks", "chicks-later", "milk", "gapminder"]):
        yield name, *(league.judge(name, True, splits, x)["ratio"] for x in ((), ("trait_drift",)))
