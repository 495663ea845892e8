"""How a fit went: what it learned of the degree, and how it converged."""

import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes

from mthol.estimators.bayesian import BayesianEstimator, bayesian_fit
from mthol.gp.distribution.marginal import MultiTaskGP
from mthol.inference.degree import tabulated_prior
from mthol.interrupts import interruptible
from mthol.plots.canvas import BLUE, GREEN, GREY, ORANGE, PURPLE, axes


def degree(model: BayesianEstimator, ax: Axes | None = None) -> Axes:
    """The degree's prior and posterior; or each degree's score, if cross-validation chose it."""
    run = bayesian_fit(model).run
    if run.scores is None and run.degree_posterior is None:
        raise ValueError(
            "This fit learned no degree. Fit several tasks with slopes, and degree='auto'."
        )
    ax = axes(ax)
    asked = run.degree
    ax.set(xlabel="degree", title="The degree of the prior")
    if run.scores is not None:
        ax.plot(list(run.scores), list(run.scores.values()), "o-", color=BLUE)
        ax.set(xticks=list(run.scores), ylabel="held-out log density, less the best")
        return ax
    assert run.degree_posterior is not None
    draws = run.degree_posterior.ravel()
    if isinstance(asked, tuple):
        at = np.arange(len(asked))
        ax.bar(at - 0.2, 1 / len(at), 0.4, color="white", ec=GREY, hatch="//", label="prior")
        ax.bar(at + 0.2, [np.mean(draws == t) for t in asked], 0.4, color=BLUE, label="posterior")
        ax.set_xticks(at, [f"{t:g}" for t in asked])
        ax.set_ylabel("probability")
    else:
        degrees, masses = tabulated_prior(bayesian_fit(model).degree_prior)
        grid = np.linspace(0.01, max(6, np.quantile(draws, 0.995)), 200)
        density = np.interp(grid, degrees, masses / np.gradient(degrees))
        ax.plot(grid, density, "--", color="black", label="prior")
        ax.hist(draws, 40, density=True, color=BLUE, alpha=0.7, label="posterior")
        ax.set(ylabel="density", xlim=(0, grid[-1]))
    ax.legend(fontsize="small")
    return ax


def convergence(
    fit: BayesianEstimator | MultiTaskGP, y: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """How a solver converged.

    For an estimator, it is the gradient along the search for the mode, or each NUTS chain's log
    density. For a `MultiTaskGP` under `PCG`, it is the residual while solving for ``y``; call it
    again on the same axes to compare preconditioners.
    """
    if isinstance(fit, MultiTaskGP):
        if fit.solver.preconditioner is None or y is None:
            raise ValueError("Give a MultiTaskGP whose solver is PCG, and the y to solve for.")
        with interruptible():
            residuals = fit.solver.residuals(*fit.centered(y))
            ax = axes(ax)
        style = ("-", "--", "-.", ":")[len(ax.lines) % 4]
        color = ("black", BLUE, ORANGE, GREEN, PURPLE)[len(ax.lines) % 5]
        ax.semilogy(residuals, style, color=color, label=type(fit.solver.preconditioner).__name__)
        ax.set(xlabel="iteration", ylabel="preconditioned residual", title="Conjugate gradients")
        ax.legend(fontsize="small")
        return ax
    fitted = bayesian_fit(fit)
    ax = axes(ax)
    run = fitted.run
    if run.chains is None:
        assert run.gradients is not None
        ax.semilogy(
            np.maximum(run.gradients, 1e-16),
            ".-" if len(run.gradients) < 200 else "-",
            lw=1,
            color=BLUE,
        )
        ax.locator_params("x", integer=True)
        ax.set(xlabel="step", ylabel="largest gradient or move")
    else:
        for i, chain in enumerate(run.chains.statistics["lp"]):
            color = (BLUE, ORANGE, GREEN, PURPLE)[i % 4]
            ax.plot(chain, lw=0.5, alpha=0.7, color=color, label=f"chain {i + 1}")
        ax.set(xlabel="draw", ylabel="log density")
        ax.legend(fontsize="small", ncols=4)
    what = "The search for the mode" if run.chains is None else "NUTS"
    ax.set_title(f"{what} {'converged' if fitted.trouble is None else 'did not converge'}")
    return ax
