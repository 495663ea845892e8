"""A file as the X and y of an estimator."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mthol.arrays import Labels
from mthol.tables.files.classes import class_labels, stated_order
from mthol.tables.files.dates import spell_times
from mthol.tables.files.notes import FileNotes
from mthol.tables.files.table import NO_SAVED_VALUES, FileTable, key, read_table
from mthol.tables.files.totals import refuse_totals
from mthol.tables.files.values import Values
from mthol.tables.pairs import default_inputs, only_in_pairs
from mthol.tables.times import Clock


class Source(NamedTuple):
    """A file, and what the user has said of how to read it."""

    path: Path
    #: The decimal mark; None to find it in the cells.
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    #: Whether rows that look like summaries of others are data.
    keep_totals: bool = False
    #: "dmy", "mdy" or "ymd".
    date_order: str | None = None

    @contextmanager
    def open(self, wanted: Sequence[object]) -> Iterator[Values]:
        """Within the block, an error about the content starts with the file's name."""
        try:
            table = read_table(self.path, wanted, self.encoding, self.sheet)
            yield Values(table, self.decimal, self.date_order)
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from error


class Roles(NamedTuple):
    """What the columns are for. Without a ``task``, each of several targets is a task."""

    targets: Sequence[str]
    task: str | None = None
    #: None makes an input of every column that has no other role.
    inputs: Sequence[str] | None = None
    drop: Sequence[str] = ()
    #: Inputs that are categories, whatever their cells look like.
    categories: Sequence[str] = ()
    #: Whether the targets are classes; None to judge by their cells.
    classes: bool | None = None
    #: A column of exposures or trials.
    size: str | None = None
    #: It makes the targets ordered classes: these levels, or if it is empty those of the file.
    order: Sequence[str] | None = None
    #: Each is a column, or several joined by a colon.
    groups: Sequence[str] = ()
    time: str | None = None
    #: Inputs that have one coefficient for all the tasks.
    shared: Sequence[str] = ()
    #: Each is a grouping, and then the inputs in which its levels have slopes.
    slopes: Sequence[Sequence[str]] = ()


class Training(NamedTuple):
    """A file's rows, and the `Roles` of its columns as the file spells their names."""

    X: pd.DataFrame
    y: pd.Series | pd.DataFrame
    task: str | None
    #: The labels, in their order if they have one; none for numbers.
    classes: list[str]
    size: str | None
    groups: list[tuple[str, ...]]
    time: str | None
    shared: list[str]
    slopes: dict[tuple[str, ...], list[str]]

    @property
    def labels_only(self) -> list[str]:
        """The groupings' columns that are neither the task nor inputs."""
        others = self.task, *(FileNotes.of(self.X).grouped_inputs or ())
        return [name for name in self.X if name not in others and self.is_grouped(name)]

    @property
    def inputs(self) -> list[str]:
        others = self.task, self.size, *self.labels_only
        return [name for name in self.X if name not in others]

    def is_grouped(self, name: str) -> bool:
        return any(name in group for group in self.groups)


def require_saved(table: FileTable, name: str, gaps_allowed: bool = False) -> None:
    """Refuse formulas without values; or only warn, where they leave gaps among other values."""
    if rows := table.unsaved.get(name):
        message = f"Column {name!r}, from row {rows[0]}, has {NO_SAVED_VALUES}"
        filled = table.cells[name] != ""
        formula = table.cells.index.isin(rows)
        if gaps_allowed and filled.any() and not filled[formula].any():
            warnings.warn(message, stacklevel=1)
        elif formula.any():
            raise ValueError(message)


