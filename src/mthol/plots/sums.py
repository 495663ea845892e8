"""The terms of a Gaussian process."""

import textwrap
from collections.abc import Hashable
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from mthol.estimators.base import fit_of
from mthol.estimators.gp_base import GPEstimator
from mthol.gp.model.fitted.fit import GPFit
from mthol.gp.model.fitted.shares import variance_name
from mthol.plots.canvas import BLUE, COLORS, along_column, axes, label_ticks, literal
from mthol.plots.fonts import legible
from mthol.tables.columns import Table


def terms(
    model: GPEstimator,
    X: Table | None = None,
    along: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of the variance that each term of a GP explains.

    Given rows of one task in X, it shows each term's posterior mean ``along`` that column instead.
    """
    fit = fit_of(model)
    if not isinstance(fit, GPFit):
        raise TypeError(f"{type(model).__name__} has no terms. Use a MultiTaskGP estimator.")
    shares = fit.variance_shares()
    if X is None:
        ax = axes(ax, 6.5, 1.2 + 0.35 * len(shares))
        ax.bar_label(ax.barh(range(len(shares)), shares, color=BLUE), fmt="{:.1%}", padding=3)
        label_ticks(ax.yaxis, list(shares.index))
        unit = textwrap.fill(f"share of {variance_name(fit.problem)}", 60)
        ax.set(xlabel=unit, xlim=(0, 1.1), title="What each term explains")
        ax.xaxis.set_major_formatter("{x:.0%}")
        ax.invert_yaxis()
        return legible(ax)
    new = fit.schema.read(X, type(model).__name__)
    if along is None or len(np.unique(new.rows.task)) > 1 or fit.likelihood.shape:
        raise ValueError(
            "Curves of the terms need the rows of one task, a column as along=, and one latent "
            "function. Leave out X for the terms' shares."
        )
    ax = axes(ax)
    x = along_column(fit.schema, X, along, ax)
    styles = zip(cycle(COLORS), cycle(("-", "--", ":")))
    for (title, mean), (color, line) in zip(fit.term_means(new).items(), styles, strict=False):
        label = f"{literal(title)} ({shares[title]:.0%})"
        ax.plot(np.sort(x), mean[np.argsort(x)], line, color=color, label=label)
    ax.set(ylabel="contribution", title="Each term's part")
    ax.legend(fontsize="small")
    return legible(ax)
