"""Files that could be misread get a warning or a refusal, and their honest look-alikes neither."""

import io
import re
import warnings
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mthol.tables.files import grids
from mthol.tables.files.frames import Roles, Source, read_new, read_training
from mthol.tables.inputs import Input

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "site": np.repeat(["North", "South", "Hill Top"], 8),
        "dose": RNG.uniform(1, 9, 24).round(2),
        "score": RNG.uniform(100, 900, 24).round(1),
    }
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("meaning") / "data"

    def read(content, categories=(), **options):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_training(
            Source(path, **options), Roles(["score"], "site", None, (), categories)
        )

    return read


def with_cells(cells):
    return ROWS.assign(dose=np.resize(cells.split("|"), 24))


def summary(label, rows=ROWS, how="sum"):
    return pd.DataFrame([{"site": label, **rows[["dose", "score"]].agg(how).round(2)}])


@pytest.mark.parametrize("place", [0, 8, 24])
@pytest.mark.parametrize(
    ("label", "how"),
    [
        *(
            (label, "max")
            for label in ("Total", "TOTAL:", "Total (%)", "All", "All sites", "Итого")
        ),
        *((label, "sum") for label in ("Grand Total", "Total 2024", "Sum of scores", "Gesamt")),
        *((label, "mean") for label in ("Average", "Overall mean", "National average")),
    ],
)
def test_a_summary_row_is_refused_anywhere_unless_it_is_meant(read, label, how, place):
    table = pd.concat([ROWS[:place], summary(label, how=how), ROWS[place:]])
    with pytest.raises(
        ValueError, match=f"Row {place + 2} has '{re.escape(label)}'.*--keep-totals"
    ):
        read(table)
    assert len(read(table, keep_totals=True).y) == 25


@pytest.mark.parametrize("label", ["{} Total", "Total {}", "Subtotal", "Total", "{} avg", "Mean"])
def test_subtotals_are_refused(read, label):
    how = "sum" if "otal" in label else "mean"
    groups = ROWS.groupby("site")
    parts = [part for s, rows in groups for part in (rows, summary(label.format(s), rows, how))]
    with pytest.raises(ValueError, match="Row 10 has .* summary"):
        read(pd.concat(parts))


def test_totals_are_found_in_another_column_and_in_any_language(read):
    parts = [
        part
        for site, rows in ROWS.groupby("site")
        for part in (
            rows.assign(shift=["day", "night"] * 4),
            summary(site, rows).assign(shift="All"),
        )
    ]
    with pytest.raises(ValueError, match="Row 10 has 'All' in column 'shift'"):
        read(pd.concat(parts))
    with pytest.raises(ValueError, match="Row 26 has 'Yhteensä'"):
        read(pd.concat([ROWS, summary("Yhteensä")]))


@pytest.mark.parametrize(
    ("label", "count"),
    [
        ("Total Fitness", 8),
        ("Total Fitness", 1),
        ("All Saints", 1),
        ("Total", 8),
        ("Total North", 8),
    ],
)
def test_a_site_that_sounds_like_a_total_is_data(read, label, count):
    table = ROWS.assign(site=ROWS.site.mask(ROWS.index >= 24 - count, label))
    assert read(table).X.site.tolist() == table.site.tolist()


def test_a_rating_of_average_is_data(read):
    assert len(read(with_cells("Good|Average|Poor")).y) == 24
    assert len(read(with_cells("Good|Poor|" * 6 + "Average")).y) == 24
    assert len(read(with_cells("partial|" * 12 + "total")).y) == 24


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("USD 1200|USD 1,300.50|USD 90", "amounts"),
        ("R$ 5,50|R$ 7,00", "amounts"),
        ("$1.2k|$3M|€40", "amounts"),
        ("1h 30m|2h 15m|45m", "durations"),
        ("2 weeks|3 days|1 year 2 months", "durations"),
        ("PT1H30M|PT45M", "durations"),
        ("Jan-24|Feb-24|Mar-24", "dates"),
        ("January 2024|March 2024", "dates"),
        ("2024-Q1|Q2 2024", "dates"),
        ("01/2024|02/2024", "dates"),
        ("2024-W05|2024-W06", "dates"),
        ("5'11\"|6'2\"", "measurements"),
        ("5 kg|300 g|2 lb", "measurements"),
    ],
)
def test_quantities_as_text_are_categories_aloud(read, cells, kind):
    with pytest.warns(UserWarning, match=f"'dose' looks like {kind}.*plain number"):
        assert set(read(with_cells(cells)).X.dose) == set(cells.split("|"))
    read(with_cells(cells), ["dose"])


def test_many_amounts_are_not_called_an_identifier(read):
    with pytest.raises(ValueError, match="'dose' looks like amounts"):
        read(ROWS.assign(dose=[f"USD {k}" for k in range(24)]))


