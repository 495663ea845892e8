"""What a GPU would run, read from the traced programs: full precision, and no calls to the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from dense_gp import case
from jax.extend.core import jaxprs_in_params
from numpyro import handlers
from numpyro.infer.util import log_density

import mthol
from mthol import distributions, kernels, linalg, models, preconditioners, solvers

KEY, HIGHEST = jax.random.key(0), (jax.lax.Precision.HIGHEST,) * 2
MADE = case("grid", 12)
SPARSE = scipy.sparse.random_array((12, 9), density=0.4, random_state=0)


def equations(jaxpr, within=()):
    """Each equation, with the names of the primitives that it lies within."""
    for equation in jaxpr.eqns:
        yield equation, within
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner, (*within, equation.primitive.name))


def host_calls(function, *args):
    found = equations(jax.make_jaxpr(function)(*args).jaxpr)
    return [within for equation, within in found if "callback" in equation.primitive.name]


def assert_fit_for_a_gpu(function, *args):
    found = list(equations(jax.make_jaxpr(function)(*args).jaxpr))
    products = [e for e, _ in found if e.primitive.name == "dot_general"]
    assert products
    rounded = [e for e in products if e.params["precision"] != HIGHEST]
    assert not rounded, rounded[0].source_info.traceback
    for equation, within in found:
        assert "callback" not in equation.primitive.name or not {"while", "scan"} & set(within)


def with_gradient(function):
    def total(*args):
        return sum(leaf.sum() for leaf in jax.tree.leaves(function(*args)))

    return lambda *args: (function(*args), jax.grad(total)(*args))


class Dot(kernels.Kernel):
    size: float = 1.0

    def __call__(self, X, Z):
        return self.size * X @ Z.T


def gp_of(parameters, solver, X=MADE.X, kernel=kernels.RBF):
    return mthol.MultiTaskGP(kernel(parameters[0]), X, MADE.task, parameters[1], 0.1, solver=solver)


def predictions(gp, X=MADE.X):
    posterior, rows = gp.condition(MADE.y), (X, MADE.task)
    moments = posterior.predict(*rows), posterior.covariance(*rows), posterior.leave_one_out()
    return moments, posterior.sample(KEY, *rows), gp.sample(KEY), gp.variance


@pytest.mark.parametrize("name", ["Cholesky", "Kronecker", "PCG", "VAR", "FITC", "PITC"])
def test_every_solver(name):
    exact = name in ("Cholesky", "Kronecker")
    solver = getattr(solvers, name)(*[] if exact else [0])

    def everything(parameters):
        def predicted(p):
            return predictions(gp_of(p, solver))

        gp = gp_of(parameters, solver)
        density = with_gradient(lambda p: gp_of(p, solver).log_prob(MADE.y))
        rest = predicted if name == "PCG" else with_gradient(predicted)
        return density(parameters), rest(parameters), gp.solve(MADE.y), gp.fixed_solver()

    assert_fit_for_a_gpu(everything, (1.0, MADE.B))


@pytest.mark.parametrize("name", preconditioners.__all__)
def test_every_preconditioner(name):
    solver = solvers.PCG(0, preconditioner=getattr(preconditioners, name)())

    def everything(parameters):
        slope = jax.grad(lambda p: gp_of(p, solver).log_prob(MADE.y))(parameters)
        return slope, gp_of(parameters, solver).solve(MADE.y)

    assert_fit_for_a_gpu(everything, (1.0, MADE.B))


@pytest.mark.parametrize("solver", [solvers.Blocks(), solvers.StateSpace(), solvers.PCG(0)])
def test_a_sum(solver):
    def gp(length):
        terms = [kernels.Matern32(length).on([0]), kernels.Linear(length)]
        return mthol.MultiTaskGP(terms, *MADE[:2], [np.ones(3), MADE.B], 0.1, solver=solver)

    def everything(length):
        slope = jax.grad(lambda x: gp(x).log_prob(MADE.y))(length)
        return slope, gp(length).condition(MADE.y).predict(*MADE[:2])

    assert_fit_for_a_gpu(everything, 1.0)


def test_kernels_and_a_users_own():
    kernel, X = kernels.Matern32() * kernels.Linear() + kernels.RBF(), np.ones((3, 5))
    assert_fit_for_a_gpu(with_gradient(lambda k: (k(X, X), k.diagonal(X))), kernel)
    own = with_gradient(lambda p: predictions(gp_of(p, solvers.Cholesky(), kernel=Dot)))
    assert_fit_for_a_gpu(own, (1.0, MADE.B))


@pytest.mark.parametrize("budget", [2e9, 100.0], ids=["stored", "in tiles"])
def test_sparse_inputs(budget):
    def gp(parameters):
        return gp_of(parameters, solvers.PCG(0, memory_budget=budget), SPARSE)

    assert not host_calls(jax.grad(lambda p: gp(p).log_prob(MADE.y)), (1.0, MADE.B))
    assert_fit_for_a_gpu(
        lambda p: gp(p).condition(MADE.y).predict(SPARSE, MADE.task), (1.0, MADE.B)
    )


def test_linear_algebra_on_a_users_functions():
    def everything(A, v):
        def times(u):
            return A @ u

        roots = linalg.matrix_function(times, v, "sqrt"), linalg.solve_function(A, v, "log")
        return linalg.cg(times, v, times), roots

    assert_fit_for_a_gpu(everything, MADE.matrix, MADE.y)


@pytest.mark.parametrize("rows", [2, 4])
def test_the_priors(rows):
    def everything(parameters):
        W, degree, B = parameters
        t = mthol.HighOrderMatrixT(rows, 3, degree)
        normal = mthol.HighOrderMatrixNormal(rows, degree, scale_tril=jnp.linalg.cholesky(B))
        found = [(prior.log_prob(W), prior.sample(KEY)) for prior in (t, normal)]
        given, power = t.covariance_given(W), distributions.SpectralPowerTransform(degree)
        printed = distributions.printed_unnormalized_log_prob(jnp.vstack([W, W]), degree, B)
        rest = normal.covariance_matrix, power(W), power.log_abs_det_jacobian(W, W), printed
        return found, given.sample(KEY), given.log_prob(B), rest

    assert_fit_for_a_gpu(with_gradient(everything), (np.ones((rows, 3)), 2.0, MADE.B))


@pytest.mark.parametrize("model", [models.linear_model, mthol.reparameterize(models.linear_model)])
def test_the_linear_model(model):
    data = models.GaussianStatistics.from_rows(MADE.X, MADE.task, MADE.y, 3)

    def density(loadings):
        prior = models.LinearPrior(loadings=loadings, task_loadings=np.diag(MADE.B))
        return log_density(handlers.seed(model, 0), (data, 3, prior), {}, {})[0]

    assert_fit_for_a_gpu(with_gradient(density), np.eye(3))


def test_the_host_is_called_only_after_a_failure_and_never_for_a_gradient():
    gp = MADE.gp(solvers.PCG(0))
    assert not host_calls(jax.value_and_grad(gp.log_prob), MADE.y)
    [within] = host_calls(jax.vmap(gp.log_prob), np.stack([MADE.y] * 2))
    assert "cond" in within


def test_a_failed_solve_under_a_compiled_gradient_is_nan():
    gp = MADE.gp(solvers.PCG(0, preconditioner=preconditioners.Identity(), max_iterations=1))
    value, slope = jax.jit(jax.value_and_grad(gp.log_prob))(MADE.y)
    assert np.isnan([value, *slope]).all()
    with pytest.warns(solvers.SolverWarning, match="Raise max_iterations"):
        jax.grad(gp.log_prob)(MADE.y)
