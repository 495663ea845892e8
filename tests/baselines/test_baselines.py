import numpy as np
import pytest
import simulate
from scipy.special import expit

from mthol import baselines

COEF = np.array([[2.0, 0.0], [-2.0, 1.0], [0.0, 2.0]])


def test_separate_ridge_finds_each_tasks_line_and_noise():
    X, y = simulate.table(COEF, 400, noise=[0.1, 0.2, 0.4], intercept=[1, 2, 3])
    for shared_penalty in (True, False):
        model = baselines.SeparateRegressor("task", shared_penalty=shared_penalty).fit(X, y)
        np.testing.assert_allclose(model.coef_, COEF, atol=0.06)
        np.testing.assert_allclose(model.predict(X[::400], True)[1], [0.1, 0.2, 0.4], rtol=0.1)


@pytest.mark.parametrize(("task_intercepts", "expected"), [(False, [2, 2, 2]), (True, [1, 2, 3])])
def test_pooled_ridge_has_one_slope(task_intercepts, expected):
    X, y = simulate.table(np.tile(COEF[1], (3, 1)), 400, intercept=[1, 2, 3])
    model = baselines.PooledRegressor("task", task_intercepts=task_intercepts).fit(X, y)
    np.testing.assert_allclose(model.coef_, np.tile(COEF[1], (3, 1)), atol=0.06)
    np.testing.assert_allclose(model.intercept_, expected, atol=0.06)


def test_logistic_baselines_and_a_task_with_one_class():
    X, f = simulate.table(COEF, [500, 500, 3], noise=0.0)
    y = (np.random.default_rng(1).random(len(f)) < expit(f)) | (X.task == 2)
    model = baselines.SeparateClassifier("task").fit(X, y)
    np.testing.assert_allclose(model.coef_[:2], COEF[:2], atol=0.4)
    np.testing.assert_allclose(model.predict_proba(X[-3:])[:, 1], 4 / 5)
    assert baselines.PooledClassifier("task").fit(X, y).score(X, y) < model.score(X, y) - 0.1


def test_a_task_of_one_row_has_a_spread():
    X, y = simulate.small()
    model = baselines.SeparateRegressor("task").fit(X[19:], y[19:])
    assert model.predict(X[:1], return_std=True)[1] > 0.1
