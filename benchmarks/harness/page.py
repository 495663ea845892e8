"""The tables of docs/results.md, each between `<!-- table: NAME -->` and `<!-- end -->`."""

import re
from decimal import Decimal

from benchmarks.harness.processes import ROOT
from benchmarks.harness.settings import flag

PAGE = ROOT / "docs" / "results.md"
BLOCK = re.compile(r"<!-- table: (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def _cell_text(column, cell):
    if cell is None:
        return ""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return "yes" if cell else "**no**"
    if isinstance(cell, list):
        return " to ".join(_cell_text(column, end) for end in cell)
    number_format = column.format or ""
    if number_format.endswith("e"):
        return format(float(cell), number_format) if cell else "0"
    sign = "+" if number_format.startswith("+") and cell else ""
    kind = "%" if number_format.endswith("%") else "f"
    text = format(Decimal(cell), f"{sign}z,{kind}")
    return text if column.bold_below <= float(cell) <= column.bold_above else f"**{text}**"


def _line(texts):
    return "|" + "".join(f" {text} |" if text else " |" for text in texts)


def heading(columns):
    return _line(column.title for column in columns) + "\n" + _line("---" for _ in columns)


def row_line(columns, row):
    return _line(map(_cell_text, columns, row))


def markdown_table(columns, rows):
    """A column in which nothing was recorded is left out."""
    filled = [i for i in range(len(columns)) if any(row[i] is not None for row in rows)]
    shown = [columns[i] for i in filled]
    lines = [row_line(shown, [row[i] for i in filled]) for row in rows]
    return "\n".join([heading(shown), *lines])


def provenance(stamp):
    templates = {
        # The runner dates its runs. Other figures are known only to be no newer than the commit.
        "commit": "commit {}" if stamp.date else "commit {} or earlier",
        "version": "version {}",
        "date": "{}",
        "cpu": "{}",
        "cores": "cores: {}",
        "system": "{}",
        "python": "Python {}",
        "jax": "JAX {}",
    }
    known = {field: value for field, value in stamp._asdict().items() if value is not None}
    facts = [templates[field].format(known[field]) for field in templates if field in known]
    return "; ".join(facts) + "." + (f" {stamp.note}" if stamp.note else "")


def _block_body(benchmark, record):
    name = benchmark.__name__
    peers = [f"{flag(peer)} PATH" for peer in benchmark.peers]
    command = " ".join(["python -m benchmarks", name, *peers])
    if record is None:
        return f"<sub>`{command}`: no run is recorded.</sub>"
    if record.columns != [column.title for column in benchmark.columns]:
        raise ValueError(
            f"The columns of {name} are not those in figures.json. Run `{command}`, or correct "
            "the titles there if only they have changed."
        )
    table = markdown_table(benchmark.columns, record.rows)
    return f"{table}\n\n<sub>`{command}`: {provenance(record.stamp)}</sub>"


def with_tables(text, benchmarks, recorded):
    """The page's text, with every block made again from the records."""

    def block(match):
        name = match[1]
        if name not in benchmarks:
            raise ValueError(f"The page has a table {name!r}, but catalog.py has no such name.")
        body = _block_body(benchmarks[name], recorded.get(name))
        return f"<!-- table: {name} -->\n\n{body}\n\n<!-- end -->"

    return BLOCK.sub(block, text)


def write(benchmarks, recorded):
    text = with_tables(PAGE.read_text(encoding="utf-8"), benchmarks, recorded)
    PAGE.write_text(text, encoding="utf-8")
