"""Find the table in a file: its header, by the names that are wanted, and then its rows."""

import difflib
import math
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mthol.tables.files import grids
from mthol.tables.files.grids import CellGrid, Row
from mthol.tables.times import period_starts

MOST_CELLS = 200_000_000
MOST_COLUMNS = 10_000
#: The header may have this many rows of titles and notes above it.
MOST_TITLE_ROWS = 100
# Cells are moved into Arrow this many at a time, since Python's strings take far more memory.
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
class FileTable:
    """Text cells (or Parquet's numbers), indexed by their rows' numbers in the file."""

    cells: pd.DataFrame
    #: None for a workbook or a Parquet file.
    delimiter: str | None
    #: The columns that the file marks so, each with its order if it has one. That is empty if the
    #: file says that there is an order, but does not hold it.
    categorical: Mapping[str, list[str] | None] = field(default_factory=dict)
    #: The rows in which a column holds a formula without its value.
    unsaved: Mapping[str, list[int]] = field(default_factory=dict)
    #: The first moment of each cell in a column of months or other periods.
    period_starts: Mapping[str, pd.Series] = field(default_factory=dict)

    def find(self, name: object, why: str = "") -> str:
        """The column that a name stands for. ``why`` starts the message if there is none."""
        names = list(self.cells.columns)
        if str(name) in names:
            return str(name)
        matches = [column for column in names if key(column) == key(name)]
        matches = matches or [column for column in names if _squeezed(column) == _squeezed(name)]
        if len(matches) > 1:
            raise ValueError(
                f"{name!r} could be {matches[0]!r} or {matches[1]!r}. Rename one of them."
            )
        if not matches:
            spelled = {key(column): column for column in names}
            close = difflib.get_close_matches(key(name), spelled, 1)
            hint = f" Did you mean {spelled[close[0]]!r}?" if close else ""
            shown = ", ".join(f"{column!r:.40}" for column in names[:25])
            if len(names) > 25:
                shown += " and more"
            raise ValueError(f"{why}There is no column {name!r}.{hint} The columns are {shown}.")
        return matches[0]

    def respelled(self, names: Sequence[str]) -> "FileTable":
        """Each of these names replaces that of the column that it stands for, if there is one."""
        squeezed_columns = set(map(_squeezed, self.cells))
        new_names = {self.find(x): x for x in names if _squeezed(x) in squeezed_columns}
        new_names |= {name: name for name in names if name in self.cells}

        def by_new_name(by_column: Mapping[str, Any]) -> dict[str, Any]:
            return {new_names.get(column, column): value for column, value in by_column.items()}

        notes = map(by_new_name, (self.categorical, self.unsaved, self.period_starts))
        return FileTable(self.cells.rename(columns=new_names), self.delimiter, *notes)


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
    """A row that may be the header."""

    #: How many of the wanted names it has.
    matches: int
    #: How many of its cells are not empty.
    width: int
    row: Row
    grid: CellGrid


def _best_header(grid: CellGrid, wanted: set[str]) -> _Header:
    """The row near the top that has most of the ``wanted`` names, which are `_squeezed`."""
    top = (row for row in islice(grid.rows(math.inf), 10 * MOST_TITLE_ROWS) if any(row.cells))
    candidates = [
        _Header(
            matches=len(wanted & set(map(_squeezed, row.cells))),
            width=sum(map(bool, row.cells)),
            row=row,
            grid=grid,
        )
        for row in islice(top, MOST_TITLE_ROWS + 1)
    ]
    widest = max((header.width for header in candidates), default=0)

    def merit(header: _Header) -> tuple[int, int]:
        # With no name to go by, it is the first row that is about as wide as the data.
        return header.matches, header.width if header.matches else 2 * header.width > widest

    return max(candidates, key=merit, default=_Header(0, 0, Row(0, []), grid))


