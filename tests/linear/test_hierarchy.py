"""The Gaussian hierarchy, against the same model written out as dense matrices."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from internals import shrinking_preset
from scipy import optimize, stats

from mthol.linear.gaussian import crossed
from mthol.linear.gaussian.least_squares import LeastSquares
from mthol.linear.gaussian.solve import Scales, Solved, solve_with_variances
from mthol.linear.levels import first_levels, numbered_through
from mthol.linear.map.centre import unresolved_gram
from mthol.linear.problem import Problem
from mthol.linear.scales import pooling
from mthol.linear.scales.evidence import fit_scales
from mthol.linear.scales.layout import Layout
from mthol.linear.scales.scoring import EvidenceScore
from mthol.rows import Rows
from mthol.rules import Rules

sizes = st.integers(1, 5)
groupings = st.lists(sizes, max_size=2).map(tuple)


def random_problem(rng, m, p, counts, n):
    task = np.append(np.arange(m), rng.integers(m, size=n))
    X, y = rng.normal(size=(n + m, p)), rng.normal(size=n + m)
    levels = (
        rng.integers(counts, size=(n + m, len(counts))) if counts else np.zeros((n + m, 0), int)
    )
    weight = rng.uniform(0.5, 2, n + m)
    rows = Rows.of(X, task, y, levels=numbered_through(levels, counts), weight=weight)
    return Problem(rows, m, level_counts=counts)


def solved(problem, scales):
    return Solved(LeastSquares.of(problem, None, problem.rows.y, problem.rows.weight), scales)


def dense(problem, scales):
    """The design of the standardised effects: the population's, the levels', then the tasks'."""
    design = np.column_stack([problem.rows.X, np.ones(len(problem.rows.y))])
    parts = [design * scales.shared]
    levels = problem.rows.levels - first_levels(problem.level_counts)
    for j, count in enumerate(problem.level_counts):
        parts.append(scales.groups[j] * np.eye(count)[levels[:, j]])
    for i, size in enumerate(scales.tasks):
        parts.append(size * (problem.rows.task == i)[:, None] * design @ scales.loadings)
    return np.hstack(parts)


def random_scales(rng, problem, q):
    sd = [rng.uniform(0.3, 2, k) for k in (problem.num_tasks, len(problem.level_counts))]
    width = problem.rows.X.shape[1] + 1
    return Scales(rng.uniform(0.3, 2, width), rng.normal(size=(width, q)), *sd, np.zeros(0))


@given(sizes, sizes, sizes, groupings, st.integers(0, 20), st.integers(0, 99))
def test_the_posterior_matches_a_dense_one(m, p, q, counts, n, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, m, p, counts, n)
    found = solved(problem, scales := random_scales(rng, problem, q))
    D, fit, weight = dense(problem, scales), found.hierarchy, problem.rows.weight
    covariance = np.linalg.inv(np.eye(D.shape[1]) + D.T * weight @ D)
    mean, rows = covariance @ D.T @ (weight * problem.rows.y), problem.rows
    np.testing.assert_allclose(np.append(found.standard, found.local_mean), mean, atol=1e-9)
    np.testing.assert_allclose(fit.means(rows), D @ mean, atol=1e-9)
    np.testing.assert_allclose(fit.row_variances(rows), np.diag(D @ covariance @ D.T))

    unit, shared = np.eye(len(mean)), len(found.standard)
    g, own = fit.deviations(unit[:, :shared], unit[:, shared:].reshape(-1, m, q).swapaxes(0, 1))
    root = np.hstack([g / np.append(scales.shared, scales.groups.repeat(np.intp(counts))), *own])
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-9)
    of_W = covariance[shared:, shared:].reshape(m, q, m, q)
    gram = np.einsum("iaib->ab" if q <= m else "iaja->ij", of_W)
    np.testing.assert_allclose(unresolved_gram(fit), gram, atol=1e-9)


def test_conjugate_gradients_agree_with_the_exact_factor(monkeypatch):
    rng = np.random.default_rng(0)
    problem = random_problem(rng, 40, 2, (150, 60), 900)
    exact = solved(problem, scales := random_scales(rng, problem, 2))
    monkeypatch.setattr(crossed, "MOST_EXACT", 10)
    found = solved(problem, scales)
    assert found.converged
    assert found.crossed.factor is None
    np.testing.assert_allclose(found.standard, exact.standard, atol=1e-6)
    ratio = np.divide(*(x.hierarchy.row_variances(problem.rows) for x in (found, exact)))
    assert ratio.mean() == pytest.approx(1, abs=0.05)
    assert ratio.std() < 0.25
    assert found.explained[3:].sum() == pytest.approx(exact.explained[3:].sum(), rel=0.01)
    monkeypatch.setattr(crossed, "_MOST_ITERATIONS", 2)
    assert not solved(problem, scales).converged


