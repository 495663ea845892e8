"""Further groupings: columns of labels that are no inputs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mthol.arrays import Integers, Labels
from mthol.tables.columns import Table, distinct, labels, locate, positions


def _where(name: Hashable) -> str:
    return f"The group column {name!r}"


@dataclass(frozen=True)
class Grouping:
    """Rows are in one level if they agree in all of its ``columns``.

    ``labels`` has each column's, and ``levels`` the positions among them that each level has.
    """

    columns: list[Hashable]
    labels: list[Labels]
    levels: Integers

    @property
    def name(self) -> str:
        return ":".join(map(str, self.columns))

    @classmethod
    def learn(cls, frame: pd.DataFrame, columns: list[Hashable]) -> Self:
        known = [distinct(labels(frame[name], _where(name))) for name in columns]
        codes = cls(columns, known, np.zeros(0, np.intp))._codes(frame)
        return cls(columns, known, np.unique(codes, axis=0))

    def _codes(self, frame: pd.DataFrame) -> Integers:
        each = zip(self.columns, self.labels, strict=True)
        return np.column_stack(
            [
                positions(labels(frame[name], _where(name)), known, _where(name))
                for name, known in each
            ]
        )

    def extended(self, frame: pd.DataFrame) -> Self:
        """With these rows' new labels and levels after the known ones."""
        more = []
        for name, known in zip(self.columns, self.labels, strict=True):
            found = labels(frame[name], _where(name))
            new = distinct(found[positions(found, known, _where(name)) < 0])
            more.append(
                pd.concat([pd.Series(known), pd.Series(new)]).to_numpy() if len(new) else known
            )
        wider = replace(self, labels=more)
        added = np.unique(wider._codes(frame)[wider.encode(frame) < 0], axis=0)
        return replace(wider, levels=np.vstack([self.levels, added]))

    def encode(self, frame: pd.DataFrame) -> Integers:
        """Each row's level, or a negative number of its own if that is new."""
        codes = pd.MultiIndex.from_arrays(self._codes(frame).T)
        found = pd.MultiIndex.from_arrays(self.levels.T).get_indexer(codes)
        if (new := found < 0).any():
            found[new] = -1 - codes[new].factorize()[0]
        return found


def group_members(
    chosen: Table, names: Sequence[Hashable], task_column: Hashable | None
) -> list[list[Hashable]]:
    """The columns of each grouping that ``group_columns`` names."""
    several = isinstance(chosen, list | tuple | np.ndarray | pd.Index)
    found: list[list[Hashable]] = []
    for entry in [] if chosen is None else chosen if several else [chosen]:
        if isinstance(entry, list) or (isinstance(entry, tuple) and entry not in names):
            parts = list(entry)
        else:
            parts = entry.split(":") if isinstance(entry, str) and entry not in names else [entry]
        members = list(dict.fromkeys(locate("group_columns", part, list(names)) for part in parts))
        if members in ([], [task_column]) or set(members) in map(set, found):
            raise ValueError(
                f"group_columns has {entry!r}, which is empty, or repeats the task column or "
                "another grouping. Remove it."
            )
        found.append(members)
    return found
