"""The search's end, against the same model written out as dense matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import simulate
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import shrinking_preset
from scipy import optimize, stats

from mthol.inference.numerics import numerics
from mthol.linear.map.centre import ACCEPTED_GRADIENT, find_centre
from mthol.linear.priors import matrix_prior
from mthol.linear.problem import Problem
from mthol.linear.scales import entries, evidence, groupings
from mthol.linear.scales.covariance import _sum_over_turns
from mthol.linear.scales.entries import StepEntries
from mthol.linear.scales.evidence import fit_scales
from mthol.linear.scales.scoring import NewtonStep
from mthol.rows import Rows
from mthol.rules import Rules

pytestmark = pytest.mark.usefixtures("x64")


def problem_of(tasks, inputs, rows, seed=0):
    X, y = simulate.table(
        simulate.related(tasks, inputs, seed), rows, 0.5, np.arange(tasks) / tasks
    )
    task = X.pop("task").to_numpy()
    return Problem(Rows.of(X.to_numpy(), task, y), tasks)


def search(problem, degree, rules=Rules(own_noise=False)):  # noqa: B008
    preset = shrinking_preset([True] * problem.num_inputs)._replace(rules=rules)
    with numerics(problem.num_inputs):
        return fit_scales(problem, preset, degree)


def dense_posterior(problem, scales):
    """Of the tasks' deviations: their ``(q, m)`` mean, and their ``(q, m, q, m)`` covariance."""
    rows, m = problem.rows, problem.num_tasks
    design = np.column_stack([rows.X, np.ones(rows.num_rows)])
    loadings, mixing = scales.groupings[0]
    mixing = np.diag(mixing) if mixing.ndim == 1 else mixing
    prior = np.kron(loadings @ loadings.T, mixing @ mixing.T)
    of_tasks = (design[:, :, None] * np.eye(m)[rows.task][:, None]).reshape(len(design), -1)
    V = design * scales.shared**2 @ design.T + of_tasks @ prior @ of_tasks.T
    gain = prior @ of_tasks.T @ np.linalg.inv(V + np.diag(scales.noise[rows.task] ** 2))
    covariance = prior - gain @ of_tasks @ prior
    return (gain @ rows.y).reshape(-1, m), covariance.reshape(-1, m, design.shape[1], m)


def precision_by_the_prior(gram, shape, degree):
    """``-2 ∂ log p / ∂G``, from the density's gradient at a matrix with this Gram matrix."""
    k = len(gram)
    root = scipy.linalg.sqrtm(gram)
    wide = np.pad(root, ((0, 0), (0, max(shape) - k)))
    prior = matrix_prior(*shape, degree)
    gradient = jax.jit(jax.grad(lambda x: prior.log_prob(x if shape[0] == k else x.T)))(wide)
    return -np.asarray(gradient)[:, :k] @ np.linalg.inv(root)


@pytest.mark.parametrize("degree", [0.5, 2.0])
@pytest.mark.parametrize(("tasks", "most_turned"), [(14, 24), (14, 0), (3, 24), (4, 24)])
def test_the_covariance_is_the_priors_at_the_mean_gram_matrix(
    tasks, most_turned, degree, monkeypatch
):
    monkeypatch.setattr(evidence, "_TOLERANCE", 1e-5)
    monkeypatch.setattr(entries, "_MOST_TURNED_SIDE", most_turned)
    problem = problem_of(tasks, 3, 6)
    mode = search(problem, degree)
    [function] = mode.functions
    D = np.append(np.exp(function.sites["slope_logs"]), function.sites["intercept_scale"])
    mean, covariance = dense_posterior(problem, function.solved.scales)
    moments = (np.multiply.outer(mean, mean) + covariance) / np.outer(D, D)[:, None, :, None]
    loadings, mixing = function.solved.scales.groupings[0]
    if tasks > 4:
        gram, shape = np.einsum("aibi->ab", moments), (4, tasks)
        ours = loadings @ loadings.T / np.outer(D, D)
    else:
        # With 4 tasks, W has an idle row, whose posterior is its prior.
        ours = mixing @ mixing.T
        gram, shape = np.einsum("aiaj->ij", moments) + (tasks == 4) * ours, (tasks + 1, tasks)
    assert mode.converged
    product = ours @ precision_by_the_prior(gram, shape, degree)
    np.testing.assert_allclose(product, np.eye(len(gram)), atol=2e-3)


@pytest.mark.parametrize("known", [0.0, 0.2])
def test_independent_scales_maximise_the_dense_posterior(known):
    rng = np.random.default_rng(0)
    task, x = np.repeat(np.arange(30), 8), np.tile(np.linspace(-1.5, 1.5, 8), 30)
    design, row_noise = np.column_stack([x, np.ones(240)]), known * rng.random(240)
    effects = rng.normal([0.6, 0], [0.4, 0.5], (30, 2))[task]
    y = (design * effects).sum(1) + np.sqrt(0.16 + row_noise) * rng.normal(size=240)
    problem = Problem(Rows.of(x[:, None], task, y, known_variance=row_noise if known else None), 30)
    mode = search(problem, 1.0, Rules(own_noise=False, high_order_prior=False))

    def loss(theta):
        shared, slope, level, noise = np.exp(theta)
        K = 25 + shared**2 * np.outer(x, x) + np.diag(noise**2 + row_noise)
        K += (task[:, None] == task) * (design * [slope**2, level**2] @ design.T)
        prior = stats.halfcauchy.logpdf([level, noise]).sum() + theta.sum()
        prior -= np.log(np.add.outer([shared, slope], [0.03, 1])).sum()
        return -stats.multivariate_normal(cov=K).logpdf(y) - prior

    expected = optimize.minimize(loss, np.zeros(4), tol=1e-2).x
    np.testing.assert_allclose(mode.functions[0].point.theta, expected, atol=0.015)


