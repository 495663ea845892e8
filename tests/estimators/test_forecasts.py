"""Forecasts by the default GP, of series with a known truth."""

import copy
from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest

import mthol
from mthol import MultiTaskGPRegressor

MONTHS = pd.date_range("2020", periods=60, freq="MS")
SIZES = pd.Series({"mall": 900.0, "high street": 200.0, "kiosk": 30.0, "new": 100.0, "newest": 60})
PATTERN = np.array([0.8, 0.7, 0.9, 1, 1, 1.1, 1.2, 1.1, 0.9, 1, 1.2, 1.9])
NOISE = 0.05


@cache
def sales():
    """One season and a growth of 1% a month, in proportion. Two shops have 18 and 3 past rows."""
    course = np.resize(PATTERN, 60) * 1.01 ** np.arange(60)
    wide = pd.DataFrame(np.outer(course, SIZES), MONTHS, SIZES.index)
    rows = wide.rename_axis(index="month", columns="shop").T.stack().rename("f").reset_index()
    rows["y"] = rows.f * np.random.default_rng(0).lognormal(-(NOISE**2) / 2, NOISE, 300)
    rows = rows[
        rows.month >= rows.shop.map({"new": MONTHS[30], "newest": MONTHS[45]}).fillna(MONTHS[0])
    ]
    return rows[rows.month < MONTHS[48]], rows[rows.month >= MONTHS[48]]


def inputs(rows):
    return rows[["shop", "month"]]


@cache
def fitted():
    past, _ = sales()
    return MultiTaskGPRegressor("shop", time_column="month").fit(inputs(past), past.y)


def test_a_season_and_growth_are_found_and_lent_to_new_series():
    model, ahead = fitted(), sales()[1].set_index(["shop", "month"])
    assert model.seasons_ == (365.25,)
    table = model.forecast(steps=12)
    assert sorted(table.index) == sorted(ahead.index)
    table = table.loc[ahead.index]
    errors = (table["mean"] / ahead.f - 1).abs().groupby("shop").mean()
    assert errors.mean() < NOISE / 3**0.5
    assert (errors[["new", "newest"]] < NOISE).all()
    assert ahead.y.between(table.lower, table.upper).mean() >= 0.85
    assert (table.upper / table.lower).mean() < np.exp(2 * 1.645 * 2 * NOISE)
    for line in ("Seasons: a year.", "in proportion to their level", "up to 730 days ahead"):
        assert line in model.summary()


def test_a_fit_to_logarithms_speaks_in_the_targets_units():
    (past, ahead), model = sales(), fitted()
    typical = np.exp(np.log(past.y).groupby(past.shop).mean())[model.tasks_]
    np.testing.assert_allclose(model.noise_, NOISE * typical, rtol=0.3)
    new = inputs(ahead[ahead.shop == "kiosk"])
    draws = model.sample_predictive(new, 8000)
    mean, covariance = model.predict(new, return_cov=True)
    std = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(model.predict(new, return_std=True), (mean, std))
    np.testing.assert_allclose(draws.mean(0), mean, rtol=0.005)
    np.testing.assert_allclose(
        np.cov(draws.T / std[:, None]), covariance / np.outer(std, std), atol=0.06
    )
    np.testing.assert_allclose(
        model.predict_interval(new), np.quantile(draws, [0.05, 0.95], 0), rtol=0.01
    )
    wider = model.predict(new, return_std=True, row_noise=25.0)[1]
    np.testing.assert_allclose(wider**2 - std**2, 25, rtol=0.1)
    grid = np.linspace(0.5, 1.6, 200) * mean[0]
    density = np.exp(model.log_predictive_density(new.iloc[[0] * 200], grid))
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.005)

    at = {"shop": "kiosk", "month": MONTHS[11]}
    december = model.predict(pd.DataFrame([at])).item()
    assert model.means(at=at)["mean"].item() == pytest.approx(december, rel=0.01)
    with jax.enable_x64(True):
        value, _ = model.posterior_function("kiosk")(np.array([[335.0]]))
    assert value.item() == pytest.approx(december, rel=0.01)
    export = model.to_arviz()
    np.testing.assert_allclose(export["observed_data"]["y"], past.y)
    expected = -np.log(NOISE * past.y * (2 * np.pi * np.e) ** 0.5).mean()
    assert export["log_likelihood"]["y"].mean() == pytest.approx(expected, abs=0.2)