def _body(header: _Header) -> Iterator[Row]:
    """The rows under the header that are not blank, each with one cell for each name."""
    start, names = header.row
    width = max(j for j, name in enumerate(names) if name.strip()) + 1
    for row in header.grid.rows(start):
        number, cells = row
        content = "".join(cells)
        if number <= start or not content.strip(" \t\xa0\x1a"):
            continue
        if len(cells) != len(names):
            is_text = header.grid.delimiter is not None
            short = is_text and len(cells) < width and content != cells[0]
            if short or "".join(cells[len(names) :]).strip():
                raise ValueError(
                    f"Row {number} has {len(cells)} cells, but the header in row {start} has "
                    f"{len(names)}. Give each column one name and one cell in every row"
                    + (
                        f", and quote a cell that holds {header.grid.delimiter!r}."
                        if is_text
                        else "."
                    )
                )
            row = Row(number, (cells + [""] * len(names))[: len(names)])
        yield row


def _from_grids(options: list[CellGrid], wanted: Sequence[object]) -> FileTable:
    headers = [_best_header(grid, set(map(_squeezed, wanted))) for grid in options]
    header = max(headers, key=lambda header: (header.matches, header.width))
    formulas = header.grid.unsaved()
    if formulas and not (header.width and next(_body(header), None)):
        raise ValueError(f"It holds only {NO_SAVED_VALUES}")
    if not header.width:
        raise ValueError("It is empty. It needs a row of column names, and rows of data.")
    sheets = [
        rival.grid.sheet
        for rival in headers
        if rival.grid.sheet and rival.matches == header.matches > 0
    ]
    if len(sheets) > 1:
        raise ValueError(f"The sheets {sheets[0]!r} and {sheets[1]!r} both fit. Choose a --sheet.")
    names = header.row.cells
    rows = _body(header)
    _require_shape(0, len(names))
    numbers: list[int] = []
    parts: list[list[pa.Array]] = [[] for _ in names]
    while chunk := list(islice(rows, max(100, _CHUNK_CELLS // len(names)))):
        numbers += [row.number for row in chunk]
        _require_shape(len(numbers), len(names))
        by_column = zip(*(row.cells for row in chunk), strict=True)
        for part, cells in zip(parts, by_column, strict=True):
            part.append(pa.array(cells, pa.string()))
    columns = [pd.array(_tidy(pa.chunked_array(part, pa.string())), TEXT) for part in parts]
    unsaved = {
        _name(name): below
        for j, name in enumerate(names)
        if (below := [number for number in formulas.get(j, ()) if number > header.row.number])
    }
    frame = _cells(names, columns, pd.Index(numbers))
    return FileTable(frame, header.grid.delimiter, unsaved=unsaved)


def _as_text(values: pa.Array | pa.ChunkedArray) -> pd.api.extensions.ExtensionArray:
    if isinstance(values.type, pa.ExtensionType):
        labels = values.to_pandas()
        values = pa.chunked_array([labels.astype(str).mask(labels.isna(), "")], pa.string())
    elif not pa.types.is_integer(values.type):
        values = pa.chunked_array([[_spelled(x) for x in values.to_pylist()]], pa.string())
    return pd.array(_tidy(values.cast(pa.string())), TEXT)


def _from_parquet(content: bytes) -> FileTable:
    from mthol.tables.files.parquet import parquet_columns

    stored = parquet_columns(content, _require_shape)
    columns = [
        column.values.to_numpy()
        if pa.types.is_floating(column.values.type)
        else _as_text(column.values)
        for column in stored
    ]
    categorical = {
        _name(column.name): None
        if column.order is None
        else list(dict.fromkeys(_as_text(column.order)))
        for column in stored
        if column.categorical
    }
    rows = pd.RangeIndex(1, max(map(len, columns), default=0) + 1)
    cells = _cells([column.name for column in stored], columns, rows)
    starts = {
        _name(column.name): period_starts(column.values.to_pandas()).set_axis(cells.index)
        for column in stored
        if getattr(column.values.type, "extension_name", None) == "pandas.period"
    }
    return FileTable(cells, None, categorical, period_starts=starts)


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
) -> FileTable:
    """Read CSV, TSV, xlsx or Parquet, gzipped or not. The content decides, not the file's name."""
    content = grids.content_of(path)
    if content.startswith(b"PK\x03\x04"):
        return _from_grids(grids.workbook_grids(content, sheet), wanted)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("It is an old xls workbook, or has a password. Save it as xlsx or CSV.")
    if content.startswith(b"PAR1"):
        return _from_parquet(content)
    return _from_grids(grids.text_grids(content, encoding), wanted)
