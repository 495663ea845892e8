"""Notice residuals that bend with an input, which a straight line cannot follow."""

import numpy as np
from scipy import stats

from mthol.arrays import Floats
from mthol.linear.problem import Problem

# A bend is told if chance would give it once in 1,000 fits, and it is worth 5% of the error.
_CHANCE, _LEAST_SHARE = 1e-3, 0.05
_MOST_ROWS = 20_000


def bend(
    problem: Problem, y: Floats, fitted: Floats, weight: Floats, names: list[str]
) -> str | None:
    """A score test for a cubic in each input's ranks, whose variance allows for unequal noise.

    The fitted values are a regressor too, since shrinkage alone leaves their mark in the residuals.
    """
    rows = slice(None, None, 1 + len(weight) // _MOST_ROWS)
    r, weight, copies, found = (y - fitted)[rows], weight[rows], problem.weight[rows], {}
    # A family without noise expects a variance of 1 a row, however well the rows are fitted.
    least = 0.0 if problem.likelihood.has_noise else copies.sum()
    for name, x in zip(names, problem.X[rows].T, strict=True):
        values, number = np.unique(x, return_inverse=True)
        if len(values) < 3 or len(x) < 6:
            continue
        counts = np.bincount(number, copies)
        rank = ((np.cumsum(counts) - counts / 2) / counts.sum())[number] - 0.5
        columns = np.column_stack(
            [fitted[rows], np.ones(len(x)), x, rank**2, rank**3][: len(values) + 1]
        )
        curves = np.linalg.qr(columns * np.sqrt(weight * copies)[:, None])[0][:, 3:]
        each = curves * (r * np.sqrt(weight * copies))[:, None]
        score = each.sum(0)
        statistic = score @ np.linalg.pinv(each.T / copies @ each) @ score
        if stats.chi2.sf(statistic, len(score)) < _CHANCE / len(names):
            found[name] = score @ score / max(weight * copies @ r**2, least)
    if (share := max(found.values(), default=0.0)) < _LEAST_SHARE:
        return None
    return (
        f"The residuals bend with {max(found, key=found.__getitem__)!r}: a curve in it would "
        f"explain {share:.0%} of their variance. The GP fits curves: use MultiTaskGPRegressor or "
        "MultiTaskGPClassifier."
    )
