"""Documented models, and the further families, beside the tables of R's packages."""

import re
import warnings
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import optimize, stats

import mthol
from benchmarks.cases.textbook import CASES, complete_rows, table_from_r
from benchmarks.harness.processes import in_peer, timed
from benchmarks.harness.table import (
    Column,
    coverage_column,
    extremes,
    ratio_column,
    seconds_column,
    table,
)

DISTANCE = Column("largest distance, in standard errors", ".2f", bold_above=0.5)
WIDTHS = Column("widths over the peer's", ".2f", 0.75, 1.5)
# An effect with a larger standard error separates the classes, and has no finite estimate there.
SEPARATED = 20


def quiet_fit(formula, rows, family):
    with warnings.catch_warnings(action="ignore"):
        return mthol.fit(formula, rows, family)


def agreement(model, peer, family):
    """The largest distance, and the least and the greatest width. Effects pair up by value."""
    theirs = peer.query("kind == 'effect'")
    theirs = theirs if family == "gaussian" else theirs[theirs.error < SEPARATED]
    ours = model.population_effects(0.95)
    errors = theirs.error.to_numpy()[:, None]
    distances = abs(np.subtract.outer(theirs.estimate.to_numpy(), ours["mean"].to_numpy())) / errors
    their_widths = 2 * errors * stats.t.ppf(0.975, theirs.df.clip(upper=1e6).to_numpy())[:, None]
    widths = (ours.upper - ours.lower).to_numpy() / their_widths
    pairs = optimize.linear_sum_assignment(distances + abs(np.log(widths)))
    return distances[pairs].max(), *extremes(widths[pairs])


def component_key(effects, grouping):
    names = (x.replace("(Intercept)", "intercept").replace(" ", "") for x in effects)
    return *names, frozenset(re.sub(r"\.\d+$", "", grouping).split(":"))


def components_inside(model, peer):
    """Whether each of lme4's lies in our 95% interval. A singular fit has none to judge."""
    intervals = {}
    for name, row in model.variance_components(0.95).iterrows():
        effects, _, grouping = name[name.index("(") + 1 : -1].partition(" | ")
        key = (
            component_key(effects.split(", "), grouping)
            if grouping
            else component_key([], "Residual")
        )
        intervals[key] = pd.Interval(row.lower, row.upper)
    return [
        x.estimate in intervals[component_key(pd.Series([x.first, x.second]).dropna(), x.group)]
        for x in peer.query("kind == 'component' and not singular").itertuples()
    ]


def glmm_seconds(python, case, rows):
    """NaN where it cannot take the formula or the family."""
    family = {"bernoulli": "binomial"}.get(case.family, case.family)
    groupings = re.findall(r"[\w.]+", " ".join(re.findall(r"\|([^)]*)\)", case.formula)))
    with TemporaryDirectory() as folder:
        rows.to_csv(path := f"{folder}/rows.csv", index=False)
        return in_peer(python, "glmm_models.if_it_can", path, case.formula, family, groupings)[
            "seconds"
        ]


def judged(settings, name):
    case = CASES.loc[name]
    rows = complete_rows(case.source, case.formula)
    for _ in range(2):
        model, seconds = timed(quiet_fit, case.formula, rows, case.family)
    peer = table_from_r(settings.rscript, "formula_fit.R", rows, case.formula, case.family)
    distance, narrowest, widest = agreement(model, peer, case.family)
    inside = components_inside(model, peer)
    return {
        "agrees": int(distance <= 0.5 and narrowest >= 0.75 and widest <= 1.5 and model.converged_),
        "distance": distance,
        "narrowest": narrowest,
        "widest": widest,
        "inside": sum(inside),
        "components": len(inside),
        "ours": seconds,
        "lme4": peer.query("kind == 'seconds'").estimate.item(),
        "glmm": glmm_seconds(settings.glmm, case, rows),
    }


