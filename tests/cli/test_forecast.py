"""What a forecast makes of each kind of column."""

import io

import numpy as np
import pandas as pd
import pytest

import mthol
from mthol.plots.canvas import new_figure

TASK, MONTH = np.divmod(np.arange(192), 24)
DATES = pd.date_range("2022-01-01", periods=24, freq="MS")[MONTH]
YEARS = (DATES - DATES[0]).days.to_numpy() / 365.25
AT = "--at 2027-01-01"
LEVELS = np.linspace(-3, 3, 8)
FIRST_AGES = np.array([6, 5.1, 5.7, 5.3, 5.9, 5, 5.4, 5.6])


def panel(y, noise=0.5, **columns):
    y = np.random.default_rng(0).normal(y + LEVELS[TASK], noise)
    return pd.DataFrame({"id": TASK, "date": DATES, **columns, "y": y})


def children():
    age = FIRST_AGES[TASK] + YEARS
    return panel(80 + 6 * age, age=age.round(2))


@pytest.fixture
def forecast(mthol_command):
    """Fit a table if there are options, and forecast from it: the result and the messages."""

    def run(table, options=None, at=AT):
        table.to_csv("rows.csv", index=False)
        if options is not None:
            assert mthol_command(f"fit rows.csv --task id --target y --out m {options}")[0] == 0
        status, text, messages = mthol_command(f"forecast m rows.csv {at}")
        assert bool(status) != bool(text)
        return None if status else pd.read_csv(io.StringIO(text)), messages

    return run


@pytest.mark.parametrize("options", ["", "--model gp --kernel linear"], ids=["linear", "gp"])
def test_an_age_moves_on_with_the_date(options, forecast):
    table, truth = children(), 80 + 6 * (FIRST_AGES + 5) + LEVELS
    result, messages = forecast(table, options)
    np.testing.assert_allclose(result["mean"], truth, atol=2)
    assert "carried forward: age" in messages
    np.testing.assert_allclose(forecast(table[MONTH == 23])[0]["mean"], truth, atol=2)

    model = mthol.load("m")
    X = table.drop(columns="y").assign(id=TASK.astype(str))
    with pytest.warns(UserWarning, match="Missing inputs"):
        mean = model.predict(X[MONTH == 0].assign(date=pd.Timestamp("2027-01-01"), age=np.nan))
    np.testing.assert_allclose(mean, truth, atol=2)
    figure = mthol.plots.curves(
        model, X, table.y, new_figure(5, 4), along="date", tasks=["0"], ahead=1
    )
    last = figure.axes[0].lines[0].get_ydata()[-1]
    assert last == pytest.approx(80 + 6 * (6 + 2 * YEARS.max()) - 3, abs=1)


def test_an_input_on_a_curve_is_asked_for_and_then_used(forecast, mthol_command):
    table = panel(YEARS**2, square=YEARS**2)
    result, messages = forecast(table, "")
    assert result is None
    assert "cannot be carried that far: square" in messages
    planned = table[MONTH == 0].assign(date=pd.Timestamp("2027-01-01"), square=25.0, y=np.nan)
    result, _ = forecast(pd.concat([table, planned]))
    planned.to_csv("planned.csv", index=False)
    predicted = pd.read_csv(io.StringIO(mthol_command("predict m planned.csv --level 0.9")[1]))
    pd.testing.assert_frame_equal(result, predicted)


@pytest.mark.parametrize("options", ["--groups month", "--shared month"])
def test_the_last_months_shock_is_not_carried_on(options, forecast):
    shocks = np.random.default_rng(1).normal(size=23)
    shocks = np.append(5 * (shocks - shocks.mean()) / shocks.std(), 9)
    table = panel(100 + shocks[MONTH], month=[f"m{k}" for k in MONTH])
    at = "--at 2024-01-01"
    result, messages = forecast(table, options, at)
    assert "count as new ones: month" in messages
    assert abs(result["mean"].mean() - 100) < 4
    assert result["std"].between(4, 8).all()
    pd.testing.assert_frame_equal(forecast(table[MONTH == 23], at=at)[0], result)


def test_a_blank_takes_the_earlier_category_and_later_rows_get_a_message(forecast):
    table = panel(10 * (TASK % 2), arm=np.array(["a", "b"])[TASK % 2])
    whole, messages = forecast(table, "")
    assert "later than" not in messages
    blank, _ = forecast(table.assign(arm=table.arm.mask(MONTH >= 22)))
    pd.testing.assert_frame_equal(blank, whole)
    later = table[:3].assign(date=pd.Timestamp("2024-05-01"))
    _, messages = forecast(pd.concat([table, later]))
    assert "3 rows later than any that the model was fitted to" in messages
    assert "up to 2023-12-01" in messages


def test_a_forecast_that_overflows_is_an_error(forecast):
    counts = np.random.default_rng(0).poisson(np.exp(1 + 3 * YEARS))
    table = pd.DataFrame({"id": TASK, "year": YEARS, "y": counts})
    result, messages = forecast(table, "--likelihood poisson", "--time year --at 3 500")
    assert result is None
    assert "overflows for 8 of 16 rows" in messages


def test_with_a_time_the_default_finds_the_season_and_takes_newer_rows_in(forecast):
    season = 4 * np.cos(np.pi * MONTH / 6) + 3 * (MONTH % 6 == 5)
    table = panel(season + 5 * (MONTH >= 22) * (TASK == 0))[TASK < 3]
    result, _ = forecast(table[table.date < "2023-11"], "--time date", "--steps 2")
    assert result.date.tolist() == ["2023-11-01", "2023-12-01"] * 3
    np.testing.assert_allclose(result["mean"], (LEVELS[:3, None] + season[22:24]).ravel(), atol=1.2)
    stale, messages = forecast(table, at="--at 2024-01-01")
    assert "6 rows later than any" in messages
    fresh, messages = forecast(table, at="--steps 1 --target y")
    assert "Took in 6 newer rows" in messages
    assert fresh.date.tolist() == ["2024-01-01"] * 3
    assert (fresh["mean"] - stale["mean"]).idxmax() == 0
