"""The seasons that the series show. `docs/forecasts.md` gives the test."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from mthol.arrays import Floats
from mthol.gp.model.pilot.series import (
    MOST_HARMONICS,
    PilotFit,
    TaskSeries,
    num_harmonics,
    residuals,
)

#: The calendar's periods, in days.
CALENDAR = {"day": 1.0, "week": 7.0, "year": 365.25}
# The chance of finding a season that is not there.
_FALSE_ALARMS = 0.01
# The cycles that a task must span to show a period: of the calendar, and one that is searched for.
_CALENDAR_CYCLES, _SEARCHED_CYCLES = 1.5, 2.5
_MOST_SEARCHED = 2
# A period of fewer steps than this is a whole number of them.
_LEAST_FRACTIONAL_PERIOD = 4
# The spectrum has this many frequencies to each that the span resolves, and at most so many.
_OVERSAMPLING, _MOST_FREQUENCIES = 4, 4000
_SINE_OR_ALL = slice(2), slice(None)
# A season that could have more harmonics than the first of these has only so many, if they do.
_FEWER_HARMONICS = 6, 3
# A task whose errors are below this share of its spread is fitted exactly already.
_EXACT = 1e-6


def _surprise_in(fit: PilotFit, period: float, cycles: float, choices: Sequence[slice]) -> float:
    """Minus the log p-value of an F test, for the best choice of harmonics; the tasks' mean.

    The tasks may share their errors, so together they count as one test.
    """
    series = fit.series
    harmonics = fit.whitening(series.harmonics(period))
    spans = series.by_task(series.time, "max") - series.by_task(series.time, "min") + 1
    shows = spans[fit.first_rows] * series.step >= cycles * period
    surprises = []
    for k in np.flatnonzero(shows & (fit.roughness > _EXACT)):
        errors, p_values = fit.errors[fit.tasks[k]], []
        for columns in choices:
            left, rank = residuals(errors, harmonics[fit.tasks[k], columns], bends_a_column=1)
            if 0 < rank < fit.freedom[k]:
                freedom = fit.freedom[k] - rank
                ratio = ((errors**2).sum() / ((left**2).sum() + _EXACT**2) - 1) * freedom / rank
                p_values.append(len(choices) * stats.f.sf(ratio, rank, freedom))
        if p_values:
            surprises.append(-np.log(min(p_values) + 1e-300))
    return float(np.mean(surprises)) if surprises else 0.0


def _surprise(
    fits: list[PilotFit], period: float, cycles: float, choices: Sequence[slice] = _SINE_OR_ALL
) -> float:
    if not num_harmonics(period, fits[0].series.step):
        return 0.0
    return max(_surprise_in(fit, period, cycles, choices) for fit in fits) - np.log(len(fits))


def _fits(series: TaskSeries, periods: list[float]) -> list[PilotFit]:
    """Of some tasks alone, and of the mean of several."""
    is_several = series.task[0] != series.task[-1]
    average = series.averaged() if is_several else None
    views = [series] if average is None else [series, average]
    return [PilotFit.best(view.sample().with_seasons(*periods)) for view in views]


def _spectrum(fit: PilotFit, frequencies: Floats) -> Floats:
    """The tasks' mean periodogram, which is about 1 for errors without a cycle."""
    time = fit.series.time[fit.whitening.middle]
    powers = []
    for positions, roughness in zip(fit.tasks, fit.roughness, strict=True):
        waves = np.exp(2j * np.pi * np.outer(frequencies, time[positions]))
        powers.append(np.abs(waves @ fit.errors[positions] / roughness) ** 2)
    return np.sum(powers, 0) / len(fit.errors)


def _searched(series: TaskSeries, fits: list[PilotFit], known: list[float]) -> float | None:
    """A further period, if one stands out among all that the span can tell apart."""
    step, span = fits[0].series.step, np.ptp(fits[0].series.time) + 1
    if span < 2 * _SEARCHED_CYCLES:
        return None
    count = min(int(_OVERSAMPLING * span / 2), _MOST_FREQUENCIES)
    frequencies = np.linspace(_SEARCHED_CYCLES / span, 0.5, count)
    power = np.max([_spectrum(fit, frequencies) for fit in fits], 0)
    for period in known:
        # A season that changes leaves power beside each of its harmonics.
        orders = frequencies * period / step
        power[(np.abs(orders - orders.round()) * step / period < 2 / span) & (orders > 0.5)] = 0
    if not power.any():
        return None
    peak = frequencies[power.argmax()]
    candidates = []
    # The peak may be any of a season's harmonics.
    for order in range(1, MOST_HARMONICS + 1):
        steps = round(order / peak)
        if abs(order / steps - peak) < 0.5 / span:
            candidates.append(step * steps)
        elif order == 1 and steps >= _LEAST_FRACTIONAL_PERIOD:
            candidates.append(step / peak)
    if not candidates:
        return None
    surprises = [_surprise(fits, period, _SEARCHED_CYCLES) for period in candidates]
    least, best = np.log(count / _FALSE_ALARMS), int(np.argmax(surprises))
    if surprises[best] <= least:
        return None
    if best and surprises[0] > least:
        # A multiple has all of a period's harmonics, and must show more than those.
        with_shortest = _fits(series, [*known, candidates[0]])
        if _surprise(with_shortest, candidates[best], _SEARCHED_CYCLES) <= least:
            return float(candidates[0])
    return float(candidates[best])


def find_periods(series: TaskSeries, in_days: bool) -> tuple[float, ...]:
    """Each is tested beside those before it. Days have the calendar's periods."""
    periods: list[float] = []
    fits = _fits(series, periods)
    if in_days:
        for period in CALENDAR.values():
            if _surprise(fits, period, _CALENDAR_CYCLES) > -np.log(_FALSE_ALARMS):
                periods.append(period)
                fits = _fits(series, periods)
        return tuple(periods)
    while len(periods) < _MOST_SEARCHED and (found := _searched(series, fits, periods)):
        periods.append(found)
        fits = _fits(series, periods)
    return tuple(sorted(periods))


def needed_harmonics(series: TaskSeries, periods: Sequence[float]) -> tuple[int, ...]:
    """At most so many for each period. Each costs a filter two states a task."""
    counts = []
    for period in periods:
        count = MOST_HARMONICS
        others = [other for other in periods if other != period]
        has_many = num_harmonics(period, series.step) > _FEWER_HARMONICS[0]
        for fewer in _FEWER_HARMONICS if has_many else ():
            lower = series.harmonics(period)[:, : 2 * fewer]
            fits = _fits(series._replace(columns=np.hstack([series.columns, lower])), others)
            if _surprise(fits, period, 0.0, [slice(2 * fewer, 2 * count)]) > -np.log(_FALSE_ALARMS):
                break
            count = fewer
        counts.append(count)
    return tuple(counts)
