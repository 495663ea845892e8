import jax
import numpy as np
import pytest
from dense_gp import case
from internals import related_terms
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy.stats import multivariate_normal

from mthol import HighOrderMatrixT, kernels, solvers
from mthol.gp.model.data import GPData
from mthol.gp.model.density import gp_model
from mthol.inference.degree import degree_prior
from mthol.likelihoods import Gaussian
from mthol.rows import Rows

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.long
def test_the_triangular_form_has_the_prior_of_the_whole_matrix():
    terms = related_terms(kernels.RBF(), 2).with_related(is_triangular=True)
    terms = terms._replace(degree=degree_prior())
    mcmc = MCMC(
        NUTS(terms.sample, dense_mass=True), num_warmup=500, num_samples=4000, progress_bar=False
    )
    mcmc.run(jax.random.key(0), Gaussian())
    draws = mcmc.get_samples()
    degree = np.random.default_rng(0).lognormal(np.log(2), 0.5, 20_000)
    direct = HighOrderMatrixT(3, 2, degree).sample(jax.random.key(1))

    def quartiles(W):
        return np.quantile(np.log(np.linalg.svd(W, compute_uv=False)), [0.25, 0.5, 0.75], axis=0)

    np.testing.assert_allclose(
        quartiles(draws["W"] / draws["scale"][:, None, None]), quartiles(direct), atol=0.06
    )
    for name, center, spread in (("degree", 2, 0.5), ("scale", 0.7, 1.5)):
        standard = np.log(draws[name] / center) / spread
        assert abs(standard.mean()) < 0.15
        assert abs(standard.std() - 1) < 0.1


def test_the_likelihood_counts_weights_as_copies_and_integrates_the_means():
    made, copies = case(n=12), np.arange(12) % 3 + 1
    terms = related_terms(kernels.RBF(np.ones(2)), 3, 2)
    terms = terms._replace(
        prior_mean=np.ones(3), means=terms.means._replace(spread=np.full(3, 2.0))
    )
    latent = {
        "log_lengthscale": np.log(made.lengthscale),
        "log_shared_scale": np.zeros(1),
        "W_unit": np.random.default_rng(0).normal(size=(4, 3)),
        "log_size": 0.0,
        "log_noise": np.log(made.noise) / 2,
    }
    data = GPData(
        Rows.of(made.X, made.task, made.y, weight=1.0 * copies), Gaussian(), 0.0, True, False
    )
    trace = log_density(gp_model, (data, terms, solvers.Cholesky()), {}, latent)[1]
    W, rows = (
        latent["W_unit"] / np.sqrt(np.mean(latent["W_unit"] ** 2)),
        np.arange(12).repeat(copies),
    )
    repeated = made._replace(
        X=made.X[rows], task=made.task[rows], B=1 + W.T @ W / 4, noise=made.noise + 1e-6
    )
    covariance = repeated.matrix + 4 * np.equal.outer(repeated.task, repeated.task)
    expected = multivariate_normal(np.ones(len(rows)), covariance).logpdf(made.y[rows])
    found = sum(float(trace[name]["fn"].log_factor) for name in ("y", "copies"))
    assert found == pytest.approx(expected, abs=1e-8)


def test_a_new_task_shares_only_the_common_part():
    sites = {
        "shared_scale": np.array(2.0),
        "W": np.array([[1.0, -1.0]]),
        "own_scale": 3.0,
        "mean": np.zeros(2),
    }
    [term] = (
        related_terms(kernels.RBF(), 2)
        ._replace(means=None)
        .covariances(sites | {"lengthscale": 1.0}, 1)
    )
    assert term.B.tolist() == [[14, 3, 4], [3, 14, 4], [4, 4, 14]]
