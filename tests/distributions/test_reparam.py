import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats

from mthol import HighOrderMatrixNormal, HighOrderMatrixT, reparameterize

pytestmark = pytest.mark.usefixtures("x64")
OMEGA = np.array([[1.0, 0.8], [0.8, 1.0]])


def hierarchical():
    degree = numpyro.sample("degree", dist.LogNormal(0.7, 0.3))
    scale = numpyro.sample("scale", dist.HalfNormal(2.0))
    numpyro.sample("W", HighOrderMatrixT(2, 4, degree, scale=scale, loc=1.0))


def assert_same_law(draws, model):
    direct = jax.jit(Predictive(model, num_samples=2000))(jax.random.key(1))
    for name, expected in direct.items():
        first = [np.reshape(x, (len(x), -1))[:, 0] for x in (draws[name], expected)]
        assert stats.ks_2samp(*first).pvalue > 0.001, name
    spreads = [np.linalg.cond(W - 1.0).ravel() for W in (draws["W"], direct["W"])]
    assert stats.ks_2samp(*spreads).pvalue > 0.001


@pytest.mark.long
def test_nuts_recovers_the_prior_through_the_new_coordinates():
    kernel = NUTS(reparameterize(hierarchical))
    mcmc = MCMC(kernel, num_warmup=300, num_samples=6000, thinning=4, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert "W_size" in mcmc.last_state.z
    assert_same_law(mcmc.get_samples(), hierarchical)


def test_a_plate_of_matrices_keeps_its_law():
    def model():
        with numpyro.plate("group", 3):
            scale = numpyro.sample("scale", dist.HalfNormal())
            numpyro.sample("W", HighOrderMatrixT(4, 2, 2.5, scale=scale, loc=1.0))

    draws = jax.jit(Predictive(reparameterize(model), num_samples=2000))(jax.random.key(0))
    assert draws["W"].shape == (2000, 3, 4, 2)
    assert_same_law(draws, model)


def test_degree_one_with_known_covariance_and_noise_gives_the_gaussian_posterior():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(4, 3)), rng.normal(size=(4, 2))

    def model():
        W = numpyro.sample("W", HighOrderMatrixNormal(3, 1.0, OMEGA))
        numpyro.sample("Y", dist.Normal(X @ W, 0.7), obs=Y)

    mcmc = MCMC(NUTS(reparameterize(model)), num_warmup=300, num_samples=6000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    design = np.kron(X, np.eye(2)) / 0.7
    covariance = np.linalg.inv(np.kron(np.eye(3), np.linalg.inv(OMEGA)) + design.T @ design)
    errors = np.reshape(mcmc.get_samples()["W"], (-1, 6)) - covariance @ design.T @ Y.ravel() / 0.7
    products = errors[:, :, None] * errors[:, None, :] - covariance
    for centered in (errors, products):
        ess = numpyro.diagnostics.effective_sample_size(np.asarray(centered)[None])
        assert (np.abs(centered.mean(0)) < 4 * centered.std(0) / np.sqrt(ess)).all()


def test_a_wrong_site_is_named():
    with pytest.raises(ValueError, match="no site named 'V'. Its sites: degree, scale, W"):
        numpyro.handlers.seed(reparameterize(hierarchical, "V"), 0)()
    with pytest.raises(TypeError, match="'degree' is a LogNormal"):
        numpyro.handlers.seed(reparameterize(hierarchical, "degree"), 0)()
