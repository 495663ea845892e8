"""The benchmarks' runner, and the agreement of docs/results.md with the recorded figures."""

import io
import math
import platform
import subprocess
import sys
import time
import zipfile
from decimal import Decimal

import numpy as np
import pytest

from benchmarks import __main__ as runner
from benchmarks.both import releases
from benchmarks.catalog import BENCHMARKS
from benchmarks.harness import page, processes, records
from benchmarks.harness.settings import Settings
from benchmarks.harness.table import Column, table

COLUMNS = "case", Column("bias", "+.2f", bold_above=0.2), Column("coverage", ".1%"), Column("rows")
EMPTY_PAGE = "Before.\n\n<!-- table: toy -->\n<!-- end -->\n\nAfter.\n"
needs_git = pytest.mark.skipif(not (processes.ROOT / ".git").exists(), reason="it needs commits")


@table(*COLUMNS, Column("peer", ".1f"), peers=["rscript"])
def toy(settings):
    """Two rows."""
    rows = {
        "a": (np.float32(0.1), 0.9, (1000, 20_000), math.nan),
        "b": (0.333, None, np.int64(7), math.nan),
    }
    for name in settings.cases(rows):
        yield name, *rows[name]


@pytest.fixture
def toy_project(tmp_path, monkeypatch):
    """The runner has one benchmark, and writes into a temporary folder."""
    monkeypatch.setattr(runner, "BENCHMARKS", {"toy": toy})
    monkeypatch.setattr(records, "FIGURES", tmp_path / "figures.json")
    monkeypatch.setattr(page, "PAGE", tmp_path / "results.md")
    # Other tests in this process want their compiled programs.
    monkeypatch.setattr(runner.jax, "clear_caches", lambda: None)
    records.FIGURES.write_text("{}")
    page.PAGE.write_text(EMPTY_PAGE)


def test_the_page_is_in_step_with_the_figures():
    text = page.PAGE.read_text("utf-8")
    expected = page.with_tables(text, BENCHMARKS, records.read())
    assert text == expected, "Run `python -m benchmarks --write-docs`."


def test_each_table_of_the_page_is_one_benchmarks():
    text = page.PAGE.read_text("utf-8")
    assert sorted(page.BLOCK.findall(text)) == sorted(BENCHMARKS)
    assert "\n|" not in page.BLOCK.sub("", text)


def test_each_record_has_its_benchmarks_shape():
    for name, record in records.read().items():
        assert {len(row) for row in record.rows} == {len(BENCHMARKS[name].columns)}, name


@needs_git
def test_a_whole_run_is_recorded_stamped_and_shown(toy_project):
    runner.main(["toy", "--rscript", "unused"])
    record = records.read()["toy"]
    assert record.rows[0] == ["a", Decimal("0.10"), Decimal("0.900"), [1000, 20_000], None]
    assert record.stamp.python == platform.python_version()
    assert str(processes.ROOT) not in records.FIGURES.read_text()
    text = page.PAGE.read_text("utf-8")
    assert text.startswith("Before.\n")
    assert text.endswith("\nAfter.\n")
    assert f"commit {record.stamp.commit};" in text
    assert (
        "| case | bias | coverage | rows |\n"
        "| --- | --- | --- | --- |\n"
        "| a | +0.10 | 90.0% | 1,000 to 20,000 |\n"
        "| b | **+0.33** | | 7 |\n"
    ) in text


@pytest.mark.parametrize(
    "options", [["--rscript", "unused", "--quick"], ["--rscript", "unused", "--cases", "a"], []]
)
def test_a_partial_run_is_printed_and_not_recorded(toy_project, capsys, options):
    runner.main(["toy", *options])
    printed = capsys.readouterr().out
    assert "not recorded" in printed
    assert "| a | +0.10 |" in printed
    assert records.read() == {}
    assert page.PAGE.read_text() == EMPTY_PAGE


def test_an_unknown_name_gets_the_list_of_names(toy_project, capsys):
    with pytest.raises(SystemExit):
        runner.main(["tyo"])
    assert "Choose from toy" in capsys.readouterr().err


def test_figures_of_other_columns_are_not_shown():
    stale = records.Record(records.Stamp("0000000"), ["case", "error"], [["a", 1]])
    with pytest.raises(ValueError, match="columns of toy"):
        page.with_tables(EMPTY_PAGE, {"toy": toy}, {"toy": stale})


def test_an_undated_stamp_claims_no_exact_commit():
    assert page.provenance(records.Stamp("0000000")) == "commit 0000000 or earlier."


def test_a_tiny_figure_keeps_its_exponent(toy_project):
    columns = [Column("move", ".0e")] * 3
    row = records.rounded_row(columns, [2.2e-16, 0.0, math.inf])
    records.write({"toy": records.Record(records.Stamp("0000000"), ["move"] * 3, [row])})
    [recorded_row] = records.read()["toy"].rows
    assert page.row_line(columns, recorded_row) == "| 2e-16 | 0 | inf |"


@needs_git
def test_a_stamp_names_the_earlier_source(tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=processes.ROOT)

    commit = git("log", "-1", "--format=%h", "--", "src").decode().strip()
    zipfile.ZipFile(io.BytesIO(git("archive", "--format=zip", commit, "src"))).extractall(tmp_path)
    assert f"that of commit {commit}." in records.present_stamp(tmp_path / "src").note
    (tmp_path / "src" / "mthol" / "__init__.py").write_text("")
    assert "that of no commit." in records.present_stamp(tmp_path / "src").note


def test_a_folder_without_the_package_is_no_earlier_source(tmp_path):
    with pytest.raises(ValueError, match="holds no package mthol"):
        list(releases.pinned(Settings(quick=True, release=str(tmp_path))))


def test_a_prediction_that_is_no_number_has_moved():
    assert releases.largest_move([1.0, 2.0], [1.0, 2.5]) == 0.5
    assert releases.largest_move([1.0, math.nan], [1.0, 2.0]) == math.inf


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process its own peak")
def test_a_new_process_reports_its_own_memory():
    run = processes.in_new_process(time.sleep, 0)
    assert 0 < run["peak_gb"] < processes.peak_gb() / 2
