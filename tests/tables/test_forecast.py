"""Each task's row at another time, against simulations whose future is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mthol.tables.forecast import at_times
from mthol.tables.targets import Numbers
from mthol.tables.training import learn
from mthol.tables.trends import Trend

pytestmark = pytest.mark.filterwarnings("ignore:Missing inputs", "error::RuntimeWarning")
TASK, STEP = np.divmod(np.arange(6 * 24), 24)


def ahead(moments, frame=None, groups=None, time="t", **columns):
    X = pd.DataFrame({"id": TASK, "t": STEP, **columns})
    y = np.random.default_rng(0).normal(size=len(X))
    schema, _ = learn(X, y, "id", Numbers(), groups=groups)
    time = schema.numeric("time", time)
    frame = X if frame is None else frame(X)
    result = at_times(schema, frame, time, time.values(pd.Series(moments)))
    return result, pd.DataFrame(result.new.rows.X, columns=schema.input_names)


def test_what_is_steady_stays_and_what_only_varies_is_estimated():
    pulse = np.random.default_rng(1).normal(70, 5, len(TASK))
    size = np.where(STEP == 23, np.nan, 30 + TASK)
    result, X = ahead([25], size=size, pulse=pulse, sex=np.array(["f", "m"])[TASK % 2])
    assert (result.carried, result.estimated, result.renewed) == ([], ["pulse"], [])
    assert X["size"].tolist() == [30, 31, 32, 33, 34, 35]
    assert X["sex=m"].tolist() == [0, 1] * 3
    np.testing.assert_allclose(X.pulse, 70, atol=3)
    np.testing.assert_allclose(np.linalg.norm(result.new.imputed.roots, axis=(1, 2)), 5, 0.2)


@given(st.integers(0, 1000), st.floats(-6, 6))
def test_each_task_keeps_its_own_rate_in_any_units_and_order(seed, power):
    start, rate = np.random.default_rng(seed).normal(size=(2, 6)) * 10**power
    result, X = ahead(
        [60], lambda X: X.sample(frac=1, random_state=seed), miles=start[TASK] + rate[TASK] * STEP
    )
    assert (result.carried, result.curved) == (["miles"], [])
    expected = (start + 60 * rate)[result.rows.id]
    np.testing.assert_allclose(X.miles, expected, atol=1e-6 * 10**power)


@pytest.mark.parametrize(("walk", "noise"), [(0, 1), (1, 0), (1, 1), (0.3, 1)])
@pytest.mark.parametrize("spread", [0, 0.3])
def test_a_drifting_input_gets_an_honest_interval(walk, noise, spread):
    rng, step = np.random.default_rng(0), np.arange(48.0)
    inside = []
    for _ in range(10):
        paths = rng.normal(rng.normal(0.5, spread, (20, 1)), walk, (20, 48)).cumsum(1)
        paths += rng.normal(0, noise, paths.shape)
        trend = Trend.learn(paths[:, :24].ravel(), np.tile(step[:24], 20), np.arange(20).repeat(24))
        assert not trend.curved
        mean, variance, _ = trend.at(np.arange(20), np.full(20, 47.0))
        inside.append(np.abs(paths[:, -1] - mean) < 1.645 * variance**0.5)
    assert 0.8 < np.mean(inside) < 0.98


@pytest.mark.parametrize(
    "curve",
    [np.square, np.log, np.sqrt, np.exp, lambda x: np.sin(5 * x), lambda x: (x**2).round(1)],
)
def test_a_smooth_curve_is_not_taken_for_a_line(curve):
    assert ahead([40], x=curve(2 + TASK / 6 + STEP / 12))[0].curved == ["x"]


def test_a_curve_is_followed_a_short_way_within_its_interval():
    result, X = ahead([26], x=(TASK + STEP) ** 2)
    assert (result.carried, result.curved) == (["x"], [])
    spread = np.linalg.norm(result.new.imputed.roots, axis=(1, 2))
    assert (np.abs(X.x - (np.arange(6) + 26) ** 2) < 1.645 * spread).all()


def test_an_age_in_whole_years_goes_on_rising():
    result, X = ahead([60], age=np.floor(5 + TASK / 6 + STEP / 12))
    assert not result.curved
    np.testing.assert_allclose(X.age, 10, atol=1)


def test_the_calendar_gives_the_inputs_that_it_decides():
    dates = pd.date_range("2022-03-01", periods=24, freq="29D")[STEP]
    columns = {"year": dates.year, "month": dates.month, "weekend": 1 * (dates.day_of_week > 4)}
    result, X = ahead(pd.to_datetime(["2026-02-01", "2027-09-01"]), t=dates, **columns)
    assert X[list(columns)][:2].to_numpy().tolist() == [[2026, 2, 1], [2027, 9, 0]]
    assert result.new.imputed is None


def test_a_wide_table_has_each_of_its_tasks_at_each_moment():
    X = pd.DataFrame({"t": range(8), "age": np.arange(8) / 2, "shift": list("ab") * 4})
    schema, _ = learn(X, np.random.default_rng(0).normal(size=(8, 3)), None, Numbers())
    new = at_times(schema, X, schema.numeric("time", "t"), np.array([1.0, 20.0])).new
    np.testing.assert_allclose(new.rows.X, np.repeat([[1, 0.5, 0, 1], [20, 10, 0.5, 0.5]], 3, 0))
    assert (new.shape, new.rows.task.tolist()) == ((2, 3), [0, 1, 2] * 2)


def test_labels_that_change_with_time_are_new_only_past_the_rows():
    labels = {"region": TASK // 2, "half": np.array(["early", "late"])[STEP // 12], "week": STEP}
    result, _ = ahead([5, 30], groups=["region", "id:half", "week"], **labels)
    assert result.renewed == ["id:half", "week"]
    assert (result.new.rows.levels[::2] >= 0).all()
    assert (result.new.rows.levels[1::2] < 0).tolist() == [[False, True, True]] * 6


def test_one_task_that_moves_leaves_the_others_their_category():
    ward = np.array(["a", "b"])[np.where((TASK == 0) & (STEP > 9), 1, TASK % 2)]
    result, X = ahead([30], ward=ward)
    assert X["ward=b"][1:].tolist() == [1, 0, 1, 0, 1]
    assert (result.new.categories < 0).any(1).tolist() == [True] + [False] * 5


def test_a_later_row_gives_its_labels_only_at_its_own_time_and_where_it_has_them():
    def with_plans(X):
        return pd.concat([X, X[STEP == 0].assign(t=30, season=["a", None] * 3)])

    result, _ = ahead([27, 30], with_plans, season=np.array(["a", "b"])[STEP % 2])
    assert (result.new.categories < 0).any(1).tolist() == [True, False, True, True] * 3
