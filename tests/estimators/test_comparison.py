import numpy as np
import pandas as pd
import pytest
import simulate
from scipy import stats
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import BayesianRidge, LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mthol
from mthol.baselines import PooledClassifier, PooledRegressor

X, Y = simulate.small()


def test_k_fold_with_a_row_in_each_fold_is_leave_one_out():
    table = mthol.compare({"ridge": BayesianRidge()}, X, Y, folds=80)
    fits = (BayesianRidge().fit(X.drop(index=i), np.delete(Y, i)) for i in range(80))
    mean, std = np.hstack([fit.predict(X[i : i + 1], True) for i, fit in enumerate(fits)])
    each = stats.norm(mean, std).logpdf(Y)
    expected = [each.sum(), np.sqrt(80 * each.var()), 0, 0, np.sqrt(np.mean((mean - Y) ** 2))]
    np.testing.assert_allclose(table.iloc[0, :5].astype(float), expected)


def test_the_table_ranks_and_says_what_it_cannot_score():
    models = {
        "line": LinearRegression(),
        "pooled": PooledRegressor("task"),
        "ours": mthol.MultiTaskRegressor("task"),
    }
    with pytest.warns(UserWarning, match="line: it gives no predictive distribution"):
        table = mthol.compare(models, X, Y)
    assert list(table.index) == ["ours", "pooled", "line"]
    assert table.elpd_diff["pooled"] < -2 * table.se_diff["pooled"] < 0
    assert not hasattr(models["ours"], "coef_")


@pytest.mark.parametrize("routing", [False, True])
def test_a_pipeline_that_changes_nothing_scores_as_its_last_step(routing):
    alone = PooledRegressor("task")
    piped = make_pipeline(FunctionTransformer(), alone)
    models = {"alone": alone, "piped": piped, "nested": make_pipeline(FunctionTransformer(), piped)}
    with config_context(enable_metadata_routing=routing):
        table = mthol.compare(models, X, Y, folds=2)
    np.testing.assert_allclose(table.elpd_diff, 0, atol=1e-9)


def test_classifiers_are_scored_by_their_probabilities():
    y = np.where(Y > 0, "yes", "no")
    coin = DummyClassifier(strategy="uniform", random_state=0)
    table = mthol.compare({"coin": coin, "pooled": PooledClassifier("task")}, X, y, folds=3)
    assert table.elpd["coin"] == pytest.approx(80 * np.log(0.5))
    assert table.error["pooled"] < table.error["coin"]


def test_a_wide_table_is_scored_on_its_observed_entries():
    wide = pd.DataFrame({"a": X.x0, "b": X.x0.where(X.index % 2 == 0)}).add(X.x2, axis=0)
    table = mthol.compare({"pooled": PooledRegressor()}, X[["x0"]], wide)
    assert table.rmse["pooled"] == pytest.approx(X.x2.std(), rel=0.15)
    assert table.elpd["pooled"] == pytest.approx(-120 * stats.norm(0, X.x2.std()).entropy(), 0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([BayesianRidge()],), "dict of names"),
        (({"a": BayesianRidge()},), "pass X and y"),
        (({"a": BayesianRidge()}, X), "both X and y"),
        (({"a": BayesianRidge(), "b": DummyClassifier()}, X, Y), "mix classifiers"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mthol.compare(*arguments)
