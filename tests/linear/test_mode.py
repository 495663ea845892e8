import jax
import numpy as np
import pytest
import scipy.linalg
import simulate
from internals import shrinking_preset
from numpyro.infer.util import log_density
from scipy import optimize

from mthol import HighOrderMatrixT
from mthol.likelihoods import Bernoulli, Gaussian
from mthol.linear.map.centre import ACCEPTED_GRADIENT, centre_model, find_centre, unresolved_gram
from mthol.linear.model import gram_log_prob
from mthol.linear.problem import Problem
from mthol.linear.scales.evidence import fit_scales
from mthol.linear.training import high_order_prior
from mthol.models import GaussianStatistics
from mthol.rows import Rows

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("binary", [False, True])
def test_scipy_cannot_improve_on_the_mode(binary):
    X, y = simulate.small()
    task, y = X.pop("task").to_numpy(), 1.0 * (y > 0) if binary else y
    family = Bernoulli() if binary else Gaussian()
    problem = Problem(Rows.of(X.to_numpy(), task, y), 4, family)
    scales = fit_scales(problem, shrinking_preset([True] * 3))
    [function] = scales.functions
    found, prior = function.solved, high_order_prior(scales, function, 2.0)
    _, mode = find_centre(found, prior, 5000)
    flat, unravel = jax.flatten_util.ravel_pytree(mode.values)
    prior = prior._replace(mu_scale=1.0, noise_level=1.0, noise_spread=None)
    data = GaussianStatistics(found.squares.root, np.zeros(4))
    args = data, prior, unresolved_gram(found.hierarchy)
    loss = jax.value_and_grad(lambda v: -log_density(centre_model, args, {}, unravel(v))[0])
    again = optimize.minimize(jax.jit(loss), flat + 0.005, jac=True, tol=1e-9)
    assert mode.gradient < ACCEPTED_GRADIENT
    np.testing.assert_allclose(again.x, flat, atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 5), (5, 2)])
def test_the_gram_matrix_gives_the_priors_density(shape):
    W, prior = np.random.default_rng(0).normal(size=shape), HighOrderMatrixT(*shape, 2.5)
    assert gram_log_prob(prior, W) == pytest.approx(prior.log_prob(W))
    wide, added = W if shape[0] == 2 else W.T, np.array([[2.0, 1], [1, 3]])
    typical = np.zeros(shape)
    typical[:2, :2] = scipy.linalg.sqrtm(wide @ wide.T + added)
    assert gram_log_prob(prior, W, added) == pytest.approx(prior.log_prob(typical))
