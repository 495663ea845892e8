"""Smooth terms on the real grouped data that bend, over the best mixed model with splines."""

import warnings

import numpy as np

import mthol
from benchmarks.cases import league
from benchmarks.harness.measures import coverage, geometric_mean
from benchmarks.harness.table import Column, coverage_column, table

# As for the peers, a number gets a curve if it has over so many values, and changes within a task.
FEW_VALUES = 5


def formula(case, X):
    """A task has a curve in the time, or else in the first such number, and lines in the rest."""
    numbers = league.numeric_inputs(case, X)
    varying = [name for name in numbers if X.groupby(case.task)[name].nunique().max() > 1]
    curved = [name for name in varying if X[name].nunique() > FEW_VALUES]
    shared = [f"s({name})" if name in curved else name for name in case.inputs.split()]
    own = [f"s({name})" if name == (case.time or curved[0]) else name for name in varying]
    levels = [f"(1 | {name})" for name in case.groups.split()]
    return " + ".join([f"y ~ ({' + '.join(own)} | {case.task})", *shared, *levels])


@table("case", Column("loss over the peer's", ".3f", bold_above=1.05), coverage_column())
def smooths(settings):
    """`s(x)` and `(s(x) | task)`, where a peer with splines beats every straight line."""
    cases = league.CASES.loc[league.FIRST_SET]
    ratios = []
    for name in settings.cases(cases.index[cases.any_peer < cases.peer]):
        case, (X, y, masks) = cases.loc[name], league.load(name)
        losses, covered = [], []
        for train in masks:
            with warnings.catch_warnings(action="ignore"):
                model = mthol.FormulaRegressor(formula(case, X)).fit(X[train], y[train])
            losses.append(league.loss(case, y[~train], model.predict(X[~train])))
            covered.append(coverage(model, X[~train], y[~train]))
        ratios.append(np.mean(losses) / case.any_peer)
        yield name, ratios[-1], np.mean(covered)
    yield "**geometric mean**", geometric_mean(ratios), None
