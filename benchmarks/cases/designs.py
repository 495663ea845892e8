"""Simulated studies with a known effect. Each table has the task `id` and the target `y`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import mthol
from benchmarks.internals import without


class Design(NamedTuple):
    """``formula`` is the same model for lme4, where `COVARIATES` stands for the columns `z…`."""

    simulate: Callable[[np.random.Generator], pd.DataFrame]
    effect: str
    truth: float
    formula: str
    family: str = "gaussian"
    shared: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def table(self, seed):
        return self.simulate(np.random.default_rng([21, seed]))

    def estimator(self, **options):
        options |= {"shared_columns": self.shared or None, "group_columns": self.groups or None}
        if self.family in ("bernoulli", "ordinal"):
            model = mthol.MultiTaskClassifier("id", ordered=self.family == "ordinal", **options)
        else:
            trials = "trials" if self.family == "binomial" else None
            model = mthol.MultiTaskRegressor(
                "id", likelihood=self.family, trials_column=trials, **options
            )
        return model.set_params(progress=False)

    def fit(self, seed, rules_off=(), **options):
        table = self.table(seed)
        model = without(self.estimator(**options), *rules_off)
        return model.fit(table.drop(columns="y"), table["y"])


def panel(tasks, rows):
    """Every second task is in the treated `arm`."""
    table = pd.DataFrame({"id": np.arange(tasks).repeat(rows)})
    return table.assign(arm=table["id"] % 2)


def of_tasks(rng, table, spread):
    return rng.normal(0, spread, table["id"].max() + 1)[table["id"]]


def covariates(values):
    return pd.DataFrame(values).add_prefix("z")


def observed(rng, table, latent, family):
    """The table with targets of this family. Noise, where there is any, has a scale of 1."""
    size = len(table)
    if family == "binomial":
        return table.assign(trials=12, y=rng.binomial(12, expit(latent)))
    draw = {
        "gaussian": lambda: rng.normal(latent),
        "student_t": lambda: latent + rng.standard_t(3, size),
        "poisson": lambda: rng.poisson(np.exp(latent)),
        "negative_binomial": lambda: rng.poisson(np.exp(latent) * rng.gamma(2, 0.5, size)),
        "bernoulli": lambda: (rng.random(size) < expit(latent)).astype(int),
        "ordinal": lambda: np.digitize(rng.logistic(latent), [-1, 0.5, 2]),
    }
    return table.assign(y=draw[family]())


def trial(rng, tasks=40, rows=4, idle=0, effect=1.0, family="gaussian"):
    """The arm has an effect, and the tasks' baseline covariates have none."""
    table = panel(tasks, rows)
    table = table.join(covariates(rng.normal(size=(tasks, idle))[table["id"]]))
    return observed(rng, table, effect * table["arm"] + of_tasks(rng, table, 0.7), family)


def confounded(rng, tasks=60, count=15, family="gaussian"):
    """The tasks' covariates raise the dose and the target, and the dose does nothing."""
    table = panel(tasks, 4)[["id"]]
    traits = rng.normal(size=(tasks, count))
    burden = 0.7 * traits.sum(1)[table["id"]] / count**0.5
    table = table.join(covariates(traits[table["id"]]))
    table["dose"] = burden + of_tasks(rng, table, 0.5)
    return observed(rng, table, burden + of_tasks(rng, table, 0.6), family)


def within(
    rng, tasks=30, rows=8, count=10, correlation=0.0, slope=0.5, spread=0.0, family="gaussian"
):
    """`x` changes within tasks, with this mean slope, beside idle covariates that do too."""
    table = panel(tasks, rows)[["id"]]
    columns = rng.normal(size=(len(table), count + 1)) * (1 - correlation) ** 0.5
    columns += rng.normal(size=(len(table), 1)) * correlation**0.5
    table = table.join(covariates(columns[:, 1:])).assign(x=columns[:, 0])
    slopes = slope + of_tasks(rng, table, spread)
    return observed(rng, table, slopes * table["x"] + of_tasks(rng, table, 0.7), family)


def diverging(rng, first_year=2015):
    """The arms part by 0.3 a year, and that interaction is a column of its own."""
    table = panel(40, 6)
    visit = table.groupby("id").cumcount()
    table = table.assign(year=first_year + visit, arm_year=table["arm"] * (first_year + visit))
    slopes = 0.2 + 0.3 * table["arm"] + of_tasks(rng, table, 0.1)
    return observed(rng, table, slopes * visit + of_tasks(rng, table, 1.0), "gaussian")


def spending(rng, tasks=100, rows=5, used=1.0, crossover=False):
    """Skewed amounts with a mean of 100, or 150 under treatment. A share ``used`` is above 0."""
    table = panel(tasks, rows)
    if crossover:
        table["arm"] = np.arange(len(table)) % 2
    mean = (100 + 50 * table["arm"]) * np.exp(of_tasks(rng, table, 0.5) - 0.125)
    above_zero = rng.random(len(table)) < used
    return table.assign(y=mean * rng.gamma(2, 0.5, len(table)) * above_zero / used)