@table(
    "models",
    "agree",
    DISTANCE,
    WIDTHS,
    "lme4's components in our intervals",
    seconds_column("CPU seconds"),
    ratio_column("over lme4's"),
    ratio_column("over glmm's"),
    peers=["rscript", "glmm"],
)
def textbook(settings):
    """Documented models as they are written, beside lme4. Times are medians of second fits."""
    figures = pd.DataFrame(
        [judged(settings, x) for x in settings.cases(CASES.index)], settings.cases(CASES.index)
    )

    def row(label, some):
        return (
            label,
            f"{some.agrees.sum()} of {len(some)}",
            some.distance.max(),
            (some.narrowest.min(), some.widest.max()),
            f"{some.inside.sum()} of {some.components.sum()}",
            some.ours.median(),
            (some.ours / some.lme4).median(),
            (some.ours / some.glmm).median(),
        )

    yield row(f"**all**, of which glmm fits {figures.glmm.count()}", figures)
    yield row("those that agree", figures.query("agrees == 1"))
    for name in figures.query("agrees == 0 or lme4 > 1 or inside < components").index:
        yield row(f"`{name}`", figures.loc[[name]])


@table(
    "model",
    "effect",
    Column("truth", ".2f"),
    Column("our bias", "+.2f"),
    Column("lme4's bias", "+.2f"),
    coverage_column("our coverage of 95% intervals"),
    coverage_column("lme4's"),
    peers=["rscript"],
)
def textbook_refits(settings):
    """Where we differ from lme4: both fitted to targets that are simulated from its fit."""
    for name in settings.cases(["geepack-ohio", "medicaldata-indo_rct"]):
        case = CASES.loc[name]
        rows, target = complete_rows(case.source, case.formula), case.formula.split()[0]
        arguments = case.formula, case.family, settings.pick(200, quick=2)
        sets = table_from_r(settings.rscript, "formula_refits.R", rows, *arguments)
        tables = (rows.assign(**{target: list(y[1:])}) for y in sets.groupby("set").y.first())
        ours = pd.concat(
            quiet_fit(case.formula, x, case.family).population_effects(0.95) for x in tables
        )
        sets = sets.join(ours.reset_index(drop=True))
        for effect, x in sets.groupby("effect", sort=False):
            biases = (x["mean"] - x.truth).mean(), (x.estimate - x.truth).mean()
            covered = x.truth.between(x.lower, x.upper), abs(x.estimate - x.truth) < 1.96 * x.error
            yield (
                f"`{name}`",
                effect,
                x.truth.iloc[0],
                *biases,
                *(share.mean() for share in covered),
            )


FAMILIES = {
    "gamma": ("nlme::Orthodont", "distance ~ age * Sex + (1 | Subject)"),
    "lognormal": ("datasets::ChickWeight", "weight ~ Time * factor(Diet) + (Time | Chick)"),
    "beta": ("nlme::Gasoline", "I(yield / 100) ~ endpoint + (1 | Sample)"),
    "beta_binomial": ("lme4::cbpp", CASES.formula["lme4-cbpp"]),
    "zero_inflated_poisson": (
        "lme4::grouseticks",
        "TICKS ~ factor(YEAR) + cHEIGHT + (1 | LOCATION)",
    ),
    "zero_inflated_negative_binomial": (
        "lme4::Arabidopsis",
        "total.fruits ~ factor(nutrient) * amd + factor(rack) + status + (1 | popu) + (1 | gen)",
    ),
}


@table("family", "data", DISTANCE, WIDTHS, peers=["rscript"])
def further_families(settings):
    """The effects under amounts, proportions and inflated counts, beside glmmTMB's."""
    for family in settings.cases(FAMILIES):
        source, formula = FAMILIES[family]
        rows = complete_rows(source, formula)
        peer = table_from_r(settings.rscript, "formula_fit.R", rows, formula, family)
        distance, *widths = agreement(quiet_fit(formula, rows, family), peer, family)
        yield f"`{family}`", f"`{source}`", distance, tuple(widths)
