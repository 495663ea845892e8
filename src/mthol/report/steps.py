"""The values of each input that the page compares: its categories, or round numbers and dates."""

from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from markupsafe import Markup

from mthol.arrays import Floats
from mthol.report.charts import round_values
from mthol.report.words import exact, input_value, label, sentence
from mthol.tables.cells import as_given
from mthol.tables.inputs import Input
from mthol.tables.schema import Schema

MOST_LEVELS = 8
# The values lie between these quantiles, which for a normal are this many deviations out.
_TAILS, _DEVIATIONS = (0.05, 0.95), 1.645
_DAYS = {"year": 365.25, "month": 365.25 / 12, "week": 7, "day": 1}
_DAYS |= {"hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86400}


class Steps(NamedTuple):
    """Each of the ``values`` is compared with the first."""

    name: Hashable
    values: list[object]
    texts: list[str]
    #: For a number of over two values: how far each is from the first, in the ``unit``.
    distances: Floats | None = None
    unit: str = ""

    def phrase(self, step: int) -> Markup:
        later, first = label(self.texts[step + 1]), label(self.texts[0])
        return sentence("{} being {} in place of {}", label(self.name), later, first)

    @property
    def slope_phrase(self) -> Markup:
        ends = label(self.texts[0]), label(self.texts[-1])
        return sentence("{} more of {} (between {} and {})", self.unit, label(self.name), *ends)

    def only(self, step: int) -> Self:
        kept = [0, step + 1]
        return self._replace(
            values=[self.values[k] for k in kept],
            texts=[self.texts[k] for k in kept],
            distances=None if self.distances is None else self.distances[kept],
        )


def _of_levels(column: Input, levels: list[object]) -> Steps:
    """Of too many, the commonest."""
    if len(levels) > MOST_LEVELS and column.shares is not None and column.levels is not None:
        levels = column.levels[np.argsort(-column.shares, kind="stable")].tolist()
    levels = levels[:MOST_LEVELS]
    return Steps(column.name, levels, list(map(str, levels)))


def _of_values(column: Input, values: Floats) -> Steps:
    given = values if column.clock is None else column.clock.times(values)
    return Steps(column.name, list(given), [input_value(column, x) for x in values])


def _of_numbers(column: Input, low: float, high: float, are_whole: bool) -> Steps:
    values = np.array(round_values(low, high, are_whole))
    span = values[-1] - values[0]
    unit = 10.0 ** np.floor(np.log10(span / 2))
    unit = max(unit, 1.0) if are_whole else unit
    name = exact(unit) + ("" if column.clock is None else " days" if unit != 1 else " day")
    return _of_values(column, values)._replace(distances=(values - values[0]) / unit, unit=name)


def _of_dates(column: Input, first: pd.Timestamp, last: pd.Timestamp) -> Steps:
    days = (last - first) / pd.Timedelta(1, "D")
    unit = next((name for name, length in _DAYS.items() if days >= 2 * length), "second")
    count = max(int(days / _DAYS[unit]), 1)
    stride = -(-count // 4)
    start = first.normalize() if _DAYS[unit] >= 1 else first
    dates = [start + pd.DateOffset(**{f"{unit}s": k}) for k in range(0, count + 1, stride)]
    values = column.values(pd.Series(dates))
    distances = (values - values[0]) / _DAYS[unit]
    return _of_values(column, values)._replace(distances=distances, unit=f"1 {unit}")


def _usual_range(schema: Schema, column: Input, cells: Floats | None) -> Floats | None:
    """That of most of the ``cells``, or failing those, of most of a normal like them."""
    if cells is not None:
        ends = as_given(np.quantile(cells, [*_TAILS, 0, 1], method="nearest"))
        return ends[:2] if ends[0] < ends[1] else ends[2:]
    if (summary := schema.summary_of(column.name)) is None:
        return None
    ends = summary.mean + summary.std * np.array([-_DEVIATIONS, _DEVIATIONS])
    return ends.clip(summary.lowest, summary.highest)


def steps_of(schema: Schema, column: Input, X: Floats | None) -> Steps | None:
    """Given any encoded training rows. An input that does not vary has none."""
    if (levels := schema.levels_of(column.name)) is not None:
        return _of_levels(column, levels) if len(levels) > 1 else None
    summary = schema.summary_of(column.name)
    if summary is not None and summary.has_two_values:
        return _of_values(column, np.array([summary.lowest, summary.highest]))
    cells = None if X is None else X[:, schema.cells[column.name].start]
    ends = _usual_range(schema, column, cells)
    if ends is None or ends[0] == ends[1]:
        return None
    if column.clock is not None and column.clock.origin is not None:
        return _of_dates(column, *column.clock.times(ends))
    are_whole = cells is not None and bool(np.mean(np.abs(cells - cells.round()) < 1e-6) > 0.5)
    low, high = ends
    return _of_numbers(column, low, high, are_whole and high - low >= 1)