def read_targets(
    values: Values, names: list[str], classes: bool | None, order: Sequence[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """The targets and their classes. With an ``order``, they are ordered categoricals."""
    for name in names:
        require_saved(values.table, name, gaps_allowed=True)
    levels = [] if order is None else list(order) or stated_order(values, names)
    told = bool(classes) or order is not None
    if classes is False or (labels := class_labels(values, names, told, levels)) is None:
        return pd.DataFrame({name: values.numbers(name, allow_missing=True) for name in names}), []
    present = set(labels.to_numpy()[labels.notna()])
    if order is None:
        return labels, sorted(present)
    levels = levels or sorted(present, key=float)
    return labels.astype(pd.CategoricalDtype(levels, ordered=True)), levels


def with_a_target(values: Values, y: pd.DataFrame) -> Values:
    if (empty := y.isna().all(axis=1)).all():
        raise ValueError(f"The target {y.columns[0]!r} is empty in every row.")
    if empty.any():
        num_empty = int(empty.sum())
        rows = ", ".join(map(str, y.index[empty][:8]))
        if num_empty > 8:
            rows += " and more"
        count = f"{num_empty:,} rows" if num_empty > 1 else "1 row"
        warnings.warn(f"Left out {count} with an empty target: row {rows}.", stacklevel=1)
        return values.of_rows(~empty)
    return values


def _members(table: FileTable, entry: str) -> tuple[str, ...]:
    """A grouping's columns. A colon joins several, unless it is part of one column's name."""
    whole = key(entry) in map(key, table.cells)
    return tuple(map(table.find, [entry] if whole else entry.split(":")))


def _typed(values: Values, name: str) -> pd.Series:
    """A pair's column in the type that its cells or its file show. ``007`` is a label."""
    cells = values.text(name)
    are_numbers = values.numeric(name).all() and not cells.str.match(r"0\d").any()
    if name in values.table.categorical:
        return cells.astype("category")
    if name in values.table.period_starts or spell_times(cells):
        return values.times(name)
    return values.numbers(name) if are_numbers else cells


def _default_inputs(
    values: Values, groups: list[tuple[str, ...]], task: str | None, decided: list[str]
) -> list[Hashable]:
    """Those of the pairs' columns that are inputs by their type, but for the ``decided`` ones."""
    frame = pd.DataFrame(values.table.cells)
    undecided = [name for name in only_in_pairs(groups, task) if name not in decided]
    for name in undecided:
        frame[name] = _typed(values, str(name))
    return [name for name in default_inputs(frame, groups, task) if name in undecided]


def read_training(source: Source, roles: Roles) -> Training:
    """The rows that have a target. Unless ``inputs`` are named, every other column is one."""
    if roles.task is not None and len(roles.targets) > 1:
        raise ValueError("Give --task and one --target, or several targets and no --task.")
    tasks = [] if roles.task is None else [roles.task]
    sizes = [] if roles.size is None else [roles.size]
    named = roles.inputs or ()
    with source.open([*tasks, *roles.targets, *sizes, *named]) as values:
        tasks, targets, sizes, named, dropped, categories = (
            [values.table.find(name) for name in names]
            for names in (tasks, roles.targets, sizes, named, roles.drop, roles.categories)
        )
        groups = [_members(values.table, entry) for entry in roles.groups]
        labels = list(dict.fromkeys([*tasks, *(name for group in groups for name in group)]))
        time = None if roles.time is None else values.table.find(roles.time)
        shared = list(map(values.table.find, roles.shared))
        slopes: dict[tuple[str, ...], list[str]] = {}
        for grouping, *names in roles.slopes:
            slopes.setdefault(_members(values.table, grouping), []).extend(
                map(values.table.find, names)
            )
        if named and time and time not in named:
            named.append(time)
        grouped = [name for name in labels if name not in tasks]
        # A grouping's column may also be named as an input, or dropped as one.
        only_grouped = [name for name in grouped if name not in (*named, *dropped)]
        used = [*tasks, *only_grouped, *targets, *sizes, *named, *dropped]
        twice = [name for name in used if used.count(name) > 1]
        twice += [name for name in sizes if name in categories]
        if twice:
            raise ValueError(f"Column {twice[0]!r} is named twice. Give each column one role.")

        y, classes = read_targets(values, targets, roles.classes, roles.order)
        values = with_a_target(values, y)
        cells = values.table.cells
        task = tasks[0] if tasks else None
        wanted: list[Hashable] = [*(named or categories), *shared, *chain(*slopes.values()), time]
        if not named:
            wanted += _default_inputs(values, groups, task, [*categories, *dropped])
        also_inputs = [name for name in grouped if name in wanted and name not in dropped]
        inputs = named or [name for name in cells if name not in used]
        inputs = list(dict.fromkeys([*inputs, *also_inputs]))
        for name in [*labels, *inputs, *sizes]:
            require_saved(values.table, name)
        if not source.keep_totals:
            refuse_totals(values, task, targets)

        X = {name: values.labels(name) for name in labels}
        for name in inputs:
            X[name] = values.categories(name) if name in categories else values.input(name)
        if not X and not sizes:
            raise ValueError("It has no column for an input or a task.")
        if time and (time not in inputs or X[time].dtype == "category"):
            raise ValueError(f"--time must be an input of numbers or dates, and {time!r} is not.")
        X |= {name: values.numbers(name) for name in sizes}
        y = y.loc[cells.index, targets[0] if len(targets) == 1 else targets]
        size = sizes[0] if sizes else None
        frame = pd.DataFrame(X)
        FileNotes(values.date_orders, also_inputs).attach(frame)
        return Training(frame, y, task, classes, size, groups, time, shared, slopes)


class New(NamedTuple):
    """Rows to predict, the columns to pass through as text, and any targets."""

    X: pd.DataFrame
    kept: pd.DataFrame
    y: pd.DataFrame


def _as_known(cells: pd.Series, known: Labels) -> pd.Series:
    """A model fitted in Python may have labels that are not text: they match their spelling."""
    lookup = {str(label): label for label in known}
    for label in known:
        if isinstance(label, float | int | np.number) and float(label).is_integer():
            lookup = {str(int(label)): label, f"{int(label)}.0": label} | lookup
    return cells.map(lambda text: lookup.get(text, text)).astype(object)


def read_new(
    source: Source,
    columns: Mapping[Hashable, Labels | Clock | None],
    keep: Sequence[str] = (),
    targets: Sequence[str] = (),
    classes: Sequence[str] = (),
    task: Hashable | None = None,
    size: tuple[str, Hashable] | None = None,
    optional: Sequence[Hashable] = (),
) -> New:
    """``columns`` gives each of the model's columns its known labels, its clock, or None.

    The ``targets`` are among the ``classes``, if there are any. ``size`` is as in `Schema`. The
    file may lack the ``optional`` columns.
    """
    with source.open([*columns, *targets]) as values:
        y = pd.DataFrame()
        if targets:
            targets = list(map(values.table.find, targets))
            y, _ = read_targets(values, targets, bool(classes), classes or None)
            values = with_a_target(values, y)
            y = y.loc[values.table.cells.index]
            if not source.keep_totals:
                refuse_totals(values, values.table.find(task) if task in columns else None, targets)
        X = {}
        size_role, size_column = size or (None, None)
        for name, known in columns.items():
            if name in optional and key(name) not in map(key, values.table.cells):
                continue
            is_size = size is not None and name == size_column
            why = f"The model needs each row's {size_role}. " if is_size else ""
            in_file = values.table.find(name, why)
            require_saved(values.table, in_file)
            if known is None:
                X[name] = values.numbers(in_file, allow_missing=not is_size)
            elif isinstance(known, Clock):
                X[name] = values.times(in_file, known.style)
            else:
                X[name] = _as_known(values.labels(in_file, allow_missing=name != task), known)
        kept = {name: values.text(name) for name in map(values.table.find, keep)}
        return New(pd.DataFrame(X), pd.DataFrame(kept, values.table.cells.index), y)
