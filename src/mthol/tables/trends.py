"""How a numeric input moves with time, from the tasks' rows so far.

In each task it is a straight line, plus a random walk, plus noise. The slopes are pooled as far as
they look alike. An age has neither walk nor noise, and so is carried forward exactly.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from mthol.arrays import Floats, Integers, Mask

# The level of the tests for a trend and for a curve.
_LEVEL = 0.001
# The standard normal's point for that level.
_CLEAR = 3.1
# Of the variance within the tasks, this share is rounding.
_ROUNDING = 1e-12
# An input is a smooth curve if parabolas leave this share of what lines do, where they leave 0.6
# of a random walk; or if its successive rates of change have this correlation, as a wave of 12
# steps has (cos 30°), where a walk's have none.
_PARABOLIC = 0.1
_SMOOTH = 0.85
# A curve is followed only this share of its span from a row. At a share h, the parabola t² is off
# by h + h², and its walk has the variance (h + 1.2 h²) / 12: a 90% interval holds it up to 0.19.
_REACH = 0.15
# The fields of a date that an input may be a function of, as pandas names them.
_CYCLES = ("day_of_week", "hour", "month", "day", "day_of_year")


def _explains(before: float, after: float, added: int, freedom: int) -> bool:
    """The F test of ``added`` parameters, from the sums of squares before and after."""
    if min(added, freedom) < 1 or after >= before:
        return False
    return bool(special.betainc(freedom / 2, added / 2, after / before) < _LEVEL)


def _task_means(values: Floats, task: Integers) -> Floats:
    return np.bincount(task, values) / np.bincount(task)


def _regress(values: Floats, x: Floats, task: Integers) -> tuple[Floats, Floats]:
    """Each task's slope through the origin, which is 0 if it has no ``x``; and the residuals."""
    slopes = np.bincount(task, x * values) / np.bincount(task, x**2).clip(_ROUNDING)
    return slopes, values - slopes[task] * x


