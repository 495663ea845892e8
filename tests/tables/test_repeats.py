"""Copies of rows get a warning, and honest ties do not."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import simulate
from hypothesis import given
from hypothesis import strategies as st

import mthol
from mthol.tables.targets import Numbers
from mthol.tables.training import extend, learn

X, Y = simulate.small()
TWICE = np.r_[0:80, 0:80]
READINGS = {
    "rounded": lambda mean, rng: np.round(20 * mean + 0.5 * rng.normal(size=len(mean))),
    "floored": lambda mean, rng: np.round(mean + rng.normal(size=len(mean)) / 9, 2).clip(0, 1),
    "binary": lambda mean, rng: 1.0 * (3 * mean + rng.logistic(size=len(mean)) > 0),
    "counts": lambda mean, rng: rng.poisson(np.exp(mean)),
}


def said(X, y, task="task", weight=None):
    with warnings.catch_warnings(record=True, action="always") as caught:
        learn(X, y, task, Numbers(), weight)
    return " ".join(str(warning.message) for warning in caught)


def design(reading, replicates, seed, tasks=20):
    rng, cell = np.random.default_rng(seed), np.arange(5 * tasks).repeat(replicates)
    table = pd.DataFrame({"task": cell // 5, "dose": cell % 5})
    return table, READINGS[reading](rng.normal(size=5 * tasks)[cell], rng)


def test_a_table_appended_to_itself_is_named():
    with pytest.warns(UserWarning, match=r"80 of 160 .* row 80 \(index 0\), a copy of row 0\."):
        mthol.baselines.PooledRegressor("task").fit(X.iloc[TWICE], Y[TWICE])


@pytest.mark.parametrize("y", [Y, Y.round(), 1.0 * (Y > 0)])
@pytest.mark.parametrize("rows", [np.r_[0:80, 10:50], np.arange(80).repeat(np.arange(80) % 3 + 1)])
def test_a_join_that_multiplies_some_rows(rows, y):
    rows = np.random.default_rng(0).permutation(rows)
    assert "Whole rows repeat" in said(X.iloc[rows], y[rows])


def test_wide_sparse_and_further_rows():
    wide = np.c_[Y, np.where(Y > 0, Y**2, np.nan)]
    assert "80 of 160" in said(X.iloc[TWICE], wide[TWICE], None)
    assert "80 of 160" in said(scipy.sparse.csr_array(X.to_numpy()[TWICE]), Y[TWICE], 3)
    schema, _ = learn(X, Y, "task", Numbers())
    with pytest.warns(UserWarning, match="80 of 160"):
        extend(schema, "It", X.iloc[TWICE], Y[TWICE], Numbers())


@pytest.mark.parametrize("reading", READINGS)
@given(replicates=st.sampled_from([1, 2, 3, 8]), seed=st.integers(0, 999), times=st.integers(2, 3))
def test_a_design_is_quiet_until_it_is_copied(reading, replicates, seed, times):
    table, y = design(reading, replicates, seed)
    assert not said(table, y)
    rows = np.tile(np.arange(len(y)), times)
    assert "Whole rows repeat" in said(table.iloc[rows], y[rows])


def test_one_task_of_discrete_data_that_is_there_twice():
    table, y = design("rounded", 30, 0, tasks=2)
    y, rows = y + np.random.default_rng(0).integers(9, size=300), np.r_[0:300, 0:150]
    assert not said(table, y)
    assert "Whole rows repeat" in said(table.iloc[rows], y[rows])


def test_discrete_inputs_that_settle_the_class_are_quiet():
    table = pd.DataFrame(np.random.default_rng(0).integers(4, size=(600, 4)), columns=list(X))
    assert not said(table, 1.0 * (table.x0 > table.x1))


def test_weights_that_make_up_for_the_copies_are_quiet():
    assert not said(X.iloc[TWICE], Y[TWICE], weight=0.5)


def test_school_is_quiet_until_it_is_copied(real_data):
    data = mthol.datasets.load_school()
    assert not said(data.X, data.y, data.task_column)
    assert said(pd.concat([data.X] * 2), np.tile(data.y, 2), data.task_column)
