"""The cells of a delimited text file or of a workbook, row by row, exactly as they were typed."""

import codecs
import csv
import datetime
import gzip
import io
import re
import sys
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

MOST_BYTES = 2_000_000_000
_DELIMITERS = ",;\t|"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)

#: A row's number, as an editor or a spreadsheet shows it, and its cells.
Row = tuple[int, list[str]]


class Grid(NamedTuple):
    """One way to see a file as rows: by a delimiter, or one sheet.

    ``rows(header)`` starts afresh, and is strict about the rows after that one.
    """

    rows: Any
    delimiter: str | None = None
    sheet: str | None = None


def too_large(what: str) -> ValueError:
    return ValueError(f"{what}. Keep only the rows and columns needed, or use mthol from Python.")


def require_size(size: int) -> None:
    if size > MOST_BYTES:
        raise too_large(f"It holds more than the limit of {MOST_BYTES / 1e9:g} GB")


def content_of(path: Path) -> bytes:
    """The bytes of a file, or of standard input for ``-``, with any gzip undone."""
    if path.is_file():
        require_size(path.stat().st_size)
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        content = _up_to_limit(file)
    if content.startswith(b"\x1f\x8b"):
        try:
            return _up_to_limit(gzip.GzipFile(fileobj=io.BytesIO(content)))
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"Its gzip data are damaged ({error}). Copy it again.") from error
    return content


def _up_to_limit(file: Any) -> bytes:
    out = io.BytesIO()
    while block := file.read(1 << 24):
        require_size(out.tell() + len(block))
        out.write(block)
    return out.getvalue()


def _encoding(content: bytes, asked: str | None) -> str:
    marked = [name for mark, name in _MARKS if content.startswith(mark)][:1]
    for name in marked or ([asked] if asked else ["utf-8", "cp1252"]):
        try:
            text = content.decode(name)
        except UnicodeError:
            continue
        except LookupError:
            raise ValueError(f"There is no text encoding named {name!r}. Try cp1250.") from None
        if "\0" not in text:
            return name
        if text.count("\0") < len(text) / 50 and text[0].isprintable():
            row = text.count("\n", 0, text.index("\0")) + 1
            raise ValueError(
                f"Row {row} has a NUL character, so the file may be damaged. Remove it."
            )
    raise ValueError(
        f"It is not xlsx, Parquet, or text in {asked or 'UTF-8, marked UTF-16 or Windows-1252'}. "
        "Save it as CSV in UTF-8, or name its --encoding."
    )


def _text_rows(content: bytes, encoding: str, delimiter: str, header: float) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            # A quote that never closes would swallow the rows after it.
            if number > header and reader.line_num > number and _holds_rows(cells, delimiter):
                raise csv.Error("a quoted cell holds other rows")
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        if number > header:
            raise ValueError(
                f"Row {number} cannot be read: {error}. Look for a quotation mark without its pair."
            ) from error


def _holds_rows(cells: list[str], delimiter: str) -> bool:
    lines = (line for cell in cells for line in cell.splitlines()[1:])
    return any(line.count(delimiter) >= max(1, len(cells) - 1) for line in lines)


def text_grids(content: bytes, encoding: str | None) -> list[Grid]:
    encoding = _encoding(content, encoding)
    return [Grid(partial(_text_rows, content, encoding, mark), mark) for mark in _DELIMITERS]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return (
            "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)
        )
    # A label such as 007 or 1.0 is often a number with a format. No digit is rounded away.
    if match := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or ""):
        places = len(match[2] or "")
        text = f"{value:0{len(match[1]) + places + bool(places)}.{places}f}"
        if float(text) == value:
            return text
    return repr(value)


def _damaged(error: Exception) -> ValueError:
    return ValueError(
        f"It is not a readable xlsx workbook ({error!s:.80}). Save it as xlsx or CSV."
    )


def _sheet_rows(sheet: Any, header: float) -> Iterator[Row]:
    sheet.reset_dimensions()
    try:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield number, [_shown(cell) for cell in cells]
    except Exception as error:  # openpyxl has no error class of its own.
        raise _damaged(error) from error


def workbook_grids(content: bytes, sheet: str | None) -> list[Grid]:
    import openpyxl

    try:
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).filelist)
        if size <= MOST_BYTES:
            with warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except Exception as error:
        raise _damaged(error) from error
    require_size(size)
    sheets = [
        found
        for found in book.worksheets
        if (found.sheet_state == "visible" if sheet is None else found.title == sheet)
    ]
    if not sheets:
        raise ValueError(f"It has no sheet {sheet!r}. Choose from: {', '.join(book.sheetnames)}.")
    return [Grid(partial(_sheet_rows, found), sheet=found.title) for found in sheets]