@pytest.mark.parametrize(
    "cells", ["A1|B2|C3", "Ward 1|Ward 2", "18-24|25-34|35+", "May|June", "1st|2nd|3rd", "Q1|Q2|Q3"]
)
def test_labels_with_digits_are_quiet(read, cells):
    assert set(read(with_cells(cells)).X.dose) == set(cells.split("|"))


@pytest.mark.parametrize("cells", ["0|1|2|3+", "<1|1|2|3|4|>4", "1|2|3|4-6|7 or more", "0|1|2|≥3"])
def test_a_few_numbers_beside_a_range_are_categories_aloud(read, cells):
    with pytest.warns(UserWarning, match="'dose' has .* taken as categories"):
        assert set(read(with_cells(cells)).X.dose.cat.categories) == set(cells.split("|"))


@pytest.mark.parametrize(
    "cells",
    ["K|1|2|3", "1|2|3|4a|4b", "PK|K|1|2|3|4|5|6", "1|2-|2|2+|3", "0|1|2|3|4|X", "1|2|3|4s"],
)
def test_labels_that_many_rows_share_among_few_numbers_are_categories(read, cells):
    table = with_cells(cells)
    with pytest.warns(UserWarning, match="'dose' has .* taken as categories"):
        assert read(table).X.dose.tolist() == table.dose.tolist()
    with pytest.warns(UserWarning, match="'dose' of X has .* taken as categories"):
        assert set(Input.learn(table.dose).levels) == set(cells.split("|"))


@pytest.mark.parametrize(
    "cells",
    [
        "1|2|3|?",
        "5|10|20|5 mg",
        "|".join(["K", "1", "2", "3"] * 5 + ["K", "1", "2", "l"]),
        "|".join(["low"] * 6 + [str(k) for k in range(18)]),
    ],
    ids=["missing", "unit", "slip", "measurements"],
)
def test_other_words_among_numbers_are_still_refused(read, cells):
    with pytest.raises(ValueError, match="which is not a number"):
        read(with_cells(cells))
    with pytest.raises(ValueError, match="is mostly numbers"):
        Input.learn(with_cells(cells).dose)


@given(st.sampled_from(["3+", "1O", "2..5", "3-", "l", "?", "<4"]), st.integers(0, 23))
def test_a_typing_error_among_numbers_is_refused(read, typed, row):
    for numbers in (ROWS.dose, pd.Series(np.arange(24) % 6)):
        with pytest.raises(ValueError, match=f"in row {row + 2}, which is not a number"):
            read(ROWS.assign(dose=numbers.astype(str).mask(ROWS.index == row, typed)))


@pytest.mark.parametrize("delimiter", ["\t", "|", ","])
def test_points_that_may_mark_thousands_are_named(read, delimiter):
    text = "site,x,score\na,950,1\nb,30.300,2\nc,58.923,3\n".replace(",", delimiter)
    with pytest.warns(UserWarning, match="'x' has '30.300' in row 3.*--decimal comma"):
        read(text)
    assert read(text, decimal=",").X.x.tolist() == [950, 30300, 58923]
    assert read(text.replace("950", "0.950")).X.x.tolist() == [0.95, 30.3, 58.923]


def test_three_decimals_among_commas_are_quiet(read):
    assert read("site,x,score\na,1.250,1\nb,30.300,2\nc,0,3\n").X.x.tolist() == [1.25, 30.3, 0]


@pytest.mark.parametrize(("word", "encoding"), [("Москва", "cp1251"), ("Łódź", "cp1250")])
def test_a_guessed_encoding_is_named(read, word, encoding):
    content = f"site,score\n{word},1\n".encode(encoding)
    with pytest.warns(UserWarning, match="read as Windows-1252.*--encoding"):
        read(content)
    assert read(content, encoding=encoding).X.site.tolist() == [word]
    with pytest.raises(ValueError, match="text in utf-8.*--encoding"):
        read(content, encoding="utf-8")
    with pytest.raises(ValueError, match="no text encoding named 'hex'"):
        read(content, encoding="hex")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@given(word=st.text("aÅãéüßñøç", min_size=1, max_size=6))
def test_a_short_western_file_comes_back_exactly(read, encoding, word):
    if encoding == "cp1252":
        warnings.simplefilter("ignore")
    assert read(f"site,score\n{word},1\n".encode(encoding)).X.site.tolist() == [word]


def workbook(table, saved=None):
    """A workbook as a program writes it; ``saved`` stands in for each formula's empty value."""
    table.to_excel(written := io.BytesIO(), index=False, engine="openpyxl")
    with zipfile.ZipFile(written) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        for name in old.namelist():
            value = rb"\g<0>" if saved is None else b"<v>%d</v>" % saved
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", value, old.read(name)))
    return out.getvalue()


