"""figures.json: each benchmark's last whole run, with the commit, the date and the machine.

Figures are decimals, so each keeps the digits to which it was rounded.
"""

import json
import math
import platform
import re
import subprocess
from datetime import UTC, datetime
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

import mthol
from benchmarks.harness.processes import ROOT

FIGURES = ROOT / "benchmarks" / "figures.json"


class Stamp(NamedTuple):
    """Where figures come from. What is not known is None, and ``note`` gives any exception."""

    commit: str
    version: str | None = None
    date: str | None = None
    cpu: str | None = None
    cores: int | None = None
    system: str | None = None
    python: str | None = None
    jax: str | None = None
    note: str | None = None


class Record(NamedTuple):
    stamp: Stamp
    columns: list[str]
    rows: list[list]


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()


def _cpu_model():
    description = Path("/proc/cpuinfo")
    text = description.read_text() if description.exists() else ""
    model = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    return model[1] if model else platform.processor() or platform.machine()


def commit_with_source(folder):
    """The latest commit that changed src to the Python files of this folder, or None."""
    paths = Path(folder).resolve().rglob("*.py")
    hashes = sorted(_git("hash-object", "--", *paths).split())
    for commit in _git("log", "--format=%h", "--", "src").split():
        entries = _git("ls-tree", "-r", commit, "src").splitlines()
        if hashes == sorted(entry.split()[2] for entry in entries if entry.endswith(".py")):
            return commit
    return None


def _notes(release):
    if _git("status", "--porcelain", "--", "src", "benchmarks", f":!*{FIGURES.name}"):
        yield "The code had uncommitted changes."
    if not Path(mthol.__file__).resolve().is_relative_to(ROOT.resolve() / "src"):
        yield "mthol was not imported from the repository."
    if release:
        commit = commit_with_source(release)
        yield f"The earlier source is that of {f'commit {commit}' if commit else 'no commit'}."


def present_stamp(release=None):
    """``release`` is the folder of the earlier source, if the run compares with one."""
    return Stamp(
        commit=_git("rev-parse", "--short", "HEAD"),
        version=mthol.__version__,
        date=datetime.now(UTC).date().isoformat(),
        cpu=_cpu_model(),
        cores=joblib.cpu_count(),
        system=platform.system(),
        python=platform.python_version(),
        jax=version("jax"),
        note=" ".join(_notes(release)) or None,
    )


def _rounded(value, number_format):
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, tuple):
        return [_rounded(end, number_format) for end in value]
    if math.isnan(value):
        return None
    if math.isinf(value):
        return str(value)
    text = format(float(value), number_format or ".0f")
    return Decimal(text[:-1]).scaleb(-2) if text.endswith("%") else Decimal(text)


def rounded_row(columns, values):
    """A benchmark's row as it is recorded."""
    return [_rounded(value, column.format) for column, value in zip(columns, values, strict=True)]


def _as_json(value):
    # The json module writes no decimals.
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    return json.dumps(value, ensure_ascii=False)


def write(recorded):
    """A row takes one line, so that a diff shows which figures moved."""
    entries = []
    for name, record in sorted(recorded.items()):
        rows = ",\n".join(f"      {_as_json(row)}" for row in record.rows)
        entries.append(
            f'  "{name}": {{\n'
            f'    "stamp": {_as_json(record.stamp._asdict())},\n'
            f'    "columns": {_as_json(record.columns)},\n'
            f'    "rows": [\n{rows}\n    ]\n'
            "  }"
        )
    FIGURES.write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")


def read():
    entries = json.loads(FIGURES.read_text(encoding="utf-8"), parse_float=Decimal)
    return {
        name: Record(Stamp(**entry["stamp"]), entry["columns"], entry["rows"])
        for name, entry in entries.items()
    }
