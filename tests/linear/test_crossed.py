"""Groupings of many levels: the sparse products, and conjugate gradients beyond the limit."""

import numpy as np
import pandas as pd
import pytest
from dense_hierarchy import Dense, Grouping, random_model, solved

import mthol
from mthol.linear.gaussian import crossed, krylov
from mthol.linear.gaussian.solve import Solved, solve_with_variances
from mthol.linear.scales.targets import NormalTargets

DESIGNS = {
    "intercepts": ([Grouping(150, 0), Grouping(120, 0), Grouping(6, 0)], 1500),
    "slopes": ([Grouping(100, 1), Grouping(110, 2, idle=1), Grouping(60, 1)], 1500),
    "two rows a level": ([Grouping(300, 0), Grouping(257, 0)], 600),
    "related levels": ([Grouping(2, 2, related=True), Grouping(200, 0), Grouping(150, 0)], 1000),
}


@pytest.fixture(scope="module", params=DESIGNS)
def model(request):
    groupings, num_rows = DESIGNS[request.param]
    return random_model(0, groupings, num_inputs=2, num_rows=num_rows)


def probed(model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(crossed, "_MOST_FACTORED", 10)
        return solved(model)


def test_the_factor_gives_the_dense_variances(model):
    rows = model.problem.rows
    expected = Dense(model).row_variances(rows)
    np.testing.assert_allclose(solved(model).hierarchy.row_variances(rows), expected, rtol=1e-7)


def test_conjugate_gradients_give_the_dense_means_and_the_population_s_covariance(model):
    solution, dense, rows = probed(model), Dense(model), model.problem.rows
    assert solution.converged
    expected = dense.design(rows) @ dense.mean
    np.testing.assert_allclose(solution.hierarchy.means(rows), expected, atol=1e-5)
    root, shared = solution.shared_root, dense.spans[0]
    np.testing.assert_allclose(root @ root.T, dense.covariance[shared, shared], atol=1e-5)


def test_probes_give_the_rows_variances_within_5_percent(model):
    rows = model.problem.rows
    errors = probed(model).hierarchy.row_variances(rows) / Dense(model).row_variances(rows) - 1
    assert np.quantile(np.abs(errors), 0.99) < 0.05
    assert abs(errors.mean()) < 0.005


def test_probes_give_each_grouping_s_resolution(model):
    dense = Dense(model)
    for posterior, span in zip(probed(model).groupings, dense.spans[1:], strict=True):
        expected = (1 - dense.covariance.diagonal()[span]).sum()
        assert np.trace(posterior.resolved_effects) == pytest.approx(expected, rel=0.005, abs=0.1)


@pytest.mark.parametrize("solve", [solved, probed])
def test_the_order_of_the_rows_changes_nothing(model, solve):
    rows = model.problem.rows
    order = np.random.default_rng(0).permutation(rows.num_rows)
    first = solve(model).hierarchy
    second = solve(model._replace(problem=model.problem.take(order))).hierarchy
    np.testing.assert_allclose(second.means(rows), first.means(rows), atol=1e-6)
    np.testing.assert_allclose(second.row_variances(rows), first.row_variances(rows), rtol=1e-4)


def test_draws_by_lanczos_have_the_dense_variances(model):
    count = 400
    _, level_draws = probed(model).hierarchy.draws(count, np.random.default_rng(0))
    rows = model.problem.rows
    dense = Dense(model)
    further = slice(dense.spans[2].start, None)
    design = dense.design(rows)[:, further]
    expected = (design @ dense.covariance[further, further] * design).sum(1)
    variances = ((model.problem.level_layout.design(rows) @ level_draws.T) ** 2).mean(1)
    assert np.abs(variances / expected - 1).max() < 5 * np.sqrt(2 / count)


def test_conjugate_gradients_that_stop_early_say_so(model, monkeypatch):
    monkeypatch.setattr(krylov, "_MOST_ITERATIONS", 2)
    assert not probed(model).converged


@pytest.mark.parametrize(("num_rows", "tolerance"), [(30, 1e-7), (400, 0.02)])
def test_compressed_cells_give_each_task_s_dense_residuals_and_freedom(num_rows, tolerance):
    model = random_model(0, [Grouping(4, 1), Grouping(5, 1), Grouping(2, 0)], 2, num_rows)
    problem, rows = model.problem, model.problem.rows
    noise = np.array([0.5, 1.0, 1.5, 3.0])
    targets = NormalTargets(problem, model.basis)
    targets.condition([model.scales._replace(noise=noise)])
    scores = targets.advance()
    precision = noise[rows.task] ** -2
    dense = Dense(model._replace(problem=problem.with_rows(weight=rows.weight * precision)))
    residuals = rows.y - dense.design(rows) @ dense.mean
    np.testing.assert_allclose(scores.squares, problem.per_task(precision * residuals**2))
    freedom = problem.per_task(1 - precision * dense.row_variances(rows))
    np.testing.assert_allclose(scores.explained, freedom, rtol=tolerance)
    assert scores.explained.sum() == pytest.approx(freedom.sum())


@pytest.mark.parametrize("slopes", [3, 6])
def test_slopes_on_inputs_that_are_constant_or_aliased_in_a_task_are_exact(slopes):
    model = random_model(0, [Grouping(12, slopes), Grouping(5, 1)], slopes, num_rows=70)
    rows = model.problem.rows
    rows.X[:, 0] = rows.task % 3
    rows.X[:, 1] = 2 * rows.X[:, 2]
    hierarchy, dense = solved(model).hierarchy, Dense(model)
    np.testing.assert_allclose(hierarchy.means(rows), dense.design(rows) @ dense.mean, atol=1e-8)
    np.testing.assert_allclose(hierarchy.row_variances(rows), dense.row_variances(rows))


def test_probed_leverages_stay_below_1_with_a_level_for_each_row(monkeypatch):
    monkeypatch.setattr(crossed, "_MOST_FACTORED", 10)
    model = random_model(0, [Grouping(110, 2), Grouping(300, 0)], 2, num_rows=300)
    rows = model.problem.rows
    precision = 10 ** np.random.default_rng(0).uniform(-1, 3, 300)
    _, variances = solve_with_variances(*model, rows.y, precision)
    assert (rows.weight * precision * variances).max() < 0.99
    dense = Dense(model._replace(problem=model.problem.with_rows(weight=rows.weight * precision)))
    assert np.quantile(np.abs(variances / dense.row_variances(rows) - 1), 0.99) < 0.05


@pytest.mark.parametrize(
    ("num_rows", "to_predict", "is_exact"),
    [(6000, False, False), (6000, True, True), (400, False, True)],
)
def test_a_search_probes_only_levels_that_depend_little_on_each_other(
    num_rows, to_predict, is_exact, monkeypatch
):
    monkeypatch.setattr(crossed, "_ALWAYS_FACTORED", 10)
    model = random_model(0, [Grouping(300, 0), Grouping(257, 0)], 1, num_rows)
    squares = solved(model).squares.times(3.0)
    assert Solved(squares, model.scales, to_predict).hierarchy.remainder.is_exact == is_exact


def test_a_fit_to_crossed_effects_without_noise_converges_to_them():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers([10, 7, 60], size=(300, 3)), columns=["id", "a", "b"])
    y = sum(rng.normal(size=60)[X[name]] for name in X)
    model = mthol.MultiTaskRegressor("id", group_columns=["a", "b"]).fit(X, y)
    assert model.converged_
    np.testing.assert_allclose(model.predict(X), y, atol=1e-6)
