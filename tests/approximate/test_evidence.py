"""Both models' approximate evidence and predictions on twelve rows, against quadrature.

The prior has one intercept for each of two tasks, so the exact posterior is a sum over Sobol's
points.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import CASES
from scipy import special, stats

from mthol import kernels, solvers
from mthol.approximate.latent import Targets
from mthol.arrays import joined
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import Related
from mthol.gp.distribution.latent import LatentProcess
from mthol.likelihoods.mixtures import Latent
from mthol.linear.gaussian.solve import Factors, Scales
from mthol.linear.problem import Problem
from mthol.linear.scales.targets import PropagatedTargets
from mthol.rows import Rows

pytestmark = pytest.mark.usefixtures("x64")
TASK = np.repeat([0, 1], 6)


def observed(case):
    rng = np.random.default_rng(3)
    return case.draw(0.7 * rng.normal(size=(2, *case.family.shape))[TASK], rng)


def exact(case, y, B):
    """The log evidence, and the chance of each row's target at a new row of its task."""
    width = max(case.family.shape, default=1)
    z = special.ndtri(stats.qmc.Sobol(2 * width, seed=0).random(2**16)).reshape(-1, 2, width)
    f = (np.linalg.cholesky(B) @ z)[:, TASK].reshape(len(z), -1, *case.family.shape)
    each = case.density(y, f, case.size)
    joint = each.prod(1)
    return np.log(joint.mean()), joint @ each / joint.sum()


def assert_predicts_as_quadrature(case, y, B, mean, variance):
    _, chances = exact(case, y, B)
    latent = Latent(np.asarray(mean)[None], np.asarray(variance)[None], np.full((1, 12), case.size))
    np.testing.assert_allclose(case.family.log_density(y, latent), np.log(chances), atol=0.05)


@pytest.mark.parametrize("name", CASES)
def test_the_linear_models_sites_match_quadrature(name):
    family, _, size = case = CASES[name]
    y = observed(case)
    rows = Rows.of(np.zeros((12, 0)), TASK, y, size=np.full(12, size))
    noise = np.full(2 * family.has_noise, size)
    scales = Scales(np.array([5.0]), [Factors(np.array([[0.6]]), np.ones(2))], noise)
    problem = Problem(rows, 2, family)
    targets = PropagatedTargets(problem, None)
    for _ in range(40):
        solutions = targets.condition([scales] * problem.num_functions)
        targets.advance()
    mean = joined([solved.hierarchy.means(rows) for solved in solutions])
    variance = joined([solved.hierarchy.row_variances(rows) for solved in solutions])
    assert_predicts_as_quadrature(case, y, 25 + 0.36 * np.eye(2), mean, variance)


@pytest.mark.parametrize(
    ("name", "method"),
    [(k, "laplace") for k in CASES]
    + [(k, "propagation") for k, case in CASES.items() if case.family.is_log_concave],
)
def test_the_gps_evidence_matches_quadrature_and_its_gradient_matches_differences(name, method):
    family, _, size = case = CASES[name]
    y, B = observed(case), np.array([[1.0, 0.5], [0.5, 1.0]])

    def value(change):
        """The changes are in the signal, the mean, the size, and the family's parameters."""
        term = Related(kernels.Constant(jnp.exp(change[0])), jnp.asarray(B))
        covariance = Covariance((term,), jnp.zeros((12, 1)), jnp.asarray(TASK), jnp.ones(2))
        loc = change[1] * jnp.cos(jnp.arange(12 * max(family.shape, default=1)))
        process = LatentProcess(
            solvers.Cholesky(), covariance, family.centered(loc.reshape(12, *family.shape))
        )
        moved = jax.tree.map(lambda x: x * jnp.exp(change[3]), family)
        sizes = jnp.full(12, size * jnp.exp(change[2] * family.has_noise))
        targets, dense = Targets(moved, y, jnp.ones(12), sizes), process.propagating()
        process = dense if method == "propagation" else process
        found, _ = process.log_evidence(targets, jnp.zeros((2, *process.loc.shape)))
        fixed = jax.lax.stop_gradient((process, targets))
        return found.value, (
            found.converged,
            dense.condition(*LatentProcess.as_regression(*fixed)[:2]),
        )

    both = jax.jit(jax.value_and_grad(value, has_aux=True))
    (found, (converged, marginals)), gradient = both(np.zeros(4))
    assert converged
    assert_predicts_as_quadrature(case, y, B, *marginals)
    error = float(found) - exact(case, y, B)[0]
    if family.shape:
        # The softmax's classes are approximated as independent, which makes its evidence too low.
        assert -0.4 < error < 0
    else:
        assert abs(error) < (0.06 if method == "laplace" else 0.02)
    rises = [both(h)[0][0] - both(-h)[0][0] for h in 0.02 * np.eye(4)]
    np.testing.assert_allclose(gradient, np.array(rises) / 0.04, rtol=0.02, atol=0.02)
