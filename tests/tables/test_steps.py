"""The times that follow a table's."""

import numpy as np
import pandas as pd
import pytest

from mthol.tables.steps import next_times
from mthol.tables.times import Clock


@pytest.mark.parametrize("zone", [None, "Europe/London"])
@pytest.mark.parametrize("step", ["15min", "h", "D", "B", "W", "MS", "ME", "QS", "QE", "YS", "YE"])
def test_dates_go_on_as_the_calendar_does_despite_a_gap(step, zone):
    dates = pd.Series(pd.date_range("2023-03-10", periods=26, freq=step, tz=zone))
    past = dates[:14].drop(index=[3, 11])
    clock = Clock.learn(past)
    later = next_times(clock.days(past, ""), np.zeros(12, int), clock, 12)
    assert later.tolist() == dates[14:].tolist()


def test_a_step_is_that_within_a_task():
    time, task = np.array([0.0, 5, 10, 1, 6]), np.array([0, 0, 0, 1, 1])
    assert next_times(time, task, None, 2).tolist() == [15, 20]
    with pytest.raises(ValueError, match="No task has two times"):
        next_times(time, np.arange(5), None, 2)
