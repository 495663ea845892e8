"""The pilot's whitening, and what it finds in series with a known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mthol.gp.model.pilot.series import TaskSeries, Whitening
from mthol.gp.model.pilot.timeline import Timeline
from mthol.likelihoods import Gaussian, Poisson
from mthol.rows import Rows


def rows_of(time, Y):
    """``Y`` has a column for each task."""
    task = np.tile(np.arange(Y.shape[1]), len(time))
    return Rows.of(np.repeat(time, Y.shape[1])[:, None] * 1.0, task, Y.ravel())


def wandering(rng, count, tasks=4):
    """A shared walk, each task's own, a smooth trend and noise."""
    trend = 0.02 * rng.normal(size=(count, 1)).cumsum(0).cumsum(0)
    walks = 0.3 * rng.normal(size=(count, tasks + 1)).cumsum(0)
    return trend + walks[:, :1] + walks[:, 1:] + rng.normal(size=(count, tasks))


def found(time, Y, in_days=False, likelihood=None):
    return Timeline(0, in_days).with_seasons(rows_of(time, Y), likelihood or Gaussian(), None)


@given(st.integers(0, 1000), st.floats(0.01, 30), st.floats(0, 5))
def test_the_pilots_own_process_is_whitened_at_any_spacing(seed, level, slope):
    task = np.repeat([0, 1], [7, 5])
    time = np.random.default_rng(seed).uniform(0.3, 3, 12).cumsum()
    early, late = np.minimum.outer(time, time), np.maximum.outer(time, time)
    of_a_task = level * early + slope * early**2 * (3 * late - early) / 6 + 9 * (1 + early * late)
    covariance = np.eye(12) + np.equal.outer(task, task) * of_a_task
    whitening = Whitening.of(TaskSeries(task, time, time, np.zeros((12, 0)), 1.0), level, slope)
    np.testing.assert_allclose(whitening(whitening(covariance).T), np.eye(8), atol=1e-7)


@pytest.mark.parametrize("period", [4, 7, 12, 24])
def test_a_spike_once_a_period_is_found_in_plain_numbers(period):
    time = np.arange(6 * period + 20)
    Y = wandering(np.random.default_rng(period), len(time)) + 6 * (time % period == 2)[:, None]
    assert found(0.5 * time + 1990, Y).periods == (period / 2,)


def test_hours_show_the_day_and_the_week_and_a_smooth_day_needs_few_harmonics():
    days = np.arange(24 * 21) / 24
    Y = wandering(np.random.default_rng(0), len(days)) + 4 * np.sin(2 * np.pi * days)[:, None]
    assert found(days, Y, in_days=True)[2:] == ((1,), (3,))
    Y -= 12 * (days % 7 >= 5)[:, None]
    assert found(days, Y, in_days=True).periods == (1, 7)


def test_a_weak_year_is_found_in_many_short_tasks_at_uneven_dates():
    rng = np.random.default_rng(0)
    task, days = np.arange(2400) % 200, rng.integers(1100, size=2400) * 1.0
    y = rng.poisson(np.exp(2 + rng.normal(0, 0.3, 200)[task] + 0.3 * np.sin(days / 58.13)))
    timeline = Timeline(0, True).with_seasons(
        Rows.of(days[:, None], task, y * 1.0), Poisson(), None
    )
    assert timeline.periods == (365.25,)


@pytest.mark.parametrize("in_days", [False, True])
def test_series_without_a_season_are_given_none(in_days):
    sets = [wandering(np.random.default_rng(seed), 20 + 8 * seed) for seed in range(12)]
    assert not any(found(np.arange(len(Y)), Y, in_days).periods for Y in sets)


@pytest.mark.parametrize("seed", range(3))
def test_logarithms_are_chosen_only_for_errors_in_proportion(seed):
    rng, time = np.random.default_rng(seed), np.arange(30)
    level = np.outer(1 + time / 10, [20, 50, 200])
    noise = rng.normal(size=level.shape)
    assert Timeline(0, False).favours_logs(rows_of(time, level * np.exp(0.1 * noise)))
    assert not Timeline(0, False).favours_logs(rows_of(time, level + 3 * noise))
    assert not Timeline(0, False).favours_logs(rows_of(time, level * np.exp(0.1 * noise) - 30))


def test_a_trend_does_not_count_towards_a_tasks_unit():
    time = np.arange(200)
    Y = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 2] + np.outer(time, [0, 0.04, 0.04])
    units = Y.std(0) * Timeline(0, False).roughness(rows_of(time, Y), 3)
    np.testing.assert_allclose(units / units[0], [1, 1, 2], rtol=0.15)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 40])
@pytest.mark.parametrize("slope", [0, 1])
def test_constant_and_tiny_series_give_plain_answers(count, slope):
    rows = rows_of(np.arange(count), 5.0 + slope * np.outer(np.arange(count), [1, 2]))
    timeline = Timeline(0, False).with_seasons(rows, Gaussian(), None)
    assert timeline.periods == ()
    assert not timeline.favours_logs(rows)
    np.testing.assert_allclose(timeline.roughness(rows, 2), 1)
