"""Bambi on School: a varying intercept, and a varying slope on each input that varies in a school.

It has 4 chains of 2,500 steps, of which the first 1,000, its default, are warm-up.
"""

import time

import joblib
import numpy as np
import pandas as pd

from benchmarks.cases.school import judge_draws, standardized_split


def sample_school():
    start = time.perf_counter()
    import numpyro

    numpyro.set_host_device_count(4)
    import bambi

    train, test, X, X_test = standardized_split()
    varying = [name for name in X if X[name].groupby(train.task).nunique().max() > 1]
    formula = f"score ~ {' + '.join(X)} + (1 + {' + '.join(varying)} | school)"
    table = X.assign(school=pd.Categorical(train.task), score=train.y)
    fit = bambi.Model(formula, table).fit(
        inference_method="numpyro",
        draws=1500,
        chains=4,
        cores=joblib.cpu_count(),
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
    return {"seconds": seconds, "divergences": divergences, **judge_draws(*parts, test, X_test)}
