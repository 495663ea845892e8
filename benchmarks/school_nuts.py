"""NUTS on School with a learned degree and default settings, alone or beside Bambi.

The peer has a varying intercept, and a varying slope on each full-rank input that varies within a
school. Both get standardised inputs, every core, a cold start, and 4 chains of 2,500 steps, of
which the first 500 (ours) or 1,000 (the peer's default) are warm-up.
"""

import argparse
import time

import numpy as np
import pandas as pd
from process import run_cold
from protocol import covered, full_rank_columns
from scipy.special import logsumexp
from scipy.stats import norm

from mthol.experiments.protocol import PROTOCOLS
from mthol.experiments.scores import score
from mthol.inference.nuts import cores


def figures(coef, intercept, noise, test, X):
    """From ``(chains, draws, schools, ...)`` draws: the smallest bulk ESS and the test density."""
    import arviz as az

    effects = np.concatenate([coef, intercept[..., None]], axis=-1)
    ess = az.ess(az.convert_to_dataset(effects))["x"].min()
    effects, noise = np.concatenate(effects)[::4], np.concatenate(noise)[::4]
    total = 0.0
    for i, school in enumerate(np.unique(test.task)):
        rows = test.task == school
        mean = effects[:, i, :-1] @ X[rows].T + effects[:, i, -1:]
        each = norm.logpdf(test.y[rows].to_numpy(), mean, noise[:, i, None])
        total += logsumexp(each, axis=0, b=1 / len(each)).sum()
    return {"min_ess": float(ess), "log_density": total / len(X)}


def standardized(seed):
    train, test = PROTOCOLS["school"].split(seed)
    names = full_rank_columns(train)
    mean, std = train.X[names].mean(), train.X[names].std()
    return train, test, (train.X[names] - mean) / std, ((test.X[names] - mean) / std).to_numpy()


def ours(seed):
    start = time.perf_counter()
    import mthol

    train, test, X, X_test = standardized(seed)
    model = mthol.MultiTaskRegressor("school", degree="auto", inference="nuts", progress=False)
    model.fit(X.assign(school=train.task), train.y)
    seconds = time.perf_counter() - start
    draws = model.to_arviz(pointwise=False)["posterior"]
    parts = (draws[name].values for name in ("coef", "intercept", "noise"))
    return {"fit_seconds": seconds, "converged": model.converged_, **figures(*parts, test, X_test)}


def peer(seed):
    start = time.perf_counter()
    import numpyro

    numpyro.set_host_device_count(4)
    import bambi

    train, test, X, X_test = standardized(seed)
    varying = [name for name in X if X[name].groupby(train.task).nunique().max() > 1]
    formula = f"score ~ {' + '.join(X)} + (1 + {' + '.join(varying)} | school)"
    table = X.assign(school=pd.Categorical(train.task), score=train.y)
    fit = bambi.Model(formula, table).fit(
        inference_method="numpyro",
        draws=1500,
        chains=4,
        cores=cores(),
        random_seed=0,
        progressbar=False,
    )
    seconds = time.perf_counter() - start
    draws = fit["posterior"]
    zero = 0 * draws["1|school"].values

    def effect(name, varies):
        return draws[name].values[..., None] + (draws[varies].values if varies in draws else zero)

    coef = np.stack([effect(name, f"{name}|school") for name in X], axis=-1)
    parts = coef, effect("Intercept", "1|school"), effect("sigma", "none")
    divergences = int(fit["sample_stats"]["diverging"].sum())
    return {"fit_seconds": seconds, "divergences": divergences, **figures(*parts, test, X_test)}


def quality(seed):
    import arviz as az

    import mthol

    train, test = PROTOCOLS["school"].split(seed)
    model = mthol.MultiTaskRegressor("school", degree="auto", inference="nuts", progress=False)
    data = model.fit(train.X, train.y).to_arviz(pointwise=False)
    row = {
        "converged": float(model.converged_),
        "degree": model.degree_,
        "degree_ess": float(az.ess(data, var_names=["degree"])["degree"]),
        "nmse": score("nmse", model, test).overall,
        "covered": covered(model, test),
    }
    print(f"split {seed}: {model.summary().splitlines()[2]}\n  {row}", flush=True)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--bambi", action="store_true", help="time one split beside Bambi")
    args = parser.parse_args()
    if args.bambi:
        table = pd.DataFrame({name: run_cold("school_nuts", name, 0) for name in ("ours", "peer")})
        rate = table.loc["min_ess"] / table.loc["fit_seconds"]
        print(f"{table}\nratio of effective draws a second: {rate['ours'] / rate['peer']:.2f}")
    else:
        table = pd.DataFrame([quality(seed) for seed in args.seeds])
        print(pd.concat([table, table.agg(["mean", "min"])]).round(4))
