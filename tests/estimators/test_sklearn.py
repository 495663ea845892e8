import jax
import numpy as np
import pytest
import simulate
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mthol import MultiTaskClassifier, MultiTaskGPRegressor, MultiTaskRegressor
from mthol.baselines import PooledClassifier


def within_the_searchs_tolerance(_):
    """The GP's search ends within about 1e-5 of its mode, and these two checks ask for 1e-7."""
    kinds = "dense", "sparse"
    return {f"check_sample_weight_equivalence_on_{kind}_data": "tolerance" for kind in kinds}


@parametrize_with_checks([MultiTaskRegressor(), MultiTaskClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.long
@parametrize_with_checks(
    [MultiTaskGPRegressor(kernel="matern52+linear")],
    expected_failed_checks=within_the_searchs_tolerance,
)
def test_scikit_learns_checks_on_the_gp(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline():
    X, y = simulate.small()
    scale = make_column_transformer(
        (StandardScaler(), ["x0"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), MultiTaskRegressor("task"))
    grid = {"multitaskregressor__degree": [1, 3]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3, shuffle=True, random_state=0)).fit(X, y)
    assert search.best_score_ > 0.85
    assert len(set(search.cv_results_["mean_test_score"])) == 2


@pytest.mark.parametrize("masked", [False, True])
def test_cross_validation_of_classes_with_gaps(masked):
    rng = np.random.default_rng(0)
    X, gaps = rng.normal(size=(40, 1)), rng.random((40, 2)) < 0.2
    y = np.ma.masked_array(X + rng.normal(size=(40, 2)) > 0, gaps, int)
    filled, expected = y.astype(float).filled(np.nan), []
    for train, test in KFold(2).split(X):
        predicted = PooledClassifier().fit(X[train], filled[train]).predict(X[test])
        expected.append((y[test] == predicted).mean(0).mean())
    given = {"y": y, "cv": 2} if masked else {"y": filled, "cv": KFold(2)}
    np.testing.assert_allclose(cross_val_score(PooledClassifier(), X, **given), expected)


def test_results_are_float64_numpy_whatever_the_jax_setting():
    X, y = simulate.small()
    single = MultiTaskRegressor("task").fit(X, y).predict(X)
    assert not jax.config.jax_enable_x64
    assert type(single) is np.ndarray
    with jax.enable_x64(True):
        np.testing.assert_array_equal(MultiTaskRegressor("task").fit(X, y).predict(X), single)
