import jax
import numpy as np
import pytest
from dense_gp import case, relative_error
from scipy.interpolate import RegularGridInterpolator

from mthol import preconditioners as P
from mthol.gp.covariance.operator import Operator, lay_out
from mthol.gp.preconditioners.pivoted import Pivoted
from mthol.gp.preconditioners.vecchia import SparseInverse, find_neighbors
from mthol.kernels import Matern32
from mthol.solvers import PCG

pytestmark = pytest.mark.usefixtures("x64")
CASE, KEY, RANK = case(n=50), jax.random.key(0), 12
K, D = CASE.signal(), np.diag(CASE.noises)


def nystrom():
    U = np.asarray(jax.random.permutation(KEY, 50)[:RANK])
    return K[:, U] @ np.linalg.solve(K[np.ix_(U, U)], K[U])


def in_blocks(matrix):
    block = np.argsort(np.argsort(CASE.task, kind="stable")) // RANK
    return matrix * (block[:, None] == block)


def spectral():
    waves = np.asarray(jax.random.normal(jax.random.split(KEY)[0], (2, 2))) / CASE.lengthscale
    return (
        np.cos((CASE.X[:, None] - CASE.X) @ waves.T).mean(-1) * CASE.B[np.ix_(CASE.task, CASE.task)]
    )


def partial_svd():
    values, vectors = np.linalg.eigh(K)
    return (vectors * values)[:, -RANK:] @ vectors[:, -RANK:].T


def ski(size=5):
    axes = [np.linspace(x.min(), x.max(), size) for x in CASE.X.T]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2), np.zeros(size**2, int)
    W = RegularGridInterpolator(axes, np.eye(size**2).reshape(size, size, -1))(CASE.X)
    between = CASE._replace(B=np.eye(1)).signal(nodes, nodes)
    return W @ between @ W.T * CASE.B[np.ix_(CASE.task, CASE.task)]


FORMULAS = {
    P.Nystrom(RANK): nystrom,
    P.FITC(RANK): lambda: nystrom() + np.diag(np.diag(K - nystrom())),
    P.PITC(RANK): lambda: nystrom() + in_blocks(K - nystrom()),
    P.Spectral(RANK): spectral,
    P.PartialSVD(RANK): partial_svd,
    P.BlockJacobi(RANK): lambda: in_blocks(K),
    P.SKI(5, tolerance=1e-10): ski,
    P.SKI(2, tolerance=1e-10): lambda: ski(2),
    P.Regularization(3.0, tolerance=1e-10): lambda: K + 3 * D,
}


def name(preconditioner):
    return type(preconditioner).__name__


@pytest.mark.parametrize("preconditioner", FORMULAS, ids=name)
def test_each_equals_its_dense_formula(preconditioner):
    @jax.jit
    def inverse_and_log_det(covariance):
        if solve := preconditioner.inner_solve(covariance, lambda v: (K + D) @ v):
            return solve(np.eye(50)), None
        built = preconditioner.build(covariance, lambda v: (K + D) @ v, KEY)
        return built.solve(jax.numpy.eye(50)), built.log_det

    inverse, log_det = inverse_and_log_det(CASE.gp().covariance)
    expected, slack = (
        FORMULAS[preconditioner]() + D,
        1e-3 if name(preconditioner) == "PartialSVD" else 1e-7,
    )
    assert relative_error(inverse, np.linalg.inv(expected)) < slack
    assert (log_det is not None) == preconditioner.gives_log_determinant
    assert log_det is None or abs(log_det - np.linalg.slogdet(expected)[1]) < slack


@pytest.mark.parametrize(
    "preconditioner",
    [P.Identity(), *list(FORMULAS)[:6], P.SKI(), P.Regularization(), P.Nystrom(1000), P.Vecchia(5)],
    ids=name,
)
def test_pcg_with_each_reaches_choleskys_answer(preconditioner):
    made = case("gaps", 90)
    solved = made.gp(PCG(0, preconditioner=preconditioner, tolerance=1e-8)).solve(made.y)
    assert solved.converged
    assert relative_error(solved.x, np.linalg.solve(made.matrix, made.y)) < 1e-7


