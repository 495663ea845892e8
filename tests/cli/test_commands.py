import io
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import simulate

import mthol

SAVED = Path(__file__).parent.parent / "storage/format_1/python3.11"
LABELS = np.array(["007", "NA", "1.0", "=<script>$\\x$"])
FIT = "fit data.csv --task task --target y --out m"


@pytest.fixture
def data(tmp_path):
    X, y = simulate.small()
    X["task"] = LABELS[X.task]
    X.assign(y=y).to_csv(tmp_path / "data.csv", index=False)
    return X, y


def table(out):
    return pd.read_csv(io.StringIO(out), dtype={"task": str}, keep_default_na=False)


def test_fit_and_predict_give_what_python_gives(mthol_command, data):
    X, y = data
    status, out, err = mthol_command(FIT)
    expected = mthol.MultiTaskRegressor("task").fit(X, y)
    assert (status, out) == (0, expected.summary() + "\n")
    assert "80 rows, 4 tasks" in err
    assert mthol_command("summary m")[:2] == (0, out)
    new = X[::20].assign(task=["7", *LABELS[1:]], id=list("abcd"))
    new.iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",", index=False)
    _, out, err = mthol_command("predict m new.csv --level 0.8 --keep id")
    found = table(out)
    assert list(found) == ["ID", "task", "mean", "std", "lower", "upper"]
    assert found.task.tolist() == ["7", "NA", "1.0", "'" + LABELS[3]]
    np.testing.assert_allclose(found[["mean", "std"]].T, expected.predict(new, True))
    np.testing.assert_allclose(found[["lower", "upper"]].T, expected.predict_interval(new, 0.8))
    assert "These tasks are new" in err
    assert "'7' is not '007'" in err


def test_the_report_is_one_page_in_which_labels_are_text(mthol_command, data):
    assert mthol_command(f"{FIT} --report r.html --test data.csv")[0] == 0
    tags, page = [], Path("r.html").read_text()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert not [attributes for _, attributes in tags if {"src", "href"} & set(attributes)]
    assert "=&lt;script&gt;" in page
    assert "the rows of the test file" in page


def test_a_grouping_takes_slopes(mthol_command, data):
    X, y = data
    X.assign(y=y, rater=np.arange(len(y)) % 5).to_csv("data.csv", index=False)
    assert "sd(x0 | rater)" in mthol_command(f"{FIT} --groups rater --slopes Rater x0")[1]
    assert mthol.load("m").group_slopes == {("rater",): ["x0"]}
    assert "--slopes needs a grouping" in mthol_command(f"{FIT} --groups rater --slopes rater")[2]
    assert "which is not in --groups" in mthol_command(f"{FIT} --slopes rater x0")[2]


def test_classes(mthol_command, data):
    X, y = data
    X.assign(y=np.where(y > 0, "up", "down")).to_csv("data.csv", index=False)
    assert "MultiTaskClassifier" in mthol_command(FIT)[1]
    _, out, err = mthol_command("predict m data.csv")
    expected = mthol.MultiTaskClassifier("task").fit(X, y > 0).predict_proba(X)[:, 1]
    np.testing.assert_allclose(table(out)["mean"], expected)
    assert (table(out)["class"] == np.where(expected > 0.5, "up", "down")).all()
    assert "probability of the class 'up'" in err


def test_a_wide_table_by_the_gp(mthol_command):
    x = np.linspace(0, 6, 30)
    wide = pd.DataFrame({"x": x, "a": np.sin(x), "b": np.where(x < 3, 10 - 3 * np.sin(x), np.nan)})
    wide.to_excel("w.xlsx", index=False)
    line = "fit w.xlsx --target a b --model gp --kernel rbf"
    assert mthol_command(f"{line} --out m --report r --hold-out none")[0] == 0
    Path("new").write_text("x\n4.712\n1.571\n")
    found = table(mthol_command("predict m new")[1])
    assert found[["row", "task"]].to_numpy().tolist() == [[2, "a"], [2, "b"], [3, "a"], [3, "b"]]
    np.testing.assert_allclose(found["mean"], [-1, 13, 1, 7], atol=0.3)


def test_nuts_warns_aloud_and_its_models_are_compared(mthol_command, data):
    options = "--inference nuts --degree auto --num-chains 1 --num-warmup 30 --num-samples 40"
    status, out, err = mthol_command(f"{FIT} {options} --keep-rows --report r --hold-out none")
    assert (status, "DID NOT CONVERGE" in out) == (0, True)
    assert "mthol: warning: NUTS may not have converged" in err
    assert "did not converge, so do not trust it" in Path("r").read_text()
    shutil.copy("m", "again")
    assert table(mthol_command("compare m again")[1]).elpd_diff.tolist() == [0, 0]


