"""Sums of terms under each solver, against NumPy."""

import jax
import numpy as np
import pytest
from dense_gp import relative_error
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import ExpSineSquared, Matern

import mthol
from mthol import kernels, preconditioners, solvers
from mthol.gp.covariance import splitting
from mthol.gp.preconditioners.summed import packed
from mthol.linalg import tiles

pytestmark = pytest.mark.usefixtures("x64")
M, LEVELS, rng = 9, 70, np.random.default_rng(0)
SIZES = [45, 30, 9, 9, 7, 5, 3, 1, 1]
TASK = rng.permutation(np.repeat(np.arange(M), SIZES))
N = len(TASK)
# Uneven times with ties, a further input, and a grouping.
X = np.c_[rng.uniform(0, 5, N).round(1), rng.normal(size=N), rng.integers(LEVELS, size=N)]
NEW = np.c_[rng.uniform(-1, 6, 6), rng.normal(size=6), [0, 1, 2, -1, -1, 5]], np.arange(6) % 4 * 2
Y, OWN, ROOT = rng.normal(size=N), rng.uniform(0.2, 1, M), rng.normal(size=(M, M)) / 3
THETA = np.array([0.8, 1.5, 2.0, 0.4, 0.6, 0.1])


def expected_covariance(theta, smooth, a=(X, TASK), b=(X, TASK)):
    (x, s), (z, t) = a, b
    times, same = (x[:, :1], z[:, :1]), s[:, None] == t
    K = same * OWN[s, None] * theta[3] * Matern(theta[0], nu=1.5)(*times)
    K += (np.outer(x[:, 1], z[:, 1]) / theta[2] ** 2 + 1) * 0.5
    K += theta[4] * (x[:, 2, None] == z[:, 2])
    if smooth:
        K += (ROOT @ ROOT.T)[np.ix_(s, t)] * Matern(theta[1], nu=0.5)(*times)
        K += 0.3 * Matern(theta[1], nu=2.5)(*times)
    return K


def expected_density(theta, smooth):
    return multivariate_normal(
        cov=expected_covariance(theta, smooth) + theta[5] * np.eye(N)
    ).logpdf(Y)


def model(theta, smooth, solver):
    each = [
        (kernels.Matern32(theta[0]).on([0]), theta[3] * OWN),
        (kernels.Linear(theta[2]).on([1]) + 1.0, 0.5),
        (kernels.Same(2, LEVELS), theta[4]),
    ]
    if smooth:
        each += [(kernels.Matern12(theta[1]).on([0]), ROOT @ ROOT.T)]
        each += [(kernels.Matern52(theta[1]).on([0]), 0.3)]
    chosen, B = zip(*each, strict=True)
    return mthol.MultiTaskGP(chosen, X, TASK, B, theta[5], solver=solver)


def value_and_gradient(smooth, solver):
    def value(theta):
        found = model(theta, smooth, solver).estimate(Y)
        return found.value, found

    (_, found), gradient = jax.jit(jax.value_and_grad(value, has_aux=True))(THETA)
    return found, gradient


def differences(smooth):
    pairs = ((THETA + h, THETA - h) for h in 1e-5 * np.eye(len(THETA)))
    return [(expected_density(a, smooth) - expected_density(b, smooth)) / 2e-5 for a, b in pairs]


CASES = {
    "Cholesky": (True, solvers.Cholesky(), 1e-7),
    "StateSpace": (True, solvers.StateSpace(), 1e-7),
    "Blocks": (False, solvers.Blocks(), 1e-7),
    "PCG": (True, solvers.PCG(0, preconditioner=preconditioners.PivotedCholesky(60)), 0.02),
}


@pytest.mark.parametrize(("smooth", "solver", "tolerance"), CASES.values(), ids=CASES)
def test_the_value_the_gradient_and_the_predictions_are_the_dense_ones(smooth, solver, tolerance):
    found, gradient = value_and_gradient(smooth, solver)
    error = float(found.value) - expected_density(THETA, smooth)
    assert abs(error) < 4 * found.standard_error + 1e-8 < 2
    assert relative_error(gradient, differences(smooth)) < tolerance

    A = expected_covariance(THETA, smooth) + THETA[5] * np.eye(N)
    cross = expected_covariance(THETA, smooth, b=NEW)
    weights = np.linalg.solve(A, cross)
    left = expected_covariance(THETA, smooth, NEW, NEW) - cross.T @ weights
    posterior = model(THETA, smooth, solver).condition(Y)
    mean, variance = posterior.predict(*NEW)
    np.testing.assert_allclose(mean, weights.T @ Y, atol=tolerance / 10)
    np.testing.assert_allclose(variance, np.diag(left), rtol=tolerance)
    assert relative_error(1 / posterior.left_out()[1], np.diag(np.linalg.inv(A))) < 3 * tolerance


@pytest.mark.parametrize("name", ["StateSpace", "Blocks"])
def test_a_structured_solvers_draws_and_products(name):
    smooth, solver, _ = CASES[name]
    gp, K = model(THETA, smooth, solver), expected_covariance(THETA, smooth)
    product = jax.jit(type(solver).signal)(gp.solver, gp.covariance, X)
    np.testing.assert_allclose(product, K @ X, rtol=1e-8, atol=1e-8)
    draws = gp.sample(jax.random.key(0), (4000,))
    white = np.linalg.solve(np.linalg.cholesky(K + THETA[5] * np.eye(N)), draws.T)
    np.testing.assert_allclose(white @ white.T / 4000, np.eye(N), atol=0.08)


