"""What an inexact solver does to a whole fit: PCG under NUTS, and inducing points."""

import numpy as np
from numpyro.diagnostics import effective_sample_size

import mthol
from benchmarks.harness.measures import nuts_diagnostics
from benchmarks.harness.table import Column, table


def three_tasks(rows):
    rng = np.random.default_rng(0)
    task = np.arange(rows) % 3
    x = rng.uniform(-3, 3, (rows, 2))
    first = np.sin(2 * x[:, 0]) * np.cos(x[:, 1])
    second = np.cos(x[:, 0] + 2 * x[:, 1])
    f = np.array([1, 0.8, -0.5])[task] * first + np.array([0.1, 0.5, 0.8])[task] * second
    return np.column_stack([task, x]), f + 0.2 * rng.normal(size=rows)


def means_and_errors(posterior):
    """The posterior means of the hyperparameters, and their Monte Carlo errors."""
    i, j = np.triu_indices(3)
    blocks = [np.atleast_3d(posterior[name]) for name in ("lengthscale", "noise", "degree")]
    blocks.append(np.asarray(posterior["task_covariance"])[..., i, j])
    draws = np.concatenate([block.reshape(*block.shape[:2], -1) for block in blocks], axis=-1)
    return draws.mean((0, 1)), draws.std((0, 1)) / np.sqrt(effective_sample_size(draws))


@table(
    "solver",
    Column("moves accepted", ".0%"),
    Column("steps a draw"),
    Column("divergences"),
    Column("highest R-hat", ".3f"),
    Column("largest gap between the means, in Monte Carlo errors", ".1f"),
)
def gp_nuts(settings):
    """NUTS through PCG beside NUTS through Cholesky, on three simulated tasks."""
    X, y = three_tasks(settings.pick(210, quick=18))
    options = {"inference": "nuts", "degree": "auto", "kernel": "rbf", "progress": False}
    options |= settings.chains(num_chains=2, num_samples=300)

    def sample(solver):
        model = mthol.MultiTaskGPRegressor(0, solver=solver, **options).fit(X, y)
        data = model.to_arviz(pointwise=False)
        diagnostics = nuts_diagnostics(model)
        figures = (
            float(data["sample_stats"]["acceptance_rate"].mean()),
            float(data["sample_stats"]["n_steps"].mean()),
            diagnostics["divergences"],
            diagnostics["r_hat"],
        )
        return figures, *means_and_errors(data["posterior"])

    pivoted = mthol.preconditioners.PivotedCholesky()
    pcg_figures, pcg_means, pcg_errors = sample(mthol.solvers.PCG(preconditioner=pivoted))
    exact_figures, exact_means, exact_errors = sample(mthol.solvers.Cholesky())
    gaps = np.abs(pcg_means - exact_means) / np.hypot(pcg_errors, exact_errors)
    yield "`PCG`", *pcg_figures, gaps.max()
    yield "`Cholesky`", *exact_figures, None
