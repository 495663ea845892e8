import numpy as np
import pandas as pd
import pytest
import simulate

from mthol import MultiTaskClassifier, MultiTaskRegressor
from mthol.baselines import PooledClassifier

X, Y = simulate.small()


def spoiled(values, value, row=7):
    values = pd.Series(values).astype(object if isinstance(value, str) else float)
    values[row] = value
    return values


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X.assign(x2=spoiled(X.x2, -np.inf))}, "'x2' of X has infinity in row 7"),
        ({"X": X.assign(x0=spoiled(X.x0, np.inf))[::-1]}, r"row 72 \(index 7\)"),
        ({"X": X.assign(x0=spoiled(X.x0, "n/a"))}, "'x0' of X is mostly numbers.*'n/a' in row 7"),
        ({"X": X.assign(task=spoiled(X.task, np.nan))}, "task column 'task' has no label.*row 7"),
        ({"X": X.rename(columns={"task": "Task "})}, "'task' is not in X. Did you mean 'Task '"),
        ({"X": X.rename(columns={"x0": "x1"})}, "more than one column named x1"),
        ({"X": X.to_numpy()}, "no column names"),
        ({"y": Y[:-1]}, "X has 80 rows but y has 79: row 79"),
        ({"y": spoiled(Y, np.nan)}, "y has NaN.*row 7"),
        ({"y": spoiled(Y, "high")}, "y must hold numbers.*'high' in row 7"),
        ({"y": np.c_[Y, Y]}, "task_column=None"),
        ({"sample_weight": spoiled(np.ones(80), -1)}, "sample_weight is negative in row 7"),
        ({"sample_weight": np.zeros(80)}, "zero weight"),
        ({"row_noise": spoiled(np.ones(80), np.nan)}, "row_noise has NaN.*row 7"),
        ({"row_noise": np.ones(3)}, "row_noise has 3"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor("task").fit(**{"X": X, "y": Y, **arguments})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": -1}, "degree must be"),
        ({"degree": "high"}, "degree must be"),
        ({"degree": ()}, "degree must be"),
        ({"inference": "vi"}, "inference must be 'map'"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"shared_columns": ["x00"]}, "Did you mean 'x0'"),
        ({"shared_columns": "task"}, "names the task column"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor("task", **options).fit(X, Y)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (X.drop(columns="x1"), "'x1' is not in X"),
        (X.assign(x1=spoiled(X.x1, np.inf)), "'x1' of X has infinity in row 7"),
        (X.assign(x1=pd.Timestamp("2020-01-01")), "'x1' of X holds dates"),
        (X.assign(x1="a"), "'x1' of X must hold numbers"),
        (X.astype({"task": str}), "has '0' where the training data had 0"),
    ],
)
def test_bad_data_is_named_at_prediction(table, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor("task").fit(X, Y).predict(table)


def test_a_classifier_needs_two_classes_and_a_baseline_takes_no_more():
    for y, message in ((Y, "continuous"), (Y * 0, "one class")):
        with pytest.raises(ValueError, match=message):
            MultiTaskClassifier("task").fit(X, y)
    with pytest.raises(ValueError, match="4 classes: 0, 1, 2, 3"):
        PooledClassifier("task").fit(X, X.task)


def test_a_failed_fit_keeps_the_earlier_one_and_the_data():
    table = X.copy()
    model = MultiTaskRegressor("task").fit(table, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="degree must be"):
        model.set_params(degree=0).fit(X[["x0", "task"]], Y)
    np.testing.assert_array_equal(model.predict(X), before)
    pd.testing.assert_frame_equal(table, X)