def test_a_total_has_the_interval_of_joint_draws():
    model, new = fitted(), inputs(sales()[1])
    draws = pd.DataFrame(model.sample_predictive(new, 2000, random_state=1).T, new.index)
    for over, by in (("month", new.shop), ("shop", new.month), (["shop", "month"], ["all"] * 60)):
        sums = draws.groupby(np.asarray(by)).sum()
        table = model.forecast(steps=12, total_over=over).loc[sums.index]
        expected = np.c_[sums.mean(axis=1), sums.quantile([0.05, 0.95], axis=1).T]
        np.testing.assert_allclose(table, expected, rtol=0.025)


def test_newer_rows_move_the_forecast_on_and_a_file_keeps_it(tmp_path):
    model, ahead = copy.deepcopy(fitted()), sales()[1]
    newer = ahead[ahead.month < MONTHS[54]]
    before = model.forecast(at=MONTHS[54])
    model.condition(inputs(newer), newer.y).save(tmp_path / "model")
    after = mthol.load(tmp_path / "model").forecast(steps=1)
    pd.testing.assert_frame_equal(after, model.forecast(at="2024-07-01"), check_index_type=False)
    assert (after.upper - after.lower < before.upper - before.lower).all()
    with pytest.raises(ValueError, match="above 0, as all were in the fit"):
        model.condition(inputs(ahead[-1:]), [0.0])


def test_a_forecast_far_beyond_the_check_says_so_and_stays_positive():
    with pytest.warns(UserWarning, match="checked only up to 730 days"):
        table = fitted().forecast(at="2040-01-01")
    assert ((table.lower > 0) & (table.lower < table["mean"]) & (table["mean"] < table.upper)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either steps"),
        ({"steps": 2, "at": MONTHS[50]}, "either steps"),
        ({"steps": 0}, "steps must"),
        ({"at": []}, "one or more times"),
        ({"steps": 2, "total_over": "year"}, "'shop', 'month' or"),
    ],
)
def test_a_bad_request_names_the_remedy(arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted().forecast(**arguments)


def test_seasons_and_logarithms_can_be_forbidden():
    past, _ = sales()

    def priors(**options):
        model = MultiTaskGPRegressor("shop", time_column="month", **options)
        return model.prior_summary(inputs(past), past.y)

    assert "season_1" in priors()
    assert "season" not in priors(seasons=None)
    assert "season_2" in priors(seasons=[365.25, 1000])
    assert priors(target_scaling="log") == priors() != priors(target_scaling="shared")


def test_steady_growth_in_a_wide_table_goes_on_about_as_a_line_would():
    rng, time = np.random.default_rng(1), np.arange(20)
    Y = rng.normal(rng.normal(50, 5, 16) + np.outer(time, rng.normal(2, 0.5, 16)))
    model = MultiTaskGPRegressor(time_column=0).fit(time[:12, None], Y[:12])
    table = model.forecast(steps=8)["mean"].unstack("task")
    assert table.index.tolist() == list(range(12, 20))
    lines = np.vander(time[12:], 2) @ np.polyfit(time[:12], Y[:12], 1)
    assert np.mean((table.to_numpy() - Y[12:]) ** 2) < 1.3**2 * np.mean((lines - Y[12:]) ** 2)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:This forecast reaches")
def test_counts_that_only_wander_keep_their_mean_far_ahead():
    rng, level = np.random.default_rng(0), np.zeros((80, 3))
    for day in range(1, 80):
        level[day] = 0.9 * level[day - 1] + rng.normal(0, 0.15, 3)
    counts = rng.negative_binomial(5, 5 / (5 + [50, 20, 8] * np.exp(level)))
    model = MultiTaskGPRegressor(time_column=0, likelihood="negative_binomial")
    means = model.fit(np.arange(80)[:, None], counts).forecast(at=[100, 200, 320])["mean"]
    assert (np.abs(np.log(means.unstack() / counts.mean(0)[:, None])) < np.log(2)).all(axis=None)
