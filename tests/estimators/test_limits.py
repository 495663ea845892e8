"""Where a family has no right answer, it says so."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import mthol
from mthol.likelihoods import Binomial, NegativeBinomial, Poisson, StudentT
from mthol.likelihoods.mixtures import Latent

KINDS = pytest.mark.parametrize("kind", ["MultiTaskRegressor", "MultiTaskGPRegressor"])
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def proportions(seed, spread):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"task": np.arange(120) % 6, "x": rng.normal(size=120), "n": 100})
    odds = 0.8 * X.x + np.linspace(-1, 1, 6)[X.task] + rng.normal(0, spread, 120)
    return X, rng.binomial(100, special.expit(odds))


@KINDS
@pytest.mark.parametrize("df", [1.0, 1.5, 2, 0, -3.0, np.nan, np.inf, "4", [3.0, 4.0]], ids=str)
def test_degrees_of_freedom_with_no_standard_deviation_are_refused(kind, df):
    with pytest.raises(ValueError, match="df must be a finite number above 2"):
        getattr(mthol, kind)("task", likelihood=StudentT(df=df)).fit(*proportions(0, 0))


def test_a_negative_dispersion_is_refused():
    with pytest.raises(ValueError, match="dispersion must be"):
        mthol.MultiTaskRegressor("task", likelihood=NegativeBinomial(-1.0)).fit(*proportions(0, 0))


@pytest.mark.parametrize(
    ("kind", "kernel"), [("MultiTaskRegressor", None), ("MultiTaskGPRegressor", "linear")]
)
def test_loose_proportions_get_a_warning_whose_remedy_works(kind, kernel):
    model = getattr(mthol, kind)("task", likelihood="binomial", trials_column="n", kernel=kernel)
    model.fit(*proportions(0, 0))
    X, y = proportions(0, 1)
    with pytest.warns(UserWarning, match="overdispersed.*likelihood='beta_binomial'"):
        model.fit(X, y)
    model.set_params(likelihood="beta_binomial").fit(X, y)
    X, y = proportions(1, 1)
    lower, upper = model.predict_interval(X)
    assert 0.82 < np.mean((lower <= y) & (y <= upper)) < 0.98


@pytest.mark.parametrize("mean", [-2.0, 0.5, 3.0])
def test_noise_in_the_log_odds_keeps_the_mean_chance(mean):
    def chance(latent):
        normal = stats.norm(latent.mean, latent.variance**0.5)
        return integrate.quad(lambda f: special.expit(f) * normal.pdf(f), -30, 30)[0]

    latent = Latent(mean, 0.3, 10)
    assert chance(Binomial().noisier(latent, 2.0)) == pytest.approx(chance(latent), abs=0.01)


@pytest.mark.parametrize("trials", [1, 3, 100])
def test_truly_binomial_counts_seldom_get_the_warning(trials, x64):
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(30):
        latent = Latent(rng.normal(size=(1, 64)), np.full((1, 64), 0.1), np.full((1, 64), trials))
        y = rng.binomial(trials, special.expit(rng.normal(latent.mean[0], 0.1**0.5)))
        alarms += bool(Binomial().misfit(1.0 * y, np.ones(64), lambda latent=latent: latent))
    assert alarms <= 1


@pytest.mark.parametrize(
    "model",
    [
        mthol.MultiTaskRegressor("task", likelihood="poisson"),
        mthol.MultiTaskGPRegressor("task", likelihood="poisson", kernel="linear"),
    ],
    ids=["linear", "gp"],
)
def test_a_prediction_that_overflows_is_an_error(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.arange(60) % 3, "x": rng.normal(size=60)})
    model.fit(X, rng.poisson(np.exp(1 + X.x)))
    far = pd.DataFrame({"task": 0, "x": [0, 5000]})
    for method in (model.predict, model.predict_interval, model.sample_predictive):
        with pytest.raises(ValueError, match="overflows for 1 of 2 rows; the first is number 2"):
            method(far)


def test_a_huge_rate_is_drawn_at_its_size():
    draws = Poisson().draw(np.full(3, 100.0), np.ones(3), np.random.default_rng(0))
    np.testing.assert_allclose(draws, np.exp(100))
