"""The layout of a long or wide training table, and new rows read by it."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from mthol.arrays import Floats, Inputs, Integers, Labels, Mask
from mthol.rows import Rows
from mthol.tables import columns
from mthol.tables.columns import Table, as_frame, listing, locate, not_found, plain
from mthol.tables.gaps import Filler, Imputed, NumberSummary, fill
from mthol.tables.groups import Grouping, as_labels
from mthol.tables.inputs import MISSING, Input
from mthol.tables.pairs import only_in_pairs
from mthol.tables.per_row import are_positions, as_table, in_order, per_observation
from mthol.tables.targets import TargetEncoding
from mthol.tables.times import Clock

#: How the line about missing inputs starts.
FILLED = "Missing inputs"
# It stands for a gap in a grouping's column of numbers, and is no level's value.
_UNKNOWN_VALUE = np.finfo(float).min


class NewRows(NamedTuple):
    """A table to predict: a row for each prediction, and what is unsure about its inputs."""

    rows: Rows
    #: The shape of the results: the table's rows, and a wide table's outputs.
    shape: tuple[int, ...]
    #: If any row has a new category: each input's code, which is negative for a new one.
    categories: Integers | None = None
    #: If any input was missing: what is unknown of the values that fill them.
    imputed: Imputed | None = None
    #: Whether a slow prediction shows its progress.
    shows_progress: bool = False

    def take(self, positions: Integers) -> "NewRows":
        """These rows in a list, as if their imputed inputs were known."""
        categories = None if self.categories is None else self.categories[positions]
        return NewRows(
            self.rows.take(positions),
            (len(positions),),
            categories,
            shows_progress=self.shows_progress,
        )

    def with_rows(self, **fields: Floats | Integers) -> "NewRows":
        """With other values in these fields of the rows."""
        return self._replace(rows=self.rows._replace(**fields))  # type: ignore[arg-type]


def split_table(
    X: Table, task_column: Hashable | None
) -> tuple[pd.DataFrame, list[Hashable], Inputs | None]:
    """A table and its columns' names; of a sparse X, the task column alone, and then the inputs."""
    if not scipy.sparse.issparse(X):
        frame = as_frame(X)
        return frame, [plain(name) for name in frame.columns], None
    X = columns.as_sparse(X)
    names: list[Hashable] = list(range(X.shape[1]))
    if task_column is None:
        return pd.DataFrame(index=range(X.shape[0])), names, X
    column = locate("task_column", task_column, names)
    task = X[:, [column]].toarray().ravel()
    frame = pd.DataFrame({column: task if (task % 1).any() else task.astype(int)})
    return frame, names, X[:, np.arange(X.shape[1]) != column]


