"""The cells of a table of means: which columns are set, and to what."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers
from mthol.tables.columns import listing, locate, plain, positions
from mthol.tables.groups import as_labels
from mthol.tables.inputs import Input
from mthol.tables.schema import Schema

MOST_CELLS = 1_000_000
#: What the tasks are called where no column has them, as after a fit to a wide table.
TASK = "task"
# A number with more distinct values than the first is shown at the second many quantiles.
_FEW_VALUES, _QUANTILES = 12, 5
#: The values of each column that is set. The cells are all their combinations.
Settings = dict[Hashable, list[object]]


def listed(columns: object) -> list[Hashable]:
    """From one column, several or None."""
    if columns is None:
        return []
    return list(columns) if isinstance(columns, list | tuple | pd.Index) else [columns]


def as_given(values: Floats) -> Floats:
    """An input's values, less the rounding that came of standardising them and undoing that."""
    rounded = np.array([f"{x:.12g}" for x in values], float)
    return np.where(np.abs(rounded) < 1e-12 * np.abs(rounded).max(), 0.0, rounded)


def is_several(values: object) -> bool:
    return isinstance(values, list | tuple | range | np.ndarray | pd.Index | pd.Series)


class Settable(NamedTuple):
    """Those of a schema that can be set."""

    schema: Schema

    @property
    def task(self) -> Hashable:
        return TASK if self.schema.task_column is None else self.schema.task_column

    @property
    def size(self) -> Hashable | None:
        return None if self.schema.size is None else self.schema.size[1]

    def named(self, argument: str, name: Hashable) -> Hashable:
        made = [x for x in (self.task, self.size) if x is not None and x not in self.schema.columns]
        return name if name in made else locate(argument, name, self.schema.columns)

    def input(self, name: Hashable) -> Input | None:
        return next((column for column in self.schema.inputs if column.name == name), None)

    def levels(self, name: Hashable) -> list[object] | None:
        """Those of a category, of the tasks or of a grouping's column."""
        if self.input(name) is not None:
            return self.schema.levels_of(name)
        if name == self.task:
            return list(pd.Series(self.schema.tasks))
        for grouping in self.schema.groups:
            if name in grouping.columns:
                return list(pd.Series(grouping.labels[grouping.columns.index(name)]))
        return None

    def values_of(self, name: Hashable, X: Floats | None) -> list[object]:
        """Its levels; or for a number, a few of its values among the encoded inputs ``X``."""
        if (levels := self.levels(name)) is not None:
            return levels
        column = self.input(name)
        if column is None or X is None:
            raise ValueError(f"Give the values of {name!r} too, as in at={{{name!r}: [1, 2]}}.")
        cells = X[:, self.schema.cells[name].start]
        values = np.unique(as_given(np.unique(cells)))
        if len(values) > _FEW_VALUES:
            values = np.unique(np.quantile(values, np.linspace(0, 1, _QUANTILES), method="nearest"))
        return list(values.tolist() if column.clock is None else column.clock.times(values))

    def settings(self, at: object) -> Settings:
        if not isinstance(at, Mapping | None):
            raise TypeError(
                f"at must be a dict of columns' values, as in {{'age': 14}}, not {at!r}."
            )
        settings = {
            self.named("at", name): list(values) if is_several(values) else [values]
            for name, values in (at or {}).items()
        }
        for name, values in settings.items():
            if not values or pd.isna(pd.Series(values)).any():
                raise ValueError(f"at has no value for {name!r}. Give one, or leave it out.")
            self._require_known(name, values)
        return settings

    def _require_known(self, name: Hashable, values: Sequence[object]) -> None:
        if (levels := self.levels(name)) is None:
            return
        is_new = positions(pd.Series(values), np.array(levels, object), f"at[{name!r}]") < 0
        if is_new.any():
            raise ValueError(
                f"at has {plain(values[int(is_new.argmax())])!r} for {name!r}, which no training "
                f"row has. Choose from: {listing(levels)}."
            )

    def with_values(self, X: Floats, values: Mapping[Hashable, object]) -> Floats:
        """A copy of these encoded inputs, in which some have one value in all the rows."""
        X = X.copy()
        for column in self.schema.inputs:
            if column.name in values:
                X[:, self.schema.cells[column.name]] = column.encode(
                    pd.Series([values[column.name]])
                )
        return X

    def _is_known(self, columns: Sequence[Hashable], cells: pd.DataFrame) -> bool:
        """A grouping whose columns are all inputs stays part of the population."""
        is_set = bool(columns) and all(name in cells for name in columns)
        return is_set and any(self.input(name) is None for name in columns)

    def labels(self, cells: pd.DataFrame) -> tuple[Integers, Integers]:
        """Each cell's task, and its levels. They are -1 where it is over their population.

        A task brings with it the level of any grouping that it lies within.
        """
        schema = self.schema
        task = np.full(len(cells), -1 if len(schema.tasks) > 1 else 0)
        if self._is_known([self.task], cells):
            task = positions(cells[self.task], schema.tasks, "The task column")
        elif self._is_known(schema.task_columns, cells):
            task = positions(schema.task_of(cells), schema.tasks, "The task column")
        levels = np.full((len(cells), len(schema.groups)), -1)
        for k, grouping in enumerate(schema.groups):
            if self._is_known(grouping.columns, cells):
                levels[:, k] = grouping.encode(as_labels(cells, [grouping.columns], schema.inputs))
            elif grouping.of_tasks is not None and len(schema.tasks) > 1:
                is_known = (task >= 0) & (task < len(grouping.of_tasks))
                levels[is_known, k] = grouping.of_tasks[task[is_known]]
        return np.maximum(task, -1), np.maximum(levels, -1)


def combinations(settings: Settings) -> pd.DataFrame:
    """A row for each cell. The last column changes fastest."""
    count = np.prod([len(values) for values in settings.values()], dtype=float)
    if count > MOST_CELLS:
        raise ValueError(f"That is {count:,.0f} cells, and the limit is {MOST_CELLS:,}. Ask fewer.")
    if not settings:
        return pd.DataFrame(index=range(1))
    return pd.MultiIndex.from_product(list(settings.values()), names=list(settings)).to_frame(False)
