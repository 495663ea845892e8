import arviz as az
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from mthol.inference.diagnostics import Diagnostics, r_hat_and_ess
from mthol.likelihoods.mixtures import mixture_quantile


def chains(correlation, seed=0):
    noise = np.random.default_rng(seed).standard_t(3, size=(4, 1000))
    return signal.lfilter([1], [1, -correlation], noise)


@given(st.floats(0, 0.9), st.integers(0, 99), st.booleans())
def test_r_hat_and_ess_are_arvizs(correlation, seed, ties):
    draws = chains(correlation, seed).round(0 if ties else 12)
    r_hat, ess = r_hat_and_ess(draws[..., None])
    assert r_hat[0] == pytest.approx(float(az.rhat(draws)), abs=1e-6)
    assert ess[0] == pytest.approx(float(az.ess(draws)), rel=0.1)


@pytest.mark.parametrize(
    ("draws", "divergent", "expected"),
    [
        (chains(0), 3, ["3 of 4,000 draws diverged", "target_accept=0.98"]),
        (chains(0.99), 0, ["bulk ESS is", "for x", "num_samples="]),
        (chains(0) * [[1], [1], [1], [4]], 0, ["R-hat is", "for x", "num_samples=2000"]),
        (np.arange(4.0)[:, None] * np.ones(1000), 0, ["R-hat is"]),
    ],
)
def test_each_fault_gets_its_remedy(draws, divergent, expected):
    diverging = (np.arange(4000) < divergent).reshape(4, 1000)
    message = Diagnostics.of({"fine": chains(0, 1), "x": draws}, diverging).trouble(0.9, "ask")
    assert all(part in message for part in expected)


def test_good_chains_and_constants_raise_no_alarm():
    quantities = {"x": chains(0.3), "constant": np.ones((4, 1000))}
    assert Diagnostics.of(quantities, np.zeros((4, 1000))).trouble(0.9, "ask") is None


@given(st.integers(0, 99), st.floats(0.001, 0.999))
def test_a_mixture_quantile_inverts_the_distribution_function(seed, probability):
    rng = np.random.default_rng(seed)
    means, scales = 3 * rng.normal(size=(5, 4)), rng.uniform(0.2, 2, size=(5, 4))
    quantile = mixture_quantile(means, scales, probability)
    np.testing.assert_allclose(
        stats.norm.cdf(quantile, means, scales).mean(0), probability, atol=1e-6
    )
