"""Figures of a fitted model that several benchmarks report."""

import re

import numpy as np


def rmse(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def coverage(model, X, y):
    """The share of the targets that are inside their 90% intervals."""
    lower, upper = model.predict_interval(X, level=0.9)
    return np.mean((lower <= y) & (y <= upper))


def nuts_diagnostics(model):
    """The divergences, the highest R-hat and the least bulk ESS that `summary` reports."""
    pattern = r"(\d+) divergent, highest R-hat (\S+) .*lowest bulk ESS (\S+)"
    divergences, r_hat, ess = re.search(pattern, model.summary()).groups()
    return {
        "divergences": int(divergences),
        "r_hat": float(r_hat),
        "ess": float(ess.replace(",", "")),
    }
