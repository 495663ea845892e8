import jax
import numpy as np
import pytest
import simulate
from numpyro.infer.util import log_density
from scipy import optimize

from mthol.likelihoods import Bernoulli, Gaussian
from mthol.linear.evidence import fit_evidence
from mthol.linear.mode import fit_mode
from mthol.linear.problem import Problem
from mthol.models import linear_model

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("binary", [False, True])
def test_scipy_cannot_improve_on_the_mode(binary):
    X, y = simulate.small()
    task, y = X.pop("task").to_numpy(), 1.0 * (y > 0) if binary else y
    family = Bernoulli() if binary else Gaussian()
    problem = Problem(X.to_numpy(), task, y, np.ones(80), None, 4, np.ones(3, bool), family)
    found = fit_mode(problem, fit_evidence(problem).parts[0], 2.0, 5000)
    flat, unravel = jax.flatten_util.ravel_pytree(found.mode.values)
    args = problem.observations(), 4, found.prior
    loss = jax.jit(
        jax.value_and_grad(lambda v: -log_density(linear_model, args, {}, unravel(v))[0])
    )
    again = optimize.minimize(loss, flat + 0.005, jac=True, tol=1e-9)
    assert found.converged
    np.testing.assert_allclose(again.x, flat, atol=1e-4)
