"""From a table's text to numbers and labels. What could be read in two ways is refused."""

import re
import warnings
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from mthol.tables.files.dates import parse_times, spell_times
from mthol.tables.files.quantities import are_shared_labels, is_scale, kind_of_quantity
from mthol.tables.files.table import TEXT, FileTable, key
from mthol.tables.times import DateStyle

MOST_CATEGORIES = 1000
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
# What may stand between thousands, beside a point or a comma.
_SEPARATOR = "[ \u00a0\u202f\u2009'’]"
_CURRENCY = "[$€£¥₹]"
_WITH_UNIT = r"[+-]?\d[\d.,]* ?([^\d\s.,+-][^\d]{0,7})"


def _pattern(decimal: str) -> str:
    """That of a number with this decimal mark, whose digits may be grouped."""
    point = re.escape(decimal)
    other = re.escape("," if decimal == "." else ".")
    grouped = (
        rf"[1-9]\d{{0,2}}(?:(?:{other}|{_SEPARATOR})\d{{2,3}})*(?:{other}|{_SEPARATOR})\d{{3}}"
    )
    return rf"[+-]?(?:(?:\d+|{grouped})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?"


def at(cells: pd.Series, rows: pd.Series) -> str:
    """The first of these cells and its place, for a message."""
    first = rows.idxmax()
    count = int(rows.sum())
    value = f"{cells[first]!r:.50}" if cells[first] else "an empty cell"
    more = f" (and {count - 1:,} more)" if count > 1 else ""
    return f"{value} in row {first}{more}"


class _Digits(NamedTuple):
    """A column that is being read as numbers."""

    #: The cells without their sign of currency or of percent, and with a minus for brackets.
    text: pd.Series
    #: 0.01 for a percentage, and otherwise 1.
    factor: pd.Series
    #: For each decimal mark, the cells that are numbers with it.
    valid: dict[str, pd.Series]

    @property
    def numeric(self) -> pd.Series:
        return self.valid["."] | self.valid[","]

    @property
    def marks(self) -> dict[str, pd.Series]:
        """The decimal marks that some cell cannot do without, and those cells."""
        only = {a: self.valid[a] & ~self.valid[b] for a, b in (".,", ",.")}
        return {mark: rows for mark, rows in only.items() if rows.any()}


