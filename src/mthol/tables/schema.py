"""Turn a long or wide table into checked rows, and remember its layout for prediction."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from mthol.arrays import Floats, Inputs, Integers, Labels, Mask
from mthol.tables import columns
from mthol.tables.columns import Input, Table, as_frame, listing, locate, not_found, plain, row_name
from mthol.tables.foreign import to_pandas
from mthol.tables.groups import Grouping, group_members
from mthol.tables.repeats import find_repeats
from mthol.tables.targets import Targets
from mthol.tables.wild import wild_cells

#: How the warning about repeated rows starts.
REPEATED = "Whole rows repeat"


class Rows(NamedTuple):
    """One observation a row, in the user's units. ``position`` is its row in the user's table."""

    X: Inputs
    task: Integers
    y: Floats
    weight: Floats
    row_noise: Floats | None
    position: Integers
    #: The exposure or the trials, if a column gives them.
    size: Floats | None = None
    #: Its level in each further grouping, if there are any.
    levels: Integers | None = None

    @property
    def sizes(self) -> Floats:
        return np.ones(len(self.y)) if self.size is None else self.size

    def take(self, chosen: Mask | Integers) -> "Rows":
        return Rows(*(None if part is None else part[chosen] for part in self))  # type: ignore[arg-type]

    def plus(self, more: "Rows") -> "Rows":
        """These rows and then the others, whose positions count on."""
        known = None
        if self.row_noise is not None or more.row_noise is not None:
            known = np.concatenate(
                [0 * r.y if r.row_noise is None else r.row_noise for r in (self, more)]
            )
        sparse = scipy.sparse.issparse(self.X)
        X = scipy.sparse.vstack([self.X, more.X], "csr") if sparse else np.vstack([self.X, more.X])
        task, y, weight = (np.concatenate(pair) for pair in zip(self[1:4], more[1:4], strict=True))
        position = np.concatenate([self.position, self.position.max() + 1 + more.position])
        size = None if self.size is None else np.concatenate([self.size, more.sizes])
        return Rows(X, task, y, weight, known, position, size)


class New(NamedTuple):
    """One row for each prediction, whose task is negative if new; and the shape of the results."""

    X: Inputs
    task: Integers
    size: Floats
    row_noise: Floats | None
    shape: tuple[int, ...]
    #: Its level in each further grouping, negative if new.
    levels: Integers | None = None
    #: If any row has a new category: for each input, a negative number for each new one.
    unseen: Integers | None = None


def split_table(
    X: Table, task_column: Hashable | None
) -> tuple[pd.DataFrame, list[Hashable], Inputs | None]:
    """A table and its columns' names; of a sparse X, the task column alone, and then the inputs."""
    if not scipy.sparse.issparse(X):
        return (frame := as_frame(X)), [plain(name) for name in frame.columns], None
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
    """The layout of the training table. ``outputs`` holds the columns of a wide Y.

    A ``sparse`` table lists no ``inputs``: they are all of its columns but the task's, as they are.
    ``size`` is the role and the name of a column of exposures or trials, which is no input.
    """

    columns: list[Hashable]
    task_column: Hashable | None
    inputs: list[Input]
    tasks: Labels
    outputs: Labels | None
    sparse: bool = False
    classes: Labels | None = None
    size: tuple[str, Hashable] | None = None
    groups: list[Grouping] = field(default_factory=list)

    @property
    def class_names(self) -> list[str]:
        return [] if self.classes is None else [str(plain(label)) for label in self.classes]

    @property
    def input_names(self) -> list[str]:
        if self.sparse:
            return [str(name) for name in self.columns if name != self.task_column]
        return [name for column in self.inputs for name in column.names]

    def mask(self, what: str, chosen: Table) -> Mask:
        """Mark the encoded inputs that come from the chosen columns."""
        chosen = [] if chosen is None else [chosen] if np.ndim(chosen) == 0 else list(chosen)
        names = [locate(what, name, self.columns) for name in chosen]
        if self.task_column in names:
            raise ValueError(f"{what} names the task column, {self.task_column!r}. Remove it.")
        return np.array([c.name in names for c in self.inputs for _ in c.names], bool)

    def encode(self, frame: pd.DataFrame) -> Floats:
        out = np.empty((len(frame), len(self.input_names)))
        end = 0
        for column in self.inputs:
            begin, end = end, end + len(column.names)
            out[:, begin:end] = column.encode(frame[column.name])
        return out

    def levels(self, frame: pd.DataFrame) -> Integers | None:
        return np.column_stack([x.encode(frame) for x in self.groups]) if self.groups else None

    def _unseen(self, frame: pd.DataFrame) -> Integers | None:
        each = enumerate(self.inputs)
        codes = {
            j: columns.positions(frame[x.name], x.levels, "")
            for j, x in each
            if x.levels is not None
        }
        if not any((x < 0).any() for x in codes.values()):
            return None
        return np.column_stack(
            [codes.get(j, np.zeros(len(frame), np.intp)) for j in range(len(self.inputs))]
        )

    def align(self, X: Table, owner: str) -> tuple[pd.DataFrame, Inputs]:
        """X with the training table's column names, and its encoded inputs."""
        frame = X if self.sparse and scipy.sparse.issparse(X) else as_frame(X)
        names = getattr(frame, "columns", ())
        if self.sparse or any(list(c) == list(range(len(c))) for c in (names, self.columns)):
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

    def read(self, X: Table, owner: str, row_noise: Table | None = None) -> New:
        frame, inputs = self.align(X, owner)
        n, size, width = len(frame), _sizes(frame, self.size), 1
        task = np.zeros(n, np.intp)
        if self.outputs is not None:
            width = len(task := columns.positions(pd.Series(self.outputs), self.tasks, "Y"))
            inputs, task = inputs[np.arange(n).repeat(width)], np.tile(task, n)
        elif self.task_column is not None:
            where = f"The task column {self.task_column!r}"
            found = columns.labels(frame[self.task_column], where)
            task = columns.positions(found, self.tasks, where)
        if row_noise is not None:
            cells = np.ones((n, width), bool)
            row_noise = per_observation(row_noise, "row_noise", cells, self.outputs).ravel()
        size = np.ones(len(task)) if size is None else size.repeat(width)
        labels = (
            x if x is None else x.repeat(width, 0)
            for x in (self.levels(frame), self._unseen(frame))
        )
        return New(
            inputs, task, size, row_noise, (n,) if self.outputs is None else (n, width), *labels
        )

    def observed(self, y: Table, new: New, targets: Targets) -> Floats:
        """The target of each of the new rows, with NaN in a wide table's gaps."""
        table = in_order(as_table(y, "y", new.shape[0])[0], self.outputs)
        return targets.encode(table, self.outputs is not None, new.size[:: table.shape[1]]).ravel()


