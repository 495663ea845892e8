"""Contrasts beside emmeans's, the coverage of means and contrasts, and tests under a true null."""

import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import mthol
from benchmarks.cases.textbook import CASES, complete_rows, table_from_r
from benchmarks.harness.table import Column, coverage_column, extremes, table
from benchmarks.internals import without

# The data, the formula, the factor, and any other column with its value.
CONTRASTS = {
    "oats": ("nlme::Oats", CASES.formula["nlme-Oats"], "Variety", "nitro", 0.6),
    "jaws": ("nlme::Orthodont", "distance ~ age * Sex + (age | Subject)", "Sex", "age", 14),
    "cakes": ("lme4::cake", CASES.formula["lme4-cake"], "recipe"),
    "livers": ("HLMdiag::ahd", CASES.formula["HLMdiag-ahd"], "treatment", "week", 4),
    "machines": ("nlme::Machines", "score ~ Machine + (1 | Worker/Machine)", "Machine"),
}


@table(
    "design",
    "first contrast, with its 90% interval",
    "emmeans's",
    Column("largest distance, in standard errors", ".2f", bold_above=0.25),
    Column("widths over emmeans's", ".2f", 0.9, 1.1),
    peers=["rscript"],
)
def contrasts(settings):
    """Each level against the first, beside emmeans with Kenward and Roger's intervals."""
    for name in settings.cases(CONTRASTS):
        source, formula, factor, *at = CONTRASTS[name]
        rows = complete_rows(source, formula)
        with warnings.catch_warnings(action="ignore"):
            ours = mthol.fit(formula, rows).contrasts(factor, dict([at]) if at else None)
        ours = ours.reset_index(drop=True)
        arguments = formula, "gaussian", factor, *at
        theirs = table_from_r(settings.rscript, "formula_contrasts.R", rows, *arguments)
        shown = ("{:.2f} ({:.2f} to {:.2f})".format(*x.iloc[0]) for x in (ours, theirs))
        distance = (abs(ours["mean"] - theirs["mean"]) / theirs.error).max()
        widths = (ours.upper - ours.lower) / (theirs.upper - theirs.lower)
        yield f"`{source}`", *shown, distance, extremes(widths)


def split_plot(rng, plot_spread=0.7, kept=1.0):
    rows = pd.DataFrame(product(range(6), "abc", "wxyz"), columns=["block", "whole", "split"])
    rows["y"] = rng.normal(size=6).repeat(12) + rng.normal(0, plot_spread, 18).repeat(4)
    rows["y"] += rng.normal(size=72)
    is_kept = (rng.random(72) < kept) | (rows.block == 0)
    return "y ~ whole * split + (1 | block/whole)", rows[is_kept]


def subjects_and_items(rng):
    rows = pd.DataFrame(product(range(24), range(12)), columns=["subject", "item"])
    is_primed = (rows.subject + rows["item"]) % 2
    rows["primed"] = np.where(is_primed, "yes", "no")
    rows["age"] = np.where(rows.subject < 12, "old", "young")
    rows["length"] = np.where(rows["item"] < 6, "long", "short")
    of_subjects = rng.normal(0, [1.0, 0.5], (24, 2))[rows.subject]
    effects = of_subjects + rng.normal(0, [0.6, 0.5], (12, 2))[rows["item"]]
    rows["y"] = effects[:, 0] + effects[:, 1] * (is_primed - 0.5) + rng.normal(size=288)
    return "y ~ primed + age + length + (primed | subject) + (primed | item)", rows


def many_slopes(rng):
    rows = pd.DataFrame(rng.normal(size=(160, 3)), columns=list("abc"))
    task = np.arange(160) % 8
    y = rng.normal(size=8)[task] + (rng.normal(0, 0.3, (8, 3))[task] * rows).sum(axis=1)
    return "y ~ a + b + c + (a + b + c | task)", rows.assign(task=task, y=y + rng.normal(size=160))


def smooth(rng):
    task = np.arange(150) // 10
    y = rng.normal(size=15)[task] + rng.normal(size=150)
    return "y ~ s(x) + (1 | task)", pd.DataFrame({"task": task, "x": rng.random(150), "y": y})


