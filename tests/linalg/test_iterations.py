from functools import partial

import jax
import numpy as np
import pytest
import scipy.linalg
from dense_gp import relative_error
from hypothesis import given
from hypothesis import strategies as st

from mthol.linalg import Status, cg, matrix_function, solve_function, tiles
from mthol.linalg.cg import iterate
from mthol.linalg.lanczos import log_quadrature

pytestmark = pytest.mark.usefixtures("x64")
N = 60
solve = jax.jit(partial(cg, tolerance=1e-10))


def system(seed, condition=1e3, n=N):
    rng = np.random.default_rng(seed)
    Q = np.linalg.qr(rng.normal(size=(n, n)))[0]
    return (Q * np.geomspace(1, condition, n)) @ Q.T, rng.normal(size=(n, 3)), Q


@given(st.integers(0, 1000), st.floats(1, 1e4), st.integers(-200, 200))
def test_cg_solves_at_any_scale(seed, condition, exponent):
    A, b, _ = system(seed, condition)
    found = solve(A, b * 10.0**exponent)
    assert found.converged
    assert relative_error(found.x / 10.0**exponent, np.linalg.solve(A, b)) < 1e-6


def test_each_column_stops_on_its_own_residual():
    A, b, Q = system(0)
    b[:, 0], b[:, 1] = 0, Q[:, -1]
    found = solve(A, b)
    assert found.iterations[:2].tolist() == [0, 1]
    assert found.iterations[2] > 20
    assert not found.x[:, 0].any()
    true = np.linalg.norm(b - A @ found.x, axis=0)[2] / np.linalg.norm(b[:, 2])
    assert found.residual[2] == pytest.approx(float(true), rel=0.01)


def test_a_perfect_preconditioner_takes_one_step():
    A, b, _ = system(0)
    assert cg(lambda v: A @ v, b[:, 0], lambda v: np.linalg.inv(A) @ v).iterations == 1


def test_failures_have_a_status():
    A, b, _ = system(0)
    assert (cg(A, b, max_iterations=3).status == Status.OUT_OF_ITERATIONS).all()
    assert (solve(-A, b).status == Status.BREAKDOWN).all()
    assert solve(A, b * [1, np.nan, 1]).status.tolist() == [0, Status.BREAKDOWN, 0]
    single = cg(
        *(x.astype(np.float32) for x in system(0, 1e5)[:2]), tolerance=1e-7, max_iterations=5000
    )
    assert (single.status == Status.INACCURATE).all()


def test_the_quadrature_is_the_log_of_the_matrix():
    A, b, _ = system(1, 1e5)
    b /= np.linalg.norm(b, axis=0)
    run = iterate(lambda v: A @ v, b, lambda v: v, lambda r, _: abs(r).max(0), 1e-9, 2000)
    np.testing.assert_allclose(log_quadrature(run), np.diag(b.T @ scipy.linalg.logm(A) @ b), 1e-7)


@pytest.mark.parametrize(
    ("method", "f", "dense"),
    [
        (matrix_function, "sqrt", np.sqrt),
        (matrix_function, "inverse_sqrt", lambda x: x**-0.5),
        (matrix_function, "log", np.log),
        (solve_function, lambda x: 1 + x**0.3, lambda x: 1 / (1 + x**0.3)),
    ],
)
def test_matrix_functions_meet_their_tolerance(method, f, dense):
    A, v, Q = system(2, 1e3, n=300)
    v[:, 0], v[:, 1] = 0, Q[:, 7]
    values, vectors = np.linalg.eigh(A)
    expected = (vectors * dense(values)) @ vectors.T @ v
    apply = jax.jit(lambda tolerance: method(A, v, f, tolerance=tolerance))
    loose, tight = apply(1e-3), apply(1e-8)
    assert loose.iterations[2] < tight.iterations[2]
    for found, tolerance in ((loose, 1e-3), (tight, 1e-8)):
        assert found.converged
        assert not found.x[:, 0].any()
        assert max(relative_error(found.x[:, j], expected[:, j]) for j in (1, 2)) < tolerance


def test_a_matrix_function_that_runs_out_of_steps_says_so():
    A, v, _ = system(0)
    assert matrix_function(A, v[:, 0], "log", max_iterations=8).status == Status.OUT_OF_ITERATIONS


def test_tiles_give_the_whole_product():
    rng, n = np.random.default_rng(0), 2 * tiles.TILE + 5
    X, u, v = rng.normal(size=(3, n, 2))

    def entries(a, b):
        return (a @ b.T) ** 2

    A = entries(X, X)
    assert relative_error(tiles.symmetric_product(entries, X, v), A @ v) < 1e-12
    assert relative_error(tiles.product(entries, X[:9], X, v), A[:9] @ v) < 1e-12
    assert relative_error(tiles.stored(entries, X, 1)(v), A @ v) < 1e-12
    assert relative_error(tiles.bilinear(entries, X, u, v), np.vdot(u, A @ v)) < 1e-12