@pytest.mark.parametrize("saved", [None, 0])
@pytest.mark.parametrize("name", ROWS)
def test_formulas_without_values_are_named(read, name, saved):
    with pytest.raises(
        ValueError, match=f"'{name}', from row 2, has formulas with no saved values"
    ):
        read(workbook(ROWS.assign(**{name: "=1+1"}), saved))


def test_formulas_that_are_saved_unused_or_a_few_targets_do_not_stop_a_read(read, tmp_path):
    assert set(read(workbook(ROWS.assign(dose="=1+1"), 2)).X.dose) == {2}
    (tmp_path / "new").write_bytes(workbook(ROWS.assign(note="=1+1")))
    assert len(read_new(Source(tmp_path / "new"), {"dose": None}).X) == 24
    with pytest.warns(UserWarning, match="from row 25, has formulas|Left out 1 row") as caught:
        assert len(read(workbook(ROWS.assign(score=[*ROWS.score[:-1], "=1+1"]))).y) == 23
    assert len(caught) == 2


@pytest.mark.parametrize("labels", [["10", "20", "300"], [10, 20, 300], [0.5, 1.5, 2.5]])
def test_a_parquet_categorical_is_categories(read, labels):
    found = read(ROWS.assign(dose=pd.Categorical(labels * 8)).to_parquet(row_group_size=5)).X.dose
    assert (found.dtype, found.tolist()) == ("category", [str(label) for label in labels] * 8)


def test_an_ordered_parquet_categorical_keeps_its_order(read):
    order = pd.CategoricalDtype(["3", "20", "100"], ordered=True)
    table = with_cells("100|3|20").astype({"dose": order})
    assert read(table.to_parquet(row_group_size=5)).X.dose.dtype == order
    frame = pl.DataFrame(
        table.to_dict("list"), schema_overrides={"dose": pl.Enum(order.categories)}
    )
    frame.write_parquet(file := io.BytesIO())
    assert read(file.getvalue()).X.dose.dtype == order


@pytest.mark.parametrize("levels", [[3, 2, 1], [2.5, 0.5, 1.5]])
def test_an_order_that_parquet_loses_is_asked_for(levels, tmp_path):
    grades = pd.Categorical(sorted(levels) * 8, levels, ordered=True)
    spelled = [str(level) for level in levels]

    def classes(target, order):
        ROWS.assign(score=target).to_parquet(tmp_path / "a")
        return read_training(Source(tmp_path / "a"), Roles(["score"], "site", order=order)).classes

    with pytest.raises(ValueError, match="'score' is an ordered categorical.*after --ordered"):
        classes(grades, [])
    assert classes(grades, spelled) == spelled
    assert classes(grades.rename_categories(str), []) == spelled
    assert classes(grades.as_unordered(), []) == sorted(spelled)


def test_parquet_s_intervals_are_spelled_as_in_pandas(read):
    bands = pd.arrays.IntervalArray.from_breaks([0, 3, 6])[np.arange(24) % 2]
    assert set(read(ROWS.assign(dose=bands).to_parquet()).X.dose) == {"(0, 3]", "(3, 6]"}


def test_a_named_parquet_index_is_a_column(read):
    found = read(ROWS.set_axis(pd.RangeIndex(1990, 2038, 2, name="year")).to_parquet())
    assert found.X.year.tolist() == list(range(1990, 2038, 2))
    assert list(read(ROWS.set_index("site").to_parquet()).X) == ["site", "dose"]


LONG = "x" * 1000


@pytest.mark.parametrize(
    ("cell", "kind", "options"),
    [
        (LONG, pa.string(), {}),
        (LONG, pa.dictionary(pa.int32(), pa.string()), {}),
        (
            LONG,
            pa.string(),
            {"use_dictionary": False, "column_encoding": {"a": "DELTA_BYTE_ARRAY"}},
        ),
        (LONG.encode(), pa.binary(1000), {}),
        ([LONG], pa.list_(pa.string()), {}),
        ({"b": LONG, "c": 1}, None, {}),
        ([0] * 125, pa.list_(pa.int64()), {}),
    ],
    ids=["text", "categories", "prefixes", "fixed", "list", "struct", "runs"],
)
def test_parquet_is_sized_before_it_is_unpacked(read, cell, kind, options, monkeypatch):
    table = pa.table({"site": ["s"] * 200, "score": range(200), "a": pa.array([cell] * 200, kind)})
    pq.write_table(table, file := io.BytesIO(), row_group_size=100, **options)
    monkeypatch.setattr(grids, "MOST_BYTES", 250_000)
    assert len(read(file.getvalue()).y) == 200
    monkeypatch.setattr(grids, "MOST_BYTES", 150_000)
    monkeypatch.delattr(pq.ParquetFile, "read")
    with pytest.raises(ValueError, match="more than the limit"):
        read(file.getvalue())
