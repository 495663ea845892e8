import io
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import simulate

import mthol
from mthol.cli.wording import with_flags
from mthol.likelihoods import Likelihood
from mthol.tables.files.frames import Roles, Source, read_new, read_training

FIT = "fit data.csv --task task --target y --out m"
COMPARE = "compare data.csv --task task --target y --folds 2"
GRADES = np.array(["low", "=mid", "007"])


@pytest.fixture
def data(tmp_path):
    """Overdispersed counts in ``y``, their exposure, and three grades."""
    (X, f), rng = simulate.small(), np.random.default_rng(0)
    X = X.assign(task=X.task.astype(str), days=rng.integers(20, 40, len(X)))
    X["y"] = rng.poisson(X.days * rng.gamma(1, 1, len(X)))
    X["grade"] = GRADES[pd.qcut(f + rng.normal(size=len(X)), 3, labels=False)]
    X.drop(columns="grade").to_csv(tmp_path / "data.csv", index=False)
    X.drop(columns=["y", "days"]).to_csv(tmp_path / "grades.csv", index=False)
    return X.drop(columns=["y", "grade"]), X.y, X.grade


@pytest.fixture
def read(tmp_path):
    def run(labels, **roles):
        pd.DataFrame({"x": range(len(labels)), "y": labels}).to_parquet(tmp_path / "data")
        return read_training(Source(tmp_path / "data"), Roles(["y"], **roles))

    return run


def table(out):
    return pd.read_csv(io.StringIO(out), dtype={"class": str})


@pytest.mark.parametrize(
    "labels",
    [
        ["cat", "rat", "dog"],
        ["likely", "unlikely", "unsure"],
        ["class1", "class2", "class3"],
        ["grade I", "grade II", "grade III"],
        ["A+", "A", "A-"],
    ],
)
def test_three_text_labels_are_classes(labels, read):
    assert read(labels * 4).classes == sorted(labels)


@pytest.mark.parametrize(
    ("slips", "beside"),
    [
        (["Yes"] * 30, "'yes'"),
        (["yse"] * 4, "'yes'"),
        (["maybe"], "'yes' and 'no'"),
        (["?"] * 9, "'yes' and 'no'"),
        (["unsure"] * 9 + ["unsur"] * 8, "'unsure'"),
    ],
)
def test_a_probable_slip_is_refused_unless_the_user_insists(slips, beside, read):
    labels = ["yes"] * 40 + ["no"] * 35 + slips
    place = f"{re.escape(repr(slips[-1]))} in row {labels.index(slips[-1]) + 1}"
    with pytest.raises(ValueError, match=f"{place}.*beside {beside}.*--target-type classes"):
        read(labels)
    assert read(labels, classes=True).y.tolist() == labels


def test_numbers_are_classes_only_when_asked(read):
    assert not read([1, 2, 10] * 2).classes
    assert set(read([1, 2, 10] * 2, classes=True).classes) == {"1", "2", "10"}


@pytest.mark.parametrize(
    ("labels", "order", "expected"),
    [
        ([10, 2, -1], [], ["-1", "2", "10"]),
        (pd.Categorical(["b", "a", "b"], ["c", "b", "a"], ordered=True), [], ["c", "b", "a"]),
        (["NA", "low", "top"], ["NA", "low", "mid", "top"], ["NA", "low", "mid", "top"]),
        ([1.0, 2.0, 0.0], ["0", "1.0", "02", "3+"], ["0", "1.0", "02", "3+"]),
    ],
)
def test_the_order_is_the_numbers_the_files_or_the_users(labels, order, expected, read):
    y = read(labels, order=order).y
    assert (y.cat.ordered, y.cat.categories.tolist(), y.count()) == (True, expected, 3)


def test_a_test_file_may_lack_a_class_but_not_add_one(tmp_path):
    (path := tmp_path / "new").write_text("x,y\n1,01\n2,01\n")
    found = read_new(Source(path), {"x": None}, (), ["y"], ["01", "b", "c"])
    assert found.y.y.tolist() == ["01", "01"]
    with pytest.raises(ValueError, match=r"in row 2 .*not among the classes 'a', 'b'"):
        read_new(Source(path), {"x": None}, (), ["y"], ["a", "b"])


