"""The Gaussian hierarchy, against the same model written out as dense matrices."""

import numpy as np
import pytest
from dense_hierarchy import Dense, Grouping, random_model, solved
from hypothesis import given
from hypothesis import strategies as st

from mthol.linear.gaussian.solve import Solved
from mthol.linear.gaussian.task_residuals import TaskResiduals
from mthol.linear.predictor import linear_predictor

groupings = st.builds(
    Grouping, st.integers(1, 6), st.integers(0, 3), idle=st.integers(0, 1), related=st.booleans()
)
models = st.builds(
    random_model,
    st.integers(0, 99),
    st.lists(groupings, min_size=1, max_size=3),
    num_inputs=st.integers(0, 4),
    num_rows=st.integers(6, 30),
)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@given(models)
def test_rows_have_the_dense_means_and_variances_in_known_and_new_levels(model):
    hierarchy, dense = solved(model).hierarchy, Dense(model)
    rows = model.problem.rows
    rng = np.random.default_rng(0)
    new = rows._replace(
        X=rng.normal(size=rows.X.shape),
        task=rng.permutation(np.where(rng.random(rows.num_rows) < 0.3, -2, rows.task)),
        levels=np.where(rng.random(rows.levels.shape) < 0.3, -3, rows.levels),
    )
    for some in rows, new:
        assert_close(hierarchy.means(some), dense.design(some) @ dense.mean)
        assert_close(hierarchy.row_variances(some), dense.row_variances(some))


@given(models)
def test_the_population_has_the_dense_posterior(model):
    solution, dense = solved(model), Dense(model)
    shared = dense.spans[0]
    covariance = dense.covariance[shared, shared]
    assert_close(solution.standard, dense.mean[shared])
    assert_close(solution.explained, 1 - covariance.diagonal())
    assert_close(solution.shared_root @ solution.shared_root.T, covariance)
    root, to_inputs = solution.hierarchy.population_root, model.basis * model.scales.shared
    assert_close(root @ root.T, to_inputs @ covariance @ to_inputs.T)


@given(models)
def test_each_grouping_has_the_dense_moments(model):
    dense = Dense(model)
    parts = zip(solved(model).groupings, model.scales.groupings, dense.spans[1:], strict=True)
    for posterior, factors, span in parts:
        R = (np.eye(len(dense.mean)) - dense.covariance)[span, span].reshape(2 * factors.shape)
        assert_close(posterior.mean.ravel(), dense.mean[span])
        assert_close(posterior.resolved_effects, np.einsum("iaib->ab", R))
        if factors.relates_levels:
            assert_close(posterior.resolved_levels, np.einsum("iaja->ij", R))
        else:
            assert_close(posterior.resolved_levels, np.einsum("iaia->i", R))
            R = np.einsum("iajb,ij->aibj", R, np.eye(len(R)))
        information = np.einsum("aeaf,bfbe->ab", R, R) + np.einsum("aebf,afbe->ab", R, R)
        assert_close(posterior.information, information / (1 + np.eye(len(R))))


@given(models)
def test_the_covariance_times_the_identity_is_the_dense_one(model):
    dense = Dense(model)
    unit = np.eye(len(dense.mean))
    parts = zip(model.scales.groupings, dense.spans[1:], strict=True)
    vectors = [unit[span].reshape(*factors.shape, -1) for factors, span in parts]
    shared, by_grouping = solved(model).covariance_times(unit[dense.spans[0]], vectors)
    assert_close(np.vstack([shared, *map(np.vstack, by_grouping)]), dense.covariance)


@given(models)
def test_draws_have_the_dense_covariance(model):
    hierarchy, dense, rows = solved(model).hierarchy, Dense(model), model.problem.rows
    count = 4000
    draws = hierarchy.draws(count, np.random.default_rng(0))
    f = linear_predictor(rows, *draws, model.problem.level_layout)
    expected = dense.design(rows) @ dense.covariance @ dense.design(rows).T
    errors = np.sqrt(2 * np.outer(expected.diagonal(), expected.diagonal()) / count)
    assert (np.abs(f.T @ f / count - expected) < 5 * errors).all()


@given(models)
def test_the_sums_that_are_saved_give_the_same_posterior(model):
    rows = model.problem.rows
    hierarchy = Solved(solved(model).squares.summed().times(1.5), model.scales).hierarchy
    dense = Dense(model._replace(problem=model.problem.with_rows(weight=1.5**2 * rows.weight)))
    assert_close(hierarchy.means(rows), dense.design(rows) @ dense.mean)
    assert_close(hierarchy.row_variances(rows), dense.row_variances(rows))


@given(st.integers(0, 99), groupings)
def test_each_task_has_the_dense_sum_of_leverages(seed, tasks):
    model = random_model(seed, [tasks], num_inputs=3, num_rows=25)
    expected = model.problem.per_task(Dense(model).row_variances(model.problem.rows))
    assert_close(TaskResiduals.of(solved(model)).leverages, expected)


@pytest.mark.parametrize("related", [False, True])
@pytest.mark.parametrize("further", [[], [Grouping(3, 0)], [Grouping(20, 0)]])
def test_tiny_noise_under_flat_priors_leaves_the_fit_within_that_noise(related, further):
    noise = 1e-7
    model = random_model(0, [Grouping(4, 2, 1, related), *further], num_inputs=4, num_rows=80)
    rng = np.random.default_rng(1)
    model.scales.shared[:] = 300.0
    model.scales.groupings[0].loadings[:, 0] *= 1e-6
    design = Dense(model).design(model.problem.rows)
    f = design @ (rng.normal(size=design.shape[1]) / np.abs(design).max(0).clip(1))
    problem = model.problem.with_rows(y=rng.normal(f, noise), weight=np.full(80, noise**-2))
    solution = solved(model._replace(problem=problem))
    # Beyond independent tasks, a moment is a difference of numbers of the prior's size.
    rounding = 1e-12 if related or further else 0.0
    assert np.abs(solution.hierarchy.means(problem.rows) - f).max() < 4 * noise + rounding**0.5
    assert solution.hierarchy.row_variances(problem.rows).max() < 1.5 * noise**2 + rounding
    for posterior in solution.groupings:
        resolved = np.linalg.eigvalsh(posterior.resolved_effects) / len(posterior.mean)
        assert -1e-6 < resolved.min() <= resolved.max() < 1 + 1e-6
