"""A model is one list of terms: in print, in every fold, and under NUTS."""

import re

import numpy as np
import pandas as pd
import pytest
import simulate

import mthol
from mthol.estimators import validation
from mthol.estimators.ablation import without
from mthol.estimators.base import fit_of


def names(model):
    return re.findall(r"^(\w+): ", model.term_summary(), re.MULTILINE)


def first_fold(model, X, y):
    """The fit to the first of two folds that `mthol.compare` would make."""
    task = X.task.to_numpy()
    splits = validation.make_splits(X, task, "rows", None, 2, np.random.default_rng(0))[:1]
    return validation.validate(model, X, y, task, splits).first, splits[0].train


def test_a_linear_model_prints_its_terms(tmp_path):
    X, y = simulate.small()
    X["rater"] = np.arange(len(X)) % 5
    model = mthol.MultiTaskRegressor("task", shared_columns="x1", group_columns="rater").fit(X, y)
    assert names(model) == ["population", "tasks", "group_1", "noise"]
    population, tasks, raters, _ = model.term_summary().split("\n\n")
    assert "inputs      x0, x1, x2\n" in population
    assert "inputs      x0, x2\n  grouping    task\n" in tasks
    assert "grouping    rater\n" in raters
    assert "intercept ~ HalfCauchy(1)" in raters
    model.save(tmp_path / "model")
    assert mthol.load(tmp_path / "model").term_summary() == model.term_summary()


def test_a_gp_prints_its_terms(tmp_path):
    X, y = simulate.small()
    kernel = {"shared": mthol.kernels.RBF(2.0).on([1]), "own": "linear"}
    model = mthol.MultiTaskGPRegressor("task", kernel=kernel).fit(X, y)
    assert names(model) == ["shared", "own", "means", "noise"]
    shared, own, *_ = model.term_summary().split("\n\n")
    assert "inputs      x1\n  covariance  RBF\n" in shared
    assert "lengthscale ~ LogNormal(log 2, 1.8)" in shared
    assert "grouping    task\n" in own
    model.save(tmp_path / "model")
    assert mthol.load(tmp_path / "model").term_summary() == model.term_summary()


def test_a_fold_shrinks_no_slope_that_the_whole_table_determines():
    X, y = simulate.table(simulate.related(10, 12), 6)
    model = mthol.MultiTaskRegressor("task", shared_columns=list(X.columns.drop("task")))
    fold, train = first_fold(model, X, y)
    assert "shrunk" not in names(model.fit(X, y))
    assert names(fold) == names(model)
    assert "shrunk" in names(model.fit(X.iloc[train], y[train]))


def small_tasks(rows):
    return simulate.table(simulate.related(8, 1), rows)


def test_a_fold_of_a_gp_keeps_the_credibility_that_its_own_rows_would_not_get():
    X, y = simulate.table(simulate.related(20, 1), 11)
    model = without(mthol.MultiTaskGPRegressor("task"), "restarts", "averaging")
    fold, train = first_fold(model, X, y)
    assert "credibility" in fold.term_summary()
    assert "W integrated out" in model.fit(X.iloc[train], y[train]).term_summary()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_nuts_samples_the_terms_that_map_fits():
    X, y = small_tasks(4)
    model = mthol.MultiTaskGPRegressor("task", num_chains=1, num_warmup=5, num_samples=8)
    by_map = names(model.fit(X, y))
    assert names(model.set_params(inference="nuts").fit(X, y)) == by_map


def test_a_rule_is_switched_off_by_its_name_in_the_copy_alone():
    X, y = simulate.small()
    model = mthol.MultiTaskRegressor("task")
    shrinking = without(model, "flat_slopes")
    assert "shrunk" in names(shrinking.fit(X, y))
    assert "shrunk" not in names(model.fit(X, y))
    assert fit_of(without(shrinking, "averaging").fit(X, y)).posterior.num_points == 1
    with pytest.raises(ValueError, match="no rule 'flat'.*flat_slopes"):
        without(model, "flat")


def shops(months):
    """Six shops with one yearly pattern that is no sine, and each its own level and summer."""
    shop, month = np.tile(np.arange(6), len(months)), np.repeat(months, 6)
    december, summer = 3.0 * (month % 12 == 11), -np.cos(2 * np.pi * month / 12)
    f = 10 + shop + december + (1 + (shop - 2.5) / 4) * summer
    return pd.DataFrame({"shop": shop, "month": month}), f


def test_a_season_is_shared_and_carried_into_the_next_year(tmp_path):
    (X, f), (ahead, truth) = shops(np.arange(36)), shops(np.arange(36, 48))
    y = f + 0.3 * np.random.default_rng(0).normal(size=len(f))
    options = {"time_column": "month", "seasons": 12, "solver": mthol.solvers.StateSpace()}
    mthol.MultiTaskGPRegressor("shop", **options).fit(X, y).save(tmp_path / "model")
    model = mthol.load(tmp_path / "model")
    assert names(model)[-3:-1] == ["season_1", "own_season_1"]
    # Each shop's own mean of three years would be off by 0.3 / √3.
    assert np.sqrt(np.mean((model.predict(ahead) - truth) ** 2)) < 0.3 / 3**0.5
    lower, upper = model.predict_interval(ahead, include_noise=False)
    assert np.mean((lower < truth) & (truth < upper)) > 0.8
    assert model.variance_shares().idxmax() == "the shared season of 12"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seasons": 12}, "Name it as time_column"),
        ({"seasons": "year", "time_column": "month"}, "a period above 0"),
        ({"seasons": [12, 0], "time_column": "month"}, "a period above 0"),
        ({"seasons": 1, "time_column": "month"}, "at least 1 apart"),
    ],
)
def test_a_season_needs_a_time_and_a_period_that_it_can_show(options, message):
    with pytest.raises(ValueError, match=message):
        mthol.MultiTaskGPRegressor("shop", **options).fit(*shops(np.arange(6)))