def test_counts_with_an_exposure(mthol_command, data):
    X, y, _ = data
    first = X.columns.drop(["task", "days"])[0]
    status, out, err = mthol_command(
        f"{FIT} --likelihood poisson --exposure DAYS --inputs {first} --report r --test data.csv"
    )
    assert status == 0
    assert f"exposure in 'days'. Inputs: {first}.\n" in err
    for text in (out, err, Path("r").read_text()):
        assert "Use --likelihood negative_binomial." in text
    X = X[["task", first, "days"]]
    expected = mthol.MultiTaskRegressor("task", likelihood="poisson", exposure_column="days")
    with pytest.warns(UserWarning, match="overdispersed"):
        expected.fit(X, y)
    (X := X.assign(days=2 * X.days)).to_csv("new.csv", index=False)
    found = table(mthol_command("predict m new.csv --level 0.8")[1])
    np.testing.assert_allclose(found["mean"], expected.predict(X), 1e-6)
    np.testing.assert_array_equal(found[["lower", "upper"]].T, expected.predict_interval(X, 0.8))
    X.drop(columns="days").to_csv("new.csv", index=False)
    assert "needs each row's exposure" in mthol_command("predict m new.csv")[2]


def test_ordered_classes(mthol_command, data):
    X, _, grade = data
    line = "fit grades.csv --task task --target grade --out m --ordered low =mid 007 --report r"
    assert "3 ordered classes (from the lowest: low, =mid, 007)" in mthol_command(line)[2]
    X, y = X.drop(columns="days"), pd.Categorical(grade, GRADES, ordered=True)
    expected = mthol.MultiTaskClassifier("task", ordered=True).fit(X, y)
    found = table(mthol_command("predict m grades.csv --level 0.8")[1])
    names = [f"{what}_{label}" for what in ("probability", "lower", "upper") for label in GRADES]
    assert list(found) == ["task", "class", *names]
    parts = expected.predict_proba(X), *expected.predict_interval(X, 0.8)
    in_order = pd.Index(expected.classes_).get_indexer(GRADES)
    np.testing.assert_allclose(found[names], np.hstack([x[:, in_order] for x in parts]), 1e-6)
    assert found["class"].tolist() == [x.replace("=", "'=") for x in expected.predict(X)]


def test_compare_has_a_pooled_model_of_counts(mthol_command, data):
    status, out, err = mthol_command(f"{COMPARE} --likelihood poisson --exposure days")
    assert (status, set(table(out).model)) == (0, {"linear", "pooled"})
    assert "same coefficients in every task" in err


def test_a_users_own_family_is_for_python(mthol_command, data):
    class Own(Likelihood):
        def distribution(self, f, size):
            return dist.Poisson(jnp.exp(f))

    mthol.MultiTaskRegressor("task", likelihood=Own()).fit(data[0][["task"]], data[1]).save("m")
    assert re.search("'Own'.*command line cannot load it", mthol_command("summary m")[2])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} --likelihood poison", "--likelihood must be one of 'gaussian'.*; not 'poison'"),
        (f"{FIT} --exposure days", "no use for --exposure.*set --likelihood to 'poisson'"),
        (f"{FIT} --likelihood poisson --trials days", "Poisson has no use for --trials"),
        (f"{FIT} --exposure days --trials days", "not both"),
        (f"{FIT} --exposure days --categories days", "'days' is named twice"),
        (f"{FIT} --likelihood poisson --ordered", "--likelihood is for numbers, and --ordered"),
        (f"{FIT} --trials days --target-type classes", "--trials is for numbers"),
        (f"{FIT} --ordered --target-type real", "--target-type real is for numbers"),
        (f"{FIT} --ordered 1 2 1", "'1' twice"),
        ("fit grades.csv --target grade --out m --ordered", "List every level after --ordered"),
        ("fit grades.csv --target grade --out m --ordered low 007", "'=mid' in row"),
        (f"{COMPARE} --likelihood poisson --models linear mtrl", "baseline mtrl takes only"),
        ("compare grades.csv --target grade --models separate", "baseline separate takes only"),
        ("compare a b --likelihood poisson", "Leave out --likelihood"),
    ],
)
def test_a_mistake_gets_one_line(line, message, mthol_command, data):
    status, out, err = mthol_command(line)
    assert (status, out) == (1, "")
    assert re.fullmatch(f"(80 rows.*\n)?mthol: .*{message}.*\n", err)


def test_messages_name_flags_and_leave_the_users_text_alone():
    text = "A row's 'task_column' is not task_column. Try num_samples=80 or inference='nuts'."
    expected = "A row's 'task_column' is not --task. Try --num-samples 80 or --inference nuts."
    assert with_flags(text) == expected
