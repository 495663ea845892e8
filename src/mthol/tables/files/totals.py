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
from numpy.typing import NDArray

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
_Mask = NDArray[np.bool_]
_Numbers = NDArray[np.float64]


def _numbers(values: Values, targets: Sequence[str]) -> _Numbers:
    """The columns that are numbers and vary, with the first target first and NaN for a gap."""
    found = {}
    for name in dict.fromkeys([*targets, *values.table.cells]):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            if (column := values.numbers(name, allow_missing=True)).nunique() > 2:
                found[name] = column
    return pd.DataFrame(found).to_numpy() if targets[0] in found else np.empty((0, 0))


def _summarises(row: _Numbers, block: _Numbers, means: bool) -> bool:
    """Whether the target, and half of the columns, hold the block's sum or mean, as rounded."""

    def same(j: int) -> bool:
        if len(column := block[np.isfinite(block[:, j]), j]) < 2:
            return False
        total = np.isclose(row[j], column.sum(), 1e-3, 0) and abs(row[j]) > np.abs(column).max()
        return bool(total or (means and abs(row[j] - column.mean()) < 0.02 * column.std()))

    return same(0) and sum(map(same, range(len(row)))) >= np.isfinite(row).sum() / 2


def _adds_up(numbers: _Numbers, rows: _Mask, named: _Mask, rest: _Numbers) -> bool:
    """Whether these rows summarise the ``rest``: all of it, or the rows just above or below."""
    if not numbers.size or 2 * rows.sum() > len(rest):
        return False
    own, others = np.nansum(numbers[rows, 0]), np.nansum(rest[:, 0])
    if others and np.isclose(own, others, 1e-3, 0):
        return True
    ends = np.r_[-1, np.flatnonzero(named), len(named)]
    for row in np.flatnonzero(rows)[:20]:
        k = np.searchsorted(ends, row)
        blocks = numbers[ends[k - 1] + 1 : row], numbers[row + 1 : ends[k + 1]], rest
        if not any(_summarises(numbers[row], block, means=True) for block in blocks):
            return False
    return True


def _bare(text: str) -> str:
    return " ".join(re.findall(r"\w+", text))


def _in_column(values: Values, name: str, is_task: bool, targets: Sequence[str]) -> Iterator[int]:
    """The first place of each label in a column that marks summaries."""
    cells = values.text(name)
    if not (maybe := cells.str.contains(f"{_SUMS}|{_OTHERS}", case=False).astype(bool)).any():
        return
    counts = cells.value_counts()
    labels = [x for x in cells[maybe].unique() if len(x) < 80 and _WORD.search(key(x))]
    if not labels:
        return
    named, numbers = cells.isin(labels).to_numpy(bool), _numbers(values, targets)
    others = numbers[~named] if numbers.size else numbers
    largest = np.nanmax(np.abs(others[:, :1]), initial=0)
    ordinary = counts.drop(labels)
    groups = {_bare(key(label)) for label in ordinary.index}
    filler = rf"\b(?:of|for|the|rows|{re.escape(key(name))}(?:e?s)?)\b"
    for label in sorted(labels, key=len)[:50]:
        rows, text = (cells == label).to_numpy(bool), key(label)
        rest = _bare(re.sub(filler, "", _WORD.sub("", re.sub(r"\(.*\)", "", text))))
        plain = not rest or _bare(_WORD.sub("", text)) in groups
        rare = counts[label] == 1 or (counts[label] == 2 and (ordinary > 2).mean() > 0.5)
        towers = bool(others.size) and (np.abs(numbers[rows, 0]) > 2 * largest).all()
        if (
            (plain and re.search(r"(?:grand|sub)[- ]?total", text) and not named.all())
            or (rare and plain and (is_task or rows[-1] or towers))
            or (rare and is_task and towers)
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
            if numbers.size and _summarises(numbers[row], np.delete(numbers, row, 0), means=False):
                yield row


def refuse_totals(values: Values, task: str | None, targets: Sequence[str]) -> None:
    """Refuse a table that has totals, subtotals or averages among its rows."""
    cells = values.table.cells
    names = [name for name in cells if cells[name].dtype == TEXT and name not in targets]
    found = [(row, n) for n in names for row in _in_column(values, n, n == task, targets)]
    for name in [task] if task else names[:1]:
        found += [(row, name) for row in _at_an_end(values, name, targets)]
    if found:
        (row, name), more = min(found), len({row for row, _ in found}) > 1
        raise ValueError(
            f"Row {cells.index[row]} has {cells[name].iloc[row]!r} in column {name!r}, so it looks "
            f"like a summary of other rows{', and it is not the only one' * more}. Remove such "
            "rows; or if they are data, pass --keep-totals."
        )
