"""An ordered model keeps its order inside, and gives scikit-learn its sorted columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss

import mthol
from mthol.plots.canvas import new_figure
from mthol.tables.targets import ClassLabels

LEVELS = ["low", "medium", "high"]


def grades(count):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"task": np.arange(60) % 3, "x": rng.normal(size=60)})
    return X, np.digitize(rng.logistic(2 * X.x), [-1, 1][: count - 1])


@pytest.mark.parametrize("kind", ["MultiTaskClassifier", "MultiTaskGPClassifier"])
@pytest.mark.parametrize("dtype", [object, "string", "category", pd.CategoricalDtype(LEVELS)])
@pytest.mark.parametrize("labels", [LEVELS, ["low", "high"]])
def test_text_is_refused_until_its_order_is_given(kind, dtype, labels):
    X, codes = grades(len(labels))
    y = pd.Series(np.array(labels)[codes]).astype(dtype)
    with pytest.raises(ValueError, match="order is not known: high, low.*pd.Categorical"):
        getattr(mthol, kind)("task", ordered=True).fit(X, y)


@given(st.lists(st.integers(-200, 200), min_size=2, max_size=8, unique=True))
def test_text_that_spells_numbers_has_their_order(numbers):
    table = pd.DataFrame({"y": list(map(str, numbers))})
    classes = ClassLabels(ordered=True).learn(table, wide=False).classes
    assert list(map(int, classes)) == sorted(numbers)


@pytest.mark.parametrize(
    "model",
    [
        mthol.MultiTaskClassifier("task", ordered=True),
        mthol.MultiTaskGPClassifier("task", ordered=True, kernel="linear"),
    ],
    ids=["linear", "gp"],
)
@pytest.mark.parametrize("labels", [LEVELS, ["low", "high"]], ids=len)
def test_columns_are_sorted_and_the_model_keeps_its_order(model, labels, tmp_path):
    X, codes = grades(len(labels))
    by_code = model.fit(X, codes).predict_proba(X)
    y = pd.Series(pd.Categorical.from_codes(codes, labels, ordered=True))
    model.fit(X, y).save(tmp_path / "model")
    model = mthol.load(tmp_path / "model")

    assert model.classes_.tolist() == sorted(labels)
    chances = model.predict_proba(X)
    np.testing.assert_allclose(chances, by_code[:, np.argsort(labels)], atol=1e-9)
    assert log_loss(y, chances) == pytest.approx(-model.log_predictive_density(X, y).mean(), 0.01)
    assert (model.predict(X) == model.classes_[chances.argmax(1)]).all()
    lower, upper = model.predict_interval(X, 0.99)
    shown = chances if len(labels) > 2 else chances[:, 1]
    assert ((lower < shown) & (shown < upper)).mean() > 0.95

    assert " < ".join(labels) in model.summary()
    ax = mthol.plots.predictions(model, X, ax=new_figure(5, 4).subplots(), along="x", task=0)
    highest, band = ax.lines[-1].get_ydata(), ax.collections[-1].get_paths()[0].vertices
    assert highest[0] < 0.5 < highest[-1]
    assert band[band[:, 0].argmin(), 1] < 0.5 < band[band[:, 0].argmax(), 1]
