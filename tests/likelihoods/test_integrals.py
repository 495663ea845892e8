"""Each family's integrals over a normal latent value, against a dense grid and SciPy."""

import jax
import numpy as np
import pytest
from families import CASES
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from mthol.approximate.latent import Targets
from mthol.approximate.propagation import Sites
from mthol.likelihoods import Classes, Poisson, StudentT
from mthol.likelihoods.mixtures import Latent

pytestmark = pytest.mark.usefixtures("x64")
SCALAR = [name for name, case in CASES.items() if not case.family.shape]
NUMBERS = [name for name, case in CASES.items() if not isinstance(case.family, Classes)]
Z = np.linspace(-9, 9, 20_001)
WEIGHTS = special.softmax(-(Z**2) / 2)
TAILS = np.array([0.05, 0.95])


def latent(mean, std, size):
    return Latent(*(np.full((1, 1), x, float) for x in (mean, std**2, size)))


@jax.jit
def tilted(targets, mean, variance):
    return targets.log_mass(mean, variance), Sites.matching(targets, mean, variance)


@pytest.mark.parametrize("name", SCALAR)
@given(mean=st.floats(-3, 3), std=st.floats(0.01, 3), seed=st.integers(0, 99))
def test_the_tilted_moments_match_quadrature(name, mean, std, seed):
    family, density, size = case = CASES[name]
    y, f = (
        case.draw(np.array([mean + std]).clip(max=3), np.random.default_rng(seed)),
        mean + std * Z,
    )
    each = WEIGHTS * density(y, f, size)
    first = each @ f / each.sum()
    second = each @ (f - first) ** 2 / each.sum()
    targets = Targets(family, y, np.ones(1), np.full(1, size))
    log_mass, sites = tilted(targets, np.full(1, mean), np.full(1, std**2))
    variance = 1 / (std**-2 + sites.precision[0])
    assert float(log_mass[0]) == pytest.approx(np.log(each.sum()), abs=2e-3)
    # A site never has a negative precision.
    assert variance == pytest.approx(min(second, std**2), 0.01)
    assert variance * (mean / std**2 + sites.shift[0]) == pytest.approx(first, abs=0.005 * std)


@pytest.mark.parametrize(
    ("family", "log_density", "y", "std"),
    [
        (Poisson(), lambda y, f: stats.poisson.logpmf(y, np.exp(f)), 1e6, 3.0),
        (Poisson(), lambda y, f: stats.poisson.logpmf(y, np.exp(f)), 5000.0, 0.1),
        (Poisson(), lambda y, f: stats.poisson.logpmf(y, np.exp(f)), 0.0, 6.0),
        (StudentT(4.0), lambda y, f: stats.t.logpdf(y - f, 4), 1e9, 3.0),
        (StudentT(4.0), lambda y, f: stats.t.logpdf(y - f, 4), 120.0, 30.0),
    ],
)
def test_a_sharp_or_distant_likelihood_is_still_integrated(family, log_density, y, std):
    f, step = np.linspace(-20 - 6 * std, 20 + 6 * std, 400_001, retstep=True)
    expected = special.logsumexp(log_density(y, f) + stats.norm.logpdf(f, 0, std), b=step)
    assert family.log_density(np.array([y]), latent(0, std, 1)) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("name", NUMBERS)
@given(mean=st.floats(-2, 1), std=st.floats(0, 0.6))
def test_the_predictive_matches_quadrature(name, mean, std):
    family, density, size = CASES[name]
    f, weights = mean + std * Z[::100], 100 * WEIGHTS[::100]
    found = family.moments(latent(mean, std, size))[:, 0]
    ends = family.quantiles(latent(mean, std, size), TAILS)[:, 0]
    if family.has_noise:
        expected = [mean, std**2 + 2 * size**2]
        for end, tail in zip(ends, TAILS, strict=True):
            excess = lambda y: weights @ stats.t.cdf(y, 4, f, size) - tail  # noqa: B023, E731
            assert end == pytest.approx(optimize.brentq(excess, -20, 20), abs=1e-3)
    else:
        y = np.arange(1500)
        mass = density(y[:, None], f, size) @ weights
        expected = [mass @ y, mass @ (y - mass @ y) ** 2]
        below, slack = np.append(0, mass.cumsum()), 0.012 if name == "own" else 1e-4
        assert (below[ends.astype(int)] < TAILS + slack).all()
        assert (below[ends.astype(int) + 1] > TAILS - slack).all()
    np.testing.assert_allclose([found[0], found[1] + found[2]], expected, 1e-3, 1e-9)


@pytest.mark.parametrize("name", [name for name in CASES if name not in NUMBERS])
def test_class_probabilities_match_monte_carlo(name):
    family, density, size = CASES[name]
    rng = np.random.default_rng(0)
    mean, std = rng.normal(size=family.shape), rng.uniform(0.5, 2, family.shape)
    f = rng.normal(mean, std, (400_000, *family.shape))
    each = np.column_stack([density(k, f, size) for k in range(family.count)])
    given = Latent(mean[None, None], std[None, None] ** 2, np.ones((1, 1)))
    found = family.probabilities(family.scores(given))[0]
    np.testing.assert_allclose(found, each.mean(0), atol=5e-3)
    ends = family.mean_quantiles(given, TAILS).reshape(2, -1)
    np.testing.assert_allclose(ends, np.quantile(each, TAILS, 0)[:, -ends.shape[1] :], atol=0.01)


@pytest.mark.parametrize("name", CASES)
def test_draws_have_the_familys_distribution(name):
    family, _, size = case = CASES[name]
    rng = np.random.default_rng(0)
    f = np.broadcast_to(rng.normal(size=family.shape), (4000, 1, *family.shape))
    ours = family.draw(f, np.full((4000, 1), size), rng)
    assert stats.ks_2samp(ours.ravel(), case.draw(f, rng).ravel(), method="asymp").pvalue > 1e-3
