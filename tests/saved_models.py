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
import numpyro.distributions as dist
import pandas as pd
import scipy.sparse
from sklearn.base import is_classifier

import mthol
from mthol import baselines, kernels, solvers

NUTS = {"inference": "nuts", "num_chains": 1, "num_warmup": 10, "num_samples": 8, "progress": False}


class Bump(kernels.Kernel):
    width: float = 1.0

    def __call__(self, X, Z):
        return 1 / (1 + (jnp.square(X[:, None] - Z) / self.width).sum(-1))


def series(start):
    """Three shops' sales, which grow and have a weekly season. They follow on from ``start``."""
    day = np.arange(start // 4, start // 4 + 28).repeat(3)
    X = pd.DataFrame({"shop": ["007", "NA", "é"] * 28, "day": pd.Timestamp("2024-03-01")})
    X["day"] += pd.to_timedelta(day, "D")
    logs = day / 40 + np.sin(2 * np.pi * day / 7) / 3 + np.cos(7.0 * X.index**2) / 20
    return X, pd.Series(np.exp(logs) * np.tile([10, 100, 1000], 28), name="sales")


def table(form, start=0):
    if form == "series":
        return series(start)
    i = np.arange(start, start + 18)
    X = pd.DataFrame(
        {"shop": np.array(["007", "NA", "é"])[i % 3], "x": np.sin(i), "k": list("ab") * 9}
    )
    y = X.x * (1 + i % 3) + np.cos(7 * i) / 3
    if form == "small tasks":
        return X.assign(shop=(i % 9).astype(str)), y
    if form in ("some inputs", "many inputs"):
        count = 7 if form == "some inputs" else 16
        return X.assign(**{f"x{k}": np.cos(k * i**2) for k in range(1, count + 1)}), y
    if form == "outputs":
        inputs = pd.DataFrame({f"x{k}": np.cos(k * i**2) for k in range(1, 12)})
        return inputs, pd.DataFrame({"u": y, "v": -y + i / 50})
    if form == "amounts":
        return X, np.exp(y / 2) / 6
    if form == "trials":
        return X.assign(won=i % 4, lost=1 + i % 3), pd.Series(i % 4)
    if form in ("panel", "counts", "grades"):
        day = pd.Timestamp("2024-03-01", tz="Europe/Paris") + pd.to_timedelta(
            5 * (i - start / 2), "D"
        )
        X = X.assign(day=day, x=X.x.mask(i % 5 == 0), k=X.k.mask(i % 7 == 0), till=i % 4 // 2)
        X["size"] = 3 + i % 3
        grades = np.digitize(y, [-1, 1])
        return X, {"panel": y, "counts": grades + i % 2, "grades": grades}[form]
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
OF_FORMAT_1 = list(MODELS)
GROUPED = {"task_column": "shop", "group_columns": [("shop", "till")]}
IN_TIME = GROUPED | {"time_column": "day"}
TERMS = {"shared": "linear", "related": kernels.Periodic(7.0).on([4]), "own": "matern12"}
Linear, GP = mthol.MultiTaskRegressor, mthol.MultiTaskGPRegressor
MODELS |= {
    "linear-panel": (Linear(**GROUPED, shared_columns=["k"]), "panel"),
    "linear-panel-nuts": (Linear(**GROUPED, likelihood="student_t", **NUTS), "panel"),
    "linear-counts": (
        Linear(**GROUPED, likelihood="negative_binomial", exposure_column="size"),
        "counts",
    ),
    "linear-trials": (Linear("shop", likelihood="binomial", trials_column="size"), "counts"),
    "logistic-ordered": (mthol.MultiTaskClassifier("shop", ordered=True), "grades"),
    "logistic-softmax": (mthol.MultiTaskClassifier("shop"), "grades"),
    "gp-sum": (GP("shop", warm_start=True), "real"),
    "gp-panel": (GP(**IN_TIME, solver=solvers.StateSpace(), kernel={"related": "linear"}), "panel"),
    "gp-time": (GP(**IN_TIME), "panel"),
    "gp-blocks": (
        GP("shop", kernel={"shared": "linear", "own": "rbf"}, solver=solvers.Blocks()),
        "real",
    ),
    "gp-terms": (GP("shop", kernel=TERMS, fixed={"noise": 0.1}), "panel"),
    "gp-counts": (GP("shop", kernel="rbf", likelihood="poisson", exposure_column="size"), "counts"),
    "gp-softmax": (mthol.MultiTaskGPClassifier("shop", kernel="rbf"), "grades"),
}
Formula = mthol.FormulaRegressor
PRIORS = {"k=b": dist.Normal(0, 2), "degree": dist.Gamma(2, 1), "sd(noise)": dist.HalfNormal(3)}
MODELS |= {
    "formula": (
        Formula("y ~ s(x) + k + (x | shop) + (1 | till)", weights="size", priors=PRIORS),
        "panel",
    ),
    "formula-nuts": (Formula("y ~ poly(x, 2) + (x || shop)", noise_by="shop", **NUTS), "real"),
    "formula-variances": (
        Formula("y ~ bs(x, 4) + scale(day) + (1 | shop:till)", known_variance="size"),
        "panel",
    ),
    "formula-zeros": (
        Formula("y ~ x + offset(log(size)) + (1 | shop)", likelihood="zero_inflated_poisson"),
        "counts",
    ),
    "formula-trials": (
        Formula("cbind(won, lost) ~ ns(x, 2) + (1 | shop)", likelihood="beta_binomial"),
        "trials",
    ),
    "formula-grades": (
        mthol.FormulaClassifier("y ~ x * factor(till) + (1 | shop)", ordered=True),
        "grades",
    ),
    "linear-slopes": (
        Linear(
            "shop",
            group_columns=["till"],
            group_slopes={"till": "x"},
            likelihood="zero_inflated_negative_binomial",
        ),
        "counts",
    ),
    "linear-shrunk": (
        Linear("shop", shared_columns=[f"x{k}" for k in range(1, 17)]),
        "many inputs",
    ),
    **{
        f"linear-{family}": (Linear("shop", likelihood=family), "amounts")
        for family in ("gamma", "lognormal", "beta")
    },
    "linear-unshrunk": (Linear("shop"), "some inputs"),
    "linear-outputs": (Linear(), "outputs"),
    "gp-lines": (GP("shop", priors={"sd(noise)": dist.LogNormal(-1, 1)}), "small tasks"),
    "gp-seasons": (GP("shop", time_column="day", seasons=7, target_scaling="log"), "series"),
}


def outputs(name, model):
    form = MODELS[name][1]
    X = table(form, 100)[0]
    if form not in ("wide", "sparse", "outputs"):
        X.loc[0, "shop"] = "new"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing inputs")
        found = (
            model.predict_proba(X) if is_classifier(model) else model.predict(X, return_std=True)
        )
    return np.ravel(found).tolist()


def reopen(folder, names):
    models = {k: mthol.load(Path(folder, f"{k}.mthol"), kernels={"Bump": Bump}) for k in names}
    return {name: outputs(name, model) for name, model in models.items()}


def write(folder, names):
    expected = {}
    for name in names:
        model, form = MODELS[name]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "NUTS may not have converged|Missing inputs")
            options = {"keep_rows": True} if name == "formula" else {}
            model.fit(*table(form)).save(Path(folder, f"{name}.mthol"), **options)
        expected[name] = outputs(name, model)
    Path(folder, "predictions.json").write_text(json.dumps(expected) + "\n")
    return expected


if __name__ == "__main__":
    write(sys.argv[1], sys.argv[2:] or MODELS)
