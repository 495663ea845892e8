"""What the page says in words, and of any saved model."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_models
import simulate
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from report_pages import lines, panels, report, said, value

import mthol
from mthol.estimators.scoring import Scores
from mthol.estimators.validation import Entries
from mthol.report import evidence, words
from mthol.report.accuracy import HeldOutScores
from mthol.report.page import page
from mthol.tables.files.frames import Training

KEPT = Path(__file__).parent.parent / "storage"
SAVED = [KEPT / f"format_2/python3.11/{name}.mthol" for name in ("logistic", "gp-sparse")]
SAVED += [KEPT / f"format_1/python3.11/{name}.mthol" for name in ("linear", "logistic")]


def accuracy(ours, theirs, covered=0.9, bias=0.0):
    """Of errors of these sizes, in 20 tasks."""
    rng, row = np.random.default_rng(0), np.arange(400)
    scores = {}
    for name, size in ((evidence.OURS, ours), (evidence.POOLED, theirs)):
        excess = bias + size * rng.normal(size=400)
        scores[name] = Scores(0 * row, excess**2, 1.0 * (rng.random(400) < covered), excess)
    return HeldOutScores(scores, Entries(row, row % 20), "y", is_forecast=True, is_whole=False)


def verdict(*arguments, **options):
    return " ".join(line.striptags() for line in accuracy(*arguments, **options).sentences())


def test_the_verdict_follows_the_scores():
    assert re.search(
        r"is (0\.9|1\.0).* better than a model.*\((1\.[89]|2\.[01])\d\).*about right", verdict(1, 2)
    )
    assert re.search("worse than a model.*too narrow", verdict(2, 1, 0.6))
    assert re.search("no more than chance.*wide side", verdict(1, 1, 1.0))
    assert re.search(r"forecasts ran too low, by (2\.9|3\.0).* 100% of", verdict(1, 1, bias=-3))
    assert "ran too" not in verdict(1, 1)


@given(st.floats(0.5, 2), st.floats(1, 30))
def test_the_verdict_and_the_table_use_one_measure(size, wildness):
    """A few tasks with large errors make the squared errors far less sure than their roots."""
    judged = accuracy(1, size * np.where(np.arange(400) % 20 < 3, wildness, 1))
    (_, ours, _), (_, theirs, difference) = judged.table().rows
    excess, margin = map(value, difference.split(" ± "))
    assert excess == pytest.approx(value(theirs) - value(ours), abs=0.06 * margin + 0.06)
    if abs(excess) != margin:
        assert (abs(excess) > margin) == bool(re.search("better|worse", judged.sentences()[1]))


def test_a_model_of_noise_is_no_better_than_the_base_rate_and_no_task_stands_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"clinic": np.arange(400) % 40, "age": rng.normal(size=400)})
    y = pd.Series(np.where(rng.permutation(400) < 22, "died", "lived"), name="outcome")
    soup = report(mthol.MultiTaskClassifier("clinic").fit(X, y), X, y, "rows")
    assert said(soup, "wrong in #% of the rows") == [5.5]
    assert said(soup, r"the same as always guessing the commonest class \(#%") == [5.5]
    assert "chances that it gives are no better" in soup.get_text()
    assert all("None stands out" in line for line in lines(soup.select_one("#standing")))


def test_each_column_of_a_wide_table_has_its_own_error_and_effects():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"heat": rng.uniform(0, 10, 90), "sex": rng.choice(["f", "m"], 90)})
    Y = pd.DataFrame(
        {"mm": 2 * X.heat + 3 * (X.sex == "m"), "grams": 400 * (X.sex == "m") - 1420 * X.heat}
    )
    Y = (Y + rng.normal(0, [1, 300], (90, 2))).assign(idle=rng.normal(0, 20, 90))
    model = mthol.MultiTaskRegressor().fit(X, Y)
    soup = report(model, X, Y, "rows")
    assert "beats always guessing the average for 2 of 3 columns: mm and grams" in soup.get_text()
    for name, noise, slope in (("mm", 1, 2), ("grams", 300, -1420)):
        panel = panels(soup)[name]
        assert said(panel, "typical error in .* is #")[0] == pytest.approx(noise, rel=0.25)
        assert said(panel, "^1 more of heat .* change of #")[0] == pytest.approx(slope, rel=0.05)
    assert not re.search(r"\de[+-]\d", soup.body.get_text())


def test_of_many_inputs_that_of_a_column_in_small_units_is_kept():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(90, 22))).add_prefix("x")
    Y = pd.DataFrame({"grams": 1000 * X.iloc[:, 1:].sum(axis=1), "mm": X.x0})
    Y += rng.normal(0, [300, 0.3], (90, 2))
    soup = report(mthol.MultiTaskRegressor().fit(X, Y), X, Y)
    assert said(panels(soup)["mm"], "^1 more of x0 .* change of #")[0] == pytest.approx(1, abs=0.1)
    assert said(soup, "Left out, as they move the predictions least: # inputs") == [2]


def test_means_that_cannot_be_worked_out_lose_no_other_section(monkeypatch):
    def overflow(_):
        raise ValueError("It overflows.")

    monkeypatch.setattr("mthol.fitted.averages.refuse_overflow", overflow)
    X, y = simulate.small()
    with pytest.warns(UserWarning, match="could not be worked out. It overflows"):
        soup = report(mthol.MultiTaskRegressor("task").fit(X, y), X, pd.Series(y))
    assert "It overflows" in soup.select_one("#inputs").get_text()
    assert len(soup.select("article .plot")) == 4


def test_a_forecast_is_judged_beside_the_last_value():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.arange(8).repeat(10), "week": np.tile(np.arange(10.0), 8)})
    y = pd.Series(10 * X.shop + X.week**2 + rng.normal(size=80), name="sales")
    with pytest.warns(UserWarning, match="bend"):
        soup = report(mthol.MultiTaskRegressor("shop").fit(X, y), X, y, "later", time="week")
    by_shop = y.to_numpy().reshape(8, 10)
    squares = np.full((3, 8, 10), np.nan)
    for k, origin in enumerate((4, 6, 8)):
        squares[k, :, origin + 1 :] = (by_shop[:, origin + 1 :] - by_shop[:, [origin]]) ** 2
    expected = np.sqrt(np.nanmean(squares[..., 5:], axis=0).mean())
    assert said(soup, r"each task's last value \(#")[0] == pytest.approx(expected, abs=0.05)
    assert said(soup, "forecasts ran too low, by # on average, and in #%")[1] == 100


def test_a_large_table_is_checked_on_a_part_that_the_report_names(monkeypatch):
    monkeypatch.setattr(evidence, "MOST_TASKS", 3)
    X, y = simulate.small()
    data = Training(X, pd.Series(y), "task", [], None, [], None, [], {})
    gathered = evidence.gather(mthol.MultiTaskRegressor("task").fit(X, y), data, "rows")
    assert gathered.notes == ["To be quick, the check used a random 60 of the rows."]
    assert [len(scores.loss) for scores in gathered.check.scores.values()] == [60] * 4
    assert len(gathered.check.X) + gathered.check.model._fitted.problem.rows.num_rows == 60


def test_a_model_without_its_rows_names_its_target_and_says_what_it_averages_over(tmp_path):
    X, y = simulate.small()
    model = mthol.MultiTaskClassifier("task").fit(X, pd.Series(y > 0, name="cured"))
    model.save(tmp_path / "m")
    loaded = mthol.load(tmp_path / "m")
    soup = BeautifulSoup(page(loaded), "html.parser")
    assert soup.title.string == soup.h1.get_text() == "Predicting cured"
    assert "at average inputs, since the model was saved without its rows" in soup.get_text()
    [chance] = said(panels(soup)["2"], "the chance that cured is True is #%")
    average = X.mean().to_frame().T.assign(task=2)
    assert chance == pytest.approx(100 * model.predict_proba(average)[0, 1], abs=2)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_a_model_of_an_earlier_release_has_a_report(path):
    text = BeautifulSoup(page(mthol.load(path, kernels={"Bump": saved_models.Bump})), "html.parser")
    assert said(text, "fitted to # rows") == [18]
    assert len(panels(text)) == 3
    assert not re.search(r"\b(nan|inf)\b", str(text))


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (1420.4, "1,420"),
        (-0.012345, "−0.0123"),
        (0, "0"),
        (2.8e8, "280,000,000"),
        (8.123e-13, "8.12×10⁻¹³"),
    ],
)
def test_numbers_are_written_out(x, text):
    assert words.number(x) == text


@given(st.floats(-1e9, 1e9), st.floats(1e-4, 1e9))
def test_an_interval_is_written_to_a_twentieth_of_its_width_or_six_digits(centre, width):
    estimate = centre + width * np.array([0, -0.5, 0.5])
    written = list(map(value, words.with_ends(estimate, "+")))
    np.testing.assert_allclose(written, estimate, atol=0.0501 * width, rtol=1e-5)


def test_a_message_keeps_the_users_text_and_loses_its_exponents():
    message = words.prose("Column '1e+05 <b>' has 1.42e+03, and can't be 2e-03.")
    assert (
        message == "Column <bdi>&#39;1e+05 &lt;b&gt;&#39;</bdi> has 1,420, and can&#39;t be 0.002."
    )