def _pooled(slopes: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The slopes' posterior means and variances. One with no precision gets the population's.

    The variance between the tasks is DerSimonian and Laird's estimate by moments.
    """
    total = precision.sum()
    freedom = np.count_nonzero(precision) - 1
    cochran_q = precision @ (slopes - precision @ slopes / total) ** 2
    excess = max(cochran_q - freedom, 0)
    between = excess / (total - precision @ precision / total) if freedom else 0.0
    shrinkage = 1 / (1 + between * precision)
    weight = precision * shrinkage
    population_slope = weight @ slopes / weight.sum()
    means = slopes + shrinkage * (population_slope - slopes)
    return means, shrinkage * between + shrinkage**2 / weight.sum()


def _is_curved(residuals: Floats, time: Floats, task: Integers, freedom: int) -> bool:
    """Whether what the lines leave is a smooth curve. ``time`` is centred in each task."""
    # The part of t² that no line explains.
    _, curvature = _regress(time**2 - _task_means(time**2, task)[task], time, task)
    num_parabolas = int(np.sum(np.bincount(task, curvature**2) > _ROUNDING))
    _, parabola_residuals = _regress(residuals, curvature, task)
    before = float(residuals @ residuals)
    after = np.sum(parabola_residuals**2)
    is_significant = _explains(before, after, num_parabolas, freedom - num_parabolas)
    if after < _PARABOLIC * before and is_significant:
        return True
    steps = np.where((np.diff(task) == 0) & (np.diff(time) > 0), np.diff(time), np.nan)
    rates = np.diff(residuals) / steps
    both = ~np.isnan(rates[:-1] + rates[1:])
    first, second = rates[:-1][both], rates[1:][both]
    smooth = first @ second > _SMOOTH * np.sqrt((first @ first) * (second @ second))
    return bool(smooth and _SMOOTH * both.sum() ** 0.5 > _CLEAR)


def _walk_variance(residuals: Floats, task: Integers, spans: Floats, noise: float) -> float:
    """Per unit of time, given the residuals' variance as ``noise``; 0 unless they persist.

    A walk of variance q leaves q span / 15 about its fitted line, and adds q dt to a step's square.
    Noise of variance s² leaves s², and adds 2 s². The two moments give q.
    """
    steps = np.diff(residuals)[np.diff(task) == 0]
    shortfall = 2 * noise - np.mean(steps**2)
    per_walk = 2 * spans[task].mean() / 15 - spans.sum() / len(steps)
    # Durbin and Watson's test, at the level 0.05: a false alarm only widens the intervals.
    if shortfall < 1.645 * 2 * noise / len(steps) ** 0.5 or per_walk <= 0:
        return 0.0
    return float(shortfall / per_walk)


class Course(NamedTuple):
    """An input at some moments."""

    #: NaN where it is unknown.
    mean: Floats
    variance: Floats
    #: The moments that are too far from any row to follow a curve to.
    lost: Mask

    @classmethod
    def exactly(cls, values: Floats) -> Self:
        return cls(values, np.zeros(len(values)), np.zeros(len(values), bool))


class Trend(NamedTuple):
    """How an input moves."""

    #: The ``task``, ``time`` and ``value`` of each row that has all three, sorted so; and the
    #: ``anchor_time``, ``anchor_value`` and ``anchor_variance`` of the line through it.
    rows: pd.DataFrame
    #: Each task's ``slope``, the ``variance`` of that, and the ``span`` of its times.
    slopes: pd.DataFrame
    #: The variance of the noise.
    noise: float
    #: The variance of the random walk, per unit of time.
    walk: float
    #: Whether it is a smooth curve, which no line follows far.
    curved: bool

    @classmethod
    def learn(cls, values: Floats, when: Floats, task: Integers) -> Self | None:
        """None, unless the input clearly moves with time."""
        rows = pd.DataFrame({"task": task, "time": when, "value": values}).dropna()
        rows = rows.sort_values(["task", "time"], ignore_index=True)
        task, present = pd.factorize(rows.task.to_numpy())
        by_task = rows.groupby("task")[["time", "value"]]
        ranges = by_task.max() - by_task.min()
        freedom = len(rows) - len(present)
        if freedom < 2 or not ranges.any().all():
            return None
        centres = by_task.transform("mean")
        deviations = rows[["time", "value"]] - centres
        time_unit, unit = deviations.abs().max()
        time, value = (deviations / [time_unit, unit]).to_numpy().T
        spans = ranges.time.to_numpy() / time_unit
        num_slopes = int(np.sum(spans > 0))

        slopes, residuals = _regress(value, time, task)
        total = float(value @ value)
        about_lines = float(residuals @ residuals)
        _, one_slope_residuals = _regress(value, time, np.zeros_like(task))
        about_one_slope = float(np.sum(one_slope_residuals**2))
        exact = about_lines < _ROUNDING * total
        curved = not exact and _is_curved(residuals, time, task, freedom - num_slopes)
        if not (
            curved
            or _explains(total, about_one_slope, 1, freedom - 1)
            or _explains(total, about_lines, num_slopes, freedom - num_slopes)
        ):
            return None

        scatter = about_one_slope / (freedom - 1)
        if freedom > num_slopes:
            scatter = about_lines / (freedom - num_slopes)
        scatter = max(scatter, _ROUNDING)
        walk = 0.0 if exact else _walk_variance(residuals, task, spans, scatter)
        # The share of the scatter about the lines that is the walk's; see `_walk_variance`.
        persistent = min(walk * spans[task].mean() / 15 / scatter, 1.0)
        noise = (1 - persistent) * scatter
        # A least-squares slope has the variance noise / Σt², and 6 q / (5 span) from a walk.
        squares = np.bincount(task, time**2) * (spans > 0)
        precision = squares / (noise + 1.2 * walk * squares / spans.clip(_ROUNDING) + _ROUNDING)
        slopes, variances = _pooled(slopes, precision)

        # The line passes through the task's mean, or as far as the residuals persist, its row.
        rows[["anchor_time", "anchor_value"]] = (centres + persistent * deviations).to_numpy()
        share = persistent + (1 - persistent) / np.bincount(task)[task]
        rows["anchor_variance"] = unit**2 * noise * share
        rate = unit / time_unit
        lines = pd.DataFrame({"slope": rate * slopes, "variance": rate**2 * variances}, present)
        lines["span"] = ranges.time
        return cls(
            rows, lines, noise=unit**2 * noise, walk=unit**2 * walk / time_unit, curved=curved
        )

    def at(self, task: Integers, moments: Floats) -> Course:
        """It is unknown in a task that never has the input."""
        wanted = pd.DataFrame({"task": task, "moment": moments}).sort_values("moment")
        nearest = pd.merge_asof(
            wanted,
            self.rows.sort_values("time", kind="stable"),
            left_on="moment",
            right_on="time",
            by="task",
            direction="nearest",
        )
        nearest = nearest.set_axis(wanted.index).sort_index().join(self.slopes, on="task")
        ahead = nearest.moment - nearest.anchor_time
        mean = nearest.anchor_value + nearest.slope * ahead
        distance = (nearest.moment - nearest.time).abs()
        variance = self.noise + self.walk * distance
        variance += nearest.anchor_variance + nearest.variance * ahead**2
        lost = (distance > _REACH * nearest.span) & self.curved
        return Course(mean.to_numpy(), variance.to_numpy(), lost.to_numpy())


def by_calendar(values: Floats, dates: pd.DatetimeIndex, wanted: pd.DatetimeIndex) -> Floats | None:
    """An input that the date decides, such as the year or a weekend's flag, at the wanted dates.

    None, if it is no such input. NaN where the rows so far lack that place in the cycle.
    """
    rows = pd.DataFrame({"date": dates, "value": values}).dropna().drop_duplicates()
    if rows.date.duplicated().any() or rows.value.nunique() < 2:
        return None
    series = rows.set_index("date").value.sort_index()
    offsets = np.unique(series - series.index.year)
    if len(offsets) == 1:
        return wanted.year.to_numpy() + offsets[0]
    for field in _CYCLES:
        places = getattr(series.index, field)
        by_place = series.groupby(places)
        if (by_place.max() - by_place.min()).max() > 1e-9 * np.ptp(series):
            continue
        # A value that recurs by chance, as 0 does for a rare event, must do so in a whole cycle.
        recurrences = np.count_nonzero(np.diff(places)) + 1 - by_place.ngroups
        if recurrences >= (2 if by_place.first().is_unique else max(by_place.ngroups, 3)):
            return by_place.first().reindex(getattr(wanted, field)).to_numpy()
    return None
