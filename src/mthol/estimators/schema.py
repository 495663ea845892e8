"""Turn a long or wide table into checked rows, and remember its layout for prediction."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mthol.estimators import columns
from mthol.estimators.columns import Input, as_frame, listing, not_found, plain
from mthol.inference.gaussian import Floats


class Rows(NamedTuple):
    """One observation a row, in the user's units. ``position`` is its row in the user's table."""

    X: Floats
    task: NDArray[np.intp]
    y: Floats
    weight: Floats
    row_noise: Floats | None
    position: NDArray[np.intp]


def locate(what: str, name: Any, names: list[Hashable]) -> Hashable:
    """The column that a name, or else a position, stands for."""
    if name in names:
        return names[names.index(name)]
    if isinstance(name, Integral) and -len(names) <= int(name) < len(names):
        return names[int(name)]
    if isinstance(name, str) and names == list(range(len(names))):
        raise ValueError(
            f"{what} is {name!r}, but X has no column names. Pass a DataFrame (in a Pipeline, call "
            "set_output(transform='pandas')), or give the column's position."
        )
    raise not_found(what, name, names)


@dataclass(frozen=True)
class Schema:
    """The layout of the training table. ``outputs`` holds the columns of a wide Y."""

    columns: list[Hashable]
    task_column: Hashable | None
    inputs: list[Input]
    tasks: NDArray[Any]
    outputs: NDArray[Any] | None

    @property
    def input_names(self) -> list[str]:
        return [name for column in self.inputs for name in column.names]

    def mask(self, what: str, chosen: Any) -> NDArray[np.bool_]:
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

    def read(self, X: Any, owner: str) -> tuple[Floats, NDArray[np.intp], tuple[int, ...]]:
        """Each prediction's inputs and task (negative if new), and the shape of the results."""
        frame = as_frame(X)
        if any(list(names) == list(range(len(names))) for names in (frame.columns, self.columns)):
            if frame.shape[1] != len(self.columns):
                raise ValueError(
                    f"X has {frame.shape[1]} features, but {owner} is expecting "
                    f"{len(self.columns)} features as input: {listing(self.columns)}."
                )
            frame = frame.set_axis(self.columns, axis=1)
        for name in self.columns:
            if name not in frame.columns:
                raise not_found("The training column", name, frame.columns)
        inputs, n = self.encode(frame), len(frame)
        if self.outputs is not None:
            task = columns.positions(pd.Series(self.outputs), self.tasks, "Y")
            return np.repeat(inputs, len(task), axis=0), np.tile(task, n), (n, len(task))
        if self.task_column is None:
            return inputs, np.zeros(n, np.intp), (n,)
        where = f"The task column {self.task_column!r}"
        found = columns.labels(frame[self.task_column], where)
        return inputs, columns.positions(found, self.tasks, where), (n,)


def as_table(values: Any, name: str, num_rows: int) -> tuple[pd.DataFrame, bool]:
    """One value, or one row of values, for each row of X; and whether it was the latter."""
    if not isinstance(values, pd.Series | pd.DataFrame):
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


def per_observation(values: Any, name: str, needed: NDArray[np.bool_]) -> Floats:
    """Non-negative numbers for the ``(n, outputs)`` cells: one in all, one a row, or one a cell."""
    if np.isscalar(values):
        values = np.full(len(needed), values)
    table, _ = as_table(values, name, len(needed))
    if table.shape[1] not in (1, needed.shape[1]):
        raise ValueError(
            f"{name} has {table.shape[1]} columns, but y has {needed.shape[1]}. "
            "Give one value for each row, or one for each entry of y."
        )
    out = np.zeros(needed.shape)
    for j in range(needed.shape[1]):
        column = table.iloc[:, j % table.shape[1]]
        out[:, j] = columns.numbers(column.where(needed[:, j], 0), name)
        if (negative := out[:, j] < 0).any():
            raise ValueError(
                f"{name} is negative in {columns.place(column, negative)}. It must be 0 or more."
            )
    return out


def learn(
    X: Any,
    y: Any,
    task_column: Any,
    read_targets: Callable[[pd.DataFrame, bool], Floats],
    sample_weight: Any = None,
    row_noise: Any = None,
) -> tuple[Schema, Rows]:
    """Check the training data. ``read_targets`` gives floats, with NaN for a wide table's gaps."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    frame = as_frame(X)
    names = [plain(name) for name in frame.columns]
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
    inputs = [Input.learn(frame[name]) for name in names if name != task_column]
    targets = read_targets(table, wide)
    seen = ~np.isnan(targets)
    weight = per_observation(1.0 if sample_weight is None else sample_weight, "sample_weight", seen)
    row, column = np.nonzero(weight)
    if not len(row):
        raise ValueError("There is nothing to fit: every target is missing or has zero weight.")

    if weight.sum() < 0.05 * len(row):
        warnings.warn(
            f"sample_weight counts copies of a row, so these {len(row):,} rows count as "
            f"{weight.sum():.3g}. For relative weights, divide them by their mean.",
            stacklevel=3,
        )
    outputs = np.asarray(table.columns) if wide else None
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
    if row_noise is not None:
        row_noise = per_observation(row_noise, "row_noise", seen)[row, column]
    schema = Schema(names, task_column, inputs, tasks, outputs)
    encoded = schema.encode(frame)
    if not np.array_equal(row, np.arange(len(frame))):
        encoded = encoded[row]
    return schema, Rows(encoded, task, targets[row, column], weight[row, column], row_noise, row)