NULLS = {
    "split plot": split_plot,
    "split plot, with alike plots": partial(split_plot, plot_spread=0.3),
    "split plot, with 30% lost": partial(split_plot, plot_spread=0.5, kept=0.7),
    "subjects and items": subjects_and_items,
    "three slopes in 8 tasks": many_slopes,
    "a smooth": smooth,
}


def rejections(title):
    return Column(title, ".1%", 0.03, 0.07)


@table(
    "design",
    "term",
    rejections("rejected at 5%"),
    rejections("at the mode's variances"),
    rejections("by lmerTest"),
    peers=["rscript"],
)
def null_tests(settings):
    """How often each term's test rejects a true null."""
    for name in settings.cases(NULLS):
        sets = [NULLS[name](np.random.default_rng(seed)) for seed in settings.seeds(500)]
        formula = sets[0][0]
        model = mthol.FormulaRegressor(formula)
        with warnings.catch_warnings(action="ignore"):
            ours, plain = (
                pd.DataFrame([x.fit(rows).anova().p for _, rows in sets]).lt(0.05).mean()
                for x in (model, without(model, "variance_step"))
            )
        theirs = [None] * len(ours)
        if "s(" not in formula:
            tables = pd.concat([rows.assign(seed=k) for k, (_, rows) in enumerate(sets)])
            p_values = table_from_r(
                settings.rscript, "formula_tests.R", tables, formula, "gaussian"
            )
            theirs = p_values.lt(0.05).mean()
        for term, *rates in zip(ours.index, ours, plain, theirs, strict=True):
            yield name, f"`{term}`", *rates


# From the latent values to targets, and to the mean that a table's last row gives.
TARGETS = {
    "real": (lambda f, rng: f + rng.normal(size=f.shape), lambda f: f),
    "counts": (lambda f, rng: rng.poisson(np.exp(f)), np.exp),
    "two classes": (lambda f, rng: f + rng.logistic(size=f.shape) > 0, special.expit),
    "ordered": (
        lambda f, rng: np.digitize(f + rng.logistic(size=f.shape), [-1, 0, 1]),
        lambda f: special.expit(f - 1),
    ),
}
MODELS = {
    "linear, real": (mthol.MultiTaskRegressor("task"), 200),
    "linear, counts": (mthol.MultiTaskRegressor("task", likelihood="poisson"), 200),
    "linear, two classes": (mthol.MultiTaskClassifier("task"), 200),
    "linear, ordered": (mthol.MultiTaskClassifier("task", ordered=True), 100),
    "GP, real": (mthol.MultiTaskGPRegressor("task", progress=False), 60),
    "GP, two classes": (mthol.MultiTaskGPClassifier("task", progress=False), 60),
}


def covers(model, kind, rng):
    """In a trial of 30 tasks: the treated arm's mean, its contrast, and a number's slope."""
    draw, mean = TARGETS[kind]
    task, x = np.arange(180) // 6, rng.normal(size=180)
    X = pd.DataFrame({"task": task, "arm": np.where(task % 2, "treated", "control"), "x": x})
    model.fit(X, draw(rng.normal(0, 0.7, 30)[task] + 0.6 * (task % 2) + 0.5 * x, rng))
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)

    def truth(f):
        return mean(f[:, None] + 0.7 * nodes).mean(0) @ weights / weights.sum()

    f = 0.6 * (task % 2) + 0.5 * x
    treated, control = truth(0.6 + 0.5 * x), truth(0.5 * x)
    truths = treated, treated - control, (truth(f + 0.005) - truth(f - 0.005)) / 0.02
    tables = model.means("arm"), model.contrasts("arm"), model.contrasts("x")
    return [
        t.lower.iloc[-1] < value < t.upper.iloc[-1] for t, value in zip(tables, truths, strict=True)
    ]


@table("model", Column("sets"), *map(coverage_column, ["a mean", "a contrast", "a slope"]))
def means_coverage(settings):
    """The coverage of the 90% intervals of means and contrasts."""
    for name in settings.cases(MODELS):
        model, count = MODELS[name]
        kind = name.partition(", ")[2]
        with warnings.catch_warnings(action="ignore"):
            hits = [
                covers(model, kind, np.random.default_rng(seed)) for seed in settings.seeds(count)
            ]
        yield name, len(hits), *np.mean(hits, axis=0)
