import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import special, stats

from mthol.likelihoods import Bernoulli, Gaussian
from mthol.linear.observations import FamilyRows
from mthol.models import GaussianStatistics, LinearPrior, linear_model
from mthol.rows import Rows

rng = np.random.default_rng(0)
X, TASK = rng.normal(size=(30, 2)), np.r_[np.zeros(20, int), np.ones(9, int), 2]
Y, WEIGHT, NOISE = rng.normal(size=30), rng.integers(0, 3, 30) * 1.0, np.array([0.3, 1.0, 2.0])
SITES = {"mu": rng.normal(size=2), "W": rng.normal(size=(3, 3)), "grand_intercept": 0.4}
MEAN = (X * (SITES["mu"] + SITES["W"][:2].T)[TASK]).sum(1) + 0.4 + SITES["W"][2, TASK]


def log_likelihood(data):
    model = handlers.block(handlers.substitute(linear_model, SITES), expose=["y"])
    return log_density(model, (data, 3, LinearPrior(noise_level=NOISE)), {}, {})[0]


def family_rows(family, y, **fields):
    return FamilyRows(Rows.of(X, TASK, y, **fields), family, 0.0)


def test_rows_and_statistics_give_scipys_likelihood(x64):
    expected = WEIGHT @ stats.norm(MEAN, NOISE[TASK]).logpdf(Y)
    assert log_likelihood(family_rows(Gaussian(), Y, weight=WEIGHT)) == pytest.approx(expected)
    statistics = GaussianStatistics.from_rows(X, TASK, Y, 3, WEIGHT)
    assert log_likelihood(statistics) == pytest.approx(expected)


def test_known_variances_add_to_the_noise(x64):
    expected = stats.norm(MEAN, np.sqrt(NOISE[TASK] ** 2 + WEIGHT)).logpdf(Y).sum()
    data = family_rows(Gaussian(), Y, known_variance=WEIGHT)
    assert log_likelihood(data) == pytest.approx(expected)


def test_the_bernoulli_likelihood_is_logistic(x64):
    expected = WEIGHT @ stats.bernoulli(special.expit(MEAN)).logpmf(Y > 0)
    data = family_rows(Bernoulli(), 1.0 * (Y > 0), weight=WEIGHT)
    assert log_likelihood(data) == pytest.approx(expected)


def test_bad_rows_are_refused():
    with pytest.raises(ValueError, match="integers from 0 to 2"):
        GaussianStatistics.from_rows(X, TASK + 1, Y, 3)
    with pytest.raises(ValueError, match="NaN or infinity.* in task 1"):
        GaussianStatistics.from_rows(X, TASK, np.where(TASK == 1, np.nan, Y), 3)


def test_a_distribution_in_the_prior_becomes_a_site():
    def sites(prior):
        data = GaussianStatistics.from_rows(X, TASK, Y, 3)
        return set(handlers.trace(handlers.seed(linear_model, 0)).get_trace(data, 3, prior))

    learned = LinearPrior(degree=dist.LogNormal(), noise_spread=dist.HalfNormal())
    assert sites(learned) - sites(None) == {"degree", "noise_spread", "log_noise"}


@given(st.lists(st.integers(0, 400), min_size=1, max_size=5).filter(any), st.integers(0, 99))
def test_statistics_keep_the_cross_products_in_a_size_free_of_the_rows(sizes, seed):
    task = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.random.default_rng(seed).normal(size=(len(task), 4))
    rows[:, 2] = 1
    statistics = GaussianStatistics.from_rows(rows[:, :2], task, rows[:, 3], len(sizes))
    assert statistics.root.shape[1] <= 4
    for i, root in enumerate(statistics.root):
        np.testing.assert_allclose(root.T @ root, rows[task == i].T @ rows[task == i], atol=1e-9)
