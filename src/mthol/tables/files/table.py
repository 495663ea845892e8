"""Find the table in a file: its header, by the names that are wanted, and then its rows."""

import difflib
import math
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mthol.tables.files import grids
from mthol.tables.files.grids import Grid, Row
from mthol.tables.times import period_starts

MOST_CELLS, MOST_COLUMNS, MOST_TITLE_ROWS = 200_000_000, 10_000, 100
_CHUNK_CELLS = 200_000
TEXT = pd.StringDtype("pyarrow")
#: The name of an index that holds the rows' numbers in a file, which messages then use.
FILE_ROW = "row of the file"
NO_SAVED_VALUES = (
    "formulas with no saved values. Open the workbook in a spreadsheet program and save it, so "
    "that they are worked out."
)


def key(name: object) -> str:
    """What counts in a column's name: not its letter case, nor the number of its spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().strip("\ufeff").split())


@dataclass(frozen=True)
class Table:
    """Text cells (or Parquet's numbers), indexed by their rows' numbers in the file.

    ``categorical`` has the columns that the file marks so, each with its order if it has one.
    That is empty if the file says that there is an order, but does not hold it.
    ``unsaved`` has the rows in which a column holds a formula without its value.
    ``period_starts`` has the first moment of each cell in a column of months or other periods.
    """

    cells: pd.DataFrame
    delimiter: str | None
    categorical: Mapping[str, list[str] | None] = field(default_factory=dict)
    unsaved: Mapping[str, list[int]] = field(default_factory=dict)
    period_starts: Mapping[str, pd.Series] = field(default_factory=dict)

    def find(self, name: object, why: str = "") -> str:
        """The column that a name stands for. ``why`` starts the message if there is none."""
        names, wanted = list(self.cells.columns), key(name)
        if str(name) in names:
            return str(name)
        found = [n for n in names if key(n) == wanted]
        found = found or [n for n in names if _squeezed(n) == _squeezed(name)]
        if len(found) > 1:
            raise ValueError(f"{name!r} could be {found[0]!r} or {found[1]!r}. Rename one of them.")
        if not found:
            close = difflib.get_close_matches(wanted, spelled := {key(n): n for n in names}, 1)
            hint = f" Did you mean {spelled[close[0]]!r}?" if close else ""
            shown = ", ".join(f"{n!r:.40}" for n in names[:25]) + " and more" * (len(names) > 25)
            raise ValueError(f"{why}There is no column {name!r}.{hint} The columns are {shown}.")
        return found[0]


def _squeezed(name: object) -> str:
    return key(name).replace(" ", "").replace("_", "")


def _tidy(text: pa.ChunkedArray) -> pa.ChunkedArray:
    text = pc.utf8_trim(pc.utf8_trim_whitespace(text), "\ufeff\u200b\x1a")
    if pc.all(pc.string_is_ascii(text)).as_py() is False:
        tidy = [None if x is None else unicodedata.normalize("NFC", x) for x in text.to_pylist()]
        text = pa.chunked_array([tidy], pa.string())
    return text.fill_null("")


def _require_shape(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise grids.too_large(f"It has {columns:,} columns, and the limit is {MOST_COLUMNS:,}")
    if rows * columns > MOST_CELLS:
        raise grids.too_large(f"It has more than the limit of {MOST_CELLS:,} cells")


class _Header(NamedTuple):
    matches: int
    width: int
    row: Row
    grid: Grid


def _best_header(grid: Grid, wanted: set[str]) -> _Header:
    top = (row for row in islice(grid.rows(math.inf), 10 * MOST_TITLE_ROWS) if any(row[1]))
    found = [
        _Header(len(wanted & set(map(_squeezed, row[1]))), sum(map(bool, row[1])), row, grid)
        for row in islice(top, MOST_TITLE_ROWS + 1)
    ]
    widest = max((header.width for header in found), default=0)
    # With no name to go by, it is the first row that is about as wide as the data.
    return max(
        found,
        key=lambda h: (h.matches, h.width if h.matches else 2 * h.width > widest),
        default=_Header(0, 0, (0, []), grid),
    )


def _body(header: _Header) -> Iterator[Row]:
    start, names = header.row
    width = max(j for j, name in enumerate(names) if name.strip()) + 1
    for number, cells in header.grid.rows(start):
        if number <= start or not (content := "".join(cells)).strip(" \t\xa0\x1a"):
            continue
        if len(cells) != len(names):
            text = header.grid.delimiter is not None
            short = text and len(cells) < width and content != cells[0]
            if short or "".join(cells[len(names) :]).strip():
                raise ValueError(
                    f"Row {number} has {len(cells)} cells, but the header in row {start} has "
                    f"{len(names)}. Give each column one name and one cell in every row"
                    + (f", and quote a cell that holds {header.grid.delimiter!r}." if text else ".")
                )
            cells = (cells + [""] * len(names))[: len(names)]
        yield number, cells


def _from_grids(options: list[Grid], wanted: Sequence[object]) -> Table:
    headers = [_best_header(grid, set(map(_squeezed, wanted))) for grid in options]
    header = max(headers, key=lambda h: h[:2])
    formulas = header.grid.unsaved()
    if formulas and not (header.width and next(_body(header), None)):
        raise ValueError(f"It holds only {NO_SAVED_VALUES}")
    if not header.width:
        raise ValueError("It is empty. It needs a row of column names, and rows of data.")
    sheets = [h.grid.sheet for h in headers if h.grid.sheet and h.matches == header.matches > 0]
    if len(sheets) > 1:
        raise ValueError(f"The sheets {sheets[0]!r} and {sheets[1]!r} both fit. Choose a --sheet.")
    names, rows = header.row[1], _body(header)
    _require_shape(0, len(names))
    numbers: list[int] = []
    parts: list[list[pa.Array]] = [[] for _ in names]
    while chunk := list(islice(rows, max(100, _CHUNK_CELLS // len(names)))):
        numbers += [number for number, _ in chunk]
        _require_shape(len(numbers), len(names))
        for part, cells in zip(parts, zip(*(c for _, c in chunk), strict=True), strict=True):
            part.append(pa.array(cells, pa.string()))
    columns = [pd.array(_tidy(pa.chunked_array(part, pa.string())), TEXT) for part in parts]
    unsaved = {
        _name(name): below
        for j, name in enumerate(names)
        if (below := [number for number in formulas.get(j, ()) if number > header.row[0]])
    }
    return Table(_cells(names, columns, pd.Index(numbers)), header.grid.delimiter, {}, unsaved)


def _as_text(values: pa.Array | pa.ChunkedArray) -> pd.api.extensions.ExtensionArray:
    if isinstance(values.type, pa.ExtensionType):
        labels = values.to_pandas()
        values = pa.chunked_array([labels.astype(str).mask(labels.isna(), "")], pa.string())
    elif not pa.types.is_integer(values.type):
        values = pa.chunked_array([[_spelled(x) for x in values.to_pylist()]], pa.string())
    return pd.array(_tidy(values.cast(pa.string())), TEXT)


def _from_parquet(content: bytes) -> Table:
    from mthol.tables.files.parquet import parquet_columns

    found = parquet_columns(content, _require_shape)
    columns = [
        c.values.to_numpy() if pa.types.is_floating(c.values.type) else _as_text(c.values)
        for c in found
    ]
    categorical = {
        _name(c.name): None if c.order is None else list(dict.fromkeys(_as_text(c.order)))
        for c in found
        if c.categorical
    }
    rows = pd.RangeIndex(1, max(map(len, columns), default=0) + 1)
    cells = _cells([c.name for c in found], columns, rows)
    starts = {
        _name(c.name): period_starts(c.values.to_pandas()).set_axis(cells.index)
        for c in found
        if getattr(c.values.type, "extension_name", None) == "pandas.period"
    }
    return Table(cells, None, categorical, period_starts=starts)


def _spelled(value: object) -> str | None:
    return None if value is None else str(value).removesuffix(" 00:00:00")


def _name(typed: str) -> str:
    return " ".join(unicodedata.normalize("NFC", typed).strip("\ufeff").split())


def _cells(names: list[str], columns: list, rows: pd.Index) -> pd.DataFrame:
    if not len(rows):
        raise ValueError("It has a header, but no rows under it.")
    kept = {}
    for j, (name, column) in enumerate(zip(map(_name, names), columns, strict=True), 1):
        if name in kept:
            raise ValueError(
                f"Two columns are named {name!r}; the second is column {j}. Rename it."
            )
        if name:
            kept[name] = column
        elif (column != "").any():
            warnings.warn(f"Column {j} has no name, so it is not used.", stacklevel=1)
    return pd.DataFrame(kept, rows.rename(FILE_ROW))


def read_table(
    path: Path, wanted: Sequence[object], encoding: str | None = None, sheet: str | None = None
) -> Table:
    """Read CSV, TSV, xlsx or Parquet, gzipped or not. The content decides, not the file's name."""
    content = grids.content_of(path)
    if content.startswith(b"PK\x03\x04"):
        return _from_grids(grids.workbook_grids(content, sheet), wanted)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("It is an old xls workbook, or has a password. Save it as xlsx or CSV.")
    if content.startswith(b"PAR1"):
        return _from_parquet(content)
    return _from_grids(grids.text_grids(content, encoding), wanted)
