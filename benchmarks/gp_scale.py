"""Protein's 45,730 rows, beside the inducing-point methods; and a million observations."""

import argparse
import time

import numpy as np
from gp_cases import Case, exact, standardized
from process import run_cold


def once(case, **options):
    import jax
    from gp_likelihood import compiled, timed

    import mthol

    jax.config.update("jax_enable_x64", True)
    run = compiled(case, lambda key: mthol.solvers.PCG(key, **options))
    ((_, found), gradient), seconds = timed(run, 0)
    return {k: float(v) for k, v in found._asdict().items()} | {
        "rows": len(case.y),
        "one": seconds,
    }, gradient


def protein_gradient(rows):
    from mthol.datasets import load_uci

    data = load_uci("Protein").take(np.random.default_rng(0).permutation(45_730)[:rows])
    parameters = np.full(9, 1.0), np.eye(1), np.array([0.4])
    return once(Case(standardized(data.X), data.task, standardized(data.y), *parameters))[0]


def protein_fit(method):
    """Fit to all but √n rows, as Cutajar et al. do, and test on those."""
    from scipy.stats import norm

    import mthol
    from mthol.estimators.base import fit_of

    data, order = mthol.datasets.load_uci("Protein"), np.random.default_rng(0).permutation(45_730)
    train, test = data.take(order[214:]), data.take(order[:214])
    solver = (
        mthol.solvers.Auto()
        if method == "PCG"
        else getattr(mthol.solvers, method)(num_inducing=214)
    )
    model, begin = mthol.MultiTaskGPRegressor(kernel="rbf", solver=solver), time.perf_counter()
    mean, std = model.fit(train.X, train.y).predict(test.X, return_std=True)
    return {
        "rmse": np.sqrt(np.mean((mean - test.y) ** 2)),
        "log_density": norm.logpdf(test.y, mean, std).mean(),
        "converged": model.converged_,
        "steps": len(fit_of(model).run.gradients),
        "fit": time.perf_counter() - begin,
    }


def sensors(points, tasks):
    """A draw from the GP on shared inputs, with five factors among the tasks and 20% missing."""
    from scipy.spatial.distance import cdist

    rng = np.random.default_rng(0)
    X, factors = rng.uniform(-2, 2, (points, 3)), rng.normal(size=(tasks, 5))
    B, noise = (
        factors @ factors.T / 8 + np.diag(rng.uniform(0.2, 0.5, tasks)),
        rng.uniform(0.05, 0.15, tasks),
    )
    root = np.linalg.cholesky(np.exp(-cdist(X, X, "sqeuclidean") / 2) + 1e-8 * np.eye(points))
    Y = root @ rng.normal(size=(points, tasks)) @ np.linalg.cholesky(B).T
    row, task = np.divmod(np.sort(rng.permutation(Y.size)[: Y.size * 4 // 5]), tasks)
    return Case(X[row], task, rng.normal(Y[row, task], noise[task] ** 0.5), np.ones(3), B, noise)


def million():
    return once(sensors(5000, 250), tolerance=1e-3)[0]


def million_in_small():
    case = sensors(200, 50)
    (found, gradient), (value, expected) = once(case, tolerance=1e-3), exact(case)
    ours, theirs = (np.concatenate([np.ravel(x) for x in g]) for g in (gradient, expected))
    return found | {
        "exact": value,
        "gradient_error": np.linalg.norm(ours - theirs) / np.linalg.norm(theirs),
    }


PARTS = {
    "memory": [("protein_gradient", rows) for rows in (4573, 11_432, 22_865, 45_730)],
    "rivals": [("protein_fit", method) for method in ("VAR", "FITC", "PITC")],
    "fit": [("protein_fit", "PCG")],
    "million": [("million_in_small",), ("million",)],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    for part in parser.parse_args().parts:
        for call in PARTS[part]:
            print(*call, run_cold("gp_scale", *call), flush=True)
