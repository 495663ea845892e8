"""Gaps and dates among the inputs, through the estimators."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_models
import simulate

import mthol

pytestmark = pytest.mark.filterwarnings("ignore:Missing inputs")
COEF = np.tile([2.0, -1.0, 0.5], (4, 1))


def holed(rows, seed):
    X, y = simulate.table(COEF, rows, seed=seed)
    return X.assign(x0=X.x0.mask(np.random.default_rng(seed).random(len(X)) < 0.3)), y


@pytest.mark.parametrize(
    "model",
    [mthol.MultiTaskRegressor("task"), mthol.MultiTaskGPRegressor("task", kernel="linear")],
    ids=["linear", "gp"],
)
def test_a_gap_widens_its_own_row_and_no_other(model):
    model.fit(*holed(20, 0))
    X, y = holed(250, 1)
    std, gap = model.predict(X, return_std=True)[1], X.x0.isna()
    # A gap hides 2 x0, of standard deviation 2, where the noise is 0.3. Pooled, they give 1.1.
    assert std[gap].mean() == pytest.approx(np.hypot(2, 0.3), 0.2)
    assert 0.25 < std[~gap].mean() < 0.45
    lower, upper = model.predict_interval(X)
    assert pd.Series((lower < y) & (y < upper)).groupby(gap).mean().between(0.83, 0.97).all()
    np.testing.assert_allclose(model.sample_predictive(X[:20], 2000).std(0), std[:20], 0.1)


def test_a_gap_draws_a_probability_towards_a_half():
    X, y = simulate.table(COEF, 20)
    model = mthol.MultiTaskClassifier("task").fit(X, y > 0)
    new = pd.DataFrame({"task": 0, "x0": [0, np.nan], "x1": -2.0, "x2": 0.0})
    known, unknown = model.predict_proba(new)[:, 1]
    assert 0.5 < unknown < known - 0.03


def test_a_model_of_format_1_says_that_it_cannot_fill():
    model = mthol.load(Path(__file__).parent.parent / "storage/format_1/python3.11/linear.mthol")
    with pytest.raises(ValueError, match="'x' would have to be estimated.*fit again"):
        model.predict(saved_models.table("real")[0].assign(x=np.nan))


def test_dates_fit_as_their_days_do_and_are_drawn_as_dates():
    X, y = simulate.small()
    X["x0"] = (100 * X.x0).round()
    dated = X.assign(x0=pd.Timestamp("2024-06-01") + pd.to_timedelta(X.x0, "D"))
    plain, model = (mthol.MultiTaskRegressor("task").fit(table, y) for table in (X, dated))
    np.testing.assert_allclose(model.predict(dated[:5], True), plain.predict(X[:5], True), 1e-5)
    assert f"'x0' is in days from {dated.x0.min():%Y-%m-%d}" in model.summary()
    ax = mthol.plots.canvas.new_figure(5, 4).subplots()
    drawn = mthol.plots.predictions(model, dated, ax=ax, along="x0", task=0).lines[0].get_xdata()
    assert list(drawn) == sorted(dated.x0[dated.task == 0])