@pytest.mark.parametrize("tasks", [14, 3])
def test_the_evidences_derivatives_match_differences(tasks):
    problem = problem_of(tasks, 3, 6)
    mode = search(problem, 2.0)
    [function], rows = mode.functions, problem.rows
    scores = NewtonStep(mode.layout, function.point, 2.0, function.solved, mode.noise_scores, 1.0)
    [places], [axes] = scores.unknowns.entries, mode.layout.axes(function.point)
    design = np.column_stack([rows.X, np.ones(rows.num_rows)])

    def covariance(values):
        delta = StepEntries.of(len(axes.root)).matrix(values)
        scales = mode.layout.scales(function.point, [axes.root @ scipy.linalg.expm(delta / 2)])
        loadings, mixing = scales.groupings[0]
        mixing = (np.diag(mixing) if mixing.ndim == 1 else mixing)[rows.task]
        V = (design @ loadings @ loadings.T @ design.T) * (mixing @ mixing.T)
        return V + design * scales.shared**2 @ design.T + np.diag(scales.noise[rows.task] ** 2)

    steps = 1e-5 * np.eye(len(places))
    inverse = np.linalg.inv(covariance(0 * steps[0]))
    changes = np.array([covariance(h) - covariance(-h) for h in steps]) / 2e-5
    vectors = changes @ inverse @ rows.y
    gradient = (vectors @ inverse @ rows.y - (changes * inverse).sum((1, 2))) / 2
    np.testing.assert_allclose(scores.evidence.gradient[places], gradient, atol=1e-5)
    curvature = scores.evidence.curvature[np.ix_(places, places)]
    np.testing.assert_allclose(curvature, vectors @ inverse @ vectors.T / 2, atol=1e-5)


@pytest.mark.parametrize("tasks", [14, 3])
def test_svi_returns_to_the_fixed_point_from_elsewhere(tasks, monkeypatch):
    monkeypatch.setattr(evidence, "_TOLERANCE", 1e-5)
    mode = search(problem_of(tasks, 3, 6), 2.0)
    [function], [pseudo] = mode.functions, mode.pseudo.by_function()
    moves, centre = find_centre(mode, function, pseudo, 0, 1000)
    assert np.abs(moves).max() < 1e-4
    # The same covariances under another degree are no fixed point.
    moves, centre = find_centre(mode._replace(degree=1.0), function, pseudo, 0, 1000)
    assert np.abs(moves).max() > 1e-3
    assert centre.gradient < ACCEPTED_GRADIENT


def test_too_many_rows_to_relate_the_tasks_give_nearly_the_same_fit(monkeypatch):
    problem = problem_of(5, 7, 12)
    related = search(problem, 1.0).functions[0].solved.hierarchy
    monkeypatch.setattr(groupings, "MOST_RELATED_ROWS", 10)
    with_idle_tasks = search(problem, 1.0).functions[0].solved
    assert not with_idle_tasks.scales.groupings[0].relates_levels
    moves = with_idle_tasks.hierarchy.means(problem.rows) - related.means(problem.rows)
    assert np.abs(moves / related.row_variances(problem.rows) ** 0.5).mean() < 0.2


@settings(max_examples=20)
@given(st.integers(2, 8), st.integers(0, 99))
def test_the_sum_over_turns_is_exact_for_a_small_matrix(size, seed):
    rng = np.random.default_rng(seed)
    V, weights = rng.normal(size=(2, size, size))
    weights = (weights + weights.T) * (1 - np.eye(size))
    expected = np.einsum("ij,ai,aj,bi,bj->ab", weights, V, V, V, V)
    np.testing.assert_allclose(_sum_over_turns(V, weights), expected, atol=1e-9)


@settings(max_examples=25)
@given(st.sampled_from([3, 4, 14]), st.sampled_from([1, 2, 6, 30]), st.integers(0, 999))
def test_the_search_converges_on_any_small_table(tasks, rows, seed):
    degree = ["auto", 0.5, 4.0][seed % 3]
    assert search(problem_of(tasks, 3, rows, seed), degree, Rules()).converged


def test_the_range_of_the_slopes_is_a_density_that_its_draws_follow():
    prior = search(problem_of(3, 3, 6), 2.0).terms.tasks.priors["slopes"]
    logs = np.linspace(-25, 25, 5001)
    mass = np.cumsum(np.exp(prior.log_prob(jnp.exp(logs)) + logs)) * (logs[1] - logs[0])
    draws = np.log(prior.sample(jax.random.key(0), (4000,)))
    assert mass[-1] == pytest.approx(1, abs=1e-6)
    assert stats.kstest(draws, lambda x: np.interp(x, logs, mass)).pvalue > 0.01
