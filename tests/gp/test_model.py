import jax
import numpy as np
import pytest
from dense_gp import case
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy.stats import multivariate_normal

from mthol import HighOrderMatrixT, kernels, solvers
from mthol.gp.model import GPRows, gp_model
from mthol.gp.prior import GPPrior, hyperparameters, terms_at
from mthol.inference.degree import degree_prior
from mthol.likelihoods import Gaussian

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.long
def test_the_triangular_form_has_the_prior_of_the_whole_matrix():
    prior = GPPrior(kernels.RBF(), 2, degree_prior(), integrate_means=True, triangular=True)
    mcmc = MCMC(
        NUTS(hyperparameters, dense_mass=True), num_warmup=500, num_samples=4000, progress_bar=False
    )
    mcmc.run(jax.random.key(0), prior, Gaussian())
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
    prior = GPPrior(
        kernels.RBF(np.ones(2)),
        3,
        mean=np.ones(3),
        mean_scale=np.full(3, 2.0),
        integrate_means=True,
    )
    latent = {
        "log_lengthscale": np.log(made.lengthscale),
        "log_shared_scale": np.zeros(1),
        "W_unit": np.random.default_rng(0).normal(size=(4, 3)),
        "log_size": 0.0,
        "log_noise": np.log(made.noise) / 2,
    }
    data = GPRows(made.X, made.task, made.y, 1.0 * copies)
    trace = log_density(gp_model, (data, prior, solvers.Cholesky()), {}, latent)[1]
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
    [term] = terms_at(GPPrior(kernels.RBF(), 2), sites | {"lengthscale": 1.0}, 1)
    assert term.B.tolist() == [[14, 3, 4], [3, 14, 4], [4, 4, 14]]
