import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mthol.tables.files.frames import Roles, Source, read_training
from mthol.tables.inputs import Input

DAYS = [
    datetime.datetime(2023, 12, 31),
    datetime.datetime(2024, 2, 1),
    datetime.datetime(2024, 3, 13),
]
DAY_FORMS = [
    "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d %b %Y", "%d-%b-%Y",
    "%B %d, %Y", "%a, %d %b %Y", "%A %d %B %Y", "%d%b%Y", "%Y年%m月%d日", "%Y-%m-%dT00:00:00",
]  # fmt: skip
TIME_FORMS = ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("dates") / "data.csv"

    def run(cells, order=None):
        pd.DataFrame({"when": cells, "y": 1.5 * np.arange(len(cells))}).to_csv(path, index=False)
        return read_training(Source(path, date_order=order), Roles(["y"], classes=False)).X.when

    return run


@pytest.mark.parametrize("form", DAY_FORMS)
def test_usual_spellings_are_read(form, read):
    assert read([day.strftime(form) for day in DAYS]).tolist() == DAYS


@pytest.mark.filterwarnings("ignore:Years of two digits")
@given(
    st.lists(st.datetimes(DAYS[0].replace(1970), DAYS[0].replace(2060)), min_size=2, max_size=4),
    st.sampled_from([*DAY_FORMS, *TIME_FORMS, "%d/%m/%y", "%m/%d/%y", "%y-%m-%d"]),
)
def test_a_spelling_is_read_rightly_or_refused_with_its_option(read, moments, form):
    cells = [moment.strftime(form) for moment in moments]
    expected = [datetime.datetime.strptime(cell, form) for cell in cells]
    order = "".join(sorted("dmy", key=lambda letter: form.lower().find(f"%{letter}")))
    try:
        found = read(cells)
    except ValueError as error:
        found = read(cells, order) if "--date-order" in str(error) else error
    assert found.tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' in row 2.* day first or .*--date-order"),
        (["13/02/2024", "02/14/2024", "15/02/2024"], "'02/14/2024' in row 3, which is no date"),
        (["2024-02-30", "2024-02-01"], "'2024-02-30' in row 2, which is no date"),
        (["2024-02-01", "2024-02-02", "soon"], "'soon' in row 4"),
        (["2024-02-01 10:00Z", "2024-02-01 11:00"], "with a time zone, but .* without"),
        (["2024-02-01 10:00 EST", "2024-02-02 10:00 EST"], "in place of a zone's name"),
        (["3 mars 2024", "4 avril 2024"], "another language"),
    ],
)
def test_what_could_be_misread_is_refused(cells, message, read):
    with pytest.raises(ValueError, match=message):
        read(cells)


def test_offsets_durations_and_gaps(read):
    apart = read(["2024-03-31T01:30+01:00", "2024-03-31T03:30+02:00"]).diff().iloc[1]
    assert apart == pd.Timedelta(hours=1)
    assert read(["1:30:00", "26:00:30"]).dt.total_seconds().tolist() == [5400, 93630]
    assert read(["2024-01-31", "", "NA"]).isna().tolist() == [False, True, True]
    with pytest.warns(UserWarning, match="looks like dates, such as 20240131"):
        read(["20240131", "20240201"])


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_a_file_s_own_dates_are_dates(suffix, tmp_path):
    table, path = pd.DataFrame({"when": DAYS, "y": [1.5, 2, 4]}), tmp_path / f"a.{suffix}"
    (table.to_excel if suffix == "xlsx" else table.to_parquet)(path, index=False)
    assert read_training(Source(path), Roles(["y"])).X.when.tolist() == DAYS


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(DAYS),
        pd.Series(DAYS).dt.date,
        pd.Series(DAYS).dt.to_period("D"),
        pd.Series(DAYS).dt.tz_localize("Asia/Tokyo"),
        pd.Series(DAYS).dt.strftime("%d %b %Y"),
        pd.Series(DAYS) - DAYS[0],
    ],
    ids=lambda column: str(column.dtype),
)
def test_any_type_of_time_becomes_days_on_the_training_scale(column):
    assert Input.learn(column).values(column[::-1][:2]).tolist() == [73, 32]


def test_a_zone_never_shifts_rows_in_silence():
    tokyo = pd.Series(DAYS).dt.tz_localize("Asia/Tokyo")
    column = Input.learn(tokyo)
    assert column.values(tokyo.dt.tz_convert("America/Lima")).tolist() == [0, 32, 73]
    assert column.clock.times(np.array([32.0]))[0] == tokyo[1]
    with pytest.raises(ValueError, match="had a time zone in training"):
        column.values(pd.Series(DAYS))
    with pytest.warns(UserWarning, match="dayfirst=True.*taken as categories"):
        assert len(Input.learn(pd.Series(["01/02/2024", "03/04/2024"])).levels) == 2
