import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_models
import simulate

import mthol
from mthol.estimators.scoring import Scores
from mthol.estimators.validation import Entries
from mthol.report import accuracy, evidence, findings
from mthol.tables.files.frames import Training

NAMES = ["linear-counts", "logistic-softmax", "gp", "gp-sparse", "gp-time", "gp-softmax"]
KEPT = Path(__file__).parent.parent / "storage"
SAVED = [KEPT / f"format_2/python3.11/{name}.mthol" for name in NAMES]
SAVED += [KEPT / "format_1/python3.11/linear.mthol"]


def said(ours, theirs, covered):
    """Squared errors about these means, in 20 tasks."""
    rng, row = np.random.default_rng(0), np.arange(400)
    scores = {
        name: Scores(0 * row, mean * rng.chisquare(4, 400) / 4, 1.0 * (rng.random(400) < covered))
        for name, mean in ((evidence.OURS, ours), (evidence.POOLED, theirs))
    }
    check = evidence.Check(scores, Entries(row, row % 20), None, None, None)
    return " ".join(accuracy.sentences(evidence.Evidence(None, "tasks", check, []), False))


def test_the_verdict_follows_the_scores():
    assert re.search(r"new task.* is (4[6-9]|5[0-4])% lower.*about right", said(1, 4, 0.9))
    assert re.search("does worse than a pooled.*too narrow", said(4, 1, 0.6))
    assert re.search("cannot be told from.*wide side", said(1, 1, 1.0))


def test_a_large_table_is_checked_on_a_part_that_the_report_names(monkeypatch):
    monkeypatch.setattr(evidence, "MOST_TASKS", 3)
    X, y = simulate.small()
    data = Training(X, pd.Series(y), "task", [], None, [], None, [], {})
    found = evidence.gather(mthol.MultiTaskRegressor("task").fit(X, y), data, "rows")
    assert found.notes == ["To be quick, the check used a random 60 of the rows."]
    assert [len(scores.loss) for scores in found.check.scores.values()] == [60] * 3
    assert len(found.check.X) + found.check.model._fitted.problem.rows.num_rows == 60


def test_a_gp_names_the_input_that_it_follows():
    X, _ = simulate.small()
    y = np.sin(X.x1) + 5 * (X.task == 2) + 0.05 * np.random.default_rng(0).normal(size=80)
    model = mthol.MultiTaskGPRegressor("task", kernel="rbf").fit(X, y)
    first, rest, _ = findings.inputs_that_matter(model, "y")
    low, high, change = map(
        float, re.match(r"Moving x1 from (\S+) to (\S+) goes with (\S+)", first).groups()
    )
    assert change == pytest.approx(np.sin(high) - np.sin(low), abs=0.1)
    assert rest == "These matter less: x0, x2."
    assert "highest for task 2 (5" in findings.tasks_that_stand_out(model, "y")[0].replace(
        "(4.9", "(5"
    )


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_any_saved_model_can_be_put_in_words(path):
    model = mthol.load(path, kernels={"Bump": saved_models.Bump})
    lines = findings.what_was_fitted(model, None) + findings.inputs_that_matter(model, "y")
    text = " ".join(lines + findings.tasks_that_stand_out(model, "y"))
    assert re.search("fitted to (18|36) observations in [23] tasks", text)
    assert not re.search(r"\b(nan|inf)\b", text)