def _sizes(frame: pd.DataFrame, size: tuple[str, Hashable] | None) -> Floats | None:
    if size is None:
        return None
    (role, name), column = size, frame[size[1]]
    values = columns.numbers(column, where := f"The {role} column {name!r}")
    if (bad := (values <= 0) | (values % 1 != 0) & (role == "trials")).any():
        rule = (
            "a whole number of at least 1" if role == "trials" else "above 0, and not a logarithm"
        )
        raise ValueError(
            f"{where} has {values[bad][0]:g} in {columns.place(column, bad)}, but must be {rule}. "
            f"A row with no {role} says nothing, so leave it out."
        )
    return values


def as_table(values: Table, name: str, num_rows: int) -> tuple[pd.DataFrame, bool]:
    """One value, or one row of values, for each row of X; and whether it was the latter."""
    if (found := to_pandas(values)) is not None:
        values = found
    else:
        if np.ma.isMaskedArray(values):
            values = columns.unmasked(values)
        values = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if values.ndim not in (1, 2) or values.shape[1:] == (0,):
        raise ValueError(f"{name} needs a value for each row of X, but has shape {values.shape}.")
    if len(values) != num_rows:
        longer = "X" if num_rows > len(values) else name
        raise ValueError(
            f"X has {num_rows} rows but {name} has {len(values)}: row {min(num_rows, len(values))} "
            f"of {longer} has no partner. Give them the same length."
        )
    return pd.DataFrame(values).infer_objects(), values.ndim == 2