@pytest.mark.parametrize(
    "preconditioner", [P.PITC(RANK), P.Regularization(), P.Vecchia(2)], ids=name
)
def test_the_likelihood_with_and_without_a_log_determinant(preconditioner):
    found, gradient = CASE.value_and_gradient(
        PCG(0, preconditioner=preconditioner, num_probes=4000)
    )
    assert abs(found.value - CASE.log_density()) < 4 * found.standard_error < 0.6
    assert max(map(relative_error, gradient, CASE.gradient())) < 0.15


@pytest.mark.parametrize(("layout", "task_rank"), [("gaps", 4), ("distinct", 1)])
def test_the_default_equals_its_dense_formula(layout, task_rank):
    scale = np.array([1, 2, 0.5, 1.5])
    made = case(layout, 48, m=4)._replace(B=(0.6 + 0.4 * np.eye(4)) * np.outer(scale, scale))
    covariance = made.gp().covariance
    cells, placement = lay_out(covariance)

    @jax.jit
    def parts(operator):
        built = Pivoted.of(operator, np.arange(5), task_rank)
        inverse = built.solve(placement.scatter(jax.numpy.eye(len(made.y))))
        return placement.gather(inverse), placement.gather(built.inverse_diagonal()), built.log_det

    inverse, diagonal, log_det = parts(Operator(covariance.terms, cells, layout == "gaps"))
    plain, U = made._replace(B=np.ones((4, 4))), (np.asarray(cells.points[:5]), np.zeros(5, int))
    Q = plain.signal(None, U) @ np.linalg.solve(plain.signal(U, U), plain.signal(U))
    expected = Q * made.B[np.ix_(made.task, made.task)]
    np.fill_diagonal(expected, np.diag(made.matrix))
    assert relative_error(inverse, np.linalg.inv(expected)) < 1e-7
    assert relative_error(diagonal, np.diag(np.linalg.inv(expected))) < 1e-7
    assert abs(log_det - np.linalg.slogdet(expected)[1]) < 1e-6


def test_spectral_frequencies_give_the_matern_kernel():
    x = np.array([[0.0, 0.0], [0.5, 1.0]])
    waves = Matern32(np.array([1.0, 2.0])).frequencies(KEY, 50_000, x)
    r = np.sqrt(3 * 0.5)
    assert float(np.cos(waves @ x[1]).mean()) == pytest.approx((1 + r) * np.exp(-r), abs=0.01)


@pytest.mark.parametrize("count", [3, 60])
def test_vecchia_conditions_each_row_on_its_most_correlated_predecessors(count):
    covariance, A = CASE.gp().covariance, K + D
    neighbors = jax.jit(find_neighbors, static_argnums=1)(covariance, count, KEY)
    order, G = np.asarray(neighbors[:, -1]), np.zeros((50, 50))
    for turn, i in enumerate(order):
        earlier = order[:turn]
        near = earlier[np.argsort(-np.abs(A[i, earlier]) / np.diag(A)[earlier] ** 0.5)[:count]]
        slopes = np.linalg.solve(A[np.ix_(near, near)], A[near, i])
        G[i, [i, *near]] = np.r_[1, -slopes] / np.sqrt(A[i, i] - A[i, near] @ slopes)
    built = jax.jit(SparseInverse.of)(covariance, neighbors)
    assert relative_error(built.solve(jax.numpy.eye(50)), G.T @ G) < 1e-8
    assert relative_error(built.inverse_diagonal(), (G**2).sum(0)) < 1e-8
    root = built.sample(KEY, 50, lambda *_: jax.numpy.eye(50))
    assert relative_error(root @ root.T, A if count > 50 else np.linalg.inv(G.T @ G)) < 1e-8
