"""Turn a table of targets into numbers, with NaN in a wide table's gaps."""

from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import NamedTuple, Self, cast

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, Labels, Mask
from mthol.tables import columns
from mthol.tables.files.classes import MOST_CLASSES
from mthol.tables.times import holds_times


def _name(column: pd.Series, wide: bool) -> str:
    return f"Column {columns.plain(column.name)!r} of y" if wide else "y"


class Numbers(NamedTuple):
    """Targets that are numbers already, and only need checking."""

    #: ``invalid(y, size)`` marks the targets that the likelihood does not allow.
    invalid: Callable[[Floats, Floats], Mask] | None = None
    #: What it does allow, in words.
    rule: str = ""
    classes: None = None

    def learn(self, table: pd.DataFrame, wide: bool) -> Self:
        return self

    def encode(self, table: pd.DataFrame, wide: bool, size: Floats | None = None) -> Floats:
        parts = []
        for _, column in table.items():
            y = columns.numbers(column, _name(column, wide), allow_missing=wide)
            parts.append(y)
            seen = ~np.isnan(y)
            bad = np.zeros(len(y), bool)
            if self.invalid is not None and seen.any():
                seen_sizes = np.ones(seen.sum()) if size is None else size[seen]
                bad[seen] = self.invalid(y[seen], seen_sizes)
            if bad.any():
                raise ValueError(
                    f"{_name(column, wide)} has {y[bad][0]:.15g} in {columns.place(column, bad)}, "
                    f"but {self.rule}. Correct it, or choose another likelihood."
                )
        return np.column_stack(parts)


def _observed(table: pd.DataFrame, wide: bool) -> tuple[pd.Series, Mask]:
    """The labels, row by row, and the cells that have one. Only a wide table may have gaps."""
    values = pd.Series(table.to_numpy().ravel()) if wide else table.iloc[:, 0]
    seen = values.notna().to_numpy() if wide else np.ones(len(values), bool)
    return columns.labels(values[seen].infer_objects(), "y"), seen


def _stated_order(table: pd.DataFrame) -> Labels | None:
    """The categories of ordered categorical columns, used or not."""
    orders = {tuple(kind.categories): kind for kind in table.dtypes if getattr(kind, "ordered", 0)}
    if len(orders) > 1:
        raise ValueError("The columns of y order their classes differently. Give them one dtype.")
    return next((np.asarray(kind.categories) for kind in orders.values()), None)


def _natural_order(classes: Labels) -> Labels:
    """Sorted labels in the order of their values. The alphabet's order is no such thing."""
    labels = pd.Series(classes)
    if labels.map(lambda label: isinstance(label, Real | Decimal | np.bool_ | pd.Interval)).all():
        return classes
    if holds_times(labels):
        return classes
    numbers = pd.to_numeric(labels.astype(str), errors="coerce")
    if numbers.notna().all() and numbers.is_unique:
        return classes[numbers.to_numpy().argsort()]
    raise ValueError(
        f"y has text labels, whose order is not known: {columns.listing(classes)}. With "
        "ordered=True, pass y as pd.Categorical(y, categories=[...], ordered=True), lowest first."
    )


class ClassLabels(NamedTuple):
    """A label becomes its position among the ``classes``."""

    classes: Labels | None = None
    ordered: bool = False
    #: Whether any categorical's own order is that of the classes, as a factor's is in R.
    follows_categorical: bool = False

    def learn(self, table: pd.DataFrame, wide: bool) -> Self:
        labels, _ = _observed(table, wide)
        classes = columns.distinct(labels)
        is_continuous = len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any()
        if is_continuous and not self.ordered:
            raise ValueError(
                "Unknown label type: y is continuous. Use a regressor for real targets, or "
                "ordered=True for a scale."
            )
        if len(classes) < 2:
            raise ValueError(
                f"y has one class or none ({columns.listing(classes)}). At least one task needs a "
                "row of a second class."
            )
        if self.follows_categorical and isinstance(table.dtypes.iloc[0], pd.CategoricalDtype):
            classes = columns.own_order(table.iloc[:, 0])
        elif self.ordered:
            stated = _stated_order(table)
            classes = _natural_order(classes) if stated is None else stated
        if len(classes) > MOST_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES}. Merge the rare "
                "ones, or use a regressor if they are amounts."
            )
        return self._replace(classes=classes)

    def encode(self, table: pd.DataFrame, wide: bool, size: Floats | None = None) -> Floats:
        labels, seen = _observed(table, wide)
        classes = cast(Labels, self.classes)
        codes = columns.positions(labels, classes, "y")
        if (codes < 0).any():
            raise ValueError(
                f"y has the label {columns.plain(labels[codes < 0].iloc[0])!r}, but the classes "
                f"are {columns.listing(classes)}. Correct it, or fit again."
            )
        targets = np.full(table.size, np.nan)
        targets[seen] = codes
        return targets.reshape(table.shape)


def sorted_positions(classes: Labels) -> Integers:
    """The positions that put a model's classes in scikit-learn's order, which is sorted."""
    in_sorted_order = columns.distinct(pd.Series(classes))
    return columns.positions(pd.Series(in_sorted_order), classes, "y")


TargetEncoding = Numbers | ClassLabels
