"""Read a file's targets as classes. A label that is probably a typing error is refused."""

from collections.abc import Sequence
from contextlib import suppress
from os.path import commonprefix

import numpy as np
import pandas as pd

from mthol.tables.files.table import key
from mthol.tables.files.values import Values, at

MOST_CLASSES = 100


def _quoted(labels: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(map(repr, labels[:most]))
    return f"{shown} and more" if len(labels) > most else shown


def _text(values: Values, names: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: values.text(name) for name in names}).astype(object)


def _place(labels: pd.DataFrame, wrong: pd.DataFrame) -> str:
    name = wrong.any().idxmax()
    return f"The target {name!r} has {at(labels[name], wrong[name])}"


def _are_twins(rarer: str, other: str, much_rarer: bool) -> bool:
    """Whether they differ only in case and spacing, or by one slip of the keys within a word."""
    first, second = (key(label).rstrip(".") for label in (rarer, other))
    if first.replace(" ", "") == second.replace(" ", ""):
        return True
    words = sorted(set(first.split()) ^ set(second.split()), key=len)
    if len(words) != 2:
        return False
    shorter, longer = words
    if len(longer) < 3 or not (shorter + longer).isalpha():
        return False
    # What is left of each without the start and the end that they share.
    a, b = shorter, longer
    for _ in ("start", "end"):
        same = len(commonprefix([a, b]))  # noqa: RUF071 (these are words, and not paths)
        a, b = a[same:][::-1], b[same:][::-1]
    dropped = not a and len(b) == 1
    swapped = len(a) == 2 and a == b[::-1]
    replaced = len(a) == len(b) == 1
    if much_rarer:
        return dropped or swapped or replaced
    # Short words, and words with one other letter, are often both meant: "cat" and "rat".
    return (dropped or swapped) and len(shorter) > 4


def _refuse_slips(labels: pd.DataFrame) -> None:
    """Among three labels or more, refuse one that is very rare, or looks like another mistyped."""
    counts = pd.Series(labels.to_numpy().ravel()).value_counts()
    by_frequency = list(counts.items())
    if len(by_frequency) <= 2:
        return
    commonest, runner_up = counts.index[:2]
    in_words = any(map(str.isalpha, commonest))
    for label, count in reversed(by_frequency):
        others = (x for x, n in by_frequency[:MOST_CLASSES] if x != label and n >= count)
        twin = next((x for x in others if _are_twins(label, x, counts[x] >= 5 * count)), None)
        stray = in_words and not any(map(str.isalpha, label))
        if twin or stray or count <= np.clip(counts.sum() / 100, 1, 5):
            beside = repr(twin) if twin else f"{commonest!r} and {runner_up!r}"
            raise ValueError(
                f"{_place(labels, labels == label)}, which looks like a mistake beside {beside}. "
                "Correct it; or if every label is a class, pass --target-type classes."
            )


def class_labels(
    values: Values, names: list[str], told: bool, levels: Sequence[str] = ()
) -> pd.DataFrame | None:
    """The targets as labels, with NaN where there is none; None if they are real numbers.

    ``told`` is whether the user has said that they are classes, which may only be the ``levels``.
    """
    missing = pd.DataFrame({name: values.missing(name) for name in names})
    numeric = pd.DataFrame({name: values.numeric(name) for name in names})
    spelled = {level: level for level in levels}
    # NA is a label where it is listed, or is one of just two.
    if levels:
        missing &= ~_text(values, names).isin(levels)
    if (numeric | missing).all(axis=None) and numeric.any(axis=None):
        numbers = pd.DataFrame({name: values.numbers(name, allow_missing=True) for name in names})
        if not told and len(np.unique(numbers.to_numpy()[~missing])) != 2:
            return None
        cells = numbers.map(lambda x: f"{x:.15g}").astype(object)
        for level in levels:
            with suppress(ValueError):
                spelled.setdefault(f"{float(level.replace(',', '.')):.15g}", level)
    elif not told and numeric.to_numpy().sum() > (~numeric & ~missing).to_numpy().sum():
        return None
    else:
        cells = _text(values, names)
        if not levels and len(set(cells.to_numpy().ravel()) - {""}) == 2:
            missing = cells == ""
    labels = cells.where(~missing)
    if levels:
        if (unknown := ~missing & ~labels.isin(list(spelled))).any(axis=None):
            raise ValueError(
                f"{_place(labels, unknown)}, which is not among the classes "
                f"{_quoted(levels)}. Correct it; or if they have an order, list "
                "every one after --ordered, with spaces between them."
            )
        return labels.map(spelled.get, na_action="ignore").astype(object)
    num_classes = len(set(labels.to_numpy()[~missing]))
    if num_classes > max(20, (~missing).to_numpy().sum() / 2):
        raise ValueError(
            f"The target {names[0]!r} has {num_classes:,} different values in {len(labels):,} "
            "rows, too many for classes. Merge them, or predict them as numbers."
        )
    if not told and num_classes:
        _refuse_slips(labels)
    return labels


def stated_order(values: Values, names: list[str]) -> list[str]:
    """The levels that the file gives the targets; none for numbers, which have their own order."""
    if order := values.table.categorical.get(names[0]):
        return order
    if order is not None:
        labels = _quoted(values.text(names[0])[~values.missing(names[0])].unique())
        raise ValueError(
            f"The target {names[0]!r} is an ordered categorical, but Parquet stores such an order "
            f"only for text, so that of {labels} is lost. List every level after --ordered, lowest "
            "first; or make the categories text before writing the file."
        )
    for name in names:
        if (words := ~values.numeric(name) & ~values.missing(name)).any():
            labels = _quoted(values.text(name)[words].unique())
            raise ValueError(
                f"The target {name!r} has text labels, whose order is not known: {labels}. List "
                "every level after --ordered, lowest first."
            )
    return []
