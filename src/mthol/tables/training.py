"""Check a training table, and turn it into a `Schema` and its `Rows`."""

import warnings
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, Labels
from mthol.rows import Rows
from mthol.tables import columns
from mthol.tables.columns import Table, listing, locate, row_name
from mthol.tables.gaps import learn_fillers
from mthol.tables.groups import (
    GroupContext,
    Grouping,
    as_labels,
    group_members,
    grouped_inputs,
    learn_groupings,
    warn_of_lost_effects,
)
from mthol.tables.inputs import Input
from mthol.tables.per_row import as_table, in_order, per_observation
from mthol.tables.repeats import find_repeats
from mthol.tables.schema import Schema, row_sizes, split_table
from mthol.tables.targets import TargetEncoding
from mthol.tables.wild import wild_cells

#: How the warning about repeated rows starts.
REPEATED = "Whole rows repeat"
# A category of more levels than this is not used to fill other inputs' gaps.
_MOST_HELPFUL_LEVELS = 10


def _observed(
    targets: Floats,
    outputs: Labels | None,
    sample_weight: Table,
    row_noise: Table,
    size: Floats | None,
) -> Rows:
    """The cells that have a target and a weight, without inputs; ``task`` holds their columns."""
    seen = ~np.isnan(targets)
    weight = seen.astype(float)
    if sample_weight is not None:
        weight = per_observation(sample_weight, "sample_weight", seen, outputs)
    row, column = np.nonzero(weight)
    if not len(row):
        raise ValueError("There is nothing to fit: every target is missing or has zero weight.")
    if row_noise is not None:
        row_noise = per_observation(row_noise, "row_noise", seen, outputs)[row, column]
    return Rows.of(
        np.zeros((len(row), 0)),
        column,
        targets[row, column],
        weight=weight[row, column],
        size=None if size is None else size[row],
        known_variance=row_noise,
        position=row,
    )


def _warn_of_repeats(schema: Schema, rows: Rows, index: pd.Index) -> None:
    X = rows.X if schema.size is None else np.column_stack([rows.X, rows.size])
    X = np.column_stack([X, rows.levels]) if schema.groups else X
    if (repeats := find_repeats(X, rows.task, rows.y, rows.weight)) is None:
        return
    # A row of a wide table is a copy only if each of its targets is.
    whole = repeats.copies & (np.bincount(rows.position, ~repeats.copies)[rows.position] == 0)
    if whole.any():
        first = whole.argmax()
        count = np.count_nonzero(np.bincount(rows.position[whole]))
        copy = row_name(index, rows.position[first])
        original = row_name(index, rows.position[repeats.original[first]])
        warnings.warn(
            f"{REPEATED} far more often than their values explain: {count:,} of {len(index):,} "
            f"equal an earlier one, and the first is {copy}, a copy of {original}. Each counts as "
            "new evidence, so intervals will be too narrow. If a join or an append made them, "
            "remove the duplicates; if they are meant, give each once with a sample_weight.",
            stacklevel=4,
        )


def _warn_of_wild_cells(frame: pd.DataFrame, inputs: list[Input]) -> None:
    for column in inputs:
        if column.levels is not None:
            continue
        cells = frame[column.name].dropna()
        values = column.values(cells)
        if (wild := wild_cells(values)).any():
            shown = np.array([values[wild][0], values[~wild].min(), values[~wild].max()])
            first, low, high = map(format, shown, ("g", ".3g", ".3g"))
            if column.clock is not None:
                first, low, high = column.clock.times(shown).astype(str)
            warnings.warn(
                f"Column {column.name!r} of X has {first} in "
                f"{columns.place(cells, wild)}, where its other values run from "
                f"{low} to {high}. One such cell can "
                "decide a task's fit. If it is a slip or a code for a missing value, correct it.",
                stacklevel=5,
            )


def _with_fillers(schema: Schema, frame: pd.DataFrame, X: Floats, task: Integers) -> Schema:
    """The numbers are modelled, with the categories that are few enough to help."""
    if (empty := np.isnan(X).all(0)).any():
        raise ValueError(
            f"Column {schema.input_names[empty.argmax()]!r} of X is NaN (missing) in every row "
            "that is fitted. Leave the column out."
        )
    has_numbers = any(column.levels is None for column in schema.inputs)
    widths = np.array([len(column.names) for column in schema.inputs], int)
    chosen = np.flatnonzero((widths.repeat(widths) <= _MOST_HELPFUL_LEVELS) & has_numbers)
    return replace(schema, fillers=learn_fillers(X, task, chosen), filled=schema.gaps(frame))


