"""A whole fit on `gaps`, and predictions at 500 other inputs, beside GPyTorch's tutorial."""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from process import run_cold


def ours(path):
    from scipy.stats import norm

    import mthol
    from mthol.estimators.base import fit_of

    X, Y, new, truth = np.load(path).values()
    model = mthol.MultiTaskGPRegressor(kernel="rbf", progress=False)
    begin = time.perf_counter()
    model.fit(X, Y)
    fitted = time.perf_counter()
    mean, std = model.predict(new, return_std=True)
    return {
        "fit": fitted - begin,
        "predict": time.perf_counter() - fitted,
        "log_density": norm.logpdf(truth, mean, std).mean(),
        "mse": np.mean((mean - truth) ** 2),
        "converged": model.converged_,
        "steps": len(fit_of(model).run.gradients),
    }


def write_problem(path):
    from gp_cases import sarcos_table

    X, Y, kept = sarcos_table(2500)
    np.savez(path, X[:2000], np.where(kept, Y[:2000], np.nan), X[2000:], Y[2000:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="a Python that has torch and gpytorch")
    peer = parser.parse_args().peer
    with TemporaryDirectory() as folder:
        write_problem(path := str(Path(folder) / "gaps.npz"))
        theirs = run_cold("gpytorch_models", "fit_and_predict", path, python=peer)
        print("GPyTorch", theirs, flush=True)
        found = run_cold("gp_fit_speed", "ours", path)
    ratio = (theirs["fit"] + theirs["predict"]) / (found["fit"] + found["predict"])
    print(f"mthol {found}, ratio {ratio:.2f}")
