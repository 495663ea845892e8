"""The cells of a delimited text file or of a workbook, row by row, exactly as they were typed."""

import codecs
import csv
import datetime
import gzip
import io
import logging
import re
import sys
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from bs4.dammit import UnicodeDammit

MOST_BYTES = 2_000_000_000
_DELIMITERS = ",;\t|"
_FORMULA_WITHOUT_VALUE = re.compile(rb"[/:]f>\s*(?:</|<(?:\w+:)?v(?: ?/>|>0?<))")

# What it would log, we raise.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet


class Row(NamedTuple):
    #: As an editor or a spreadsheet shows it.
    number: int
    cells: list[str]


class CellGrid(NamedTuple):
    """One way to see a file as rows: by a delimiter, or one sheet."""

    #: ``rows(header)`` starts afresh, and is strict about the rows after the one of that number.
    rows: Callable[[float], Iterator[Row]]
    delimiter: str | None = None
    sheet: str | None = None
    #: It gives each column's rows, if any, that hold a formula whose value the file lacks.
    unsaved: Callable[[], dict[int, list[int]]] = dict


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


def _up_to_limit(file: IO[bytes] | gzip.GzipFile) -> bytes:
    content = io.BytesIO()
    while block := file.read(1 << 24):
        require_size(content.tell() + len(block))
        content.write(block)
    return content.getvalue()


def _text(content: bytes, asked: str | None) -> str:
    """Decode by the byte order mark, or else as asked, or else as UTF-8 or Windows-1252."""
    try:
        "".encode(asked or "utf-8")
    except LookupError:
        raise ValueError(f"There is no text encoding named {asked!r}. Try cp1250.") from None
    if not content:
        return ""
    allowed = [codecs.lookup(asked).name] if asked else ["utf-8", "cp1252"]
    decoded = UnicodeDammit(content, user_encodings=allowed)
    text = decoded.unicode_markup or ""
    mark = decoded.detector.sniffed_encoding
    guessed = decoded.original_encoding not in ([mark] if mark else allowed)
    nuls = text.count("\0")
    if text and (guessed or decoded.contains_replacement_characters or nuls >= len(text) / 50):
        raise ValueError(
            f"It is not xlsx, Parquet, or text in {asked or 'UTF-8, marked UTF-16 or Windows-1252'}"
            ". Save it as CSV in UTF-8, or name its --encoding."
        )
    if nuls:
        row = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"Row {row} has a NUL character, so the file may be damaged. Remove it.")
    if not asked and decoded.original_encoding == "cp1252":
        start = next(re.finditer(r"[^\0-\x7f]", text)).start()
        words = re.findall(r"\w*[^\0-\x7f]\w*", text[max(0, start - 20) : start + 20])
        warnings.warn(
            f"The file is not UTF-8, so it was read as Windows-1252, which gives {words[0]!r}. If "
            "that is garbled, name its --encoding, such as cp1250, cp1251 or shift_jis.",
            stacklevel=1,
        )
    return text


def _text_rows(content: bytes, delimiter: str, header: float) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            # A quote that never closes would swallow the rows after it.
            if number > header and reader.line_num > number and _holds_rows(cells, delimiter):
                raise csv.Error("a quoted cell holds other rows")
            yield Row(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        if number > header:
            raise ValueError(
                f"Row {number} cannot be read: {error}. Look for a quotation mark without its pair."
            ) from error


def _holds_rows(cells: list[str], delimiter: str) -> bool:
    lines = (line for cell in cells for line in cell.splitlines()[1:])
    return any(line.count(delimiter) >= max(1, len(cells) - 1) for line in lines)


def text_grids(content: bytes, encoding: str | None) -> list[CellGrid]:
    content = _text(content, encoding).encode()
    return [CellGrid(partial(_text_rows, content, mark), mark) for mark in _DELIMITERS]


def _shown(cell: "ReadOnlyCell") -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return str(value)
    # A label such as 007 or 1.0 is often a number with a format. No digit is rounded away.
    if match := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or ""):
        digits, places = map(len, match.groups(""))
        width = digits + 1 + places if places else digits
        text = f"{value:0{width}.{places}f}"
        if float(text) == value:
            return text
    return repr(value)


def _damaged(error: Exception) -> ValueError:
    return ValueError(
        f"It is not a readable xlsx workbook ({error!s:.80}). Save it as xlsx or CSV."
    )


def _sheet_rows(sheet: "ReadOnlyWorksheet", header: float) -> Iterator[Row]:
    sheet.reset_dimensions()
    try:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield Row(number, [_shown(cell) for cell in cells])
    except Exception as error:  # openpyxl has no error class of its own.
        raise _damaged(error) from error


def _unsaved(content: bytes, title: str) -> dict[int, list[int]]:
    """A program that writes formulas leaves them empty, or all 0, for a spreadsheet to work out."""
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(content))
    parts = [name for name in archive.namelist() if name.endswith(".xml")]
    if not any(_FORMULA_WITHOUT_VALUE.search(archive.read(name)) for name in parts):
        return {}
    deferred = any(b'fullCalcOnLoad="1"' in archive.read(n) for n in parts if "workbook" in n)
    empty: dict[int, list[int]] = {}
    zero: dict[int, list[int]] = {}
    with warnings.catch_warnings(action="ignore"):
        sheets = [
            openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=saved)[title]
            for saved in (False, True)
        ]
        for sheet in sheets:
            sheet.reset_dimensions()
        for number, row in enumerate(zip(*sheets, strict=True), 1):
            for j, (typed, saved) in enumerate(zip(*row, strict=True)):
                # A formula whose result is empty text is saved with the type "str".
                if typed.data_type == "f" and saved.value is None and saved.data_type != "str":
                    empty.setdefault(j, []).append(number)
                elif typed.data_type == "f":
                    zero.setdefault(j, []).append(number)
                    deferred &= saved.value == 0
    return (zero if deferred else {}) | empty


def workbook_grids(content: bytes, sheet: str | None) -> list[CellGrid]:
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
        worksheet
        for worksheet in book.worksheets
        if (worksheet.sheet_state == "visible" if sheet is None else worksheet.title == sheet)
    ]
    if not sheets:
        raise ValueError(f"It has no sheet {sheet!r}. Choose from: {', '.join(book.sheetnames)}.")
    return [
        CellGrid(
            rows=partial(_sheet_rows, worksheet),
            sheet=worksheet.title,
            unsaved=partial(_unsaved, content, worksheet.title),
        )
        for worksheet in sheets
    ]
