import re
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest
import simulate
from internals import related_terms
from scipy.linalg import fractional_matrix_power

import mthol
from mthol import memory, plots
from mthol.estimators import summary
from mthol.estimators.base import fit_of
from mthol.fitted import relations
from mthol.gp.model.fitted.relations import task_covariances
from mthol.plots.canvas import new_figure

SAVED = Path(__file__).parent.parent / "storage/format_1/python3.11"
TASKS, ODD = 2000, 1234


@pytest.fixture(scope="module")
def model():
    coef = np.random.default_rng(0).normal([2.0, 0.0, 0.0], 0.3, (TASKS, 3))
    coef[ODD] = -4, 0, 0
    intercept = 9.0 * (np.arange(TASKS) == 777)
    return mthol.MultiTaskRegressor("task").fit(*simulate.table(coef, 6, 0.1, intercept))


def pairs(text):
    return [(int(i), int(j)) for i, j in re.findall(r"(\d+) & (\d+)", text)]


def test_a_summary_holds_no_matrix_of_tasks_by_tasks(model):
    tracemalloc.start()
    text = model.summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * TASKS**2
    assert "the 30 of 2,000 with the highest and lowest values" in text
    assert "\n777 " in text


def test_the_extreme_pairs_are_those_of_the_whole_matrix(model):
    unit = model.coef_ * fit_of(model).units.inputs.std
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    i, j = np.triu_indices(TASKS, 1)
    order = np.argsort((unit @ unit.T)[i, j])
    assert pairs(model.summary()) == [(i[k], j[k]) for k in [*order[:-4:-1], *order[:3]]]


def test_a_search_among_the_most_varied_says_so_and_finds_the_odd_task(model, monkeypatch):
    monkeypatch.setattr(summary, "_MOST_EXHAUSTIVE", 1500)
    text = model.summary()
    assert "of the 300 most varied tasks with all 2,000" in text
    assert all(ODD in pair for pair in pairs(text)[3:])


@pytest.mark.parametrize("draw", [plots.task_correlation, plots.task_graph, plots.shrinkage])
def test_pictures_name_the_odd_task_and_say_that_they_chose(draw, model):
    ax = draw(model, ax=new_figure(7, 6).subplots())
    assert re.search("the 45 .*of 2,000 tasks", ax.get_title())
    assert str(ODD) in [text.get_text() for text in (*ax.get_xticklabels(), *ax.texts)]


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("linear", "task_correlation"),
        ("linear", "task_correlation_interval"),
        ("linear-nuts", "task_covariance"),
        ("linear-nuts", "sample_task_covariance"),
        ("gp-nuts", "task_correlation"),
    ],
)
def test_a_matrix_of_tasks_by_tasks_is_refused_past_the_memory(name, method, monkeypatch):
    model = mthol.load(SAVED / f"{name}.mthol")
    # One matrix of tasks by tasks is all that this machine holds.
    tasks = len(model.tasks_)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8 * tasks**2))
    monkeypatch.setattr(memory, "_TRIFLE", 0)
    with pytest.raises(MemoryError, match=f"{method} for {tasks} tasks.*summary"):
        getattr(model, method)()


@pytest.mark.parametrize("order", [0.5, 1, 2])
@pytest.mark.parametrize("deviations", [False, True])
def test_a_gp_s_thin_factor_gives_the_correlations_of_its_dense_covariance(order, deviations):
    W = np.random.default_rng(0).normal(size=(2, 6))
    sites = {"W": W, "shared_scale": np.array(0.8), "own_scale": np.array(0.5), "mean": W[0]}
    sites["lengthscale"] = np.array(1.0)
    B = 0.64 * (not deviations) + 0.25 * np.eye(8)
    B[:6, :6] += W.T @ W / 2
    B[6:, 6:] += np.mean(W**2) * np.eye(2)
    power = fractional_matrix_power(B, order).real
    data = SimpleNamespace(rows=SimpleNamespace(X=np.zeros((1, 1))), num_rows=1)
    with jax.enable_x64(True):
        fitted = SimpleNamespace(data=data, terms=related_terms(mthol.kernels.RBF(), 8))
        [(root, own)] = task_covariances(fitted, [sites], None, deviations)
    found = relations.mean_correlation(relations.correlation_factor(root, order, own)[None])
    expected = power / np.sqrt(np.outer(np.diag(power), np.diag(power)))
    np.testing.assert_allclose(found, expected, atol=1e-10)