def learn(
    X: Table,
    y: Table,
    task_column: Hashable | None,
    targets: TargetEncoding,
    sample_weight: Table = None,
    row_noise: Table = None,
    size: tuple[str, Hashable] | None = None,
    groups: Table = None,
    context: GroupContext | None = None,
) -> tuple[Schema, Rows]:
    """Check the training data. ``size`` is as in `Schema`, but may give the column's position."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    frame, names, sparse = split_table(X, task_column)
    table, wide = as_table(y, "y", len(frame))
    if task_column is not None:
        task_column = locate("task_column", task_column, names)
        wide = False
        if table.shape[1] > 1:
            raise ValueError(
                f"y has {table.shape[1]} columns, but task_column is set. Give a long table one "
                "target column, or pass task_column=None to make each column of y a task."
            )
    if table.columns.has_duplicates:
        raise ValueError("Two columns of y have the same name. Give each task its own.")
    size_columns = []
    if size is not None:
        role, size_column = size
        size_column = locate(f"{role}_column", size_column, names)
        if sparse is not None or size_column == task_column:
            raise ValueError(f"{role}_column must be a column of a dense X, and not the task's.")
        size = role, size_column
        size_columns.append(size_column)
    members = group_members(groups, names, task_column)
    if members and sparse is not None:
        raise ValueError("group_columns needs a dense X. Pass a DataFrame, or X.toarray().")
    context = context or GroupContext()
    input_names = context.all_inputs
    if input_names is None:
        also_inputs = grouped_inputs(frame, members, task_column, context)
        labels_only = [name for group in members for name in group if name not in also_inputs]
        not_inputs = task_column, *size_columns, *labels_only
        input_names = [name for name in frame.columns if name not in not_inputs]

    targets = targets.learn(table, wide)
    sizes = row_sizes(frame, size)
    outputs = np.asarray(table.columns) if wide else None
    encoded_targets = targets.encode(table, wide, sizes)
    observed = _observed(encoded_targets, outputs, sample_weight, row_noise, sizes)
    row = observed.position
    inputs = [Input.learn(frame[name]) for name in input_names]
    total_weight = observed.weight.sum()
    if total_weight < 0.05 * len(row):
        warnings.warn(
            f"sample_weight counts copies of a row, so these {len(row):,} rows count as "
            f"{total_weight:.3g}. For relative weights, divide them by their mean.",
            stacklevel=4,
        )

    if task_column is None:
        present, task = np.unique(observed.task, return_inverse=True)
        tasks = present if outputs is None else outputs[present]
    else:
        labels = columns.labels(frame[task_column], f"The task column {task_column!r}").iloc[row]
        tasks = columns.distinct(labels)
        task = columns.positions(labels, tasks, "The task column")
    if outputs is not None and len(tasks) < len(outputs):
        warnings.warn(
            f"These columns of y have no observation: {listing(np.delete(outputs, present))}. They "
            "are left out of tasks_, and predicted as new tasks.",
            stacklevel=4,
        )
    group_labels = as_labels(frame, members, inputs).iloc[row]
    if context.all_inputs is None:
        groupings = learn_groupings(group_labels, members, task, context)
        warn_of_lost_effects(group_labels, observed.y, members, task_column, also_inputs)
    else:
        groupings = [Grouping.learn(group_labels, group) for group in members]

    schema = Schema(
        columns=names,
        task_column=task_column,
        inputs=inputs,
        tasks=tasks,
        outputs=outputs,
        sparse=sparse is not None,
        classes=targets.classes,
        size=size,
        groups=groupings,
        target=table.columns[0] if not wide and isinstance(table.columns[0], str) else None,
    )
    encoded = schema.encode(frame) if sparse is None else sparse
    used, first = np.unique(row, return_index=True)
    kept = frame.iloc[used] if len(used) < len(frame) else frame
    if sparse is None:
        kept_inputs = encoded[used] if len(used) < len(frame) else encoded
        # A wide table's outputs share their inputs, which the fillers take as one task's.
        kept_task = task[first] if outputs is None else np.zeros_like(task[first])
        schema = _with_fillers(schema, kept, kept_inputs, kept_task)
    if not np.array_equal(row, np.arange(len(frame))):
        encoded = encoded[row]
    schema.complete(kept, encoded, task)
    rows = observed._replace(X=encoded, task=task)
    if groupings:
        rows = rows._replace(levels=schema.levels(frame.iloc[row]))
        pairs = zip(groupings, rows.levels.T, strict=True)
        schema = replace(schema, groups=[x.about_tasks(level, task) for x, level in pairs])
    _warn_of_wild_cells(kept, inputs)
    _warn_of_repeats(schema, rows, frame.index)
    return schema, rows


def extend(
    schema: Schema,
    owner: str,
    X: Table,
    y: Table,
    targets: TargetEncoding,
    sample_weight: Table = None,
    row_noise: Table = None,
) -> tuple[Schema, Rows, bool]:
    """Check further rows of a known table, and say if any was filled. New tasks join the end."""
    frame, inputs = schema.align(X, owner)
    outputs = schema.outputs
    table, _ = as_table(y, "y", len(frame))
    table = in_order(table, outputs)
    sizes = row_sizes(frame, schema.size)
    y = targets.encode(table, outputs is not None, sizes)
    rows = _observed(y, outputs, sample_weight, row_noise, sizes)
    if outputs is not None:
        labels = pd.Series(outputs[rows.task])
    elif schema.task_column is not None:
        labels = columns.labels(frame[schema.task_column], "The task column").iloc[rows.position]
    else:
        labels = pd.Series(schema.tasks[rows.task])
    tasks = columns.with_new_labels(schema.tasks, labels, "The task column")
    task = columns.positions(labels, tasks, "The task column")
    kept = frame.iloc[rows.position]
    group_labels = as_labels(kept, [grouping.columns for grouping in schema.groups], schema.inputs)
    groupings = [grouping.extended(group_labels) for grouping in schema.groups]
    schema = replace(schema, tasks=tasks, groups=groupings)
    rows = rows._replace(X=inputs[rows.position], task=task, levels=schema.levels(kept))
    imputed = schema.complete(frame, rows.X, task)
    _warn_of_repeats(schema, rows, frame.index)
    return schema, rows, imputed is not None
