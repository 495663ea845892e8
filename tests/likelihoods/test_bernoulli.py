import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from mthol.approximate.latent import Targets
from mthol.approximate.propagation import Sites
from mthol.likelihoods import Bernoulli
from mthol.likelihoods.mixtures import Latent

matching, ONE = jax.jit(Sites.matching), np.ones(1)


@given(st.floats(-8, 8), st.floats(0.01, 10), st.sampled_from([0.0, 1.0]))
def test_logistic_integrals_match_quadrature(mean, std, y):
    f = np.linspace(mean - 10 * std, mean + 10 * std, 20_001)
    tilted = stats.norm(mean, std).pdf(f) * special.expit((2 * y - 1) * f)
    mass, first, second = (integrate.trapezoid(tilted * f**k, f) for k in range(3))
    cavity = np.array([mean]), np.array([std**2])
    odds = Bernoulli().scores(Latent(*(x[None] for x in cavity), ONE[None]))
    assert (2 * y - 1) * odds[0] == pytest.approx(special.logit(mass), abs=2e-3)

    with jax.enable_x64(True):
        sites = jax.device_get(matching(Targets(Bernoulli(), np.array([y]), ONE, ONE), *cavity))
    variance = 1 / (std**-2 + sites.precision[0])
    assert variance == pytest.approx(second / mass - (first / mass) ** 2, 0.01)
    matched = variance * (mean / std**2 + sites.shift[0])
    assert matched == pytest.approx(first / mass, abs=0.005 * std)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_hopeless_row_keeps_a_finite_mass_that_pulls_it_back(dtype):
    mean, one = -np.geomspace(1, 1e4, 50, dtype=dtype), ONE.astype(dtype)
    with jax.enable_x64(True):
        mass, pull = jax.jvp(
            lambda f: Bernoulli().log_mass(one, f, one, one), (mean,), (0 * mean + 1,)
        )
    assert (np.diff(mass) < 0).all()
    assert (np.asarray(pull) > 0.1).all()
