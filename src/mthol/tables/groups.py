"""Further groupings: their columns, their levels, and whether the rows can tell them apart."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api import types

from mthol.arrays import Floats, Integers, Labels
from mthol.tables.columns import Table, distinct, labels, locate, positions, with_new_labels
from mthol.tables.files.dates import spell_times
from mthol.tables.files.notes import FileNotes
from mthol.tables.inputs import Input
from mthol.tables.pairs import Members, default_inputs, has_common_effect, only_in_pairs


class GroupContext(NamedTuple):
    """What a model's other arguments say of its groupings."""

    #: Each argument that uses a column as an input, with that column's name or position.
    inputs: Sequence[tuple[str, Hashable]] = ()
    #: Whether all of a row's noise is learned, so that a level for each row would copy it.
    learns_noise: bool = False
    #: Whether they refer to a grouping's term, which must then be in the model.
    refers_to_terms: bool = False
    #: The names of all the inputs, if a formula has given them and has checked its groupings.
    all_inputs: Sequence[Hashable] | None = None


def _where(name: Hashable) -> str:
    return f"The group column {name!r}"


@dataclass(frozen=True)
class Grouping:
    """Rows are in one level if they agree in all of its ``columns``.

    Its methods take a frame from `as_labels`.
    """

    columns: list[Hashable]
    #: The distinct labels of each column.
    labels: list[Labels]
    #: ``(levels, columns)``: the positions among those labels that each level has.
    levels: Integers
    #: Each task's level, if every task lies within one.
    of_tasks: Integers | None = None

    @property
    def name(self) -> str:
        return ":".join(map(str, self.columns))

    @classmethod
    def learn(cls, frame: pd.DataFrame, columns: list[Hashable]) -> Self:
        known = [distinct(labels(frame[name], _where(name))) for name in columns]
        codes = cls(columns, known, np.zeros(0, np.intp))._codes(frame)
        return cls(columns, known, np.unique(codes, axis=0))

    def _codes(self, frame: pd.DataFrame) -> Integers:
        """Each row's position among the labels of each column; negative for a new label."""
        return np.column_stack(
            [
                positions(labels(frame[name], _where(name)), known, _where(name))
                for name, known in zip(self.columns, self.labels, strict=True)
            ]
        )

    def about_tasks(self, level: Integers, task: Integers) -> Self:
        """With ``of_tasks``, given each training row's level and task."""
        of_tasks = np.zeros(task.max() + 1, np.intp)
        of_tasks[task] = level
        return replace(self, of_tasks=of_tasks) if (of_tasks[task] == level).all() else self

    def extended(self, frame: pd.DataFrame) -> Self:
        """With these rows' new labels and levels after the known ones."""
        all_labels = [
            with_new_labels(known, labels(frame[name], _where(name)), _where(name))
            for name, known in zip(self.columns, self.labels, strict=True)
        ]
        wider = replace(self, labels=all_labels)
        added = np.unique(wider._codes(frame)[wider.encode(frame) < 0], axis=0)
        return replace(wider, levels=np.vstack([self.levels, added]))

    def encode(self, frame: pd.DataFrame) -> Integers:
        """Each row's level, or a negative number of its own if that is new."""
        codes = pd.MultiIndex.from_arrays(self._codes(frame).T)
        level = pd.MultiIndex.from_arrays(self.levels.T).get_indexer(codes)
        if (new := level < 0).any():
            level[new] = -1 - codes[new].factorize()[0]
        return level


def group_members(
    chosen: Table,
    names: Sequence[Hashable],
    task_column: Hashable | None,
    argument: str = "group_columns",
) -> list[list[Hashable]]:
    """The columns of each grouping that this ``argument`` names."""
    if chosen is None:
        return []
    several = isinstance(chosen, list | tuple | np.ndarray | pd.Index)
    groups: list[list[Hashable]] = []
    for entry in chosen if several else [chosen]:
        if isinstance(entry, list) or (isinstance(entry, tuple) and entry not in names):
            parts = list(entry)
        elif isinstance(entry, str) and entry not in names:
            parts = entry.split(":")
        else:
            parts = [entry]
        members = list(dict.fromkeys(locate(argument, part, list(names)) for part in parts))
        if members in ([], [task_column]) or set(members) in map(set, groups):
            raise ValueError(
                f"{argument} has {entry!r}, which is empty, or repeats the task column or "
                "another grouping. Remove it."
            )
        groups.append(members)
    return groups


