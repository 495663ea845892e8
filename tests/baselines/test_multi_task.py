import cvxpy as cp
import numpy as np
import pytest
import simulate
from scipy.optimize import approx_fprime
from scipy.special import expit
from scipy.stats import multivariate_normal

from mthol import baselines
from mthol.baselines.base import Centered
from mthol.baselines.least_squares import Quadratic
from mthol.baselines.mtgp import posterior
from mthol.baselines.published import Penalty, alternate
from mthol.distributions import HighOrderMatrixNormal, printed_unnormalized_log_prob
from mthol.estimators.base import fit_of
from mthol.linear.problem import Problem
from mthol.rows import Rows

METHODS = ["MTFL", "MTRL", "MTGP", "MTHOL"]


def standardized(rows=(9, 14, 20), p=4):
    X, y = simulate.table(simulate.related(len(rows), p), rows, noise=0.8)
    inputs = X.drop(columns="task")
    X = ((inputs - inputs.mean()) / inputs.std(ddof=0)).assign(task=X.task)
    y = (y - y.mean()) / y.std()
    return X, Problem(Rows.of(X.to_numpy()[:, :p], X.task.to_numpy(), y), len(rows))


@pytest.mark.parametrize("method", ["MTFL", "MTRL"])
def test_the_optimum_is_that_of_a_convex_solver_on_the_papers_own_form(method):
    X, problem = standardized()
    model = getattr(baselines, f"{method}Regressor")("task").fit(X, problem.rows.y)
    units, design = Centered.of(problem), np.column_stack([problem.rows.X, np.ones(len(X))])
    W = cp.Variable((3, 5))
    errors = [
        cp.sum_squares(design[g] @ W[t] - units.targets[g])
        for t, g in enumerate(problem.task_positions)
    ]
    if method == "MTFL":
        covariance = cp.Variable((5, 5), PSD=True)
        loss, penalty = sum(errors), sum(cp.matrix_frac(W[t], covariance) for t in range(3))
    else:
        covariance = cp.Variable((3, 3), PSD=True)
        loss = sum(e / len(g) for e, g in zip(errors, problem.task_positions, strict=True))
        loss, penalty = loss + model.ridge_ * cp.sum_squares(W), cp.matrix_frac(W, covariance)
    goal = cp.Minimize(loss + model.penalty_ * penalty)
    cp.Problem(goal, [cp.trace(covariance) == 1]).solve(cp.CLARABEL)
    expected = units.restore(W.value, np.zeros(3))[0]
    np.testing.assert_allclose(np.c_[model.coef_, model.intercept_], expected, atol=5e-4)
    assert model.converged_


def test_mtgp_matches_a_dense_gaussian_process():
    X, problem = standardized()
    model = baselines.MTGPRegressor("task", rank=2).fit(X, problem.rows.y)
    units, task = Centered.of(problem), problem.rows.task
    noise = fit_of(model).noise[task] ** 2
    B = model.task_covariance_ * np.outer(units.scale, units.scale)
    K = B[task][:, task] * (problem.rows.X @ problem.rows.X.T + 1)
    gain = np.linalg.solve(K + np.diag(noise), K).T
    mean, std = model.predict(X, return_std=True)
    np.testing.assert_allclose(
        mean, units.offset[task] + gain @ (problem.rows.y - units.offset[task])
    )
    np.testing.assert_allclose(std**2, np.diag(K - gain @ K) + noise)


def test_mtgps_evidence_and_its_slopes():
    problem, z = standardized(rows=(3, 14, 20))[1], np.random.default_rng(0).uniform(0.3, 1, 12)
    task = problem.rows.task

    def dense(z):
        B = z[:6].reshape(3, 2) @ z[:6].reshape(3, 2).T + np.diag(z[6:9])
        K = B[task][:, task] * (problem.rows.X @ problem.rows.X.T + 1) + np.diag(z[9:][task])
        return multivariate_normal(cov=K).logpdf(problem.rows.y)

    found = posterior(Quadratic.of(problem), z[:6].reshape(3, 2), z[6:9], z[9:])
    assert found.log_evidence == pytest.approx(dense(z))
    slopes = np.concatenate([np.ravel(x) for x in found.gradients])
    np.testing.assert_allclose(slopes, approx_fprime(z, dense, 1e-6), atol=1e-3)


@pytest.mark.parametrize("printed", [True, False])
@pytest.mark.parametrize("degree", [1, 2, 3])
def test_the_penalty_is_the_prior_at_the_papers_omega(printed, degree, x64):
    def both(seed):
        W = np.random.default_rng(seed).normal(size=(20, 3))
        omega = np.linalg.matrix_power(W.T @ W, degree) / 20
        if printed:
            density = printed_unnormalized_log_prob(W, degree, omega)
        else:
            density = HighOrderMatrixNormal(20, degree, omega).log_prob(W)
        return Penalty(degree, printed, 1e-12)(W.T)[0] + float(density)

    assert both(0) == pytest.approx(both(1))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
@pytest.mark.parametrize("printed", [True, False])
def test_the_penaltys_gradient(shape, printed):
    W, penalty = np.random.default_rng(0).normal(size=shape), Penalty(3, printed, 0.3)
    expected = approx_fprime(W.ravel(), lambda w: penalty(w.reshape(shape))[0], 1e-7)
    np.testing.assert_allclose(penalty(W)[1].ravel(), expected, atol=1e-3)


@pytest.mark.parametrize("printed", [True, False])
@pytest.mark.parametrize("rows", [(9, 14, 20), (3,) * 12])
def test_the_alternating_solver_never_raises_its_objective(printed, rows):
    problem, penalty = standardized(rows)[1], Penalty(2, printed, 0.5)
    loss, least = Quadratic.of(problem, intercept=False), np.full(len(rows), 0.01)
    found = alternate(loss, penalty, 3 + loss.ridge(1.0), least, 1e-10)
    assert found.converged
    assert len(found.objective) > 3
    assert np.diff(found.objective).max() < 1e-9
    squares = problem.per_task(
        (problem.rows.y - (problem.rows.X * found.W[problem.rows.task]).sum(1)) ** 2
    )
    noise = np.maximum(squares / rows, least)
    expected = (squares / noise + rows * np.log(noise)).sum() / 2 + penalty(found.W)[0]
    assert found.objective[-1] == pytest.approx(expected)


@pytest.mark.parametrize("method", METHODS)
def test_tasks_on_one_direction_are_learned_better_than_separately(method):
    rng = np.random.default_rng(0)
    coef = np.outer(rng.choice([-1, 1], 8), rng.normal(size=25))
    (X, y), (new, truth) = (simulate.table(coef, 22, 1.0, np.arange(8), seed) for seed in (0, 1))
    ours = getattr(baselines, f"{method}Regressor")("task").fit(X, y)
    separate = baselines.SeparateRegressor("task").fit(X, y)
    assert 1 - ours.score(new, truth) < 0.7 * (1 - separate.score(new, truth))


@pytest.mark.parametrize("name", [*(f"{method}Classifier" for method in METHODS), "SeparateSVM"])
def test_probabilities_are_near_the_true_ones(name):
    X, f = simulate.table(simulate.related(3, 3) * 2, 400, noise=0.0, intercept=[0, 1, -1])
    y = np.where(np.random.default_rng(1).random(len(f)) < expit(f), "yes", "no")
    model = getattr(baselines, name)("task").fit(X, y)
    assert np.abs(model.predict_proba(X)[:, 1] - expit(f)).mean() < 0.05
    assert np.isfinite(model.predict_proba(X[:1].assign(task=9))).all()
