"""Find rows that summarise other rows, from their labels and from their arithmetic.

A label alone decides only where it is rare and says nothing else: ``Total``, or ``North Total``
beside ``North``. Any other, such as ``Total Fitness``, needs the numbers to agree with it.
"""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Mask
from mthol.tables.files.table import TEXT, key
from mthol.tables.files.values import Values

_SUMS = (
    "(?:grand|sub)[- ]?totals?|totals?|sum|total général|sous-total|totale|totaal|totalt|totales"
    "|gesamt(?:summe|ergebnis)?|insgesamt|zwischensumme|summe|ergebnis|somme|suma|summa|razem"
    "|celkem|toplam|итого?|всего|合计|合計|总计|総計|總計|小计|小計|합계"
)
# These are also ordinary categories: a rating of "average", or an audience of "all".
_OTHERS = "all|overall|combined|averages?|avg|mean|median|mittelwert|durchschnitt|moyenne|平均"
_WORD = re.compile(rf"\b(?:{_SUMS}|{_OTHERS})\b")


def _numbers(values: Values, targets: Sequence[str]) -> Floats:
    """The columns that are numbers and vary, with the first target first and NaN for a gap."""
    varying = {}
    for name in dict.fromkeys([*targets, *values.table.cells]):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            if (column := values.numbers(name, allow_missing=True)).nunique() > 2:
                varying[name] = column
    return pd.DataFrame(varying).to_numpy() if targets[0] in varying else np.empty((0, 0))


def _summarises(row: Floats, block: Floats, or_mean: bool) -> bool:
    """Whether the target, and half of the columns, hold the block's sum or mean, as rounded."""

    def same(j: int) -> bool:
        column = block[np.isfinite(block[:, j]), j]
        if len(column) < 2:
            return False
        is_close = np.isclose(row[j], column.sum(), rtol=1e-3, atol=0)
        if is_close and abs(row[j]) > np.abs(column).max():
            return True
        return bool(or_mean and abs(row[j] - column.mean()) < 0.02 * column.std())

    return same(0) and sum(map(same, range(len(row)))) >= np.isfinite(row).sum() / 2


def _adds_up(numbers: Floats, rows: Mask, named: Mask, rest: Floats) -> bool:
    """Whether these rows summarise the ``rest``: all of it, or the rows just above or below.

    ``named`` marks all the rows whose labels suggest a summary, which divide the rest into blocks.
    """
    if not numbers.size or 2 * rows.sum() > len(rest):
        return False
    stated_total = np.nansum(numbers[rows, 0])
    total = np.nansum(rest[:, 0])
    if total and np.isclose(stated_total, total, rtol=1e-3, atol=0):
        return True
    ends = np.r_[-1, np.flatnonzero(named), len(named)]
    for row in np.flatnonzero(rows)[:20]:
        k = np.searchsorted(ends, row)
        above = numbers[ends[k - 1] + 1 : row]
        below = numbers[row + 1 : ends[k + 1]]
        blocks = above, below, rest
        if not any(_summarises(numbers[row], block, or_mean=True) for block in blocks):
            return False
    return True


def _bare(text: str) -> str:
    return " ".join(re.findall(r"\w+", text))


def _in_column(values: Values, name: str, is_task: bool, targets: Sequence[str]) -> Iterator[int]:
    """The first place of each label in a column that marks summaries."""
    cells = values.text(name)
    maybe = cells.str.contains(f"{_SUMS}|{_OTHERS}", case=False).astype(bool)
    if not maybe.any():
        return
    counts = cells.value_counts()
    labels = [x for x in cells[maybe].unique() if len(x) < 80 and _WORD.search(key(x))]
    if not labels:
        return
    named = cells.isin(labels).to_numpy(bool)
    numbers = _numbers(values, targets)
    others = numbers[~named] if numbers.size else numbers
    largest = np.nanmax(np.abs(others[:, :1]), initial=0)
    ordinary = counts.drop(labels)
    groups = {_bare(key(label)) for label in ordinary.index}
    filler = rf"\b(?:of|for|the|rows|{re.escape(key(name))}(?:e?s)?)\b"
    for label in sorted(labels, key=len)[:50]:
        rows = (cells == label).to_numpy(bool)
        text = key(label)
        without_brackets = re.sub(r"\(.*\)", "", text)
        other_words = _bare(re.sub(filler, "", _WORD.sub("", without_brackets)))
        says_nothing_else = not other_words or _bare(_WORD.sub("", text)) in groups
        rare = counts[label] == 1 or (counts[label] == 2 and (ordinary > 2).mean() > 0.5)
        is_far_larger = bool(others.size) and (np.abs(numbers[rows, 0]) > 2 * largest).all()
        if (
            (says_nothing_else and re.search(r"(?:grand|sub)[- ]?total", text) and not named.all())
            or (rare and says_nothing_else and (is_task or rows[-1] or is_far_larger))
            or (rare and is_task and is_far_larger)
            or _adds_up(numbers, rows, named, others)
        ):
            yield int(rows.argmax())


def _at_an_end(values: Values, name: str, targets: Sequence[str]) -> Iterator[int]:
    """A first or last row, in any language, with a label of its own and the sums of the rest."""
    cells = values.text(name)
    for row in (0, len(cells) - 1):
        label = cells.iloc[row]
        if len(cells) > 6 and re.match(r"[^\W\d]", label) and (cells == label).sum() == 1:
            numbers = _numbers(values, targets)
            if numbers.size and _summarises(
                numbers[row], np.delete(numbers, row, 0), or_mean=False
            ):
                yield row


def refuse_totals(values: Values, task: str | None, targets: Sequence[str]) -> None:
    """Refuse a table that has totals, subtotals or averages among its rows."""
    cells = values.table.cells
    names = [name for name in cells if cells[name].dtype == TEXT and name not in targets]
    summaries = [
        (row, name) for name in names for row in _in_column(values, name, name == task, targets)
    ]
    for name in [task] if task else names[:1]:
        summaries += [(row, name) for row in _at_an_end(values, name, targets)]
    if summaries:
        row, name = min(summaries)
        several = len({row for row, _ in summaries}) > 1
        more = ", and it is not the only one" if several else ""
        raise ValueError(
            f"Row {cells.index[row]} has {cells[name].iloc[row]!r} in column {name!r}, so it looks "
            f"like a summary of other rows{more}. Remove such "
            "rows; or if they are data, pass --keep-totals."
        )
