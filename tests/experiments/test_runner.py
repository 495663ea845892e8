import numpy as np
import pandas as pd
import pytest
import simulate
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from mthol import baselines
from mthol.datasets import Dataset
from mthol.experiments import Results, evaluate

X, Y = simulate.small()


def test_scores_are_those_of_a_fit_by_hand():
    found = evaluate({"line": LinearRegression()}, X, Y, "task", splits=2, train_share=0.5)
    train, test = Dataset(X, pd.Series(Y), "task", "").split(0.5, random_state=1)
    errors = (LinearRegression().fit(train.X, train.y).predict(test.X) - test.y) ** 2
    assert found.scores.score[1] == pytest.approx(errors.mean() / np.var(test.y))
    own = test.task == 2
    assert found.task_scores["2"]["line", 1] == pytest.approx(
        errors[own].mean() / np.var(test.y[own])
    )


def test_a_stopped_run_resumes_and_a_change_is_fitted_again(tmp_path, monkeypatch):
    calls, fit = [], DummyRegressor.fit

    def counted(self, X, y):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return fit(self, X, y)

    def run(y=Y, **options):
        return evaluate({"a": DummyRegressor(**options)}, X, y, "task", splits=4, folder=tmp_path)

    whole = evaluate({"a": DummyRegressor()}, X, Y, "task", splits=4)
    monkeypatch.setattr(DummyRegressor, "fit", counted)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert run().scores.score.tolist() == whole.scores.score.tolist()
    assert len(calls) == 5
    next(tmp_path.iterdir()).write_text("{")
    run(), run(strategy="median"), run(y=Y + 1)
    assert len(calls) == 5 + 1 + 4 + 4


def results(scores, metric="nmse"):
    records = [
        {"model": k, "split": i, "score": x, "tasks": {"t": x}, "seconds": 1, "warning": ""}
        for k, values in scores.items()
        for i, x in enumerate(values)
    ]
    return Results.of(records, metric)


def test_the_tests_agree_with_scipy_and_with_least_squares():
    rng = np.random.default_rng(0)
    a, b, c = 5 + rng.normal(size=8) + 0.1 * rng.normal(size=(3, 8)) + [[0], [0.02], [0.5]]
    b += a.mean() - b.mean() + 0.001
    found = results({"a": a, "b": b, "c": c})
    assert found.table().best.tolist() == [True, True, False]
    assert found.table().p["c"] == pytest.approx(stats.ttest_rel(c, a).pvalue)
    assert results({"a": a, "c": c}, "auc").table().best.tolist() == [False, True]
    blocks, y = np.tile(np.eye(8), (3, 1)), np.r_[a, b, c]
    full = np.c_[blocks, np.eye(3)[:, 1:].repeat(8, 0)]
    without, within = (np.linalg.lstsq(design, y)[1][0] for design in (blocks, full))
    F = (without - within) / 2 / (within / 14)
    assert found.anova() == pytest.approx((F, stats.f.sf(F, 2, 14)))


def test_the_files(tmp_path):
    models = {"one": baselines.PooledClassifier("task"), "each": baselines.MTFLClassifier("task")}
    evaluate(models, X, Y > 0.5, "task", splits=2, train_share=0.5).save(tmp_path)
    assert pd.read_csv(tmp_path / "scores.csv").score.between(0, 0.5).tolist() == [True] * 4
    assert "| error rate |" in (tmp_path / "table.md").read_text()
    assert (tmp_path / "scores.png").stat().st_size > 5000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task_column": "tusk"}, "Did you mean 'task'"),
        ({"X": X.assign(task=X.task.where(X.index != 3))}, "no label .* row 3"),
        ({"y": np.c_[Y, Y]}, "long table"),
        ({"y": np.ones(80)}, "is not defined"),
        ({"metric": "r2"}, "metric must be"),
        ({"train_share": 0.999}, "no row to test"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate({"a": DummyRegressor()}, **{"X": X, "y": Y, "task_column": "task"} | options)
