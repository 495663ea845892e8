"""The paths that many tasks and many rows take, at sizes that a test can afford."""

import warnings

import numpy as np
import pytest
from scipy.special import expit

from mthol import MultiTaskGPClassifier, MultiTaskGPRegressor, kernels, preconditioners, solvers
from mthol.estimators.ablation import without
from mthol.estimators.base import fit_of
from mthol.gp.model.search import stages as gp_stages
from mthol.gp.model.search import thinning
from mthol.gp.model.terms import related
from mthol.gp.solvers import pcg
from mthol.inference import search


def two_groups(num_tasks, rows_each, seed):
    rng = np.random.default_rng(seed)
    task = np.arange(num_tasks * rows_each) % num_tasks
    x = rng.uniform(-3, 3, len(task))
    f = np.sin(x) + np.where(task % 2, 1, -1) * np.cos(2 * x) + task % 3
    return np.column_stack([task, x]), f + 0.3 * rng.normal(size=len(x)), f


def test_many_tasks_take_a_low_rank_and_still_find_their_groups(monkeypatch):
    monkeypatch.setattr(related, "MOST_FULL_RANK", 10)
    model = MultiTaskGPRegressor(0, kernel="rbf").fit(*two_groups(20, 20, 0)[:2])
    assert fit_of(model).draws["W"].shape == (1, 4, 20)
    same = np.equal.outer(np.arange(20) % 2, np.arange(20) % 2)
    correlation = model.task_correlation().to_numpy()
    assert correlation[same].mean() > correlation[~same].mean() + 0.3
    np.testing.assert_allclose(model.noise_, 0.3, rtol=0.35)
    new, _, f = two_groups(20, 10, 1)
    assert np.mean((model.predict(new) - f) ** 2) < 0.15


@pytest.mark.long
def test_a_fit_to_a_share_of_the_rows_saves_steps_on_them_all(monkeypatch):
    X, y, _ = two_groups(2, 300, 0)
    model, calls, step = (
        MultiTaskGPRegressor(0, kernel="rbf", solver=solvers.PCG()),
        [],
        search.descend,
    )
    monkeypatch.setattr(
        search, "descend", lambda *args: calls.append(args[4].unpack()[0].num_rows) or step(*args)
    )
    direct, steps = model.fit(X, y).predict(X), len(calls)
    for name in ("_LEAST_ROWS", "_LEAST_POINTS"):
        monkeypatch.setattr(thinning, name, 50)
    calls.clear()
    np.testing.assert_allclose(model.fit(X, y).predict(X), direct, atol=0.02)
    # A sixth of the rows, once padded.
    assert set(calls) == {128, 600}
    assert calls.count(600) < steps


def test_the_classifier_by_pcg_is_the_dense_laplace_one():
    X, y, _ = two_groups(2, 50, 0)
    dense, iterative = (
        MultiTaskGPClassifier(0, kernel="rbf", approximation="laplace", solver=solver)
        .fit(X, y > 0.5)
        .predict_proba(X)
        for solver in (None, solvers.PCG())
    )
    assert np.abs(dense - iterative).mean() < 0.02


def test_the_degree_is_chosen_by_cross_validation():
    model = MultiTaskGPRegressor(0, kernel="rbf", degree=(1, 3)).fit(*two_groups(2, 20, 0)[:2])
    scores = model.degree_scores_
    assert scores[model.degree_] == 0 > scores.min() > -0.5
    with pytest.raises(ValueError, match="inference='nuts'"):
        model.task_correlation_interval()


@pytest.mark.long
def test_short_lengthscales_switch_to_neighbours_and_reach_the_exact_fit(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, (900, 1))
    y = np.sin(4 * x[:, 0]) * np.cos(x[:, 0]) + 0.2 * rng.normal(size=900)
    options = {"kernel": kernels.RBF(0.5), "standardize": False}
    exact = MultiTaskGPRegressor(**options).fit(x, y)
    for name in ("_LEAST_ROWS", "_LEAST_POINTS"):
        monkeypatch.setattr(thinning, name, 50)
    monkeypatch.setattr(gp_stages, "_LEAST_ROWS_FOR_NEIGHBORS", 50)
    model = MultiTaskGPRegressor(solver=solvers.Auto(memory_budget=2e6), **options).fit(x, y)
    assert isinstance(fit_of(model).solver._preconditioner, preconditioners.Vecchia)
    np.testing.assert_allclose(model.predict(x[:9], True), exact.predict(x[:9], True), atol=0.01)

    # A larger table ends at Vecchia's mode, and takes its variances from each row's neighbours.
    monkeypatch.setattr(gp_stages, "_MOST_ROWS_TO_FINISH", 500)
    monkeypatch.setattr(pcg, "_LEAST_ROWS_FOR_NEARBY", 500)
    found = model.fit(x, y).predict(x[:20], True)
    np.testing.assert_allclose(found, exact.predict(x[:20], True), atol=0.01)


def test_least_squares_gives_probabilities_near_the_true_ones():
    X, _, f = two_groups(2, 300, 0)
    chance = expit(1.5 * f - 1)
    y = np.random.default_rng(1).random(len(f)) < chance
    model = MultiTaskGPClassifier(0, kernel="rbf", approximation="least_squares").fit(X, y)
    found = model.predict_proba(X)[:, 1]
    assert np.abs(found - chance).mean() < 0.06
    np.testing.assert_array_equal(model.predict(X), found > 0.5)
    lower, upper = model.predict_interval(X)
    assert np.mean((lower < chance) & (chance < upper)) > 0.7
    np.testing.assert_allclose(model.sample_predictive(X[:4], 4000).mean(0), found[:4], atol=0.03)
    assert not hasattr(model, "noise_")
    with pytest.raises(ValueError, match="Use MAP"):
        model.set_params(inference="nuts").fit(X, y)


def test_outputs_that_are_exact_mixtures_of_a_few_converge():
    rng = np.random.default_rng(0)
    x, mixing = rng.uniform(-2, 2, (60, 1)), rng.normal(size=(2, 6))
    Y = np.hstack([np.sin(2 * x), x**2]) @ mixing + 0.01 * rng.normal(size=(60, 6))
    model = MultiTaskGPRegressor(kernel="rbf", solver=solvers.Cholesky()).fit(x[:20], Y[:20])
    steps = len(fit_of(model).run.gradients)
    assert model.score(x[20:], Y[20:]) > 0.99
    model = without(model, "moving_frame")
    with warnings.catch_warnings(action="ignore"):
        assert steps < 0.8 * len(fit_of(model.fit(x[:20], Y[:20])).run.gradients)
