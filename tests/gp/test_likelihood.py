import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from dense_gp import case, relative_error
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from mthol import MultiTaskGP, kernels
from mthol.gp.covariance.matrix import find_grid
from mthol.preconditioners import Identity, PivotedCholesky
from mthol.solvers import PCG, Auto, Cholesky, Kronecker, SolverWarning

pytestmark = pytest.mark.usefixtures("x64")


def agree(made, solver, nats, gradient_error):
    found, gradient = made.value_and_gradient(solver)
    assert found.converged
    assert abs(found.value - made.log_density()) < nats
    for ours, expected in zip(gradient, made.gradient(), strict=True):
        assert relative_error(ours, expected) < gradient_error
    return found


@pytest.mark.parametrize(("layout", "n"), [("grid", 120), ("gaps", 120), ("distinct", 450)])
def test_the_exact_solvers(layout, n):
    made = case(layout, n)
    assert type(made.gp().solver) is (Kronecker if layout == "grid" else Cholesky)
    assert agree(made, None, 1e-9, 1e-9).standard_error == 0


def test_the_kronecker_gradient_at_repeated_eigenvalues():
    made = case("grid")._replace(B=np.eye(3), noise=np.ones(3), lengthscale=np.full(2, 0.1))
    agree(made, Kronecker(), 1e-9, 1e-8)


@pytest.mark.parametrize(
    ("made", "options"),
    [
        (case("gaps", 600), {}),
        (
            case("distinct", 400, m=12)._replace(row_noise=np.linspace(0, 1, 400)),
            {"num_probes": 255},
        ),
        (case("distinct", 1600, m=1, p=4), {}),
        (case("distinct", 1100), {"memory_budget": 9e6}),
    ],
    ids=["shared inputs", "many tasks", "mixed precision", "tiles"],
)
def test_pcg(made, options):
    found = agree(made, PCG(key=jax.random.key(0), **options), 2e-3 * len(made.y), 0.06)
    assert abs(found.value - made.log_density()) < 4 * found.standard_error + 1e-3


def test_the_standard_error_is_the_spread_over_keys_and_the_gradient_is_unbiased():
    made, weak = case("gaps", 240), PivotedCholesky(rank=10, task_rank=1)

    def value(parameters, key):
        gp = made._replace(lengthscale=parameters[0], B=parameters[1], noise=parameters[2])
        found = gp.gp(PCG(key, preconditioner=weak)).estimate(made.y)
        return found.value, found.standard_error

    both, keys = jax.value_and_grad(value, has_aux=True), jax.random.split(jax.random.key(0), 300)
    (values, errors), gradients = jax.lax.map(lambda key: both(made[2:5], key), keys)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(float(values.std()), rel=0.15)
    for draws, expected in zip(
        (values, *gradients), (made.log_density(), *made.gradient()), strict=False
    ):
        assert (np.abs(draws.mean(0) - expected) < 4 * draws.std(0) / np.sqrt(len(keys))).all()


@jax.jit
def estimate(made):
    return made.gp(PCG(0)).estimate(made.y)


@pytest.mark.parametrize(
    "change",
    [
        {"lengthscale": np.full(2, 1e-5), "B": np.eye(3), "noise": np.ones(3)},
        {"y": np.zeros(120)},
        {"X": np.tile(np.eye(2), (60, 1))},
        {"B": np.ones((3, 3))},
        {"B": np.zeros((3, 3))},
        {"noise": np.full(3, 1e-6), "lengthscale": np.full(2, 3.0)},
    ],
    ids=["2 I", "zero y", "two distinct rows", "rank-one tasks", "no signal", "tiny noise"],
)
def test_awkward_cases_with_traced_inputs(change):
    made = case()._replace(**change)
    found = estimate(made)
    assert found.converged
    assert float(found.value) == pytest.approx(made.log_density(), rel=1e-7, abs=0.12)


@given(st.integers(0, 1000), st.floats(-4, 1))
def test_errors_are_within_the_standard_error(seed, log_noise):
    made = case(seed=seed, noise=10**log_noise)
    found = estimate(made)
    assert abs(found.value - made.log_density()) < 5 * found.standard_error + 1e-3


def test_a_failure_warns_once_with_its_remedy_even_when_compiled():
    made = case(noise=1e-6)
    gp = made.gp(PCG(0, preconditioner=Identity(), max_iterations=5))
    for log_prob in (gp.log_prob, jax.jit(gp.log_prob)):
        with pytest.warns(SolverWarning, match="Raise max_iterations") as caught:
            jax.block_until_ready((log_prob(made.y), jax.effects_barrier()))
        assert len(caught) == 1
    with pytest.warns(SolverWarning, match="raise the noise"):
        made._replace(noise=np.zeros(3), X=0 * made.X).gp().log_prob(made.y)


@pytest.mark.parametrize("solver", [None, PCG(0)], ids=["exact", "PCG"])
def test_float32(solver):
    with jax.enable_x64(False):
        assert agree(case("gaps", 600), solver, 0.2, 0.05).value.dtype == np.float32


def test_warped_inputs_have_a_gradient():
    made = case()
    slope = jax.grad(lambda a: made._replace(X=a * made.X).gp(PCG(0)).log_prob(made.y))(1.0)
    assert slope == pytest.approx(-made.gradient()[0] @ made.lengthscale, rel=0.02)


