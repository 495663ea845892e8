import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mthol.tables.forecast import at_times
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


def test_a_row_at_another_time_keeps_what_is_steady_and_forgets_what_varies():
    X = pd.DataFrame(
        {
            "id": list("abab"),
            "t": [5, 1, 2, 9],
            "age": [30, 40, 30, 40],
            "pulse": [60, 70, 65, 72],
            "ward": list("wxyz"),
        }
    )
    schema, _ = learn(X, [1, 2, 4, 3], "id", Numbers())
    rows, unknown = at_times(schema, X, schema.numeric("time", "t"), np.array([0.0, 6.0]))
    assert (unknown, rows.pop("pulse").count()) == (["pulse"], 0)
    expected = [["a", 0, 30, "y"], ["a", 6, 30, "w"], ["b", 0, 40, "x"], ["b", 6, 40, "x"]]
    assert rows.to_numpy().tolist() == expected


def test_a_steady_column_stays_steady_in_a_task_that_never_has_it():
    rng, task = np.random.default_rng(0), np.arange(60) // 3
    X = rng.normal(size=20)[task, None] + rng.normal(size=(60, 2)) * [0, 1]
    X[:3, 0] = np.nan
    assert np.ptp(filled(X, task)[0][:3, 0]) == 0
