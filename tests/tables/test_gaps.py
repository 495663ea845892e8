import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mthol.tables.gaps import fill, learn_fillers
from mthol.tables.targets import Numbers
from mthol.tables.training import learn


def filled(X, task):
    X = X.copy()
    return X, fill(learn_fillers(X, task, np.arange(X.shape[1])), X, task)


def test_a_gap_is_filled_nearly_as_by_the_true_model_and_its_doubt_is_honest():
    rng, task = np.random.default_rng(0), np.arange(4000) // 20
    level, shared = 3 * rng.normal(size=(200, 2))[task], rng.normal(size=(4000, 1))
    X = level + shared + 0.5 * rng.normal(size=(4000, 2))
    gaps = rng.random(4000) < 0.2
    found, doubt = filled(np.where(gaps[:, None] & [True, False], np.nan, X), task)
    # Given the levels and the other cell, the variance that is left is 1.25 - 1 / 1.25.
    error = np.mean((found - X)[gaps, 0] ** 2)
    assert 0.45 * 0.9 < error < 0.45 * 1.2
    assert np.mean(doubt.roots[:, 0] ** 2) == pytest.approx(error, 0.15)


@given(st.integers(0, 1000), st.floats(-6, 6))
def test_filling_keeps_what_is_known_and_ignores_the_units(seed, power):
    rng, task = np.random.default_rng(seed), np.arange(30) % 5
    X = np.column_stack([rng.normal(size=(30, 2)), 1.5 * task])
    holed = np.where((rng.random(X.shape) < 0.3) & (np.arange(30) >= 10)[:, None], np.nan, X)
    found = filled(holed, task)[0]
    np.testing.assert_array_equal(found[~np.isnan(holed)], X[~np.isnan(holed)])
    np.testing.assert_allclose(found[:, 2], X[:, 2], atol=1e-4)
    np.testing.assert_allclose(filled(holed * 10**power, task)[0] / 10**power, found, atol=1e-6)


def test_one_line_counts_the_gaps_and_a_missing_category_is_a_level():
    X = pd.DataFrame({"a": [1, None, 3, None], "k": ["u", "v", None, "u"]})
    with pytest.warns(UserWarning, match="2 of 'a'.*category \\(missing\\): 1 of 'k'") as said:
        schema, rows = learn(X, [1, 2, 4, 3], None, Numbers())
    assert (len(said), len(rows.y), np.isfinite(rows.X).all()) == (1, 4, True)
    assert schema.input_names == ["a", "k=u", "k=v", "k=(missing)"]
    with pytest.raises(ValueError, match="'a' of X is NaN .* every row"):
        learn(X.assign(a=np.nan), [1, 2, 4, 3], None, Numbers())


def test_a_steady_column_stays_steady_in_a_task_that_never_has_it():
    rng, task = np.random.default_rng(0), np.arange(60) // 3
    X = rng.normal(size=20)[task, None] + rng.normal(size=(60, 2)) * [0, 1]
    X[:3, 0] = np.nan
    assert np.ptp(filled(X, task)[0][:3, 0]) == 0


@pytest.mark.parametrize("count", [33, 70, 150])
@settings(max_examples=2)
@given(seed=st.integers(0, 1000))
def test_a_near_twin_fills_a_gap_in_any_order_of_many_columns(seed, count):
    rng, task = np.random.default_rng(seed), np.arange(400) % 4
    X = rng.normal(size=(400, count))
    X[:, 0] = X[:, -1] + 0.1 * rng.normal(size=400)
    holed = X.copy()
    holed[:40, 0] = np.nan
    order = rng.permutation(count)
    result = filled(holed, task)[0]
    np.testing.assert_allclose(filled(holed[:, order], task)[0], result[:, order], atol=1e-8)
    # The twin leaves 0.1, and the other columns 1.
    assert np.std((result - X)[:40, 0]) < 0.15


def test_every_one_of_many_alike_columns_has_others_to_help():
    rng, task = np.random.default_rng(0), np.arange(600) % 4
    X = rng.normal(size=(600, 65)) * np.where(np.arange(65) < 33, 0.2, 1)
    X[:, :33] += rng.normal(size=(600, 1))
    gaps = np.eye(600, 65, dtype=bool) & (np.arange(65) < 33)
    result, doubt = filled(np.where(gaps, np.nan, X), task)
    assert np.abs(result - X).max() < 4 * 0.2
    assert np.sqrt((doubt.roots**2).sum((1, 2))).max() < 0.3


def test_a_gap_follows_its_twin_past_the_training_range_but_a_flag_does_not():
    day, task = np.divmod(np.arange(24.0), 4)
    X = np.column_stack([day, task + 2 * day, 1 + (day > 2)])
    fillers = learn_fillers(X, task.astype(int), np.arange(3))
    later = np.array([[20.0, np.nan, np.nan]])
    fill(fillers, later, np.array([1]))
    assert later[0, 1] == pytest.approx(41, abs=2)
    assert later[0, 2] == 2


def test_the_doubt_far_from_the_rows_is_that_of_least_squares():
    X = np.random.default_rng(0).normal(size=(200, 2)).cumsum(1)
    far = np.array([[30.0, np.nan]])
    doubt = fill(learn_fillers(X, np.zeros(200, int), np.arange(2)), far, np.zeros(1, int))
    line = stats.linregress(*X.T)
    expected = np.sqrt(X[:, 1].var() * (1 - line.rvalue**2) + (30 * line.stderr) ** 2)
    assert np.linalg.norm(doubt.roots) == pytest.approx(expected, 0.05)


def test_a_chance_slope_takes_no_gap_out_of_its_range():
    X = np.random.default_rng(0).normal(size=(30, 6))
    far = np.array([[1000.0, *[np.nan] * 5]])
    doubt = fill(learn_fillers(X, np.zeros(30, int), np.arange(6)), far, np.zeros(1, int))
    assert ((X.min(0) <= far) & (far <= X.max(0)))[0, 1:].all()
    assert np.linalg.norm(doubt.roots, axis=2).max() < 1.5
