"""From a spreadsheet with dates and gaps to a report and a forecast."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import mthol
from mthol.cli import advice, arguments
from mthol.tables.files.frames import Training

FIT = "fit visits.xlsx --task id --target weight --out m"
START = pd.Timestamp("2024-01-01")


@pytest.fixture
def visits(tmp_path):
    """Patient k gains k / 10 a day, and 2 for each unit of dose. The shoe size does nothing."""
    rng, k, day = np.random.default_rng(0), np.arange(80) % 4, np.arange(80) // 4 * 7
    table = pd.DataFrame({"id": [f"<p{i}>" for i in k], "date": START + pd.to_timedelta(day, "D")})
    table["dose"], table["shoe"] = rng.normal(size=(2, 80))
    table["weight"] = 50 + k * day / 10 + 2 * table.dose + 0.3 * rng.normal(size=80)
    table.loc[::9, "dose"] = np.nan
    table.to_excel(tmp_path / "visits.xlsx", index=False)
    return table


def test_the_whole_job(mthol_command, visits):
    status, _, err = mthol_command(f"{FIT} --time date --model linear --report r.html")
    assert (status, err.count("warning"), "9 of 'dose'" in err) == (0, 1, True)
    page = Path("r.html").read_text("utf-8")
    assert "<p3>" not in page
    words = " ".join(BeautifulSoup(page, "html.parser").get_text().split())
    for line in (
        "predicts weight from date, dose and shoe",
        "9 of 'dose'",
        "How well does it forecast",
        r"error in weight is 0\.[3-9].*only in their level \([5-9]\.",
        r"1 more of dose \(.{,30}\) goes with a change of \+(1\.9|2\.0)",
        "No clear effect: .*shoe",
        "above the middle one: <p3>",
        "forecast after 2024-05-13",
    ):
        assert re.search(line, words), line

    status, out, err = mthol_command("forecast m visits.xlsx --at 2024-07-19 2025-02-04")
    found = pd.read_csv(io.StringIO(out))
    assert list(found) == ["id", "date", "mean", "std", "lower", "upper"]
    assert found.date.tolist() == ["2024-07-19", "2025-02-04"] * 4
    truth = 50 + np.outer(range(4), [200, 400]).ravel() / 10
    assert pd.Series(truth).between(found.lower, found.upper).all()
    # The dose is unknown by then, and it is worth about 2.
    assert found["std"].between(1.5, 3).all()
    assert "widens the intervals: dose, shoe" in err

    found = pd.read_csv(io.StringIO(mthol_command("predict m visits.xlsx")[1]))
    assert (found.date[4], found["mean"].count()) == ("2024-01-08", 80)
    assert "--date-order" in mthol_command("forecast m visits.xlsx --at 01/02/2025")[2]
    assert (
        "2025-02-01" in mthol_command("forecast m visits.xlsx --at 01/02/2025 --date-order dmy")[1]
    )


def test_options_reach_the_estimator_and_the_comparison(mthol_command, visits):
    visits.assign(nurse=np.arange(80) % 3).dropna().to_excel("visits.xlsx", index=False)
    assert "use --time 'date'" in mthol_command(f"{FIT} --groups id:nurse --shared DOSE")[2]
    model = mthol.load("m")
    assert (model.group_columns, model.shared_columns) == ([("id", "nurse")], ["dose"])
    line = "compare visits.xlsx --task id --target weight --groups nurse --models separate pooled"
    errors = {}
    for options in ("--time date", "--hold-out tasks"):
        out = mthol_command(f"{line} {options}")[1]
        errors[options] = pd.read_csv(io.StringIO(out), index_col=0).rmse["separate"]
    assert errors["--time date"] < 1 < 5 < errors["--hold-out tasks"]


def test_a_check_that_cannot_be_made_loses_no_report(mthol_command, visits):
    line = "fit visits.xlsx --target weight --inputs shoe --out m --report r --hold-out tasks"
    assert mthol_command(line)[0] == 0
    assert "could not be made. --hold-out tasks needs a --task" in Path("r").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hold-out rows", "Add --report"),
        ("--report r --hold-out later", "Name its column with --time"),
        ("--time id", "--time must be an input"),
        ("--model gp --shared dose", "is for the linear model"),
        ("--seasons 7", "--seasons is for the GP"),
        ("--groups id:ward", "no column 'ward'"),
    ],
)
def test_a_mistake_gets_one_line(options, message, mthol_command, visits):
    status, _, err = mthol_command(f"{FIT} {options}")
    assert (status, err.count("\n"), message in err) == (1, 1, True)


@pytest.mark.parametrize(
    ("draw", "suggestion"),
    [
        (lambda rng: rng.poisson(6, 200), "--likelihood negative_binomial"),
        (lambda rng: rng.integers(1, 6, 200), "--ordered"),
        (lambda rng: rng.lognormal(0, 1.5, 200), "--likelihood lognormal"),
        (lambda rng: rng.gamma(0.5, 1, 200), "--likelihood gamma"),
        (lambda rng: rng.beta(1, 6, 200), "--likelihood beta"),
        (lambda rng: rng.normal(170, 9, 200).round(), None),
        (lambda rng: rng.normal(100, 1, 200) * (1 + 999 * (np.arange(200) < 20)), None),
    ],
)
def test_a_better_option_is_suggested_only_where_there_is_one(draw, suggestion):
    X, y = pd.DataFrame({"task": np.arange(200) // 20}), pd.Series(draw(np.random.default_rng(0)))
    line = advice.on_target(Training(X, y, "task", [], None, [], None, [], {}))
    assert line is None if suggestion is None else suggestion in line


@pytest.mark.parametrize("command", ["fit", "predict", "forecast", "compare", "summary", "demo"])
def test_the_examples_in_the_help_are_valid(command, mthol_command):
    text = mthol_command(f"{command} --help")[1].partition("for example:\n")[2]
    lines = text.replace("\\\n", "").splitlines()
    assert {arguments.parser().parse_args(shlex.split(x)[1:]).command for x in lines} == {command}
