"""A table of any library means what the same table means in pandas."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mthol
from mthol.baselines import PooledClassifier, PooledRegressor
from mthol.tables.columns import as_frame
from mthol.tables.targets import ClassLabels, Numbers
from mthol.tables.training import extend, learn

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "task": np.repeat(["007", "7", "b"], 8),
        "x": RNG.normal(size=24),
        "zip": pd.Categorical(["10", "20", "300"] * 8),
        "size": pd.Categorical(["3", "10"] * 12, ["3", "10"], ordered=True),
        "flag": RNG.random(24) < 0.5,
        "count": RNG.integers(9, size=24),
        "price": [Decimal(int(k)) / 4 for k in RNG.integers(99, size=24)],
    }
)
Y = (X.x + (X.zip == "20") + RNG.normal(size=24) / 9).rename("y")
WIDE = pd.DataFrame({"b": Y, "a": (50 - 9 * Y).mask(X.index % 5 == 0)})
WEIGHTS = pd.DataFrame(1 + RNG.random((24, 2)), columns=["b", "a"])


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


LIBRARIES = {
    "polars": lambda frame: pl.from_arrow(arrow(frame)),
    "lazy": lambda frame: pl.from_arrow(arrow(frame)).lazy(),
    "arrow": arrow,
    "chunks": lambda frame: pa.concat_tables([arrow(frame).slice(0, 5), arrow(frame).slice(5)]),
    "batch": lambda frame: arrow(frame).to_batches()[0],
    "arrow in pandas": lambda frame: arrow(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.fixture(params=LIBRARIES)
def convert(request):
    return LIBRARIES[request.param]


def test_a_long_table(convert):
    expected, model = (PooledRegressor("task").fit(f(X), Y) for f in (pd.DataFrame, convert))
    # Polars drops the order of an Arrow dictionary.
    sizes = ["10", "3"] if isinstance(convert(X), pl.DataFrame | pl.LazyFrame) else ["3", "10"]
    names = ["x", "zip=10", "zip=20", "zip=300", *(f"size={x}" for x in sizes)]
    names += ["flag", "count", "price"]
    assert list(model.input_names_) == names
    assert list(model.tasks_) == ["007", "7", "b"]
    np.testing.assert_allclose(model.predict(convert(X.iloc[:, ::-1])), expected.predict(X))
    np.testing.assert_allclose(expected.predict(convert(X)), expected.predict(X))


def test_the_first_row_does_not_choose_the_reference_category():
    frame = pl.from_pandas(X[["task"]].iloc[::-1]).with_columns(
        kind=pl.col("task").cast(pl.Categorical)
    )
    model = PooledRegressor("task").fit(frame, Y)
    assert list(model.input_names_) == ["kind=007", "kind=7", "kind=b"]


def test_wide_targets_and_their_weights_go_by_name(convert):
    inputs, swap = X[["x"]], ["a", "b"]
    expected = PooledRegressor().fit(inputs, WIDE, WEIGHTS.to_numpy())
    model = PooledRegressor().fit(convert(inputs), convert(WIDE), convert(WEIGHTS[swap]))
    assert list(model.tasks_) == ["b", "a"]
    np.testing.assert_allclose(
        model.predict(inputs, True, row_noise=convert(WEIGHTS[swap])),
        expected.predict(inputs, True, row_noise=WEIGHTS.to_numpy()),
    )
    score = model.score(inputs, convert(WIDE[swap]), convert(WEIGHTS[swap]))
    assert score == pytest.approx(expected.score(inputs, WIDE, WEIGHTS.to_numpy()))


def test_further_rows_go_by_name(convert):
    schema, _ = learn(X[["x"]], WIDE, None, Numbers())
    y, noise = convert(WIDE[["a", "b"]]), convert(WEIGHTS[["a", "b"]])
    _, rows, _ = extend(schema, "It", convert(X[["x"]]), y, Numbers(), None, noise)
    seen = WIDE.notna().to_numpy()
    np.testing.assert_array_equal(rows.y, WIDE.to_numpy()[seen])
    np.testing.assert_array_equal(rows.known_variance, WEIGHTS.to_numpy()[seen])


@pytest.mark.parametrize("labels", [(False, True), ("1", "2"), (0, 1)])
def test_wide_classes_with_nulls(convert, labels):
    y = pd.DataFrame({"p": [labels[v] for v in Y > 0], "q": [labels[v] for v in X.x < 0]})
    y = y.astype(object).mask(WIDE.isna().to_numpy(), None)
    expected, model = (PooledClassifier().fit(X[["x"]], f(y)) for f in (pd.DataFrame, convert))
    assert tuple(model.classes_) == labels
    assert model.score(X[["x"]], convert(y[["q", "p"]])) == expected.score(X[["x"]], y)


@pytest.mark.parametrize("series", [pl.Series, pa.array, lambda values: pa.chunked_array([values])])
def test_series(series):
    weight = WEIGHTS.a.to_numpy()
    _, rows = learn(X, series(Y.to_numpy()), "task", Numbers(), series(weight), series(weight))
    np.testing.assert_array_equal([rows.y, rows.weight, rows.known_variance], [Y, weight, weight])


def test_an_ordered_categorical_keeps_its_order():
    enum = pl.DataFrame({"size": pl.Series(["10", "3"], dtype=pl.Enum(["3", "5", "10"]))})
    assert as_frame(enum)["size"].dtype == pd.CategoricalDtype(["3", "5", "10"], ordered=True)
    assert as_frame(arrow(X))["size"].dtype == X["size"].dtype


@pytest.mark.parametrize("kind", [pd.Categorical, pd.CategoricalIndex])
def test_a_bare_categorical_gives_the_classes_their_order(kind):
    y = kind(["top", "low"] * 12, ["low", "mid", "top"], ordered=True)
    schema, rows = learn(X, y, "task", ClassLabels(ordered=True))
    assert schema.classes.tolist() == ["low", "mid", "top"]
    assert rows.y.tolist() == [2, 0] * 12


def test_a_column_that_was_an_index_is_a_column():
    table = pa.Table.from_pandas(X.set_index("task"))
    assert list(PooledRegressor("task").fit(table, Y).tasks_) == ["007", "7", "b"]


@pytest.mark.parametrize("name", ["task", "x", "zip", "flag", "count", "price"])
def test_a_null_is_named(convert, name):
    cells = X[name] if name == "zip" else X[name].astype(object)
    named = pytest.raises(ValueError, match="'task'.* row 7")
    with named if name == "task" else pytest.warns(UserWarning, match=f"1 of '{name}'"):
        learn(convert(X.assign(**{name: cells.mask(X.index == 7, None)})), Y, "task", Numbers())


def test_days_are_tasks_or_inputs_in_any_library(convert):
    days = X[["x"]].assign(day=[datetime.date(2024, 1, 1 + k % 3) for k in range(24)])
    schema, _ = learn(days, Y, "day", Numbers())
    np.testing.assert_array_equal(schema.read(convert(days), "It").rows.task, np.arange(24) % 3)
    for table in (days, convert(days)):
        np.testing.assert_array_equal(
            learn(table, Y, None, Numbers())[1].X[:, 1], np.arange(24) % 3
        )


def test_compare(convert):
    models = {"pooled": PooledRegressor()}
    found = mthol.compare(models, convert(X[["x", "zip"]]), convert(WIDE), folds=2)
    pd.testing.assert_frame_equal(found, mthol.compare(models, X[["x", "zip"]], WIDE, folds=2))


def test_compare_gives_a_pipeline_the_users_own_kind_of_frame():
    model = make_pipeline(FunctionTransformer(lambda t: t.select("x")), PooledRegressor())
    assert mthol.compare({"a": model}, LIBRARIES["lazy"](X), Y, folds=2).rmse["a"] < Y.std()


def test_a_few_numbers_and_an_open_end_are_categories():
    with pytest.warns(UserWarning, match="'kids' of X has '3\\+' among its numbers"):
        schema, _ = learn(pd.DataFrame({"kids": ["0", "1", "2", "3+"] * 6}), Y, None, Numbers())
    assert schema.input_names == ["kids=0", "kids=1", "kids=2", "kids=3+"]