def in_order(table: pd.DataFrame, outputs: Labels | None) -> pd.DataFrame:
    """Targets with the columns of the training ones: by name if they have names, or in order."""
    if table.shape[1] != (wanted := 1 if outputs is None else len(outputs)):
        raise ValueError(f"y has {table.shape[1]} columns, but the model predicts {wanted}.")
    if outputs is not None and set(table.columns) == set(outputs):
        return table[list(outputs)]
    if outputs is None or list(range(wanted)) in (list(table.columns), list(outputs)):
        return table
    raise ValueError(f"y has the columns {listing(table.columns)}, but needs {listing(outputs)}.")


def per_observation(
    values: Table, name: str, needed: Mask, outputs: Labels | None = None
) -> Floats:
    """Non-negative numbers for the ``(n, outputs)`` cells: one in all, one a row, or one a cell.

    Columns that have the names of the ``outputs`` are matched by them, and any others in order.
    """
    if np.isscalar(values):
        values = np.full(len(needed), values)
    table, _ = as_table(values, name, len(needed))
    if table.shape[1] not in (1, needed.shape[1]):
        raise ValueError(
            f"{name} has {table.shape[1]} columns, but y has {needed.shape[1]}. "
            "Give one value for each row, or one for each entry of y."
        )
    named = not isinstance(table.columns, pd.RangeIndex)
    if named and outputs is not None and set(table.columns) == set(outputs):
        table = table[list(outputs)]
    out = np.zeros(needed.shape)
    for j in range(needed.shape[1]):
        column = table.iloc[:, j % table.shape[1]]
        out[:, j] = columns.numbers(column.where(needed[:, j], 0), name)
        if (negative := out[:, j] < 0).any():
            raise ValueError(
                f"{name} is negative in {columns.place(column, negative)}. It must be 0 or more."
            )
    return out


def _observed(
    targets: Floats,
    outputs: Labels | None,
    sample_weight: Table,
    row_noise: Table,
    size: Floats | None,
) -> Rows:
    """The cells that have a target and a weight, without inputs; ``task`` holds their columns."""
    seen = ~np.isnan(targets)
    weight = per_observation(
        1.0 if sample_weight is None else sample_weight, "sample_weight", seen, outputs
    )
    cells = row, column = np.nonzero(weight)
    if not len(row):
        raise ValueError("There is nothing to fit: every target is missing or has zero weight.")
    if row_noise is not None:
        row_noise = per_observation(row_noise, "row_noise", seen, outputs)[cells]
    return Rows(
        None,
        column,
        targets[cells],
        weight[cells],
        row_noise,
        row,
        None if size is None else size[row],
    )


def _warn_of_repeats(rows: Rows, index: pd.Index) -> None:
    X = rows.X if rows.size is None else np.column_stack([rows.X, rows.size])
    X = X if rows.levels is None else np.column_stack([X, rows.levels])
    if (found := find_repeats(X, rows.task, rows.y, rows.weight)) is None:
        return
    # A row of a wide table is a copy only if each of its targets is.
    whole = found.copies & (np.bincount(rows.position, ~found.copies)[rows.position] == 0)
    if whole.any():
        first, count = whole.argmax(), np.count_nonzero(np.bincount(rows.position[whole]))
        copy, original = (row_name(index, rows.position[i]) for i in (first, found.original[first]))
        warnings.warn(
            f"{REPEATED} far more often than their values explain: {count:,} of {len(index):,} "
            f"equal an earlier one, and the first is {copy}, a copy of {original}. Each counts as "
            "new evidence, so intervals will be too narrow. If a join or an append made them, "
            "remove the duplicates; if they are meant, give each once with a sample_weight.",
            stacklevel=4,
        )


def _warn_of_wild_cells(frame: pd.DataFrame, inputs: list[Input]) -> None:
    for column in (x for x in inputs if x.levels is None):
        values = column.encode(frame[column.name])[:, 0]
        if (wild := wild_cells(values)).any():
            warnings.warn(
                f"Column {column.name!r} of X has {values[wild][0]:g} in "
                f"{columns.place(frame[column.name], wild)}, where its other values run from "
                f"{values[~wild].min():.3g} to {values[~wild].max():.3g}. One such cell can "
                "decide a task's fit. If it is a slip or a code for a missing value, correct it.",
                stacklevel=4,
            )


