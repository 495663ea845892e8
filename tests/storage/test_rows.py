"""A saved linear model holds the training rows only on request."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mthol
from mthol.estimators.base import fit_of

RNG = np.random.default_rng(0)
ROWS = 3000
X = pd.DataFrame(
    {"id": np.arange(ROWS) % 5, "x": RNG.normal(size=ROWS), "rater": RNG.integers(300, size=ROWS)}
)
Y = RNG.normal(X.x + RNG.normal(size=300)[X.rater])
CASES = {
    "plain": (mthol.MultiTaskRegressor("id"), X[["id", "x"]], Y),
    "many levels": (mthol.MultiTaskRegressor("id", group_columns="rater"), X, Y),
    "classes": (
        mthol.MultiTaskClassifier("id", group_columns="rater"),
        X.assign(rater=X.rater % 7),
        Y > 0,
    ),
}


def arrays_in(path):
    with zipfile.ZipFile(path) as archive:
        return [np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")]


@pytest.mark.parametrize("name", CASES)
def test_a_file_has_nothing_for_each_row_and_predicts_as_the_model_does(name, tmp_path):
    model, table, y = CASES[name]
    model.fit(table, y).save(tmp_path / "m")
    assert max(max(x.shape, default=0) for x in arrays_in(tmp_path / "m")) < ROWS
    loaded = mthol.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_interval(table), model.predict_interval(table))
    assert loaded.summary() == model.summary()


def test_a_short_task_s_rows_are_not_stored_as_they_are(tmp_path):
    table = pd.DataFrame({"id": np.arange(60) // 3, "x": X.x[:60], "z": X.x[60:120].to_numpy()})
    model = mthol.MultiTaskRegressor("id").fit(table, Y[:60])
    model.save(tmp_path / "m")
    [posterior] = fit_of(mthol.load(tmp_path / "m")).functions
    assert not np.tril(posterior.squares.root, -1).any()


def test_what_needs_the_rows_says_so_and_works_once_they_are_kept(tmp_path):
    model, table, y = CASES["plain"]
    model.fit(table, y).save(tmp_path / "bare")
    model.save(tmp_path / "whole", keep_rows=True)
    bare, whole = mthol.load(tmp_path / "bare"), mthol.load(tmp_path / "whole")
    for call in (
        bare.to_arviz,
        lambda: mthol.plots.shrinkage(bare),
        lambda: bare.save(tmp_path / "again", keep_rows=True),
    ):
        with pytest.raises(ValueError, match="needs the training rows.*keep_rows=True"):
            call()
    posterior = bare.to_arviz(pointwise=False)["posterior"]
    np.testing.assert_allclose(posterior["coef"][0, 0], model.coef_)
    np.testing.assert_allclose(whole.to_arviz()["observed_data"]["y"], y)


def test_a_file_of_format_2_keeps_its_rows():
    model = mthol.load(Path(__file__).parent / "format_2/python3.11/linear-panel.mthol")
    assert model.to_arviz()["observed_data"].sizes["row"] == 18