def unlike_noise(rng):
    """Symmetric noise whose size differs between the tasks, whatever their level."""
    table = panel(40, 8)
    noise = np.exp(of_tasks(rng, table, 0.6)) * rng.normal(size=len(table))
    return table.assign(y=table["arm"] + of_tasks(rng, table, 0.5) + noise)


def skewed_input(rng):
    """Two classes, whose log odds rise by 1 with a lognormal input, beside idle ones."""
    table = panel(30, 16)[["id"]]
    table = table.join(covariates(rng.normal(size=(len(table), 8))))
    table["x"] = rng.lognormal(size=len(table))
    return observed(rng, table, table["x"] - 1.5 + of_tasks(rng, table, 0.7), "bernoulli")


def items(rng):
    """Subjects crossed with items, half of which are in the treated arm."""
    table = panel(24, 16).assign(item=np.tile(np.arange(16), 24))
    table["arm"] = table["item"] % 2
    latent = 0.5 * table["arm"] + of_tasks(rng, table, 0.7) + rng.normal(0, 0.4, 16)[table["item"]]
    return observed(rng, table, latent, "gaussian")


ARM = "y ~ arm + COVARIATES + (1 | id)"
DOSE = "y ~ dose + COVARIATES + (1 | id)"
SLOPE = "y ~ x + COVARIATES + (1 | id)"
SLOPES = "y ~ x + COVARIATES + (x | id)"


def arm_of(simulate, truth=1.0, **options):
    return Design(partial(simulate, **options), "arm", truth, ARM)


def slope_of(formula=SLOPE, **options):
    shared = [f"z{k}" for k in range(options["count"])] + ["x"] * (formula == SLOPE)
    return Design(partial(within, **options), "x", 0.5, formula, shared=tuple(shared))


def of_family(family, **options):
    return Design(partial(trial, family=family, effect=0.7, **options), "arm", 0.7, ARM, family)


DESIGNS = {
    "6 tasks": arm_of(trial, tasks=6, rows=10),
    "300 tasks of 2 rows": arm_of(trial, 0.3, tasks=300, rows=2, effect=0.3),
    "15 idle traits, 40 tasks": arm_of(trial, idle=15),
    "60 idle traits, 150 tasks": arm_of(trial, 0.5, tasks=150, idle=60, effect=0.5),
    "15 confounders": Design(confounded, "dose", 0.0, DOSE),
    "a slope in 5 tasks": slope_of(SLOPES, tasks=5, rows=20, count=0, spread=0.3),
    "a slope in 30 tasks": slope_of(SLOPES, count=2, spread=0.3),
    "10 inputs correlated at 0.9": slope_of(count=10, correlation=0.9),
    "100 idle inputs, 400 rows": slope_of(tasks=40, rows=10, count=100),
    "an interaction with the year": Design(
        diverging, "arm_year", 0.3, "y ~ arm + year + arm_year + (I(year - 2017) | id)",
        shared=("arm_year",),
    ),
    "crossed items": Design(
        items, "arm", 0.5, "y ~ arm + (1 | id) + (1 | item)", shared=("arm",), groups=("item",)
    ),
    "skewed amounts": arm_of(spending, 50.0),
    "skewed, 60% zeros": arm_of(spending, 50.0, used=0.4),
    "skewed, 8 tasks of 60 rows": arm_of(spending, 50.0, tasks=8, rows=60),
    "skewed, treated within tasks": Design(
        partial(spending, tasks=40, rows=30, crossover=True), "arm", 50.0, "y ~ arm + (arm | id)"
    ),
    "noise that differs by task": arm_of(unlike_noise),
    "heavy tails, fitted as normal": arm_of(trial, family="student_t"),
    "Student's t": of_family("student_t", idle=5),
    "Poisson": of_family("poisson", idle=10),
    "Poisson, 15 confounders": Design(
        partial(confounded, family="poisson"), "dose", 0.0, DOSE, "poisson"
    ),
    "negative binomial": of_family("negative_binomial", idle=5),
    "binomial": of_family("binomial", idle=10),
    "two classes": of_family("bernoulli", tasks=60, rows=6, idle=10),
    "two classes, a strong effect": Design(
        partial(within, rows=16, slope=2.0, family="bernoulli"), "x", 2.0, SLOPE, "bernoulli",
        shared=("x", *(f"z{k}" for k in range(10))),
    ),
    "two classes, a skewed input": Design(
        skewed_input, "x", 1.0, SLOPE, "bernoulli", shared=("x", *(f"z{k}" for k in range(8)))
    ),
    "ordered classes": of_family("ordinal", idle=5),
}  # fmt: skip
