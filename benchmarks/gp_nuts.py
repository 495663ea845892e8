"""NUTS through PCG beside NUTS through Cholesky, on three simulated tasks."""

import argparse

import numpy as np
from numpyro.diagnostics import effective_sample_size

import mthol
from mthol.preconditioners import PivotedCholesky
from mthol.solvers import PCG, Cholesky


def simulated(n):
    rng = np.random.default_rng(0)
    task, x = np.arange(n) % 3, rng.uniform(-3, 3, (n, 2))
    first, second = np.sin(2 * x[:, 0]) * np.cos(x[:, 1]), np.cos(x[:, 0] + 2 * x[:, 1])
    y = np.array([1, 0.8, -0.5])[task] * first + np.array([0.1, 0.5, 0.8])[task] * second
    return np.column_stack([task, x]), y + 0.2 * rng.normal(size=n)


def quantities(data):
    """Each quantity's posterior mean, and that mean's Monte Carlo error."""
    posterior, (i, j) = data["posterior"], np.triu_indices(3)
    draws = {name: np.asarray(posterior[name]) for name in ("lengthscale", "noise", "degree")}
    draws["task covariance"] = np.asarray(posterior["task_covariance"])[..., i, j]
    return {
        k: (x.mean((0, 1)), x.std((0, 1)) / np.sqrt(effective_sample_size(x)))
        for k, x in draws.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=210)
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--rank", type=int, help="of the preconditioner, in place of its default")
    args, found = parser.parse_args(), []
    options = {
        "inference": "nuts",
        "degree": "auto",
        "kernel": "rbf",
        "num_chains": 2,
        "progress": False,
    }
    for solver in (Cholesky(), PCG(preconditioner=PivotedCholesky(args.rank))):
        model = mthol.MultiTaskGPRegressor(0, solver=solver, num_samples=args.draws, **options)
        data = model.fit(*simulated(args.rows)).to_arviz(pointwise=False)
        stats = {k: float(data["sample_stats"][k].mean()) for k in ("acceptance_rate", "n_steps")}
        print(type(solver).__name__, stats, model.summary().splitlines()[2], flush=True)
        found.append(quantities(data))
    for name in found[0]:
        (a, error_a), (b, error_b) = found[0][name], found[1][name]
        print(
            name,
            a.round(3),
            b.round(3),
            "gaps in errors:",
            ((b - a) / np.hypot(error_a, error_b)).round(1),
        )
