"""Small fits of every kind. As a script, it writes them into a folder, with their predictions.

The files in ``storage/format_*`` were made so. Never write them again: they stand for the files
that users have kept. For a new format, add a new folder.
"""

import json
import sys
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse

import mthol
from mthol import baselines, kernels, solvers

NUTS = {"inference": "nuts", "num_chains": 1, "num_warmup": 10, "num_samples": 8, "progress": False}


class Bump(kernels.Kernel):
    width: float = 1.0

    def __call__(self, X, Z):
        return 1 / (1 + (jnp.square(X[:, None] - Z) / self.width).sum(-1))


def table(form, start=0):
    i = np.arange(start, start + 18)
    X = pd.DataFrame(
        {"shop": np.array(["007", "NA", "é"])[i % 3], "x": np.sin(i), "k": list("ab") * 9}
    )
    y = X.x * (1 + i % 3) + np.cos(7 * i) / 3
    if form == "wide":
        return X[["x"]], pd.DataFrame({"u": y, "v": -y + i / 50})
    if form == "sparse":
        X = scipy.sparse.csr_array(np.column_stack([i % 3, X.x.clip(0), X.x.clip(upper=0)]))
    return X, np.where(y > 0, "up", "down") if form == "classes" else y


MODELS = {
    "linear": (mthol.MultiTaskRegressor("shop", degree=(1, 2)), "real"),
    "linear-nuts": (mthol.MultiTaskRegressor("shop", degree="auto", **NUTS), "real"),
    "logistic": (mthol.MultiTaskClassifier("shop", kernel="rbf", num_components=3), "classes"),
    "logistic-nuts": (mthol.MultiTaskClassifier("shop", degree=(1, 2), **NUTS), "classes"),
    "gp": (mthol.MultiTaskGPRegressor(kernel=Bump() + kernels.Linear().on([0])), "wide"),
    "gp-sparse": (mthol.MultiTaskGPRegressor(0, solver=solvers.FITC(num_inducing=6)), "sparse"),
    "gp-pcg": (mthol.MultiTaskGPRegressor("shop", kernel="rbf", solver=solvers.PCG()), "real"),
    "gp-nuts": (mthol.MultiTaskGPRegressor("shop", kernel="rbf", **NUTS), "real"),
    "gp-classes": (mthol.MultiTaskGPClassifier("shop", kernel="rbf"), "classes"),
    "gp-classes-nuts": (mthol.MultiTaskGPClassifier("shop", kernel="rbf", **NUTS), "classes"),
    "gp-least-squares": (
        mthol.MultiTaskGPClassifier("shop", kernel="rbf", approximation="least_squares"),
        "classes",
    ),
    "separate": (baselines.SeparateRegressor("shop", kernel="rbf"), "real"),
    "pooled": (baselines.PooledClassifier("shop"), "classes"),
    "mtgp": (baselines.MTGPRegressor("shop"), "real"),
    "mtrl": (baselines.MTRLRegressor("shop"), "real"),
    "published": (baselines.MTHOLRegressor("shop"), "real"),
}


def outputs(name, model):
    form = MODELS[name][1]
    X = table(form, 100)[0]
    if form in ("real", "classes"):
        X.loc[0, "shop"] = "new"
    found = model.predict_proba(X) if form == "classes" else model.predict(X, return_std=True)
    return np.ravel(found).tolist()


def reopen(folder, names):
    models = {k: mthol.load(Path(folder, f"{k}.mthol"), kernels={"Bump": Bump}) for k in names}
    return {name: outputs(name, model) for name, model in models.items()}


def write(folder, names):
    expected = {}
    for name in names:
        model, form = MODELS[name]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "NUTS may not have converged")
            model.fit(*table(form)).save(Path(folder, f"{name}.mthol"))
        expected[name] = outputs(name, model)
    Path(folder, "predictions.json").write_text(json.dumps(expected) + "\n")
    return expected


if __name__ == "__main__":
    write(sys.argv[1], sys.argv[2:] or MODELS)
