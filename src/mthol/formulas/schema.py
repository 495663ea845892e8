"""The layout of a formula's table, and new rows read by it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Inputs, Integers, Labels, Mask
from mthol.formulas.design import Design
from mthol.formulas.evaluation import column_names
from mthol.formulas.targets import evaluated, split_counts
from mthol.rows import Rows
from mthol.tables import columns
from mthol.tables.columns import Table, plain
from mthol.tables.schema import NewRows, Schema
from mthol.tables.times import Clock


def positive_column(frame: pd.DataFrame, role: str, name: Hashable) -> Floats:
    where = f"The {role} column {name!r}"
    values = columns.numbers(frame[name], where)
    if (bad := values <= 0).any():
        raise ValueError(
            f"{where} has {values[bad][0]:g} in {columns.place(frame[name], bad)}, but must be "
            "above 0. Correct it, or leave those rows out."
        )
    return values


class NoiseColumn(NamedTuple):
    """One of precisions, or of known variances."""

    role: str
    name: Hashable
    #: What the rows of a table without it get: that of an average training row.
    typical: float

    def read(self, frame: pd.DataFrame) -> Floats:
        if self.name not in frame:
            return np.full(len(frame), self.typical)
        return positive_column(frame, self.role, self.name)


def joined_labels(frame: pd.DataFrame, names: list[str]) -> pd.Series:
    """One label for each combination of theirs, in which 1.0 is spelled as 1."""
    spelled = []
    for name in names:
        codes, labels = pd.factorize(columns.labels(frame[name], f"The group column {name!r}"))
        whole = [
            int(x) if isinstance(x, float) and x.is_integer() else x for x in map(plain, labels)
        ]
        # An escape keeps the pair "a:b" and "c" apart from "a" and "b:c".
        text = [str(label).replace("\\", "\\\\").replace(":", "\\:") for label in whole]
        spelled.append(np.array(text, object)[codes])
    return pd.Series(list(map(":".join, zip(*spelled, strict=True))), frame.index, object)


@dataclass(frozen=True, kw_only=True)
class FormulaSchema(Schema):
    """Its ``task_column`` and its ``size`` may be made from other columns."""

    design: Design
    #: The columns whose labels together make a task.
    task_parts: list[str]
    #: For each further grouping of the model: 0 for the tasks, or 1 on for one of ``groups``.
    level_sources: Integers
    #: Whether the tasks have effects. Otherwise they are only the levels of ``noise_by``, or one.
    tasks_have_effects: bool
    precision: NoiseColumn | None = None
    variance: NoiseColumn | None = None

    @property
    def grouping_names(self) -> list[str]:
        """As in lme4, a grouping that has an effect twice gets a number the second time."""
        of_table = super().grouping_names
        names = [of_table[0], *(of_table[source] for source in self.level_sources)]
        taken: set[tuple[str, str]] = set()
        for number, block in enumerate(self.design.groupings, not self.tasks_have_effects):
            if any((names[number], effect) in taken for effect in block.names):
                names[number] += f".{number}"
            taken.update((names[number], effect) for effect in block.names)
        return names

    @property
    def task_terms(self) -> list[int]:
        return np.flatnonzero(self.level_sources == 0).tolist()

    @property
    def task_columns(self) -> list[Hashable]:
        return list(self.task_parts)

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(self.design.names))

    @property
    def formula_line(self) -> str:
        return f"\nFormula: {' '.join(self.design.source.split())}"

    @property
    def noise_is_known(self) -> bool:
        return self.variance is not None

    @property
    def labels_only(self) -> None:
        return None

    @property
    def optional_columns(self) -> list[Hashable]:
        return [column.name for column in (self.precision, self.variance) if column is not None]

    @property
    def known_cells(self) -> dict[Hashable, Labels | Clock | None]:
        known = {name: x for name, x in super().known_cells.items() if name in self.columns}
        _, trials = split_counts(self.design.formula.target)
        if trials is not None:
            known |= dict.fromkeys(column_names(trials, list(map(str, self.columns))))
        known |= {x.name: x.clock for x in self.inputs if x.levels is None}
        return known | dict.fromkeys(self.optional_columns)

    def align(self, X: Table, owner: str) -> tuple[pd.DataFrame, Inputs]:
        frame, inputs = super().align(X, owner)
        made = {}
        if len(self.task_parts) > 1:
            made[str(self.task_column)] = self.task_of(frame)
        _, trials = split_counts(self.design.formula.target)
        if trials is not None and self.size is not None:
            made[str(self.size[1])] = evaluated(trials, frame, self.design.learned, False)
        return frame.assign(**made) if made else frame, inputs

    def task_of(self, frame: pd.DataFrame) -> pd.Series:
        is_made = len(self.task_parts) > 1
        return joined_labels(frame, self.task_parts) if is_made else super().task_of(frame)

    def require_finite(self, X: Floats, place: Callable[[Mask], str]) -> None:
        self.design.require_finite(self.inputs, X, place)

    def read(self, X: Table, owner: str, row_noise: Table | None = None) -> NewRows:
        frame = columns.as_frame(X)
        new = super().read(frame, owner, row_noise)
        cells = frame.iloc[:, 0]
        self.require_finite(new.rows.X, lambda bad: columns.place(cells, bad))
        return new._replace(rows=self.with_noise_columns(new.rows, frame))

    def with_noise_columns(self, rows: Rows, frame: pd.DataFrame) -> Rows:
        """The frame has a row for each of these."""
        if self.precision is not None:
            rows = rows._replace(precision=self.precision.read(frame))
        if self.variance is not None and rows.known_variance is None:
            rows = rows._replace(known_variance=self.variance.read(frame))
        return rows

    def model_rows(self, rows: Rows) -> Rows:
        X, offset = self.design.apply(self.inputs, rows.X)
        return rows._replace(X=X, levels=self.model_levels(rows.task, rows.levels), offset=offset)

    def model_levels(self, task: Integers, levels: Integers) -> Integers:
        return np.column_stack([task, levels])[:, self.level_sources]

    def linear_means(self, unset: list[Hashable], column_means: Floats) -> Floats | None:
        numbers = [x.name for x in self.inputs if x.levels is None]
        return self.design.means if self.design.is_linear_in(unset, numbers) else None

    def levels_of(self, name: Hashable) -> list[object] | None:
        [column] = [column for column in self.inputs if column.name == name]
        return self.design.levels_of(column, self.inputs) or super().levels_of(name)

    def jumps_in(self, name: Hashable) -> bool:
        return self.design.jumps_in(str(name))
