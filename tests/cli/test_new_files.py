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
