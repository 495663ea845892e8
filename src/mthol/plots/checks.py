"""Residuals that should look alike under any likelihood."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from mthol.arrays import Floats
from mthol.estimators.base import fit_of
from mthol.estimators.bayesian import BayesianClassifier, BayesianRegressor
from mthol.plots.canvas import BLUE, GREY, ORANGE, along_column, axes
from mthol.plots.fonts import legible
from mthol.plots.predictive import observed, predicted
from mthol.tables.columns import Table

_DRAWS = 1000
_BINS = 10
_LEAST_IN_A_BIN = 10


def _normal_scores(model: BayesianRegressor, X: Table, y: Floats) -> Floats:
    """Dunn and Smyth's: each target's rank among its draws, with ties broken at random."""
    draws = model.sample_predictive(X, _DRAWS).reshape(_DRAWS, -1)
    ties = np.random.default_rng(0).random(len(y)) * ((draws == y).sum(0) + 1)
    return np.where(np.isnan(y), np.nan, ndtri(((draws < y).sum(0) + ties) / (_DRAWS + 1)))


def residuals(
    model: BayesianRegressor | BayesianClassifier,
    X: Table,
    y: Table,
    ax: Axes | None = None,
    *,
    along: Hashable = None,
) -> Axes:
    """Residuals against the prediction, or ``along`` a column, with their means in ten bins.

    Numbers and counts get quantile residuals, which are standard normal if the model is right.
    Classes get each bin's observed share less its predicted one. Use rows that the fit did not see.
    """
    fit = fit_of(model)
    new = fit.schema.read(X, type(model).__name__)
    mean = predicted(fit, new)
    ax = axes(ax)
    truth = observed(fit, new, y, mean.shape[1]).ravel()
    x = mean.ravel()
    ax.set(xlabel="prediction", title="Residuals")
    if along is not None:
        if mean.shape[1] > 1:
            raise ValueError(
                "The residuals of all the classes cancel in each row. Leave out along."
            )
        x = along_column(fit.schema, X, along, ax).repeat(len(x) // new.shape[0])
    if isinstance(model, BayesianRegressor):
        residual = _normal_scores(model, X, truth)
        ax.plot(x, residual, ".", color=BLUE, ms=3, alpha=0.5, label="each row")
        for sign, label in ((-1, "90% should lie between"), (1, None)):
            ax.axhline(sign * ndtri(0.95), color=GREY, ls="--", lw=1, label=label)
        ax.set_ylabel("quantile residual")
    else:
        residual = truth - mean.ravel()
        ax.set_ylabel("observed share less predicted")
    order = np.flatnonzero(~np.isnan(residual) & ~np.isnan(x))
    count = np.clip(len(order) // _LEAST_IN_A_BIN, 1, _BINS)
    bins = np.array_split(order[np.argsort(x[order], kind="stable")], count)
    middles = x[[b[len(b) // 2] for b in bins]]
    means = np.array([residual[b].mean() for b in bins])
    margins = ndtri(0.95) * np.array([residual[b].std() / len(b) ** 0.5 for b in bins])
    ax.axhline(0, color="black", lw=0.7)
    ax.vlines(middles, means - margins, means + margins, color=ORANGE, lw=2, zorder=3)
    ax.plot(middles, means, "o-", color=ORANGE, ms=4, zorder=3, label="mean, with a 90% margin")
    ax.legend(fontsize="small")
    return legible(ax)
