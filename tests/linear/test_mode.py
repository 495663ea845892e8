import jax
import numpy as np
import pytest
import scipy.linalg
import simulate
from numpyro.infer.util import log_density
from scipy import optimize

from mthol import HighOrderMatrixT
from mthol.likelihoods import Bernoulli, Gaussian
from mthol.linear.evidence import fit_evidence
from mthol.linear.fitting import default_prior
from mthol.linear.mode import ACCEPTED, centre_model, find_centre, unresolved_gram
from mthol.linear.model import gram_log_prob
from mthol.linear.problem import Problem
from mthol.models import GaussianStatistics

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("binary", [False, True])
def test_scipy_cannot_improve_on_the_mode(binary):
    X, y = simulate.small()
    task, y = X.pop("task").to_numpy(), 1.0 * (y > 0) if binary else y
    family = Bernoulli() if binary else Gaussian()
    problem = Problem(X.to_numpy(), task, y, np.ones(80), None, 4, np.ones(3, bool), family)
    evidence = fit_evidence(problem)
    found, prior = evidence.parts[0].solution, default_prior(evidence, evidence.parts[0], 2.0)
    mode = find_centre(found, prior, 5000).mode
    flat, unravel = jax.flatten_util.ravel_pytree(mode.values)
    prior = prior._replace(mu_scale=1.0, noise_level=1.0, noise_spread=None)
    data = GaussianStatistics(found.squares.root, np.zeros(4))
    args = data, prior, unresolved_gram(found.hierarchy)
    loss = jax.value_and_grad(lambda v: -log_density(centre_model, args, {}, unravel(v))[0])
    again = optimize.minimize(jax.jit(loss), flat + 0.005, jac=True, tol=1e-9)
    assert mode.gradient < ACCEPTED
    np.testing.assert_allclose(again.x, flat, atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 5), (5, 2)])
def test_the_gram_matrix_gives_the_priors_density(shape):
    W, prior = np.random.default_rng(0).normal(size=shape), HighOrderMatrixT(*shape, 2.5)
    assert gram_log_prob(prior, W) == pytest.approx(prior.log_prob(W))
    wide, added = W if shape[0] == 2 else W.T, np.array([[2.0, 1], [1, 3]])
    typical = np.zeros(shape)
    typical[:2, :2] = scipy.linalg.sqrtm(wide @ wide.T + added)
    assert gram_log_prob(prior, W, added) == pytest.approx(prior.log_prob(typical))