class Values:
    """Read a table's columns. ``decimal`` is the decimal mark, or None to find it in the cells.

    ``date_order`` is as in `parse_times`. ``date_orders`` has that of each column of dates
    that has been read, where it is known.
    """

    def __init__(
        self, table: FileTable, decimal: str | None, date_order: str | None = None
    ) -> None:
        self.table = table
        self._decimal = decimal
        self._date_order = date_order
        self._digits: dict[str, _Digits] = {}
        self._warned_of: set[str] = set()
        self.date_orders: dict[str, str] = {}

    def of_rows(self, rows: pd.Series) -> "Values":
        table = replace(self.table, cells=self.table.cells[rows])
        return Values(table, self._decimal, self._date_order)

    def text(self, name: str) -> pd.Series:
        cells = self.table.cells[name]
        if cells.dtype == TEXT:
            return cells
        return cells.astype(str).astype(TEXT).where(cells.notna(), "")

    def missing(self, name: str) -> pd.Series:
        cells = self.table.cells[name]
        return cells.str.lower().isin(_MISSING) if cells.dtype == TEXT else cells.isna()

    def _scan(self, name: str) -> _Digits:
        if name not in self._digits:
            text = self.text(name)
            factor = pd.Series(1.0, text.index)
            if text.str.contains(f"[−%(]|{_CURRENCY}").any():
                text = text.str.replace("−", "-").str.replace(r"^\((.*\d.*)\)$", r"-\1", regex=True)
                factor[text.str.endswith("%")] = 0.01
                symbols = text.str.extract(f"({_CURRENCY}|%)")[0].dropna().unique()
                if len(symbols) == 1:
                    symbol = f"{_SEPARATOR}?{re.escape(symbols[0])}{_SEPARATOR}?"
                    text = text.str.replace(symbol, "", regex=True)
            valid = {
                mark: text.str.fullmatch(f"(?:{_pattern(mark)})").astype(bool) for mark in ".,"
            }
            self._digits[name] = _Digits(text, factor, valid)
        return self._digits[name]

    def numeric(self, name: str) -> pd.Series:
        """Which cells spell a number."""
        cells = self.table.cells[name]
        return self._scan(name).numeric if cells.dtype == TEXT else cells.notna()

    @cached_property
    def _marks_elsewhere(self) -> set[str]:
        """The decimal marks that the table's columns of numbers cannot do without."""
        names = (name for name, cells in self.table.cells.items() if cells.dtype == TEXT)
        scans = (
            self._scan(name) for name in names if (self.numeric(name) | self.missing(name)).all()
        )
        return {mark for digits in scans for mark in digits.marks}

    def _warn_of_thousands(self, name: str, ambiguous: pd.Series) -> None:
        """Every point here has three digits after it, and no cell shows that they are decimals."""
        digits = self._scan(name)
        delimiter = self.table.delimiter
        integer_lengths = digits.text[digits.numeric & ~ambiguous].str.lstrip("+-0").str.len()
        # A writer that pads 30.300 with zeros would have padded 950 too.
        padded = (integer_lengths > 0).any() and digits.text[ambiguous].str.endswith("0").any()
        # Commas between the cells all but rule out decimal commas. Tabs and bars do not.
        likely = (
            padded
            or delimiter in ("\t", "|")
            or (delimiter == "," and (integer_lengths == 3).any())
        )
        if likely and name not in self._warned_of:
            self._warned_of.add(name)
            warnings.warn(
                f"Column {name!r} has {at(self.text(name), ambiguous)}, whose point was read as a "
                "decimal mark. If it stands between thousands, pass --decimal comma; if not, "
                "--decimal point.",
                stacklevel=1,
            )

    def _mark(self, name: str) -> str:
        """A column's decimal mark: the user's, the one that its cells need, or else the table's."""
        digits = self._scan(name)
        cells = self.text(name)
        if self._decimal is not None:
            return self._decimal
        marks = digits.marks
        if len(marks) == 2:
            raise ValueError(
                f"Column {name!r} has {at(cells, marks['.'])} but {at(cells, marks[','])}. "
                "Use one decimal mark throughout."
            )
        if marks:
            return next(iter(marks))
        ambiguous = digits.numeric & digits.text.str.contains("[.,]")
        if not ambiguous.any():
            return "."
        # 1.234 is taken at its face unless a semicolon or another column hints at decimal commas.
        plain = self.table.delimiter != ";" and not digits.text[ambiguous].str.contains(",").any()
        if plain and "," not in self._marks_elsewhere:
            if not self._marks_elsewhere:
                self._warn_of_thousands(name, ambiguous)
            return "."
        # In a workbook, 1.234 may be a true number beside columns that were typed as text.
        if len(self._marks_elsewhere) == 1 and not (plain and self.table.delimiter is None):
            return next(iter(self._marks_elsewhere))
        raise ValueError(
            f"Column {name!r} has {at(cells, ambiguous)}, whose mark may stand before decimals or "
            "between thousands. Say which with --decimal point or --decimal comma."
        )

    def numbers(self, name: str, remedy: str = "", allow_missing: bool = False) -> pd.Series:
        cells = self.table.cells[name]
        missing = self.missing(name)
        if missing.any() and not allow_missing:
            raise ValueError(
                f"Column {name!r} has {at(self.text(name), missing)}, where a number is needed. "
                f"Fill it in, or remove the row."
            )
        if cells.dtype != TEXT:
            values = cells.astype(float)
        elif self.is_true_or_false(name):
            values = (cells.str.lower() == "true").astype(float).where(~missing)
        else:
            digits = self._scan(name)
            mark = self._mark(name)
            if (bad := ~digits.valid[mark] & ~missing).any():
                with_mark = f" with the decimal mark {mark!r}" if digits.numeric[bad].any() else ""
                raise ValueError(
                    f"Column {name!r} has {at(cells, bad)}, which is not a number{with_mark}. "
                    f"Correct it{remedy}."
                )
            if (bare := (digits.factor == 1) & ~missing).any() and (digits.factor != 1).any():
                raise ValueError(
                    f"Column {name!r} holds percentages, but has {at(cells, bare)}. Add its % sign."
                )
            ungrouped = digits.text.str.replace(f"[^0-9eE+{mark}-]", "", regex=True)
            text = ungrouped.str.replace(",", ".")
            exact = text.where(~missing).str.removeprefix("+").astype("float64[pyarrow]")
            values = digits.factor * exact.to_numpy(float, na_value=np.nan)
        if (huge := np.isinf(values)).any():
            raise ValueError(f"Column {name!r} has {at(self.text(name), huge)}, which is infinite.")
        return values.rename(name)

    def is_true_or_false(self, name: str) -> bool:
        known = self.text(name).str.lower().isin(["true", "false"])
        return bool(known.any() and (known | self.missing(name)).all())

    def times(self, name: str, style: DateStyle | None = None) -> pd.Series:
        """Time stamps or durations, with gaps. New rows have the ``style`` of the training ones."""
        if name in self.table.period_starts:
            return self.table.period_starts[name].loc[self.table.cells.index]
        cells = self.text(name)
        remedy = "Say which with --date-order dmy, mdy or ymd."
        known = cells.astype(object).mask(self.missing(name))
        times, order = parse_times(
            known, f"Column {name!r}", partial(at, cells), remedy, self._date_order, style
        )
        if order is not None:
            self.date_orders[name] = order
        return times

    def labels(self, name: str, allow_missing: bool = False) -> pd.Series:
        """The cells as they were typed. Only an empty one is missing."""
        cells = self.text(name)
        if (empty := cells == "").any() and not allow_missing:
            raise ValueError(
                f"Column {name!r} has {at(cells, empty)}, where a label is needed. Fill it in (a "
                "merged cell fills only its first row), or remove the row."
            )
        spellings: dict[str, str] = {}
        for label in cells[~empty].unique():
            if (first := spellings.setdefault(key(label).rstrip("."), label)) != label:
                warnings.warn(
                    f"Column {name!r} has both {first!r} and {at(cells, cells == label)}. They "
                    "count as different labels.",
                    stacklevel=1,
                )
                break
        return cells.astype(object).mask(empty)

    def categories(self, name: str) -> pd.Series:
        cells = self.labels(name, allow_missing=True)
        if (count := cells.nunique()) > MOST_CATEGORIES:
            raise ValueError(
                f"Column {name!r} has {count:,} categories, and the limit is {MOST_CATEGORIES:,}. "
                f"If it is an identifier, leave it out with --drop {name!r}."
            )
        order = self.table.categorical.get(name)
        return cells.astype(pd.CategoricalDtype(order, True) if order else "category")

    def _numeric_input(self, name: str, remedy: str) -> pd.Series:
        numbers = self.numbers(name, remedy, allow_missing=True)
        if numbers.isna().all():
            raise ValueError(f"Column {name!r} is empty in every row. Use --drop {name!r}.")
        known = numbers.dropna()
        if known.between(19000101, 21001231).all() and (known % 1 == 0).all():
            days = pd.to_datetime(known.astype(int).astype(str), format="%Y%m%d", errors="coerce")
            if days.notna().all():
                warnings.warn(
                    f"Column {name!r} looks like dates, such as {known.iloc[0]:.0f}, but is taken "
                    f"as numbers. If they are dates, write them as {days.iloc[0]:%Y-%m-%d}.",
                    stacklevel=1,
                )
        return numbers

    def input(self, name: str) -> pd.Series:
        """Numbers or times, or categories where the cells are plainly words or the file says so."""
        if name in self.table.categorical:
            return self.categories(name)
        if name in self.table.period_starts:
            return self.times(name)
        remedy = f", or use --categories {name!r} or --drop {name!r}"
        numeric, missing = self.numeric(name), self.missing(name)
        words = ~numeric & ~missing
        if not words.any() or self.is_true_or_false(name):
            return self._numeric_input(name, remedy)
        cells = self.text(name)
        if spell_times(cells[words]):
            return self.times(name)
        num_words = cells[words].nunique()
        mostly_numbers = numeric.sum() >= words.sum() or cells[numeric].nunique() >= num_words
        has_ranges = numeric.any() and is_scale(cells[~missing], words[~missing])
        if has_ranges or (mostly_numbers and are_shared_labels(cells[~missing], words[~missing])):
            warnings.warn(
                f"Column {name!r} has {at(cells, words)} among its numbers, so it is taken as "
                f"categories. Write a number there, or confirm with --categories {name!r}.",
                stacklevel=1,
            )
            return self.categories(name)
        if mostly_numbers:
            return self._numeric_input(name, remedy)
        units = pd.Series(cells[words].unique()).str.extract(f"^{_WITH_UNIT}$")[0]
        if num_words > 2 and units.notna().mean() > 0.9 and units.nunique() < num_words / 2:
            raise ValueError(
                f"Column {name!r} has numbers with a unit, such as {at(cells, words)}. Remove the "
                f"unit{remedy}."
            )
        many = num_words > max(20, len(cells) / 2)
        if kind := kind_of_quantity(cells[words].unique()[:MOST_CATEGORIES]):
            finding = f"Column {name!r} looks like {kind.name}, such as {at(cells, words)}"
            advice = f"To make it numbers, write each as a plain number, {kind.number}{remedy}."
            if many:
                raise ValueError(f"{finding}. {advice}")
            warnings.warn(f"{finding}, but is taken as categories. {advice}", stacklevel=1)
        if many:
            raise ValueError(
                f"Column {name!r} has {num_words:,} different texts in {len(cells):,} rows, like "
                f"an identifier. Leave it out with --drop {name!r}, or insist with --categories."
            )
        return self.categories(name)
