"""Tables as text, in which a label stays a label: never a formula or markup."""

import re
from pathlib import Path

import pandas as pd

from mthol.tables.files.atomic import replacing

# What a spreadsheet would run. A plain signed number is not among them.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d+(?:[eE][+-]?\d+)?\Z)(?:\s*[=+\-@]|[\t\r])")


def _inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_text(table: pd.DataFrame, header: bool = True) -> str:
    """CSV without the index. Text that starts as a formula does gets a leading apostrophe."""
    safe = table.rename(columns=_inert)
    for j, dtype in enumerate(safe.dtypes):
        if dtype.kind not in "biuf":
            safe.isetitem(j, safe.iloc[:, j].map(_inert))
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def markdown_table(table: pd.DataFrame) -> str:
    """The cells are Markdown already; the labels of the rows and the columns are plain text."""

    def plain(label: object) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(str(label).split()))

    rows = [
        [plain(table.index.name or ""), *map(plain, table.columns)],
        ["---"] * (table.shape[1] + 1),
        *([plain(name), *map(str, cells)] for name, *cells in table.itertuples()),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