def test_a_total_is_refused_unless_it_is_meant_and_copies_are_named(mthol_command, data):
    rows = pd.read_csv("data.csv", dtype=str, keep_default_na=False)
    pd.concat([rows, rows, rows[:1].assign(task="Total")]).to_csv("data.csv", index=False)
    line = "compare data.csv --task task --target y --folds 2 --models pooled"
    assert re.search("Row 162 has 'Total'.*--keep-totals", mthol_command(line)[2])
    status, _, err = mthol_command(f"{line} --keep-totals")
    assert (status, err.count("Whole rows repeat")) == (0, 1)
    assert "row 82, a copy of row 2." in err


def test_compare_ranks_models(mthol_command, data):
    line = "compare data.csv --task task --target y --folds 2 --models pooled mtrl linear"
    assert table(mthol_command(line)[1]).model.tolist()[-1] == "pooled"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("fit data.csv --out m", "--target"),
        (FIT.replace("data.csv", "absent.csv"), "There is no file absent.csv"),
        (FIT.replace("data.csv", "."), "Is a directory"),
        (FIT.replace("--task task", "--task tusk"), "Did you mean 'task'"),
        (FIT.replace("out m", "out data.csv"), "would replace data.csv"),
        (FIT.replace("out m", "out no/m"), "There is no folder no"),
        (f"{FIT} --degree two", "give 2, 1,2,3 or auto"),
        (f"{FIT} --model gp --degree 0.5", "MAP cannot use 0.5"),
        (f"{FIT} --solver pcg", "is for the GP"),
        (f"{FIT} --num-samples 50", "needs --inference nuts"),
        (f"{FIT} --drop y", "named twice"),
        (f"{FIT} --target-type classes", "too many for classes"),
        ("predict data.csv data.csv", "not an mthol model"),
        (f"predict {SAVED}/linear.mthol data.csv", "no column 'shop'"),
        (f"predict {SAVED}/gp.mthol data.csv", "kernel 'Bump'"),
        (f"predict {SAVED}/gp-sparse.mthol data.csv", "sparse matrix"),
        (f"summary {SAVED}/mtrl.mthol", "has no summary"),
        ("demo --out missing/a.png", "There is no folder"),
        ("reproduce degrees --only gibbs", "No method is named 'gibbs'"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(line, message, mthol_command, data):
    status, out, err = mthol_command(line)
    assert status > 0
    assert not out
    assert re.fullmatch(f"(80 rows.*\n)?mthol: .*{message}.*\n", err)
    assert not Path("m").exists()


def test_a_fit_that_cannot_be_held_is_refused(mthol_command):
    x = np.arange(100_000)
    pd.DataFrame({"x": x, "y": np.sin(x), "id": [f"p{i}" for i in x]}).to_parquet("big")
    assert "--drop 'id'" in mthol_command("fit big --target y --out m")[2]
    line = "fit big --target y --out m --drop id --model gp --solver cholesky"
    assert re.search("100,000 rows needs about 400 GB.*--solver pcg", mthol_command(line)[2])


def test_help_and_a_bad_file_import_no_jax(tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    for line, unwanted in (("fit --help", "jax|pandas"), (FIT, "jax")):
        command = [sys.executable, "-X", "importtime", "-m", "mthol", *line.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert "--target" in done.stdout or "There is no column" in done.stderr
        assert not re.search(rf"\| +({unwanted})\n", done.stderr)


def test_a_second_run_reuses_compiled_code(tmp_path, data):
    env = os.environ | {
        "XDG_CACHE_HOME": str(tmp_path),
        "HOME": str(tmp_path),
        "JAX_LOG_COMPILES": "1",
    }
    command = [sys.executable, "-m", "mthol", *FIT.split()]
    first, second = (
        subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert first.stdout == second.stdout
    assert ["cache hit for 'jit_descend'" in run.stderr for run in (first, second)] == [False, True]


def test_a_model_with_groupings_predicts_from_a_file(mthol_command):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": np.arange(40) % 4, "rater": rng.choice(["A", "B", "C"], 40)})
    model = mthol.MultiTaskRegressor("site", group_columns=["site:rater"])
    model.fit(X, rng.normal(size=40) + 3 * (X.rater == "A")).save("m")
    X.to_csv("new.csv", index=False)
    status, out, _ = mthol_command("predict m new.csv")
    assert status == 0
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out)).iloc[:, -2], model.predict(X), 1e-5)


def test_saving_says_when_the_file_holds_the_data(mthol_command, data):
    assert "holds" not in mthol_command(FIT)[2]
    assert mthol_command("summary m --report r")[0] == 0
    assert "It holds the training data" in mthol_command(f"{FIT} --keep-rows")[2]
    assert "It holds the training data" in mthol_command(f"{FIT} --model gp")[2]
    assert "holds the inputs of every training row" in mthol_command(f"{FIT} --kernel linear")[2]