def _unnamed_inputs(
    frame: pd.DataFrame, groups: Members, task: Hashable | None
) -> Sequence[Hashable]:
    """A file's reader has chosen them. In any other frame, text that spells dates is dates."""
    if (chosen := FileNotes.of(frame).grouped_inputs) is not None:
        return chosen
    dated = [name for name in only_in_pairs(groups, task) if spell_times(frame[name].dropna())]
    return [*default_inputs(frame, groups, task), *dated]


def grouped_inputs(
    frame: pd.DataFrame, groups: Members, task: Hashable | None, context: GroupContext
) -> list[Hashable]:
    """The groupings' columns that are inputs too, by another argument or by their type."""
    members = [name for group in groups for name in group if name != task]
    if not members:
        return []
    named = [locate(argument, name, list(frame.columns)) for argument, name in context.inputs]
    unnamed = _unnamed_inputs(frame, groups, task)
    for name in unnamed:
        if name not in named and types.is_integer_dtype(frame[name]):
            warnings.warn(
                f"Column {name!r} holds numbers, so it is an input as well as part of a pair. If "
                "they are only labels, use astype(str); astype(float) confirms the input.",
                stacklevel=5,
            )
    return [name for name in members if name in named or name in unnamed]


def as_labels(frame: pd.DataFrame, groups: Members, inputs: Sequence[Input]) -> pd.DataFrame:
    """The groupings' columns. A numeric input is its value, however a number or date is spelled."""
    members = list(dict.fromkeys(name for group in groups for name in group))
    columns = frame[members].copy()
    for column in inputs:
        if column.name in members and column.levels is None:
            columns[column.name] = column.values(frame[column.name])
    return columns


def _same_partition(first: Integers, second: Integers) -> bool:
    num_pairs = len(np.unique(np.column_stack([first, second]), axis=0))
    return len(np.unique(first)) == len(np.unique(second)) == num_pairs


def grouping_flaw(level: Integers, rivals: dict[str, Integers], learns_noise: bool) -> str | None:
    """Why no data could estimate this grouping's variance, and the remedy."""
    if not level.any():
        return "has only one level, whose effect is the intercept. Give it rows of further levels"
    for rival, other in rivals.items():
        if _same_partition(level, other):
            return (
                f"groups the rows just as {rival} does, so their variances cannot be told apart. "
                "Check that it is the column that you meant"
            )
    if learns_noise and level.max() + 1 == len(level):
        return (
            "has a level for each row, so its variance cannot be told from the noise. Choose a "
            "column whose labels several rows share"
        )
    return None


def learn_groupings(
    frame: pd.DataFrame, groups: Members, task: Integers, context: GroupContext
) -> list[Grouping]:
    """Those whose variance the observations can estimate; ``frame`` has a row for each.

    Any other is left out rather than refused, since a fold of a sound table may make it so.
    """
    rivals = {"the task": task}
    groupings = []
    for group in groups:
        grouping = Grouping.learn(frame, list(group))
        level = grouping.encode(frame)
        flaw = grouping_flaw(level, rivals, context.learns_noise)
        is_kept = flaw is None or context.refers_to_terms
        if flaw is not None:
            outcome = "stays, since kernel or fixed uses it" if is_kept else "is left out"
            warnings.warn(
                f"The grouping {grouping.name!r} {flaw}, or remove it from group_columns. "
                f"Until then it {outcome}.",
                stacklevel=5,
            )
        if is_kept:
            groupings.append(grouping)
            rivals[repr(grouping.name)] = level
    return groupings


def warn_of_lost_effects(
    frame: pd.DataFrame, y: Floats, groups: Members, task: Hashable | None, inputs: list[Hashable]
) -> None:
    """Of a pair's column that is no input, though its labels mean the same wherever they recur."""
    for name in only_in_pairs(groups, task):
        pair = next(group for group in groups if name in group)
        if name not in inputs and has_common_effect(frame, y, name, pair):
            warnings.warn(
                f"Column {name!r} only labels the levels of {':'.join(map(str, pair))!r}, but each "
                "of its labels has an effect that those levels share. To fit that, make it an "
                "input with astype('category'), or add it alone to group_columns.",
                stacklevel=5,
            )
