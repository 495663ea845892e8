"""A new file is read as the training file was."""

import io

import numpy as np
import pandas as pd
import pytest

import mthol

ROW = np.arange(72)
SITE, VISIT = ROW // 12, ROW % 12 // 3
NOISE = np.random.default_rng(0).normal(0, 0.1, 72)
FIT = "fit a.csv --task site --target y --out m"


def means(out):
    return pd.read_csv(io.StringIO(out))["mean"].tolist()


@pytest.mark.parametrize(("step", "option"), [(5, ""), (0.25, "--date-order dmy")])
def test_a_saved_model_remembers_the_order_of_its_dates(mthol_command, step, option):
    days = pd.Timestamp("2022-01-11") + pd.to_timedelta(step * VISIT, "D")
    table = pd.DataFrame({"site": SITE, "date": days.strftime("%d/%m/%Y %H:%M")})
    table.assign(y=VISIT + NOISE).to_csv("a.csv", index=False)
    pd.DataFrame({"site": [0], "date": "11/01/2022", "y": 0.0}).to_csv("b.csv", index=False)
    assert mthol_command(f"{FIT} {option}")[0] == 0
    out = mthol_command("predict m b.csv")[1]
    assert "2022-01-11" in out
    assert means(out) == pytest.approx([0], abs=0.2)
    assert mthol.load("m").predict(pd.read_csv("b.csv", dtype=str)) == pytest.approx(0, abs=0.2)
    assert "2022-11-01" in mthol_command("predict m b.csv --date-order mdy")[1]
    assert "2022-02-01" in mthol_command("forecast m a.csv --at 01/02/2022")[1]


@pytest.mark.parametrize("model", ["linear", "gp"])
def test_a_number_that_is_an_input_and_in_a_pair_is_read_from_new_files(mthol_command, model):
    table = pd.DataFrame({"site": SITE, "dose": 0.5 + VISIT, "y": 2 * VISIT + NOISE})
    table.to_csv("a.csv", index=False)
    err = mthol_command(f"{FIT} --groups site:dose --model {model}")[2]
    assert "Both inputs and part of a pair: dose" in err
    new = pd.DataFrame({"site": 0, "dose": [0.5, 2.0, 3.5]})
    new.to_csv("b.csv", sep=";", decimal=",", float_format="%.2f", index=False)
    assert means(mthol_command("predict m b.csv")[1]) == pytest.approx([0, 3, 6], abs=0.3)


def test_a_grouping_that_was_left_out_does_not_stop_a_prediction(mthol_command):
    table = pd.DataFrame({"site": SITE, "farm": "north", "x": VISIT, "y": VISIT + NOISE})
    table.to_csv("a.csv", index=False)
    assert "or remove it from --groups" in mthol_command(f"{FIT} --groups farm")[2]
    assert means(mthol_command("predict m a.csv")[1]) == pytest.approx(VISIT, abs=0.3)
