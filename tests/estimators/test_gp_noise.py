"""The GP's functions do not take up its noise."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy.spatial.distance import cdist

from benchmarks.gp import noise
from mthol import MultiTaskGPRegressor
from mthol.estimators.base import fit_of
from mthol.gp.model.roughness import discount_white_curves


def test_the_loadings_of_flexible_functions_leave_the_noise():
    design = noise.own_curves, 5, 20, 105
    assert noise.judge(*design)[0] == pytest.approx(1, abs=0.25)
    assert noise.judge(*design, ["loadings_freedom"])[0] < 0.75


def test_a_curve_does_not_stand_in_for_the_noise():
    design = noise.lines, 30, 5, 107
    assert noise.judge(*design)[0] == pytest.approx(1, abs=0.25)
    assert noise.judge(*design, ["resolved_curves"])[0] < 0.75


def test_the_prior_counts_each_rows_neighbours():
    rng, task = np.random.default_rng(0), np.arange(100) % 5
    X = pd.DataFrame(rng.normal(size=(100, 3))).add_prefix("x").assign(task=task)
    fit = fit_of(MultiTaskGPRegressor("task").fit(X, rng.normal(X.x0)))
    data, sites = fit.at_draws.data, fit.at_draws.sites(0)
    with jax.enable_x64(True):
        trace = handlers.trace(discount_white_curves).get_trace(data, fit.terms, sites)
    for name, site in [("curve", "curve."), ("own", "own."), ("related", "")]:
        scaled = data.rows.X / sites[f"{site}lengthscale"]
        squares = np.exp(-cdist(scaled, scaled, "sqeuclidean")) - np.eye(100)
        if name != "curve":
            squares *= data.rows.task[:, None] == data.rows.task
        expected = -1 / (squares.sum(1).mean() + 0.05)
        assert trace[f"{name}_neighbors"]["fn"].log_factor == pytest.approx(expected)
