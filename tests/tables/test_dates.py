import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mthol.storage.format_3.common import INPUT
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
    st.lists(st.datetimes(DAYS[0].replace(1990), DAYS[0].replace(2039)), min_size=2, max_size=4),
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


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day first or the month first.*dayfirst=True"),
        (["01.02.2024 10:30", "03.04.2024 11:00"], "day first or the month first"),
        (["13/02/24", "14/02/24"], "day first or the year first"),
        (["13/02/2024", "02/14/2024", "15/02/2024"], "'02/14/2024' in row 1, which is no date"),
    ],
)
def test_unclear_text_is_refused_in_python_too(cells, message):
    with pytest.raises(ValueError, match=f"{message}.*astype"):
        Input.learn(pd.Series(cells))
    assert Input.learn(pd.Series(cells, dtype="category")).levels.tolist() == sorted(cells)


def days_from(start, dates):
    return [(date - start).days for date in dates]


@pytest.mark.filterwarnings("ignore:Years of two digits")
@given(st.integers(1969, 2068), st.integers(1, 90), st.sampled_from(["%m/%d/%y", "%d-%b-%y"]))
@example(1999, 59, "%m/%d/%y")
@example(2005, 70, "%d-%b-%y")
def test_a_run_of_short_years_stays_a_run(read, last, span, form):
    born = [datetime.datetime(year, 3, 25) for year in range(last - span, last + 1)]
    cells = pd.Series([day.strftime(form) for day in born])
    assert read(cells).tolist() == born
    column = Input.learn(cells)
    assert column.values(cells).tolist() == days_from(born[0], born)
    assert column.values(cells[:1]).tolist() == [0]


@pytest.mark.filterwarnings("ignore:Years of two digits")
def test_short_years_lie_beside_those_in_full(read):
    assert read(["25/03/1931", "25/03/35", "25/03/52"]).dt.year.tolist() == [1931, 1935, 1952]
    born = [datetime.datetime(year, 3, 25) for year in (1930, 1950, 1955)]
    later = Input.learn(pd.Series(born[:2])).values(pd.Series(["25 Mar 55"]))
    assert later.tolist() == days_from(born[0], born[2:])


@pytest.mark.filterwarnings("ignore:Years of two digits")
@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m-%d-%y"])
def test_the_order_of_the_training_dates_is_remembered(form):
    column = Input.learn(pd.Series(DAYS).dt.strftime(form))
    column = INPUT.read(INPUT.write(column))
    unclear = datetime.datetime(2024, 1, 11)
    assert column.values(pd.Series([unclear.strftime(form)])).tolist() == [11]
    assert column.values(pd.Series(["2024-01-11"])).tolist() == [11]


@pytest.mark.parametrize(
    "cells",
    [["2024-01-31", "2024-02-01"], ["31 Jan 2024", "1 Feb 2024"], ["01/01/2023", "01/01/2024"]],
)
def test_an_order_that_training_did_not_show_is_not_guessed(cells):
    with pytest.raises(ValueError, match="day first or the month first"):
        Input.learn(pd.Series(cells)).values(pd.Series(["11/01/2024"]))


def test_new_dates_that_fit_only_another_order_are_read_aloud():
    column = Input.learn(pd.Series(DAYS).dt.strftime("%d/%m/%Y"))
    with pytest.warns(UserWarning, match="day first in training.*read with the month first"):
        assert column.values(pd.Series(["01/13/2024", "01/11/2024"])).tolist() == [13, 11]


FAR = [datetime.date(1, 1, 2), datetime.date(1700, 3, 1), datetime.date(9999, 12, 31)]
FAR_FORMS = {
    "dates": lambda days: pd.Series(days),
    "text": lambda days: pd.Series([day.isoformat() for day in days]),
    "zoned text": lambda days: pd.Series([f"{day.isoformat()}T00:00Z" for day in days]),
    "seconds": lambda days: pd.Series(np.array(days, "datetime64[s]")),
    "periods": lambda days: pd.Series([pd.Period(day, "D") for day in days]),
    "arrow": lambda days: pd.Series(days, dtype="date32[pyarrow]"),
    "durations": lambda days: pd.Series([day - days[0] for day in days], dtype=object),
    "text durations": lambda days: pd.Series([f"{(day - days[0]).days} days" for day in days]),
}


@pytest.mark.parametrize("form", FAR_FORMS)
@given(days=st.lists(st.dates(FAR[0]), min_size=2, max_size=4).map(sorted))
@example(days=FAR)
def test_dates_may_be_any_number_of_years_apart(form, days):
    cells = FAR_FORMS[form](days)
    column = Input.learn(cells)
    assert column.values(cells).tolist() == days_from(days[0], days)
    again = pd.Series(column.clock.times(column.values(cells)))
    assert column.values(again).tolist() == days_from(days[0], days)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_nanosecond_stamps_may_be_over_292_years_apart(zone):
    days = [datetime.date(1700, 1, 1), datetime.date(2250, 6, 1)]
    cells = pd.Series(np.array(days, "datetime64[ns]")).dt.tz_localize(zone)
    assert Input.learn(cells).values(cells).tolist() == days_from(days[0], days)
    close = cells[:1] + pd.Timedelta(500, "ns")
    assert Input.learn(cells).values(close) * 86400e9 == pytest.approx([500])


@pytest.mark.parametrize("int96", [False, True])
def test_parquet_s_far_dates_are_kept(int96, tmp_path):
    stamps = [datetime.datetime(1500, 1, 1), DAYS[0], datetime.datetime(9999, 12, 31)]
    table = pa.table({"when": stamps, "y": [1.5, 2, 4]})
    pq.write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=int96)
    assert read_training(Source(tmp_path / "a"), Roles(["y"])).X.when.tolist() == stamps


@pytest.mark.parametrize("frequency", ["M", "Q", "Q-MAR", "Y", "W", "D", "h"])
def test_parquet_s_periods_are_their_first_moments(frequency, tmp_path):
    periods = pd.Series(pd.period_range("2020-01-01", periods=5, freq=frequency))
    table = pd.DataFrame({"when": periods.mask(periods.index == 1), "y": [1.5, 2, 4, None, 7]})
    table.assign(task=periods).to_parquet(tmp_path / "a")
    with pytest.warns(UserWarning, match="Left out 1 row"):
        X = read_training(Source(tmp_path / "a"), Roles(["y"], "task")).X
    assert X.when.tolist() == table.when.dt.start_time.drop(3).tolist()
    assert X.task.tolist() == [str(period) for period in periods.drop(3)]
