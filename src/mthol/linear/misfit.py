"""Notice a family that does not suit the targets, and residuals that curve with an input."""

import numpy as np
from scipy import stats

from mthol.arrays import Floats
from mthol.linear.labels import EffectLabels
from mthol.linear.problem import Problem
from mthol.linear.scales.evidence import ScalesMode
from mthol.linear.scales.targets import PseudoTargets

# A curve is told if chance would give it once in 1,000 fits, and it is worth 5% of the error.
_CHANCE = 1e-3
_LEAST_SHARE = 0.05
_MOST_ROWS = 20_000
_LEAST_ROWS = 6
# An input of no more whole values than this is better a factor than a curve.
_FEW_VALUES = 7


def _curves(x: Floats, fitted: Floats, copies: Floats, precision: Floats) -> Floats | None:
    """Orthonormal weighted columns: a cubic in the ranks of ``x``, beyond what a line has.

    The fitted values are taken out too, since shrinkage alone leaves their mark in the residuals.
    """
    values, value_numbers = np.unique(x, return_inverse=True)
    if len(values) < 3 or len(x) < _LEAST_ROWS:
        return None
    counts = np.bincount(value_numbers, copies)
    rank = ((np.cumsum(counts) - counts / 2) / counts.sum())[value_numbers] - 0.5
    columns = np.column_stack([fitted, np.ones(len(x)), x, rank**2, rank**3][: len(values) + 1])
    return np.linalg.qr(columns * np.sqrt(precision * copies)[:, None])[0][:, 3:]


def _bendable_columns(labels: EffectLabels) -> dict[str, int]:
    """An input of two values cannot bend, though what fills its gaps gives it more."""
    schema = labels.schema
    summaries = {str(x.name): schema.summary_of(x.name) for x in schema.inputs if x.levels is None}
    flags = {name for name, x in summaries.items() if x is not None and x.has_two_values}
    return {name: j for name, j in labels.straight_columns.items() if name not in flags}


def curvature_warning(
    problem: Problem, targets: PseudoTargets, fitted: Floats, labels: EffectLabels
) -> str | None:
    """Rao's score test for a curve in each input, with a sandwich variance for unequal noise."""
    some = slice(None, None, 1 + len(fitted) // _MOST_ROWS)
    copies, precision, fitted = problem.rows.weight[some], targets.precision[some], fitted[some]
    residuals = (targets.y[some] - fitted) * np.sqrt(precision * copies)
    total_squares = residuals @ residuals
    if not problem.likelihood.has_noise:
        # Such a family expects a variance of 1 a row, however well the rows are fitted.
        total_squares = max(total_squares, copies.sum())
    shares, straight = {}, _bendable_columns(labels)
    for name, column in straight.items():
        x = problem.rows.X[some, column]
        curves = _curves(x, fitted, copies, precision)
        if curves is None:
            continue
        row_scores = curves * residuals[:, None]
        score = row_scores.sum(0)
        statistic = score @ np.linalg.pinv(row_scores.T / copies @ row_scores) @ score
        if stats.chi2.sf(statistic, len(score)) < _CHANCE / len(straight):
            shares[name] = score @ score / total_squares
    if max(shares.values(), default=0.0) < _LEAST_SHARE:
        return None
    name = max(shares, key=shares.__getitem__)
    return (
        f"The residuals bend with {name!r}: a curve in it would explain {shares[name]:.0%} of "
        f"their variance. {_remedy(problem, labels, straight[name])}"
    )


def _remedy(problem: Problem, labels: EffectLabels, column: int) -> str:
    name, scaling = labels.column_names[column], labels.units.inputs
    standardized = np.unique(problem.rows.X[:, column])
    values = scaling.mean[scaling.kept][column] + scaling.scale[scaling.kept][column] * standardized
    has_formula = labels.units.coefficients is not None
    if len(values) <= _FEW_VALUES and np.allclose(values, values.round(), rtol=0, atol=1e-6):
        otherwise = "" if has_formula else " in a formula, or astype('category')"
        return f"It has only {len(values)} whole values, so use factor({name}){otherwise}."
    if has_formula:
        return f"Give it one with s({name})."
    return "The GP fits curves: use MultiTaskGPRegressor or MultiTaskGPClassifier."


def misfit(mode: ScalesMode, labels: EffectLabels) -> str | None:
    """What is wrong with the family, and with a straight line in the inputs."""
    problem, left_out = mode.problem, mode.left_out
    warnings = []
    if left_out is not None:
        family = problem.likelihood.at_free(mode.free)
        warnings.append(family.misfit(problem.rows.y, problem.rows.weight, lambda: left_out))
    if labels.straight_columns:
        for function, targets in zip(mode.functions, mode.pseudo.by_function(), strict=True):
            fitted = function.solved.hierarchy.means(problem.rows)
            if warning := curvature_warning(problem, targets, fitted, labels):
                warnings.append(warning)
                break
    return " ".join(filter(None, warnings)) or None