@given(st.integers(2, 5), sizes, groupings, st.integers(0, 99))
def test_the_gradient_and_the_average_information_match_differences(m, p, counts, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, m, p, counts, 20)
    terms = shrinking_preset(rng.random(p) < 0.7).terms(problem)
    layout = Layout(problem, terms, Rules(), linked=True)
    theta = rng.normal(size=layout.size) / 2
    theta[layout.noise] = 0

    def covariance(theta):
        scales = layout.scales(layout.start()._replace(theta=theta))
        D = dense(problem, scales)
        return D @ D.T + np.diag(scales.noise[0] ** 2 / problem.rows.weight)

    found = solved(problem, layout.scales(layout.start()._replace(theta=theta)))
    score, inverse = EvidenceScore(layout, theta, found), np.linalg.inv(covariance(theta))
    score.add_noise(pooling.VarianceScores(*np.ones((3, m))), 1.0)
    steps = 1e-5 * np.eye(layout.size)
    changes = np.array([covariance(theta + h) - covariance(theta - h) for h in steps]) / 2e-5
    vectors = changes @ inverse @ problem.rows.y
    gradient = (vectors @ inverse @ problem.rows.y - (changes * inverse).sum((1, 2))) / 2
    np.testing.assert_allclose(*np.delete([score.gradient, gradient], layout.noise, 1), atol=1e-6)
    information = vectors @ inverse @ vectors.T
    np.testing.assert_allclose(found.products(score.y, score.c), information, atol=1e-6)


@pytest.mark.parametrize("known", [0.0, 0.2])
def test_the_scales_maximise_the_dense_posterior(known, monkeypatch):
    # The dense model below gives all the tasks the same noise.
    monkeypatch.setattr(pooling, "NOISE_SPREAD", 1e-3)
    rng = np.random.default_rng(0)
    task, x = np.repeat(np.arange(30), 8), np.tile(np.linspace(-1.5, 1.5, 8), 30)
    effects = rng.multivariate_normal([0.6, 0], [[0.16, 0.12], [0.12, 0.25]], 30)[task]
    row_noise, design = known * rng.random(240), np.column_stack([x, np.ones(240)])
    y = (design * effects).sum(1) + np.sqrt(0.16 + row_noise) * rng.normal(size=240)
    problem = Problem(Rows.of(x[:, None], task, y, known_variance=row_noise if known else None), 30)
    point = fit_scales(problem, shrinking_preset([True])).functions[0].point

    def loss(theta):
        (shared, slope, level, noise), r = np.exp(theta[:4] / 2), np.tanh(theta[4])
        own = design * [slope, level]
        K = 25 + shared**2 * np.outer(x, x) + np.diag(noise**2 + row_noise)
        K += (task[:, None] == task) * (own @ scipy.linalg.toeplitz([1, r]) @ own.T)
        each = stats.halfcauchy(scale=[0.03, 1, 1, 1]).logpdf([slope, slope, level, noise])
        prior = (each + theta[[1, 1, 2, 3]] / 2) @ [0.5, 0.5, 1, 1]
        prior += stats.invgamma(1).logpdf(shared**2) + theta[0]
        prior += stats.norm(0, point.spreads[2]).logpdf(theta[4])
        return -stats.multivariate_normal(cov=K).logpdf(y) - prior

    expected = optimize.minimize(loss, np.zeros(5), tol=1e-2).x
    np.testing.assert_allclose(point.theta, expected, atol=0.03)


def test_sampled_variances_leave_accurate_cavities_with_a_level_for_each_row(monkeypatch):
    rng = np.random.default_rng(0)
    problem = random_problem(rng, 10, 1, (), 290)
    problem = replace(problem.with_rows(levels=np.arange(300)[:, None]), level_counts=(300,))
    scales = random_scales(rng, problem, 2)
    precision = 10 ** rng.uniform(-1, 3, 300)
    _, sampled = solve_with_variances(problem, None, scales, problem.rows.y, precision)
    monkeypatch.setattr(crossed, "MOST_EXACT", 300)
    _, exact = solve_with_variances(problem, None, scales, problem.rows.y, precision)
    left = 1 - problem.rows.weight * precision * np.array([sampled, exact])
    assert np.abs(np.log(left[0] / left[1])).max() < 1
    assert np.abs(np.log(sampled / exact)).max() < 1


@given(sizes, sizes, groupings, st.integers(0, 20), st.integers(0, 99))
def test_the_sums_that_are_saved_give_the_same_posterior(m, p, counts, n, seed):
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, m, p, counts, n)
    scales, rows = random_scales(rng, problem, 2), problem.rows
    summed = LeastSquares.of(problem, None, problem.rows.y, problem.rows.weight).summed().times(1.5)
    fit = Solved(summed, scales).hierarchy
    D, weight = dense(problem, scales), 1.5**2 * problem.rows.weight
    covariance = np.linalg.inv(np.eye(D.shape[1]) + D.T * weight @ D)
    mean = D @ covariance @ D.T @ (weight * problem.rows.y)
    np.testing.assert_allclose(fit.means(rows), mean, atol=1e-9)
    np.testing.assert_allclose(fit.row_variances(rows), np.diag(D @ covariance @ D.T))
