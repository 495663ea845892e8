"""The variance components under MAP, beside quadrature and closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, log_expit, logsumexp

import mthol
from mthol.estimators import ablation
from mthol.linear.map.spread_quantiles import NORMAL_SCORES, log_quantiles

TASKS = 200
ROWS = 7
# The family, the intercept, and the standard deviation between the tasks.
CASES = {
    "a wide spread": ("bernoulli", -1.5, 4.0),
    "rare events": ("bernoulli", -4.5, 2.0),
    "small counts": ("poisson", -3.5, 1.5),
}
WIDTH = 2 * stats.norm.ppf(0.95)


def simulate(name):
    """``(TASKS, ROWS)`` inputs and targets."""
    family, intercept, spread = CASES[name]
    rng = np.random.default_rng(0)
    x = rng.normal(size=(TASKS, ROWS))
    f = intercept + x + rng.normal(0, spread, (TASKS, 1))
    return x, rng.poisson(np.exp(f)) if family == "poisson" else rng.binomial(1, expit(f))


def fit(name, *rules_off):
    x, y = simulate(name)
    model = mthol.MultiTaskClassifier("id", shared_columns=["x"])
    if CASES[name][0] == "poisson":
        model = mthol.MultiTaskRegressor("id", shared_columns=["x"], likelihood="poisson")
    X = pd.DataFrame({"id": np.arange(TASKS).repeat(ROWS), "x": x.ravel()})
    return ablation.without(model, *rules_off).fit(X, y.ravel())


def log_evidence(family, x, y, log_spread, intercept, slope):
    """By adaptive Gauss-Hermite quadrature, about each task's mode."""
    spread = np.exp(log_spread)

    def log_joint(z):
        f = (intercept + slope * x)[..., None] + spread * z[:, None]
        counts = y[..., None]
        of_rows = counts * f - np.exp(f) if family == "poisson" else log_expit((2 * counts - 1) * f)
        return of_rows.sum(1) - z**2 / 2

    mode = np.zeros((TASKS, 1))
    for _ in range(25):
        below, at, above = log_joint(mode + 1e-3 * np.arange(-1, 2)).T[..., None]
        curvature = (2 * at - below - above) / 1e-6
        mode += np.clip((above - below) / 2e-3 / curvature, -0.25, 0.25)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    terms = log_joint(mode + nodes / curvature**0.5) + nodes**2 / 2 - np.log(curvature) / 2
    return logsumexp(terms, 1, weights).sum()


@cache
def by_quadrature(name):
    """The maximum likelihood's log spread, intercept and slope; and their standard errors."""
    family, intercept, spread = CASES[name]
    x, y = simulate(name)

    def loss(parameters):
        return -log_evidence(family, x, y, *parameters)

    start = [np.log(spread), intercept, 1.0]
    best = optimize.minimize(loss, start, method="L-BFGS-B", options={"eps": 1e-5}).x
    steps = 0.01 * np.eye(3)
    differences = [
        [
            loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b)
            for a in steps
        ]
        for b in steps
    ]
    return best, np.sqrt(np.linalg.inv(np.array(differences) / 0.02**2).diagonal())


def estimates(model):
    """As `by_quadrature`."""
    table = pd.concat([np.log(model.variance_components()), model.population_effects()])
    return table["mean"].to_numpy(), (table["upper"] - table["lower"]).to_numpy() / WIDTH


@pytest.mark.parametrize("name", CASES)
def test_small_levels_give_the_estimates_and_the_errors_of_quadrature(name):
    expected, expected_errors = by_quadrature(name)
    means, errors = estimates(fit(name))
    # A posterior mean and a maximum differ a little, and so do a skewed interval and Wald's.
    np.testing.assert_array_less(np.abs(means - expected), 0.5 * expected_errors)
    np.testing.assert_allclose(errors, expected_errors, rtol=0.15)


def test_rows_that_are_matched_alone_understate_the_spread_and_its_error():
    expected, expected_errors = by_quadrature("a wide spread")
    means, errors = estimates(fit("a wide spread", "small_levels"))
    assert means[0] < expected[0] - 0.5 * expected_errors[0]
    assert errors[0] < 0.75 * expected_errors[0]


def test_slopes_that_do_not_differ_are_not_widened_with_the_intercepts():
    x, y = simulate("rare events")
    X = pd.DataFrame({"id": np.arange(TASKS).repeat(ROWS), "x": x.ravel()})
    components = mthol.MultiTaskClassifier("id").fit(X, y.ravel()).variance_components()
    assert components.loc["sd(x | id)", "lower"] < 0.15


@pytest.mark.parametrize("freedom", [5, 30])
def test_a_variance_whose_effects_are_known_is_inverse_chi_squared(freedom):
    expected = np.log(freedom / stats.chi2.isf(stats.norm.cdf(NORMAL_SCORES), freedom)) / 2
    quantiles = log_quantiles((2 * freedom) ** -0.5, freedom, resolution=1.0, squares=1.0)
    central = np.abs(NORMAL_SCORES) < 2
    np.testing.assert_allclose(quantiles[central], expected[central], atol=0.01)


def test_a_variance_that_the_rows_hardly_see_follows_a_prior_that_is_flat_near_zero():
    # The evidence is exp(-σ² / 2), so σ is half-normal, and its logarithm's mode is 0.
    expected = np.log(stats.halfnorm.ppf(stats.norm.cdf(NORMAL_SCORES)))
    quantiles = log_quantiles(0.5**0.5, freedom=1e4, resolution=1e-4, squares=0.0)
    central = np.abs(NORMAL_SCORES) < 1.1
    np.testing.assert_allclose(quantiles[central], expected[central], atol=0.07)
