"""Forms of input that must agree, and awkward data that must fit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import simulate
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from mthol import MultiTaskClassifier, MultiTaskRegressor

X, Y = simulate.small()


def fit(X=X, y=Y, task_column="task", sample_weight=None, **options):
    return MultiTaskRegressor(task_column, **options).fit(X, y, sample_weight)


def same(a, b, atol=1e-4):
    np.testing.assert_allclose(a, b, atol=atol)


@pytest.mark.parametrize(
    "labels",
    [
        list("dcba"),
        [0.5, -1.0, 7.0, 1e9],
        ["007", "7", "NA", ""],
        [1, "one", (1, 2), 2.5],
        pd.Categorical(list("wxyz"), categories=list("zyxwv")),
        pd.date_range("2020-01-01", periods=4),
        pd.date_range("2020-01-01", periods=4, tz="UTC"),
    ],
)
def test_any_task_labels(labels):
    relabelled = X.assign(task=pd.Series(labels).iloc[X.task].array)
    model = fit(relabelled)
    same(model.predict(relabelled), fit().predict(X))
    assert model.task_correlation().loc[labels[0], labels[0]] == 1


@pytest.mark.parametrize("estimator", [MultiTaskRegressor, MultiTaskClassifier])
def test_a_wide_table_with_gaps_fits_as_its_long_form(estimator):
    rng = np.random.default_rng(0)
    inputs = X.drop(columns="task")[:28]
    wide = pd.DataFrame(inputs.to_numpy() @ simulate.related().T, columns=list("dbca"))
    wide += 0.3 * rng.normal(size=wide.shape)
    if estimator is MultiTaskClassifier:
        wide = wide.map(lambda value: "yes" if value > 0 else "no")
    wide = wide.mask(rng.random(wide.shape) < 0.25)
    full = pd.concat([inputs, wide], axis=1).melt(list(inputs), var_name="task")
    long = full.dropna()
    a, b = estimator().fit(inputs, wide), estimator("task").fit(long.iloc[:, :-1], long.value)
    assert list(a.tasks_) == list("dbca")
    same(a.coef_[[3, 1, 2, 0]], b.coef_)
    if estimator is MultiTaskClassifier:
        same(a.predict_proba(inputs).T.ravel(), b.predict_proba(full)[:, 1])
    else:
        same(np.transpose(a.predict(inputs, True), (0, 2, 1)).reshape(2, -1), b.predict(full, True))
    assert a.score(inputs, wide[list("abcd")]) > 0.7


def test_a_wide_column_without_observations_is_a_new_task():
    wide = np.column_stack([Y, np.full(80, np.nan), -Y])
    with pytest.warns(UserWarning, match="no observation: 1"):
        model = fit(X[["x0"]], wide, None)
    _, std = model.predict(X[["x0"]], return_std=True, include_noise=False)
    assert list(model.tasks_) == [0, 2]
    assert (std[:, 1] > std[:, 0]).all()


def test_integers_booleans_and_floats_agree():
    floats = X.assign(x0=(X.x0 * 40 + 128).round(), x1=1.0 * (X.x1 > 0), x2=X.x2.round())
    y = (Y * 15 + 128).round()
    expected = fit(floats, y).predict(floats)
    for kinds in ({"x0": "uint8", "x1": bool, "x2": "Int64"}, object, str):
        typed = floats.astype(kinds)
        same(fit(typed, y.astype("uint8")).predict(typed), expected)
    for array in (floats.to_numpy(), floats.to_numpy().tolist()):
        same(fit(array, list(y), -1).predict(array), expected)


def test_text_is_encoded_as_indicators_and_a_new_category_is_the_average():
    text = X[["task"]].assign(colour=pd.cut(X.x0, 3, labels=["b", "g", "r"]).astype(str))
    model, indicators = fit(text), pd.get_dummies(text)
    assert list(model.input_names_) == ["colour=b", "colour=g", "colour=r"]
    same(model.predict(text), fit(indicators).predict(indicators))
    with pytest.warns(UserWarning, match="'colour'.*not seen in training \\(pink\\)"):
        new = model.predict(pd.DataFrame({"task": [0], "colour": ["pink"]}))
    same(new, model.predict(text.assign(task=0)).mean())


@pytest.mark.parametrize("labels", [("no", "yes"), (-1, 1), (False, True), (0.5, 2.5)])
def test_any_two_class_labels(labels):
    y = np.array(labels)[(Y > 0).astype(int)]
    model = MultiTaskClassifier("task").fit(X, y)
    assert tuple(model.classes_) == labels
    assert (model.predict(X) == y).mean() > 0.9


def test_columns_are_matched_by_name():
    model = fit()
    same(model.predict(X.iloc[:, ::-1].assign(other="text")), model.predict(X), atol=0)


@pytest.mark.parametrize("estimator", [MultiTaskRegressor, MultiTaskClassifier])
def test_a_weight_is_a_number_of_copies(estimator):
    y = Y if estimator is MultiTaskRegressor else Y > 0
    weight = np.tile([0, 1, 2, 1], 20)
    copies = np.repeat(np.arange(80), weight)
    weighted = estimator("task").fit(X, y, sample_weight=weight)
    same(weighted.coef_, estimator("task").fit(X.iloc[copies], y[copies]).coef_)


@settings(max_examples=8)
@given(st.integers(0, 99), st.floats(-9, 9), st.sampled_from([0.0, 1e9]))
def test_row_order_and_units_do_not_matter(seed, power, shift):
    order, unit = np.random.default_rng(seed).permutation(80), 10.0**power
    moved = X.assign(x0=X.x0 * unit, x1=X.x1 + shift)
    mean, std = fit(moved.iloc[order], (Y[order] + shift) * unit).predict(moved, return_std=True)
    same([mean / unit - shift, std / unit], fit().predict(X, return_std=True))


def test_shared_constant_and_task_level_columns():
    table = X.assign(one=1.0, size=X.task**2, rounded=np.where(Y > 0, 0.1 + 0.2, 0.3))
    model = fit(table, shared_columns=["x1"])
    coef = pd.DataFrame(model.coef_, columns=model.input_names_)
    assert (coef[["one", "rounded"]] == 0).all(axis=None)
    assert coef.nunique().to_dict() == {
        "x0": 4,
        "x1": 1,
        "x2": 4,
        "one": 1,
        "size": 1,
        "rounded": 1,
    }
    assert fit(shared_columns=["x0", "x1", "x2"]).coef_.std(0).max() < 1e-12


def test_a_repeated_column_splits_its_coefficient():
    model = fit(X.assign(again=X.x0))
    same(model.coef_[:, 0], model.coef_[:, 3])
    same(2 * model.coef_[:, 0], fit().coef_[:, 0], atol=0.05)


@pytest.mark.parametrize("others", [0, 1])
def test_identical_tasks_get_the_same_coefficients(others):
    rows = np.r_[0:20, 0:20, 20 : 20 + 20 * others]
    model = fit(X.iloc[rows].assign(task=np.arange(len(rows)) // 20), Y[rows])
    same(model.coef_[0], model.coef_[1], atol=0.02)
    assert model.task_correlation().loc[0, 1] > 0.999


def test_one_task_with_one_input_is_least_squares():
    table, y = simulate.table(np.array([[2.0]]), 200, intercept=3.0)
    model = fit(table[["x0"]], y, None)
    same([model.coef_[0, 0], model.intercept_[0]], np.polyfit(table.x0, y, 1), atol=0.005)


def test_more_inputs_than_rows():
    coef = np.tile(simulate.related(1, 60), (3, 1)) / 8
    model = fit(*simulate.table(coef, 12, noise=0.1))
    table, y = simulate.table(coef, 300, noise=0.1, seed=1)
    mean, std = model.predict(table, return_std=True)
    assert model.score(table, y) > 0.3
    assert np.mean(np.abs(y - mean) < 1.645 * std) > 0.8


def test_a_task_with_one_row_leans_on_the_others():
    model = fit(X[:61], Y[:61])
    _, std = model.predict(X, return_std=True)
    assert std[61:].mean() > 1.5 * std[:60].mean()
    assert np.abs(model.coef_[3] - model.coef_[:3].mean(0)).max() < 1


def test_a_task_with_one_class():
    model = MultiTaskClassifier("task").fit(X, (Y > 0) | (X.task == 3))
    probability = model.predict_proba(X[X.task == 3])[:, 1]
    assert 0.8 < probability.mean() < 1


@pytest.mark.parametrize("y", [np.full(80, 5.0), (X.x0 * (1 + X.task)).to_numpy()])
def test_targets_without_noise(y):
    mean, std = fit(y=y).predict(X, return_std=True)
    same(mean, y)
    assert std.max() < 0.01


def test_no_inputs_but_the_task():
    model = fit(X[["task"]], X.task + 0.01 * Y)
    same(model.intercept_, np.arange(4), atol=0.03)
    assert model.task_correlation().to_numpy().tolist() == np.eye(4).tolist()


def test_stopping_short_is_never_silent():
    with pytest.warns(ConvergenceWarning, match="Raise max_steps"):
        model = fit(max_steps=1)
    assert not model.converged_
    assert "DID NOT CONVERGE" in model.summary()


def test_the_summary_names_the_inputs_and_the_tasks():
    model = fit(X.assign(task="shop " + X.task.astype(str)))
    text = repr(model.summary())
    for expected in ("4 tasks, 80 rows", "\nx2 ", "\nshop 3 ", f"{model.noise_[0]:.4g}"):
        assert expected in text


def test_weights_that_add_up_to_one_get_a_warning():
    with pytest.warns(UserWarning, match="80 rows count as 1"):
        fit(sample_weight=np.full(80, 1 / 80))


def test_fits_in_several_threads_do_not_disturb_each_other():
    tables = [simulate.table(simulate.related(m), 20) for m in (5, 6)]
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda table: fit(*table).coef_, tables))
    for table, coef in zip(tables, together, strict=True):
        np.testing.assert_array_equal(fit(*table).coef_, coef)