def test_second_derivatives_are_exact_or_refused():
    made = case("grid")

    def curvature(solver):
        return jax.jit(jax.hessian(lambda y: made.gp(solver).log_prob(y)))(made.y)

    assert relative_error(curvature(Cholesky()), -np.linalg.inv(made.matrix)) < 1e-9
    with pytest.raises(NotImplementedError, match="Cholesky"):
        curvature(Kronecker())


@pytest.mark.parametrize("solver", [Cholesky(), PCG(0, memory_budget=1e4)], ids=["exact", "PCG"])
def test_sparse_inputs_with_a_location_and_a_batch(solver):
    made, X = case(), scipy.sparse.random_array((120, 12), density=0.3, random_state=0)
    gp = MultiTaskGP(kernels.Linear(2.0), X, made.task, made.B, 0.5, solver=solver, loc=made.y)
    A = (X @ X.T).toarray() / 4 * made.B[np.ix_(made.task, made.task)] + 0.5 * np.eye(120)
    y = np.stack([made.y + 1, 0 * made.y])
    np.testing.assert_allclose(gp.log_prob(y), multivariate_normal(made.y, A).logpdf(y), atol=1e-3)


@pytest.mark.parametrize(
    "solver", [Cholesky(), Kronecker(), PCG(0, preconditioner=PivotedCholesky(2))]
)
def test_draws_have_the_covariance(solver):
    made = case("grid", 12)
    draws = made.gp(solver).sample(jax.random.key(0), (2, 4000))
    assert draws.shape == (2, 4000, 12)
    white = np.linalg.solve(np.linalg.cholesky(made.matrix), draws.reshape(-1, 12).T)
    np.testing.assert_allclose(white @ white.T / 8000, np.eye(12), atol=0.06)


def test_float32_draws_under_a_nearly_exact_preconditioner():
    made = case(n=40, noise=0.001)
    with jax.enable_x64(False):
        draws = np.asarray(made.gp(PCG(0)).sample(jax.random.key(0), (64,)), float)
    white = np.linalg.solve(np.linalg.cholesky(made.matrix), draws.T)
    assert white.var() == pytest.approx(1, abs=0.1)


def test_auto_follows_the_size_the_structure_and_the_budget():
    def chosen(n, shared, **options):
        X, task = np.arange(n)[:, None] // (2 if shared else 1), np.arange(n) % 2
        return type(
            MultiTaskGP(kernels.RBF(), X, task, np.eye(2), 1, solver=Auto(0, **options)).solver
        )

    assert chosen(500, False) is Cholesky
    assert chosen(4000, True) is Kronecker
    assert chosen(4001, True) is chosen(4000, False) is chosen(500, False, memory_budget=1e6) is PCG


def test_a_matrix_over_the_budget_is_never_held():
    n, budget = 20_000, 1e8

    def value(lengthscale, X):
        solver = PCG(0, memory_budget=budget, mixed_precision=False)
        gp = MultiTaskGP(
            kernels.RBF(lengthscale), X, np.zeros(n, int), np.eye(1), 0.1, solver=solver
        )
        return gp.estimate(X[:, 0]).value

    program = jax.jit(jax.value_and_grad(value)).lower(1.0, np.zeros((n, 4))).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * budget < 8 * n**2


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=30))
def test_a_grid_gives_each_row_its_own_cell_at_its_own_input(pairs):
    x, task = np.array([*pairs, *((i, t) for i in range(20) for t in range(3))]).T
    grid = find_grid(x[:, None] * 1.0, task, 3)
    assert (x[grid.first][grid.point] == x).all()
    assert len(set(zip(grid.point, task, strict=True))) == len(x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": np.arange(120) % 4}, "count from 0 to 2"),
        ({"task": np.zeros(120)}, "one integer for each"),
        ({"X": np.zeros(120)}, r"X\[:, None\]"),
        ({"X": np.full((120, 2), np.nan)}, r"finite, but has nan at \[0, 0\]"),
        ({"B": -np.eye(3)}, "eigenvalue is -1"),
        ({"noise": np.ones(2)}, "each of the 3 tasks"),
        ({"row_noise": -np.ones(120)}, "not negative"),
        ({"y": np.ones(7)}, "each of the 120 rows"),
        ({"y": np.full(120, np.nan)}, "leave out the rows"),
    ],
)
def test_bad_arguments(change, message):
    made = case()._replace(**change)
    with pytest.raises(ValueError, match=message):
        made.gp().log_prob(made.y)


def test_solvers_that_cannot_do_the_work_refuse():
    with pytest.raises(ValueError, match="Give it a key"):
        case().gp(PCG())
    with pytest.raises(ValueError, match="Use solvers.Auto"):
        case("gaps").gp(Kronecker())
    with pytest.raises(ValueError, match="above 0 in every row"):
        case()._replace(noise=np.arange(3.0)).gp(PCG(0))
    with pytest.raises(MemoryError, match="solvers.PCG"):
        MultiTaskGP(kernels.RBF(), jnp.zeros((10**6, 1)), np.zeros(10**6, int), np.eye(1), 1.0)
