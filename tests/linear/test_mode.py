import jax
import numpy as np
import numpyro
import pytest
import simulate
from numpyro.infer.util import log_density
from scipy import optimize

from mthol.inference.mode import find_mode
from mthol.linear.evidence import fit_evidence
from mthol.linear.mode import fit_mode
from mthol.linear.problem import Problem
from mthol.models import linear_model

pytestmark = pytest.mark.usefixtures("x64")


def rosenbrock():
    x = numpyro.sample("x", numpyro.distributions.Normal(0, 1e9).expand([2]).to_event(1))
    numpyro.factor("valley", -100 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2)


def test_the_optimiser_follows_a_curved_valley_and_says_when_it_stops_short():
    offsets = jax.tree_util.Partial(lambda z: {"x": z})
    arguments = rosenbrock, (), {"x": np.array([-1.2, 1.0])}, offsets, 2
    found = find_mode(*arguments, tolerance=1e-8, max_steps=1000)
    np.testing.assert_allclose(found.values["x"], 1, atol=1e-6)
    assert find_mode(*arguments, tolerance=1e-8, max_steps=5).gradient > 0.1


@pytest.mark.parametrize("binary", [False, True])
def test_scipy_cannot_improve_on_the_mode(binary):
    X, y = simulate.small()
    task, y = X.pop("task").to_numpy(), 1.0 * (y > 0) if binary else y
    problem = Problem(X.to_numpy(), task, y, np.ones(80), None, 4, np.ones(3, bool), binary)
    found = fit_mode(problem, fit_evidence(problem), 2.0, 5000)
    flat, unravel = jax.flatten_util.ravel_pytree(found.mode.values)
    args = problem.observations(), 4, found.prior
    loss = jax.jit(
        jax.value_and_grad(lambda v: -log_density(linear_model, args, {}, unravel(v))[0])
    )
    again = optimize.minimize(loss, flat + 0.005, jac=True, tol=1e-9)
    assert found.converged
    np.testing.assert_allclose(again.x, flat, atol=1e-4)
