import gzip
import re
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mthol.tables.files import grids, table
from mthol.tables.files.frames import Roles, Source, read_new, read_training
from mthol.tables.files.values import Values

EXPECTED = pd.DataFrame(
    {
        "site": ["007", "NA", "1.0", "Zürich", "7"],
        "dose mg": [1.5, -0.25, 1234.5, 3.0, 1e-5],
        "diet": ["low", "high", "low", "café", "high"],
        "score": [10.0, 12.5, 9.125, 11.0, 8.0],
    }
)
CLEAN = EXPECTED.to_csv(index=False, lineterminator="\n")
SEMICOLONS = EXPECTED.to_csv(index=False, sep=";", decimal=",")
HEADER, BODY = CLEAN.split("\n", 1)


def read(tmp_path, content, roles=None, **options):
    path = tmp_path / "data"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_training(Source(path, **options), roles or Roles(["score"], "site"))


def assert_clean(found):
    assert found.X.assign(score=found.y).to_numpy().tolist() == EXPECTED.to_numpy().tolist()
    assert not found.classes


VARIANTS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1234,5", "1.234,5"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "spaced thousands": SEMICOLONS.replace("1234,5", "1\u202f234,5").replace("-0", "−0"),
    "tabs": CLEAN.replace(",", "\t"),
    "gzip": gzip.compress(CLEAN.encode()),
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": SEMICOLONS.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "titles": f"Trial 4: score, by site\nsite,,,\n\n{CLEAN}",
    "title on two lines": f'"Trial 4\nJune, 2020"\n{CLEAN}',
    "sep line": f"sep=;\n{SEMICOLONS}",
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "header": f" SITE ,Dose  MG,Diet,Score \n{BODY}",
    "padding": CLEAN.replace(",", " , "),
    "quotes": EXPECTED.to_csv(index=False, quoting=1),
    "accents apart": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.filterwarnings("ignore:The file is not UTF-8")
@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(name, tmp_path):
    assert_clean(read(tmp_path, VARIANTS[name]))


def test_parquet(tmp_path):
    EXPECTED.astype({"diet": "category"}).to_parquet(tmp_path / "a")
    assert_clean(read(tmp_path, (tmp_path / "a").read_bytes()))


