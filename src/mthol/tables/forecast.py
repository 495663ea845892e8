"""Each task's row at another time, as far as its rows so far can say."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from mthol.arrays import Floats
from mthol.tables.inputs import Input
from mthol.tables.schema import Schema


def _varying(schema: Schema) -> list[Hashable]:
    """The numeric inputs that change within a task, if the model can fill them."""
    changing = {j for x in schema.fillers or () for j in np.setdiff1d(x.columns, x.steady)}
    starts = np.cumsum([0, *(len(column.names) for column in schema.inputs)])
    each = zip(schema.inputs, starts, strict=False)
    return [column.name for column, j in each if column.levels is None and j in changing]


def at_times(
    schema: Schema, frame: pd.DataFrame, time: Input, moments: Floats
) -> tuple[pd.DataFrame, list[Hashable]]:
    """A row for each task of the frame at each moment, and the inputs that are then unknown.

    Those are the numbers that change within a task, and they are left as gaps. The other cells,
    and the index, are those of the task's latest row by then, or else of its first.
    """
    task = np.zeros(len(frame), np.intp)
    if schema.task_column is not None:
        task = pd.factorize(frame[schema.task_column])[0]
    when = np.nan_to_num(time.values(frame[time.name]), nan=-np.inf)
    order, sizes = np.lexsort((when, task)), np.bincount(task)
    so_far = np.column_stack([np.bincount(task, when <= moment) for moment in moments])
    latest = (sizes.cumsum() - sizes)[:, None] + (so_far.astype(int) - 1).clip(0)
    rows, moments = frame.iloc[order[latest.ravel()]].copy(), np.tile(moments, len(sizes))
    rows[time.name] = moments if time.clock is None else time.clock.times(moments)
    unknown = [name for name in _varying(schema) if name != time.name]
    for name in unknown:
        rows[name] = np.nan
    return rows, unknown
