"""Targets, weights and variances that are given beside a table, in the order of its rows."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Labels, Mask
from mthol.tables import columns
from mthol.tables.columns import Table, listing
from mthol.tables.foreign import to_pandas


def are_positions(names: Sequence[Hashable]) -> bool:
    """Whether columns are only numbered, as an array's are."""
    return list(names) == list(range(len(names)))


def as_table(values: Table, name: str, num_rows: int) -> tuple[pd.DataFrame, bool]:
    """One value, or one row of values, for each row of X; and whether it was the latter."""
    if (converted := to_pandas(values)) is not None:
        values = converted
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
    wanted = 1 if outputs is None else len(outputs)
    if table.shape[1] != wanted:
        raise ValueError(f"y has {table.shape[1]} columns, but the model predicts {wanted}.")
    if outputs is not None and set(table.columns) == set(outputs):
        return table[list(outputs)]
    if outputs is None or are_positions(table.columns) or are_positions(list(outputs)):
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
    cells = np.zeros(needed.shape)
    for j in range(needed.shape[1]):
        column = table.iloc[:, j % table.shape[1]]
        cells[:, j] = columns.numbers(column.where(needed[:, j], 0), name)
        if (negative := cells[:, j] < 0).any():
            raise ValueError(
                f"{name} is negative in {columns.place(column, negative)}. It must be 0 or more."
            )
    return cells