def test_block_diagonal_and_low_rank_terms_precondition_exactly():
    kept = TASK > 1
    chosen = [kernels.Matern32(1.0).on([0]), kernels.Linear().on([1]), kernels.Same(2, LEVELS)]
    gp = mthol.MultiTaskGP(
        chosen, X[kept], TASK[kept], [OWN, 1.0, 1.0], 0.01, solver=solvers.PCG(0)
    )
    found = gp.estimate(Y[kept])
    assert found.iterations == 1
    assert found.standard_error < 1e-8


@given(st.lists(st.integers(0, 5), min_size=24, max_size=24))
def test_packing_places_each_row_once_and_divides_no_small_task(task):
    task, blocks = np.array(task), np.asarray(jax.jit(packed, static_argnums=1)(np.array(task), 5))
    assert sorted(blocks[blocks < 24]) == list(range(24))
    for t in np.flatnonzero(np.bincount(task) <= 5):
        assert np.isin(blocks, np.flatnonzero(task == t)).any(1).sum() <= 1


def test_auto_takes_the_structure_that_it_finds():
    x, task, auto = rng.uniform(0, 50, (3600, 1)), np.arange(3600), solvers.Auto(0)

    def chosen(kernel, m, B):
        return type(mthol.MultiTaskGP(kernel, x, task % m, B, 0.1, solver=auto).solver)

    assert chosen(kernels.Matern32(), 3, np.eye(3)) is solvers.StateSpace
    assert chosen([kernels.RBF(), kernels.Linear()], 300, [np.ones(300), 1.0]) is solvers.Blocks
    assert chosen([kernels.RBF(), kernels.RBF()], 300, [np.ones(300), 1.0]) is solvers.PCG


def test_the_periodic_kernel_is_scikit_learns():
    x = X[:, :1]
    np.testing.assert_allclose(
        kernels.Periodic(1.3, 0.7)(x, x), ExpSineSquared(0.7, 1.3)(x), atol=1e-12
    )


def test_a_drift_is_an_integrated_random_walk():
    t = np.linspace(0, 2, 401)
    walk = np.minimum.outer(t[1:], t[1:]) - 0.0025
    integrated = np.cumsum(np.cumsum(walk, 0), 1)[39::40, 39::40] * 0.005**2
    x = 1 + t[40::40, None]
    np.testing.assert_allclose(kernels.Drift(1.0)(x, x), integrated, atol=1e-3)
    gp = [
        mthol.MultiTaskGP(kernels.Drift(1.5), X[:, :1], 0 * TASK, [[1.0]], 0.1, solver=s)
        for s in (None, solvers.StateSpace())
    ]
    assert gp[0].log_prob(Y) == pytest.approx(float(gp[1].log_prob(Y)), abs=1e-8)


@pytest.mark.parametrize(
    ("kernel", "B", "solver", "message"),
    [
        ([kernels.RBF()] * 2, [OWN], None, "a list as long"),
        ([kernels.RBF()], [1.0], None, "how many tasks"),
        ([kernels.RBF()] * 2, [OWN, np.eye(2)], None, "9 by 9"),
        ([kernels.Same(2, 5)], [OWN], None, "from 0 to levels - 1"),
        ([kernels.Same(0, 5).on([2])], [OWN], None, "Column 2 of X must count from 0"),
        ([kernels.RBF()] * 2, [OWN, 1.0], solvers.Blocks(), "few features"),
        (
            [kernels.Matern12().on([j]) for j in (0, 1)],
            [OWN, 1.0],
            solvers.StateSpace(),
            "same one",
        ),
        ([kernels.RBF()] * 2, [OWN, 1.0], solvers.Kronecker(), "one term"),
    ],
)
def test_what_cannot_be_a_sum_is_refused(kernel, B, solver, message):
    with pytest.raises(ValueError, match=message):
        mthol.MultiTaskGP(kernel, X, TASK, B, 0.1, solver=solver)


def test_a_matrix_built_in_tiles_or_batches_has_the_right_gradient(monkeypatch):
    rng = np.random.default_rng(0)
    X, task, y = rng.normal(size=(70, 2)), np.arange(70) % 7, rng.normal(size=70)

    def value_and_slope(solver):
        def density(length):
            gp = mthol.MultiTaskGP(
                [kernels.Matern32(length)], X, task, [np.ones(7)], 0.1, solver=solver
            )
            return gp.log_prob(y)

        return jax.jit(jax.value_and_grad(density))(1.3)

    def by_scipy(length):
        K = Matern(length, nu=1.5)(X) * np.equal.outer(task, task)
        return multivariate_normal.logpdf(y, cov=K + 0.1 * np.eye(70))

    monkeypatch.setattr(tiles, "_SMALL_TILE", 20)
    monkeypatch.setattr(splitting, "_MANY_ENTRIES", 0)
    monkeypatch.setattr(splitting, "_BATCH_ENTRIES", 300)
    expected = by_scipy(1.3), (by_scipy(1.30001) - by_scipy(1.29999)) / 2e-5
    for solver in (solvers.Cholesky(), solvers.Blocks()):
        np.testing.assert_allclose(value_and_slope(solver), expected, rtol=1e-6)
