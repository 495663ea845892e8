"""A file as the X and y of an estimator."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mthol.tables.files.table import NO_SAVED_VALUES, Table, read_table
from mthol.tables.files.totals import refuse_totals
from mthol.tables.files.values import Values, at


class Source(NamedTuple):
    """A file, and what the user has said of how to read it."""

    path: Path
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    keep_totals: bool = False

    @contextmanager
    def open(self, wanted: Sequence[object]) -> Iterator[Values]:
        """Within the block, an error about the content starts with the file's name."""
        try:
            yield Values(read_table(self.path, wanted, self.encoding, self.sheet), self.decimal)
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from error


class Roles(NamedTuple):
    """What the columns are for. Without a ``task``, each of several targets is a task."""

    targets: Sequence[str]
    task: str | None = None
    inputs: Sequence[str] | None = None
    drop: Sequence[str] = ()
    categories: Sequence[str] = ()
    classes: bool | None = None


class Training(NamedTuple):
    X: pd.DataFrame
    y: Any
    task: str | None
    classes: bool


def _class_labels(values: Values, names: list[str], told: bool) -> pd.DataFrame | None:
    """The targets as two labels, with NaN where there is none; None if they are real numbers."""
    missing = pd.DataFrame({name: values.missing(name) for name in names})
    numeric = pd.DataFrame({name: values.numeric(name) for name in names})
    if (numeric | missing).all(axis=None) and numeric.any(axis=None):
        found = pd.DataFrame({name: values.numbers(name, allow_missing=True) for name in names})
        if not told and len(np.unique(found.to_numpy()[~missing])) != 2:
            return None
        return found.map(lambda x: f"{x:.15g}", na_action="ignore").astype(object)
    if not told and numeric.to_numpy().sum() > (~numeric & ~missing).to_numpy().sum():
        return None
    cells = pd.DataFrame({name: values.text(name) for name in names}).astype(object)
    if len(set(cells.to_numpy().ravel()) - {""}) == 2:
        missing = cells == ""
    counts = pd.Series(cells.to_numpy()[~missing]).value_counts()
    if len(counts) > 2:
        name = (rare := cells == counts.index[-1]).any().idxmax()
        raise ValueError(
            f"The target {name!r} must hold numbers or two labels. Beside {counts.index[0]!r} and "
            f"{counts.index[1]!r}, it has {at(cells[name], rare[name])}. Correct it."
        )
    return cells.where(~missing)


def _require_saved(table: Table, name: str, gaps_allowed: bool = False) -> None:
    """Refuse formulas without values; or only warn, where they leave gaps among other values."""
    if rows := table.unsaved.get(name):
        message = f"Column {name!r}, from row {rows[0]}, has {NO_SAVED_VALUES}"
        filled, formula = table.cells[name] != "", table.cells.index.isin(rows)
        if gaps_allowed and filled.any() and not filled[formula].any():
            warnings.warn(message, stacklevel=1)
        elif formula.any():
            raise ValueError(message)


def _targets(values: Values, names: list[str], classes: bool | None) -> tuple[pd.DataFrame, bool]:
    for name in names:
        _require_saved(values.table, name, gaps_allowed=True)
    labels = None if classes is False else _class_labels(values, names, bool(classes))
    if labels is not None:
        return labels, True
    return pd.DataFrame({name: values.numbers(name, allow_missing=True) for name in names}), False


def _with_a_target(values: Values, y: pd.DataFrame, decimal: str | None) -> Values:
    if (empty := y.isna().all(axis=1)).all():
        raise ValueError(f"The target {y.columns[0]!r} is empty in every row.")
    if empty.any():
        rows = ", ".join(map(str, y.index[empty][:8])) + " and more" * int(empty.sum() > 8)
        count = f"{empty.sum():,} row{'s' * int(empty.sum() > 1)}"
        warnings.warn(f"Left out {count} with an empty target: row {rows}.", stacklevel=1)
        return Values(replace(values.table, cells=values.table.cells[~empty]), decimal)
    return values


def read_training(source: Source, roles: Roles) -> Training:
    """The rows that have a target. Unless ``inputs`` are named, every other column is one."""
    if roles.task is not None and len(roles.targets) > 1:
        raise ValueError("Give --task and one --target, or several targets and no --task.")
    tasks = [] if roles.task is None else [roles.task]
    with source.open([*tasks, *roles.targets, *(roles.inputs or ())]) as values:
        tasks, targets, named, dropped, categories = (
            [values.table.find(name) for name in names]
            for names in (tasks, roles.targets, roles.inputs or (), roles.drop, roles.categories)
        )
        used = [*tasks, *targets, *named, *dropped]
        if twice := [name for name in used if used.count(name) > 1]:
            raise ValueError(f"Column {twice[0]!r} is named twice. Give each column one role.")
        y, classes = _targets(values, targets, roles.classes)
        values = _with_a_target(values, y, source.decimal)
        cells, task = values.table.cells, tasks[0] if tasks else None
        inputs = named or [name for name in cells if name not in used]
        for name in [*tasks, *inputs]:
            _require_saved(values.table, name)
        if not source.keep_totals:
            refuse_totals(values, task, targets)
        X = {name: values.labels(name) for name in tasks}
        for name in inputs:
            X[name] = values.categories(name) if name in categories else values.input(name)
        if not X:
            raise ValueError("It has no column for an input or a task.")
        y = y.loc[cells.index]
        return Training(pd.DataFrame(X), y.iloc[:, 0] if len(targets) == 1 else y, task, classes)


class New(NamedTuple):
    """Rows to predict, the columns to pass through as text, and any targets."""

    X: pd.DataFrame
    kept: pd.DataFrame
    y: Any


def _as_known(cells: pd.Series, known: Any) -> pd.Series:
    """A model fitted in Python may have labels that are not text: they match their spelling."""
    lookup = {str(label): label for label in known}
    for label in known:
        if isinstance(label, float | int | np.number) and float(label).is_integer():
            lookup = {str(int(label)): label, f"{int(label)}.0": label} | lookup
    return cells.map(lambda text: lookup.get(text, text)).astype(object)


def read_new(
    source: Source,
    columns: dict[Any, Any],
    keep: Sequence[str] = (),
    targets: Sequence[str] = (),
    classes: bool = False,
    task: str | None = None,
) -> New:
    """``columns`` gives each of the model's columns its known labels, or None for numbers."""
    with source.open([*columns, *targets]) as values:
        y = None
        if targets:
            targets = list(map(values.table.find, targets))
            y, _ = _targets(values, targets, classes)
            values = _with_a_target(values, y, source.decimal)
            y = y.loc[values.table.cells.index]
            if not source.keep_totals:
                refuse_totals(values, task and values.table.find(task), targets)
        X = {}
        for name, known in columns.items():
            _require_saved(values.table, found := values.table.find(name))
            X[name] = (
                values.numbers(found) if known is None else _as_known(values.labels(found), known)
            )
        kept = {name: values.text(name) for name in map(values.table.find, keep)}
        return New(pd.DataFrame(X), pd.DataFrame(kept, values.table.cells.index), y)
