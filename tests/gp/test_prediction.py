import jax
import numpy as np
import pytest
from dense_gp import case, relative_error
from scipy.stats import norm

from mthol import MultiTaskGP, kernels
from mthol.gp.distribution.conditional import Conditional
from mthol.gp.solvers.gapped import Gapped
from mthol.preconditioners import PivotedCholesky
from mthol.solvers import PCG, Auto, Cholesky, Kronecker

pytestmark = pytest.mark.usefixtures("x64")
CASE = case("grid", 150, noise=0.01)
NEW = np.vstack([case(n=12, seed=1).X, CASE.X[:4]]), np.arange(16) % 3
WEAK = PCG(0, preconditioner=PivotedCholesky(24), num_probes=200)
each_solver = pytest.mark.parametrize(
    "solver", [Cholesky(), Kronecker(), WEAK], ids=lambda s: type(s).__name__
)


@each_solver
def test_moments_and_leave_one_out(solver):
    posterior, (mean, covariance) = CASE.gp(solver).condition(CASE.y), CASE.posterior(*NEW)
    found, exact = posterior.predict(*NEW), solver is not WEAK
    np.testing.assert_allclose(found[0], mean, atol=1e-5)
    np.testing.assert_allclose(found[1], np.diag(covariance), rtol=1e-8 if exact else 0.01)
    assert relative_error(posterior.covariance(*NEW), covariance) < 1e-5
    np.testing.assert_allclose(
        posterior.predict(NEW[0][::-1][:9], NEW[1][::-1][:9])[1], found[1][::-1][:9], 1e-9
    )

    refits = []
    for i in range(0, 150, 10):
        rest = CASE._replace(**{k: np.delete(getattr(CASE, k), i, 0) for k in ("X", "task", "y")})
        center, variance = rest.posterior(CASE.X[[i]], CASE.task[[i]])
        refits.append(norm.logpdf(CASE.y[i], center[0], np.sqrt(variance[0, 0] + CASE.noises[i])))
    np.testing.assert_allclose(
        posterior.leave_one_out()[::10], refits, atol=1e-8 if exact else 0.15
    )


@pytest.mark.parametrize("solver", [Cholesky(), PCG(0)], ids=["dense", "Matheron"])
def test_joint_draws_with_uncertain_means(solver):
    effects, gp = np.diag([2.0, 0.5, 1.0]), CASE.gp(solver)
    X, task = 2 * NEW[0][:4], NEW[1][:4]
    posterior = Conditional.of(gp.solver, gp.covariance, CASE.y, jax.numpy.asarray(effects))
    own, cross = (effects**2)[CASE.task], CASE.signal(None, (X, task))
    cross += own[:, task]
    weights = np.linalg.solve(CASE.matrix + own[:, CASE.task], cross)
    covariance = (
        CASE.signal((X, task), (X, task)) + (effects**2)[np.ix_(task, task)] - cross.T @ weights
    )
    np.testing.assert_allclose(posterior.predict(X, task)[1], np.diag(covariance), rtol=0.01)
    draws = posterior.sample(jax.random.key(0), X, task, 2000)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - weights.T @ CASE.y).T)
    np.testing.assert_allclose(white @ white.T / 2000, np.eye(4), atol=0.12)


def test_a_grid_with_gaps_is_predicted_exactly():
    made = case("gaps", 150, noise=0.01)
    covariance, inverse = made.gp().covariance, np.linalg.inv(made.matrix)
    posterior = Conditional.of(Gapped.of(covariance), covariance, made.y)
    (mean, variance), (center, spread) = posterior.predict(*NEW), made.posterior(*NEW)
    np.testing.assert_allclose(mean, center, atol=1e-8)
    np.testing.assert_allclose(variance, np.diag(spread), 1e-7)
    assert relative_error(posterior.covariance(*NEW), spread) < 1e-7
    np.testing.assert_allclose(posterior.left_out()[1], 1 / np.diag(inverse), 1e-7)


@pytest.mark.parametrize(
    ("share", "options", "expected"),
    [(0.9, {}, Gapped), (0.5, {}, Cholesky), (0.9, {"memory_budget": 1e6}, PCG)],
)
def test_only_the_gaps_are_factorised_where_they_are_few(share, options, expected):
    point, task = np.nonzero(np.random.default_rng(0).random((500, 10)) < share)
    gp = MultiTaskGP(kernels.RBF(), point[:, None], task, np.eye(10), 1, solver=PCG(0))
    assert type(Auto(0, **options).for_prediction(gp.covariance)) is expected


def test_variances_are_never_negative():
    made = CASE._replace(noise=np.full(3, 1e-13), lengthscale=np.full(2, 4.0))
    assert (made.gp().condition(made.y).predict(made.X[:16], made.task[:16])[1] >= 0).all()