def test_a_workbook_with_notes_a_title_and_formatted_labels(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the trial"])
    sheet = book.create_sheet("rows")
    for row in [["Trial 4"], [], list(EXPECTED), *EXPECTED.to_numpy().tolist()]:
        sheet.append(row)
    for cell, value, style in (
        ("A4", 7, "000"),
        ("A6", 1, "0.0"),
        ("A8", 7, "General"),
        ("D6", 9.125, "0.0"),
    ):
        sheet[cell], sheet[cell].number_format = value, style
    book.save(tmp_path / "a")
    assert_clean(read(tmp_path, (tmp_path / "a").read_bytes()))
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a")
    with pytest.raises(ValueError, match="both fit. Choose a --sheet"):
        read(tmp_path, (tmp_path / "a").read_bytes())
    assert_clean(read(tmp_path, (tmp_path / "a").read_bytes(), sheet="rows"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3.0", "three"), "'dose mg' has 'three' in row 5, which is not a number"),
        (CLEAN.replace("3.0", "1e999"), "in row 5, which is infinite"),
        (CLEAN.replace("3.0", "3%"), "holds percentages, but has '1.5' in row 2"),
        (CLEAN.replace("3.0", '"3,5"'), "but '3,5' in row 5. Use one decimal mark"),
        (CLEAN.replace("3.0", "3,5"), "Row 5 has 5 cells, but the header in row 1 has 4"),
        (CLEAN.replace("3.0,", ""), "Row 5 has 3 cells"),
        (CLEAN.replace("NA", '"NA'), "Row 3 cannot be read"),
        (CLEAN.replace("11.0", "absent"), "'score' has 'absent' in row 5"),
        (CLEAN.replace("NA", ""), "'site' has an empty cell in row 3"),
        (CLEAN.replace("score", "scores"), "no column 'score'. Did you mean 'scores'"),
        (CLEAN.replace("diet", "dose mg"), "Two columns are named 'dose mg'"),
        (CLEAN + "Total,1238.75,-,50.625\n", "Row 7 has 'Total' in column 'site'"),
        ("site;x;score\na;1,234;1\nb;2,500;2\nc;1;3\n", "'x' has '1,234' in row 2 .* --decimal"),
        ("site,x,score\na,5 kg,1\nb,6 kg,2\nc,7.5 kg,3\n", "'x' has numbers with a unit"),
        ("site,x,score\n" + "".join(f"a,id-{i},{i}\n" for i in range(30)), "like an identifier"),
        ("site,x,score\na,1,yes\nb,2,no\nc,3,yes\nc,3,no\nd,4,Yes\n", "has 'Yes' in row 6"),
        (CLEAN.replace("café", "ca\0fé"), "Row 5 has a NUL"),
        ('score,site\n1,"a\n2,b\n3,c\n', "Row 2 cannot be read"),
        ("", "It is empty"),
        (HEADER, "no rows under it"),
        (gzip.compress(CLEAN.encode())[:-9], "gzip data are damaged"),
        (b"PK\x03\x04 and no more", "not a readable xlsx"),
        (b"PAR1 and no more", "not a readable Parquet"),
        (b"\xd0\xcf\x11\xe0", "old xls"),
        (CLEAN.encode("utf-16-le"), "name its --encoding"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(content, message, tmp_path):
    with pytest.raises(ValueError, match=f"^{re.escape(str(tmp_path))}.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize("cell", ["", "NA", "#N/A"])
def test_a_missing_input_keeps_its_row(cell, tmp_path):
    found = read(tmp_path, CLEAN.replace("3.0", cell).replace("café", ""))
    assert found.X.isna().to_numpy().nonzero()[0].tolist() == [3, 3]


def test_the_remedies_work(tmp_path):
    text = "site;x;score\na;1,234;1\nb;2,500;2\nc;1;3\n"
    assert read(tmp_path, text, decimal=",").X.x.tolist() == [1.234, 2.5, 1]
    assert read(tmp_path, text, decimal=".").X.x.tolist() == [1234, 2500, 1]
    assert_clean(read(tmp_path, CLEAN.encode("utf-16-le"), encoding="utf-16-le"))
    found = read(
        tmp_path,
        CLEAN.replace("3.0", "three"),
        Roles(["score"], "site", None, ["diet"], ["dose mg"]),
    )
    assert found.X["dose mg"].tolist() == ["1.5", "-0.25", "1234.5", "three", "1e-05"]
    assert "diet" not in found.X


def test_money_percentages_and_truth_are_numbers(tmp_path):
    text = 'site,a,b,c,score\nx,"$1,200.50",5%,TRUE,1\ny,($3),12.5 %,false,2\nz,$0,0%,True,3\n'
    expected = [[1200.5, 0.05, 1], [-3, 0.125, 0], [0, 0, 1]]
    np.testing.assert_allclose(read(tmp_path, text).X[["a", "b", "c"]], expected)


def test_rows_with_an_empty_target_are_counted_aloud(tmp_path):
    with pytest.warns(UserWarning, match="Left out 3 rows with an empty target: row 7, 8, 9"):
        assert_clean(read(tmp_path, CLEAN + "a,oops,low,\nb,1,low,NA\nSource: the trial\n"))


def test_a_wide_table_keeps_its_gaps_and_two_values_are_classes(tmp_path):
    found = read(tmp_path, "x,a,b\n1,1,\n2,0,1.0\n3,NA,0\n", Roles(["a", "b"]))
    assert found.classes
    assert found.y.fillna("gap").to_numpy().tolist() == [["1", "gap"], ["0", "1"], ["gap", "0"]]


def test_new_rows_are_matched_by_name_and_take_the_models_own_labels(tmp_path):
    (tmp_path / "new").write_text("Dose_MG;note;SITE\n1,5;x;7\n2;y;007\n")
    found = read_new(
        Source(tmp_path / "new"), {"site": np.array([7, 8]), "dose mg": None}, ["note"]
    )
    assert found.X.to_numpy().tolist() == [[7, 1.5], ["007", 2.0]]
    assert found.kept.note.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("module", "limit"), [(grids, "MOST_BYTES"), (table, "MOST_CELLS"), (table, "MOST_COLUMNS")]
)
def test_a_file_past_a_limit_is_refused(module, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(module, limit, 500 if module is grids else 3)
    with pytest.raises(ValueError, match="limit.*Keep only the rows and columns needed"):
        read(tmp_path, gzip.compress((CLEAN + BODY * 50).encode()))


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,")
)
def test_every_float_comes_back_exactly(numbers, mark):
    cells = pd.DataFrame(
        {"x": [repr(x).replace(".", mark) for x in [0.5, *numbers]]}, dtype=table.TEXT
    )
    assert Values(table.FileTable(cells, ";"), None).numbers("x").tolist()[1:] == numbers


@given(st.text('ab1.,;"\n\r\t %-', max_size=40))
def test_any_text_gives_rows_or_a_value_error(tmp_path_factory, text):
    with warnings.catch_warnings(action="ignore"):
        try:
            outcome = len(read(tmp_path_factory.mktemp("x"), f"site,x,score\n{text}").y)
        except ValueError as error:
            outcome = str(error).endswith(".")
    assert outcome


def test_labels_that_differ_only_in_case_are_kept_apart_aloud(tmp_path):
    with pytest.warns(UserWarning, match="'diet' has both 'low' and 'Low' in row 5"):
        assert read(tmp_path, CLEAN.replace("café", "Low")).X.diet.nunique() == 3


def test_a_workbook_of_text_with_decimal_commas_leaves_1_200_in_doubt(tmp_path):
    cells = {"site": "a", "x": ["1.200", "3", "4"], "score": ["1,5", "2", "3"]}
    pd.DataFrame(cells).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(ValueError, match="'x' has '1.200' in row 2"):
        read(tmp_path, (tmp_path / "a.xlsx").read_bytes())