@dataclass(frozen=True)
class Schema:
    """The layout of the training table."""

    #: The names of all of X's columns, whatever their roles.
    columns: list[Hashable]
    task_column: Hashable | None
    inputs: list[Input]
    #: The label of each task that has rows.
    tasks: Labels
    #: The columns of a wide Y.
    outputs: Labels | None
    #: A sparse table lists no ``inputs``: they are all of its columns but the task's, as they are.
    sparse: bool = False
    classes: Labels | None = None
    #: The role ("exposure" or "trials") and the name of such a column, which is no input.
    size: tuple[str, Hashable] | None = None
    groups: list[Grouping] = field(default_factory=list)
    #: The models of the inputs, for their gaps.
    fillers: list[Filler] = field(default_factory=list)
    #: One line on the gaps that the training table had, if any.
    filled: str | None = None
    #: The name of a long table's y, if it had one.
    target: str | None = None
    # Not annotated, so that it is a field only of a formula's schema.
    tasks_have_effects = True

    @property
    def class_names(self) -> list[str]:
        return [] if self.classes is None else [str(plain(label)) for label in self.classes]

    @property
    def grouping_names(self) -> list[str]:
        """The name of the tasks, and then those of the further groupings."""
        task = "task" if self.task_column is None else str(self.task_column)
        return [task, *(grouping.name for grouping in self.groups)]

    @property
    def input_names(self) -> list[str]:
        if self.sparse:
            return [str(name) for name in self.columns if name != self.task_column]
        return [name for column in self.inputs for name in column.names]

    @property
    def cells(self) -> dict[Hashable, slice]:
        """Where each input is among the encoded ones."""
        edges = np.cumsum([0, *(len(column.names) for column in self.inputs)]).tolist()
        return {x.name: slice(edges[k], edges[k + 1]) for k, x in enumerate(self.inputs)}

    def summary_of(self, name: Hashable) -> NumberSummary | None:
        """That of a numeric input. A model of format 1 has none."""
        place = self.cells[name].start
        for filler in self.fillers:
            for k in np.flatnonzero(filler.columns == place):
                return NumberSummary(filler.center[k], filler.scale[k], *filler.bounds[:, k])
        return None

    @property
    def formula_line(self) -> str:
        """For a summary, after a line's end."""
        return ""

    @property
    def noise_is_known(self) -> bool:
        """Whether a column gives all of each row's noise."""
        return False

    @property
    def task_columns(self) -> list[Hashable]:
        """Those whose labels together make a task."""
        return [] if self.task_column is None else [self.task_column]

    @property
    def column_names(self) -> list[str]:
        """Those that a linear model has coefficients for."""
        return self.input_names

    @property
    def task_terms(self) -> list[int]:
        """The further groupings of `model_rows` whose levels are the tasks again."""
        return []

    def model_rows(self, rows: Rows) -> Rows:
        """Encoded rows without gaps, with the columns and the groupings that the model has."""
        return rows

    def require_finite(self, X: Floats, place: Callable[[Mask], str]) -> None:
        """Refuse encoded inputs of which the model's columns are not. ``place`` names a row."""

    def task_of(self, frame: pd.DataFrame) -> pd.Series:
        """Each row's label, from the `task_columns`."""
        return frame[self.task_column]

    def model_levels(self, task: Integers, levels: Integers) -> Integers:
        """Those of `model_rows`."""
        return levels

    def linear_means(self, unset: list[Hashable], column_means: Floats) -> Floats | None:
        """The encoded inputs' training means, if the model's columns are linear in those ``unset``.

        ``column_means`` are those of the model's columns.
        """
        return column_means

    def levels_of(self, name: Hashable) -> list[object] | None:
        """Those of an input that is a category, with the reference first."""
        [levels] = [column.levels for column in self.inputs if column.name == name]
        return None if levels is None else list(map(plain, levels))

    def jumps_in(self, name: Hashable) -> bool:
        """Whether the model has steps in this input, and so no slope."""
        return False

    @property
    def optional_columns(self) -> list[Hashable]:
        """Those of `known_cells` that a new table may lack."""
        return []

    @property
    def known_cells(self) -> dict[Hashable, Labels | Clock | None]:
        """How to read each column of a new file: by its labels, on its clock, or as numbers."""
        known: dict[Hashable, Labels | Clock | None] = dict.fromkeys(self.columns, np.zeros(0))
        for grouping in self.groups:
            known.update(zip(grouping.columns, grouping.labels, strict=True))
        for column in self.inputs:
            known[column.name] = column.clock if column.levels is None else column.levels
        if self.size is not None:
            _, size_column = self.size
            known[size_column] = None
        if self.task_column is not None:
            known[self.task_column] = self.tasks
        return known

    @property
    def labels_only(self) -> str | None:
        """One line on the columns of pairs that are no inputs, if any."""
        inputs = [column.name for column in self.inputs]
        paired = only_in_pairs([grouping.columns for grouping in self.groups], self.task_column)
        names = [repr(name) for name in paired if name not in inputs]
        return f"Only labels within a pair, and no inputs: {listing(names)}." if names else None

    def shared(self, chosen: Table) -> Mask:
        """Mark the encoded inputs that have one coefficient: the chosen columns', and those of a
        category that is paired with the task, since that grouping is its effect in each task.
        """
        pairs = [set(grouping.columns) for grouping in self.groups]
        categories = [column.name for column in self.inputs if column.levels is not None]
        paired = [name for name in categories if {self.task_column, name} in pairs]
        return self.mask("shared_columns", chosen) | self.mask("group_columns", paired)

    def mask(self, what: str, chosen: Table) -> Mask:
        """Mark the encoded inputs that come from the chosen columns."""
        if chosen is None:
            chosen = []
        elif np.ndim(chosen) == 0:
            chosen = [chosen]
        names = [locate(what, name, self.columns) for name in chosen]
        if self.task_column in names:
            raise ValueError(f"{what} names the task column, {self.task_column!r}. Remove it.")
        return np.array(
            [column.name in names for column in self.inputs for _ in column.names], bool
        )

    def position(self, what: str, chosen: Hashable | None) -> int | None:
        """That of a numeric column among the encoded inputs."""
        if chosen is None:
            return None
        return int(self.mask(what, [self.numeric(what, chosen).name]).argmax())

    def numeric(self, what: str, chosen: Hashable) -> Input:
        name = locate(what, chosen, self.columns)
        for column in self.inputs:
            if column.name == name and column.levels is None:
                return column
        raise ValueError(
            f"{what} must be an input of a dense X that holds numbers or dates, but {name!r} "
            "is not. Convert it to one of those."
        )

    def encode(self, frame: pd.DataFrame) -> Floats:
        encoded = np.empty((len(frame), len(self.input_names)))
        end = 0
        for column in self.inputs:
            begin, end = end, end + len(column.names)
            encoded[:, begin:end] = column.encode(frame[column.name])
        return encoded

    def gaps(self, frame: pd.DataFrame) -> str | None:
        """One line on the cells that the inputs lack, if any."""
        numeric: list[str] = []
        categorical: list[str] = []
        for column in self.inputs:
            if count := int(frame[column.name].isna().sum()):
                entries = numeric if column.levels is None else categorical
                entries.append(f"{count:,} of {column.name!r}")
        parts = []
        if numeric:
            parts.append(f"filled from the other cells and the task's rows: {listing(numeric)}")
        if categorical:
            parts.append(f"taken as the category {MISSING}: {listing(categorical)}")
        return f"{FILLED} were {'; and '.join(parts)}." if parts else None

    def complete(self, frame: pd.DataFrame, X: Inputs, task: Integers) -> Imputed | None:
        """Fill X in place, and say so. X has the encoded ``frame``, and a ``task`` for each row."""
        if self.sparse or not (line := self.gaps(frame)):
            return None
        self.require_fillers(np.isnan(X).any(0))
        warnings.warn(line, stacklevel=4)
        return fill(self.fillers, X, task if self.outputs is None else np.zeros_like(task))

    def require_fillers(self, has_gaps: Mask) -> None:
        """Refuse gaps in the encoded inputs that are marked, if no filler models them."""
        modelled = {column for filler in self.fillers for column in filler.members}
        lacking = [repr(self.input_names[j]) for j in np.flatnonzero(has_gaps) if j not in modelled]
        if lacking:
            raise ValueError(
                f"{listing(lacking)} would have to be estimated, and this model could not fill "
                "gaps when it was saved. Give the values, or fit again."
            )

    def task_labels(self, frame: pd.DataFrame) -> Labels:
        """The task of each prediction for an aligned table."""
        if self.task_column is not None:
            return frame[self.task_column].to_numpy()
        return np.tile(self.tasks if self.outputs is None else self.outputs, len(frame))

    def levels(self, frame: pd.DataFrame) -> Integers:
        """Each row's level in each grouping. A gap in an input of numbers makes a new level."""
        if not self.groups:
            return np.zeros((len(frame), 0), np.intp)
        labels = as_labels(frame, [grouping.columns for grouping in self.groups], self.inputs)
        numeric = [column.name for column in self.inputs if column.levels is None]
        labels = labels.fillna(dict.fromkeys(numeric, _UNKNOWN_VALUE))
        return np.column_stack([grouping.encode(labels) for grouping in self.groups])

    def _category_codes(self, frame: pd.DataFrame) -> Integers | None:
        """`NewRows.categories`, with 0 for an input of numbers."""
        codes = {
            j: column.codes(frame[column.name])
            for j, column in enumerate(self.inputs)
            if column.levels is not None
        }
        if not any((column_codes < 0).any() for column_codes in codes.values()):
            return None
        return np.column_stack(
            [codes.get(j, np.zeros(len(frame), np.intp)) for j in range(len(self.inputs))]
        )

    def align(self, X: Table, owner: str) -> tuple[pd.DataFrame, Inputs]:
        """X with the training table's column names, and its encoded inputs with any gaps."""
        frame = X if self.sparse and scipy.sparse.issparse(X) else as_frame(X)
        names = getattr(frame, "columns", ())
        by_position = are_positions(names) or are_positions(self.columns)
        if self.sparse or (by_position and self.columns):
            if frame.shape[1] != len(self.columns):
                raise ValueError(
                    f"X has {frame.shape[1]} features, but {owner} is expecting "
                    f"{len(self.columns)} features as input: {listing(self.columns)}."
                )
            if self.sparse:
                frame, _, inputs = split_table(scipy.sparse.csr_array(frame), self.task_column)
                return frame, inputs
            frame = frame.set_axis(self.columns, axis=1)
        for name in self.columns:
            if name not in frame.columns:
                raise not_found("The training column", name, frame.columns)
        return frame, self.encode(frame)

    def read(self, X: Table, owner: str, row_noise: Table | None = None) -> NewRows:
        frame, inputs = self.align(X, owner)
        num_rows = len(frame)
        size = row_sizes(frame, self.size)
        # A row of a wide table is repeated for each output.
        width = 1 if self.outputs is None else len(self.outputs)
        task = np.zeros(num_rows, np.intp)
        if self.outputs is not None:
            task = np.tile(columns.positions(pd.Series(self.outputs), self.tasks, "Y"), num_rows)
            inputs = inputs[np.arange(num_rows).repeat(width)]
        elif self.task_column is not None:
            where = f"The task column {self.task_column!r}"
            labels = columns.labels(frame[self.task_column], where)
            task = columns.positions(labels, self.tasks, where)
        if row_noise is not None:
            cells = np.ones((num_rows, width), bool)
            row_noise = per_observation(row_noise, "row_noise", cells, self.outputs).ravel()
        levels = self.levels(frame).repeat(width, 0)
        categories = self._category_codes(frame)
        imputed = self.complete(frame, inputs, task)
        size = None if size is None else size.repeat(width)
        return NewRows(
            rows=Rows.of(inputs, task, levels=levels, size=size, known_variance=row_noise),
            shape=(num_rows,) if self.outputs is None else (num_rows, width),
            categories=None if categories is None else categories.repeat(width, 0),
            imputed=imputed,
        )

    def observed(self, y: Table, new: NewRows, targets: TargetEncoding) -> Floats:
        """The target of each of the new rows, with NaN in a wide table's gaps."""
        table, _ = as_table(y, "y", new.shape[0])
        table = in_order(table, self.outputs)
        sizes = new.rows.size[:: table.shape[1]]
        return targets.encode(table, self.outputs is not None, sizes).ravel()


def row_sizes(frame: pd.DataFrame, size: tuple[str, Hashable] | None) -> Floats | None:
    """The checked exposures or trials, if ``size`` names a column as `Schema.size` does."""
    if size is None:
        return None
    role, name = size
    column = frame[name]
    where = f"The {role} column {name!r}"
    values = columns.numbers(column, where)
    if role == "trials":
        bad = (values <= 0) | (values % 1 != 0)
        rule = "a whole number of at least 1"
    else:
        bad = values <= 0
        rule = "above 0, and not a logarithm"
    if bad.any():
        raise ValueError(
            f"{where} has {values[bad][0]:g} in {columns.place(column, bad)}, but must be {rule}. "
            f"A row with no {role} says nothing, so leave it out."
        )
    return values
