"""What the pilot says of a table with a time: its seasons, its scale, and its tasks' units."""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats
from mthol.gp.model.pilot.periods import CALENDAR, find_periods, needed_harmonics
from mthol.gp.model.pilot.series import MOST_HARMONICS, PilotFit, TaskSeries
from mthol.gp.model.units import log_evidence_of_spreads
from mthol.likelihoods import Likelihood
from mthol.rows import Rows

# The lead in log likelihood that logarithms need: strong evidence (Kass and Raftery, 1995).
_STRONG_LEAD = 3.0
# A task's roughness counts as at most this many times the typical one, and at least its inverse.
_WIDEST_ROUGHNESS = 4.0


def _on_link(rows: Rows, likelihood: Likelihood) -> Floats:
    """Roughly, each row's latent value."""
    if likelihood.size_is == "exposure":
        return np.log((rows.y + 0.5 * (rows.y.min() == 0)) / rows.size)
    return likelihood.as_latent(rows).y / rows.size


class Timeline(NamedTuple):
    #: The position of the time among the inputs.
    column: int
    #: Whether it holds dates or durations, which count in days.
    in_days: bool
    #: Those of its seasons, in its own units.
    periods: tuple[float, ...] = ()
    #: The most that each season has.
    harmonics: tuple[int, ...] = ()

    def season_name(self, period: float) -> str:
        names = {days: f"a {name}" for name, days in CALENDAR.items()}
        return names.get(period, f"{period:g} days") if self.in_days else f"{period:g}"

    def _series(self, rows: Rows, y: Floats) -> TaskSeries | None:
        series = TaskSeries.of(rows.X, rows.task, y, self.column)
        return None if series is None else series.with_seasons(*self.periods)

    def with_seasons(
        self, rows: Rows, likelihood: Likelihood, periods: tuple[float, ...] | None
    ) -> Self:
        """Of these ``periods``; or with None, of those that the rows show."""
        series = self._series(rows, _on_link(rows, likelihood))
        if series is None:
            periods = periods or ()
            return self._replace(periods=periods, harmonics=(MOST_HARMONICS,) * len(periods))
        periods = find_periods(series, self.in_days) if periods is None else periods
        return self._replace(periods=periods, harmonics=needed_harmonics(series, periods))

    def favours_logs(self, rows: Rows) -> bool:
        """Whether positive targets are far likelier if they vary in proportion to their level."""
        series = self._series(rows, rows.y) if rows.y.min() > 0 else None
        if series is None:
            return False
        series = series.sample()
        # A steady curve is no error on either scale.
        position = series.time / series.time.max()
        curves = np.column_stack([series.columns, position**2, position**3])
        series = series._replace(columns=curves)

        def log_evidence(y: Floats, log_derivative: Floats) -> float:
            fit = PilotFit.best(series._replace(y=y))
            spread = fit.series.spread[fit.first_rows]
            log_jacobian = series.by_task(log_derivative, "mean")[fit.first_rows] - np.log(spread)
            of_tasks = log_evidence_of_spreads(fit.freedom + 1, fit.roughness * spread)
            return float(fit.log_likelihood + fit.counts @ log_jacobian + of_tasks)

        logs = np.log(series.y)
        lead = log_evidence(logs, -logs) - log_evidence(series.y, 0 * logs)
        # The tasks share much of their errors, and so count as the root of their number.
        return bool(lead > _STRONG_LEAD * len(np.unique(series.task)) ** 0.5)

    def roughness(self, rows: Rows, num_tasks: int) -> Floats:
        """Each task's errors from step to step over its standard deviation; typically 1.

        A trend or a season widens a task's spread, and says little of how far it will stray.
        """
        ratios = np.ones(num_tasks)
        if (series := self._series(rows, rows.y)) is not None:
            fit = PilotFit.best(series)
            ratios[series.task[fit.first_rows]] = fit.roughness / np.median(fit.roughness)
        return ratios.clip(1 / _WIDEST_ROUGHNESS, _WIDEST_ROUGHNESS)