def learn(
    X: Table,
    y: Table,
    task_column: Hashable | None,
    targets: Targets,
    sample_weight: Table = None,
    row_noise: Table = None,
    size: tuple[str, Hashable] | None = None,
    groups: Table = None,
) -> tuple[Schema, Rows]:
    """Check the training data. ``size`` is as in `Schema`, but may give the column's position."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    frame, names, sparse = split_table(X, task_column)
    table, wide = as_table(y, "y", len(frame))
    if task_column is not None:
        task_column, wide = locate("task_column", task_column, names), False
        if table.shape[1] > 1:
            raise ValueError(
                f"y has {table.shape[1]} columns, but task_column is set. Give a long table one "
                "target column, or pass task_column=None to make each column of y a task."
            )
    if table.columns.has_duplicates:
        raise ValueError("Two columns of y have the same name. Give each task its own.")
    if size is not None:
        size = size[0], locate(f"{size[0]}_column", size[1], names)
        if sparse is not None or size[1] == task_column:
            raise ValueError(f"{size[0]}_column must be a column of a dense X, and not the task's.")
    members = group_members(groups, names, task_column)
    if members and sparse is not None:
        raise ValueError("group_columns needs a dense X. Pass a DataFrame, or X.toarray().")
    roles = task_column, *(size or ())[1:], *(name for own in members for name in own)
    others = [name for name in frame.columns if name not in roles]
    inputs = [Input.learn(frame[name]) for name in others]
    targets, sizes = targets.learn(table, wide), _sizes(frame, size)
    outputs = np.asarray(table.columns) if wide else None
    found_rows = _observed(
        targets.encode(table, wide, sizes), outputs, sample_weight, row_noise, sizes
    )
    row, column, weight = found_rows.position, found_rows.task, found_rows.weight
    if weight.sum() < 0.05 * len(row):
        warnings.warn(
            f"sample_weight counts copies of a row, so these {len(row):,} rows count as "
            f"{weight.sum():.3g}. For relative weights, divide them by their mean.",
            stacklevel=3,
        )
    if task_column is None:
        present, task = np.unique(column, return_inverse=True)
        tasks = present if outputs is None else outputs[present]
    else:
        found = columns.labels(frame[task_column], f"The task column {task_column!r}").iloc[row]
        tasks = columns.distinct(found)
        task = columns.positions(found, tasks, "The task column")
    if outputs is not None and len(tasks) < len(outputs):
        warnings.warn(
            f"These columns of y have no observation: {listing(np.delete(outputs, present))}. They "
            "are left out of tasks_, and predicted as new tasks.",
            stacklevel=3,
        )
    schema = Schema(
        names,
        task_column,
        inputs,
        tasks,
        outputs,
        sparse is not None,
        targets.classes,
        size,
        [Grouping.learn(frame.iloc[row], own) for own in members],
    )
    encoded = schema.encode(frame) if sparse is None else sparse
    if not np.array_equal(row, np.arange(len(frame))):
        encoded = encoded[row]
    rows = found_rows._replace(
        X=encoded, task=task, levels=schema.levels(frame.iloc[row]) if members else None
    )
    _warn_of_wild_cells(frame.iloc[np.unique(row)] if len(row) < len(frame) else frame, inputs)
    _warn_of_repeats(rows, frame.index)
    return schema, rows


def extend(
    schema: Schema,
    owner: str,
    X: Table,
    y: Table,
    targets: Targets,
    sample_weight: Table = None,
    row_noise: Table = None,
) -> tuple[Schema, Rows]:
    """Check further rows of a table that is already known. New tasks join the end."""
    frame, inputs = schema.align(X, owner)
    table, outputs = in_order(as_table(y, "y", len(frame))[0], schema.outputs), schema.outputs
    y = targets.encode(table, outputs is not None, sizes := _sizes(frame, schema.size))
    rows = _observed(y, outputs, sample_weight, row_noise, sizes)
    if outputs is not None:
        labels = pd.Series(outputs[rows.task])
    elif schema.task_column is not None:
        labels = columns.labels(frame[schema.task_column], "The task column").iloc[rows.position]
    else:
        labels = pd.Series(schema.tasks[rows.task])
    tasks = schema.tasks
    if (new := columns.positions(labels, tasks, "The task column") < 0).any():
        tasks = pd.concat([pd.Series(tasks), pd.Series(columns.distinct(labels[new]))]).to_numpy()
    task = columns.positions(labels, tasks, "The task column")
    _warn_of_repeats(rows := rows._replace(X=inputs[rows.position], task=task), frame.index)
    return replace(schema, tasks=tasks), rows
