"""Simulated truths come back."""

import numpy as np
import pytest
import simulate
from scipy.special import expit

from benchmarks.linear.accuracy import error_over_blup
from mthol import MultiTaskClassifier, MultiTaskRegressor


def test_each_task_has_its_own_noise():
    X, y = simulate.table(simulate.related(m=2), 300, noise=[0.05, 1.0])
    np.testing.assert_allclose(MultiTaskRegressor("task").fit(X, y).noise_, [0.05, 1.0], rtol=0.1)


def test_coefficients_come_back_in_the_users_units():
    coef, intercept = simulate.related(), np.array([1.0, 2.0, 0.0, -1.0])
    X, y = simulate.table(coef, 200, noise=0.01, intercept=intercept)
    model = MultiTaskRegressor("task").fit(X.assign(x0=X.x0 * 1000, x1=X.x1 + 5), 7 * y)
    np.testing.assert_allclose(model.coef_ * [1000, 1, 1] / 7, coef, atol=0.005)
    np.testing.assert_allclose(model.intercept_ / 7, intercept - 5 * coef[:, 1], atol=0.02)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_task_correlations_of_each_order(degree):
    a, b, c = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 3)))[0].T
    coef = np.array([a, 0.9 * a + np.sqrt(0.19) * b, c, -a])
    model = MultiTaskRegressor("task", degree=degree).fit(*simulate.table(coef, 300, noise=0.2))
    np.testing.assert_allclose(model.task_correlation().loc[0], [1, 0.9, 0, -1], atol=0.04)
    cubed = np.linalg.matrix_power(coef @ coef.T, 3)
    expected = cubed / np.sqrt(np.outer(np.diag(cubed), np.diag(cubed)))
    np.testing.assert_allclose(model.task_correlation(order=3), expected, atol=0.15)


def test_two_alike_tasks_look_opposed_only_in_their_deviations():
    X, y = simulate.table(np.array([[2.0, 2.0, 0.5], [2.0, 2.0, -0.5]]), 300)
    model = MultiTaskRegressor("task").fit(X, y)
    assert model.task_correlation().loc[0, 1] > 0.9
    assert model.task_correlation(deviations=True).loc[0, 1] < -0.8


@pytest.mark.parametrize("inputs", [1, 2, 5])
def test_coefficients_are_nearly_as_good_as_the_best_linear_unbiased_predictor(inputs):
    assert error_over_blup(inputs, spread=0.5, seeds=range(3)) < 1.1


def test_low_rank_tasks_are_predicted_better_than_a_spherical_gaussian_can():
    rng = np.random.default_rng(0)
    coef = rng.normal(size=(60, 2)) @ rng.normal(size=(2, 12)) / 5
    X, y = simulate.table(coef, 10, noise=0.5)
    inputs = X.drop(columns="task").to_numpy().reshape(60, 10, 12)
    gram = inputs.mT @ inputs + 0.25 / coef.var() * np.eye(12)
    oracle_ridge = np.linalg.solve(gram, inputs.mT @ y.reshape(60, 10, 1))[..., 0]
    ours = MultiTaskRegressor("task").fit(X, y).coef_
    assert np.mean((ours - coef) ** 2) < 0.7 * np.mean((oracle_ridge - coef) ** 2)


def test_intervals_cover_seen_and_new_tasks():
    coef, intercept = simulate.related(400, 2), np.random.default_rng(1).normal(size=400)
    model = MultiTaskRegressor("task").fit(*simulate.table(coef[:100], 10, 0.5, intercept[:100]))
    X, y = simulate.table(coef, 40, 0.5, intercept, seed=5)
    _, f = simulate.table(coef, 40, 0.0, intercept, seed=5)
    seen = X.task.to_numpy() < 100
    for truth, include_noise in ((y, True), (f, False)):
        mean, std = model.predict(X, return_std=True, include_noise=include_noise)
        covered = np.abs(truth - mean) < 1.645 * std
        assert 0.85 < covered[seen].mean() < 0.94
        assert 0.85 < covered[~seen].mean() < 0.94
        assert std[~seen].min() > np.median(std[seen])


def test_probabilities_are_calibrated():
    coef, rng = simulate.related(30, 3), np.random.default_rng(0)
    X, f = simulate.table(coef, 30, noise=0.0)
    model = MultiTaskClassifier("task").fit(X, rng.random(len(f)) < expit(f))
    X, f = simulate.table(coef, 200, noise=0.0, seed=1)
    predicted = model.predict_proba(X)[:, 1]
    bins = np.digitize(predicted, [0.2, 0.4, 0.6, 0.8])
    gaps = np.bincount(bins, predicted - expit(f)) / np.bincount(bins)
    assert np.abs(gaps).max() < 0.05


def test_known_noise_tells_good_rows_from_bad():
    coef, rng = simulate.related(), np.random.default_rng(0)
    X, y = simulate.table(coef, 100, noise=0.1)
    variance = np.where(rng.random(400) < 0.5, 25.0, 0.0)
    y += np.sqrt(variance) * rng.normal(size=400)
    model = MultiTaskRegressor("task").fit(X, y, row_noise=variance)
    np.testing.assert_allclose(model.coef_, coef, atol=0.05)
    np.testing.assert_allclose(model.noise_, 0.1, rtol=0.25)
    plain, wider = (model.predict(X, True, row_noise=known)[1] for known in (None, variance))
    np.testing.assert_allclose(wider**2 - plain**2, variance, atol=1e-9)


def test_cross_validation_picks_the_best_scoring_degree():
    X, y = simulate.small()
    model = MultiTaskRegressor("task", degree=(1, 2, 3)).fit(X, y)
    assert list(model.degree_scores_.index) == [1, 2, 3]
    assert model.degree_scores_.nunique() == 3
    again = MultiTaskRegressor("task", degree=model.degree_scores_.idxmax()).fit(X, y)
    np.testing.assert_array_equal(model.coef_, again.coef_)


def test_tasks_linked_through_a_third_show_up_at_order_two():
    coef = np.array([[1.0, 1, 0, 0], [1, 1, 1, 1], [0, 0, 1, 1]])
    model = MultiTaskRegressor("task").fit(*simulate.table(coef, 300, noise=0.5))
    for order, truth in ((1, 0.0), (2, 0.5)):
        lower, upper = (m.loc[0, 2] for m in model.task_correlation_interval(order, level=0.99))
        assert truth - 0.2 < lower < truth < upper < truth + 0.2


def test_a_shared_slope_is_not_held_at_zero_by_many_idle_inputs():
    rng = np.random.default_rng(0)
    coef = np.column_stack([rng.normal(0.4, 1, 30), np.zeros((30, 15))])
    X, y = simulate.table(coef, 60, noise=1e-3, intercept=rng.normal(size=30))
    model = MultiTaskRegressor("task").fit(X, y)
    new = (0 * X[:2]).assign(task=99, x0=[0.0, 1.0])
    assert np.diff(model.predict(new))[0] == pytest.approx(coef[:, 0].mean(), rel=1e-3)
