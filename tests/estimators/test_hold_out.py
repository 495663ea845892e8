import numpy as np
import pandas as pd
import pytest
import simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import BayesianRidge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import mthol
from mthol.baselines import PooledRegressor, SeparateRegressor
from mthol.estimators import splits

pytestmark = pytest.mark.filterwarnings("ignore:.*no predictive distribution")
X, Y = simulate.small()


@given(st.integers(0, 1000), st.integers(2, 6))
def test_no_split_sees_what_it_must_predict(seed, folds):
    rng = np.random.default_rng(seed)
    task, time = rng.permutation(np.arange(40) % 5), rng.integers(6, size=40).astype(float)
    parts = splits.by_tasks(task, folds, rng)
    assert sorted(np.concatenate([test for _, test in parts])) == list(range(40))
    assert not any(set(task[train]) & set(task[test]) for train, test in parts)
    for train, test in splits.by_time(task, time, folds):
        assert time[train].max() < time[test].min()
        assert set(task[test]) <= set(task[train])


def test_tasks_whose_errors_go_together_get_the_standard_error_of_their_means():
    means, row = np.array([1.0, 4.0, 2.0, 7.0, 3.0]), np.arange(50)
    assert splits.standard_error(means.repeat(10), row, row // 10) == pytest.approx(
        stats.sem(means)
    )
    alone = splits.standard_error(np.tile(means, 10), row, row // 10)
    assert alone == pytest.approx(stats.sem(np.tile(means, 10), ddof=0))


def test_holding_out_tasks_gives_the_figures_of_fits_without_each():
    table = mthol.compare(
        {"ours": (model := mthol.MultiTaskRegressor("task"))}, X, Y, hold_out="tasks"
    )
    found = []
    for own in (task == X.task for task in range(4)):
        lower, upper = model.fit(X[~own], Y[~own]).predict_interval(X[own])
        inside = (lower <= Y[own]) & (Y[own] <= upper)
        squares = (model.predict(X[own]) - Y[own]) ** 2
        found.append([squares, model.log_predictive_density(X[own], Y[own]), inside])
    square, density, coverage = np.mean(found, axis=(0, 2))
    figures = table.loc["ours", ["rmse", "log_density", "coverage"]].astype(float)
    np.testing.assert_allclose(figures, [square**0.5, density, coverage])
    assert table.log_density_se["ours"] >= 0.999 * stats.sem(np.mean(found, axis=2)[:, 1])


def test_later_rows_rank_models_as_their_forecasts_do_and_random_rows_do_not():
    rng, day = np.random.default_rng(0), np.arange(200) // 5
    table = pd.DataFrame({"task": np.arange(200) % 5, "day": day})
    y = day + 2 * np.sin(day / 2) + 0.1 * rng.normal(size=200)
    by_day = make_column_transformer(("passthrough", ["day"]))
    models = {
        "line": PooledRegressor("task"),
        "near": make_pipeline(by_day, KNeighborsRegressor(2)),
    }
    assert mthol.compare(models, table, y).rmse.idxmin() == "near"
    assert (
        mthol.compare(models, table, y, hold_out="later", time_column="day").rmse.idxmin() == "line"
    )


def test_a_row_that_two_origins_forecast_counts_once():
    table, y = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=11)}), np.arange(11.0)
    found = mthol.compare(
        {"mean": DummyRegressor()}, table, y, folds=2, hold_out="later", time_column=0
    )
    # The origins are rows 5 and 9, where the means so far are 2.5 and 4.5.
    squares = [3.5**2, 4.5**2, 5.5**2, 6.5**2, (7.5**2 + 5.5**2) / 2]
    assert found.rmse["mean"] == pytest.approx(np.mean(squares) ** 0.5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (BayesianRidge(), {"hold_out": "tasks"}, "needs a task_column"),
        (BayesianRidge(), {"hold_out": "later"}, "Name it as time_column"),
        (BayesianRidge(), {"hold_out": "future"}, "hold_out must be 'rows'"),
        (
            SeparateRegressor("task"),
            {"hold_out": "later", "time_column": "task"},
            "before and after",
        ),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        mthol.compare({"a": model}, X, Y, **options)
