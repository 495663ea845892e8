"""The default GP has the same terms at every size, and changes little with one more row."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import mthol
from mthol import MultiTaskGPClassifier, MultiTaskGPRegressor
from mthol.estimators.base import fit_of
from mthol.gp.model.search import stages, thinning
from mthol.gp.model.terms import sizes
from mthol.gp.model.terms.anchors import choose_anchors
from mthol.gp.solvers import auto
from mthol.inference import progress, search
from mthol.inference.numerics import numerics


def waves(task, seed=0):
    rng = np.random.default_rng(seed)
    level, slope = np.random.default_rng(1).normal(size=(task.max() + 1, 2))[task].T
    x = rng.uniform(-2, 2, len(task))
    f = np.sin(2 * x) + level + 0.3 * slope * x
    return pd.DataFrame({"id": task, "x": x}), rng.normal(f, 0.3)


def test_the_terms_are_the_same_at_every_size():
    def prior_names(tasks, rows):
        summary = MultiTaskGPRegressor("id").prior_summary(*waves(np.arange(rows) % tasks))
        return set(re.findall(r"^\s*(\w+)\.\w+", summary, re.MULTILINE))

    for tasks, rows in [(2, 20), (4, 6000), (20, 100), (20, 3000), (1000, 4000)]:
        assert prior_names(tasks, rows) == {"curve", "line", "lines", "own"}


@given(tasks=st.integers(2, 300), points=st.floats(1, 60), in_time=st.booleans())
def test_one_more_row_or_task_changes_the_credibility_little(tasks, points, in_time):
    def credibility(tasks, cells):
        size = sizes.TableSize(int(cells), tasks, int(points), cells / tasks, False)
        return size.loadings_credibility(in_time)

    now = credibility(tasks, tasks * points)
    assert 0 <= credibility(tasks, tasks * points + 1) - now < 0.04
    assert 0 <= now - credibility(tasks + 1, tasks * points + 1) < 0.25


def test_repeats_of_an_input_earn_no_credibility():
    task = np.arange(30).repeat(40)
    repeated, distinct = (np.arange(1200.0)[:, None] % count for count in (4, 40))
    assert sizes.TableSize.of(repeated, task).shape_credibility == 0
    assert sizes.TableSize.of(distinct, task).shape_credibility == 1


def test_an_eighth_task_of_one_row_hardly_moves_the_others():
    X, y = waves(np.append(np.arange(84) % 7, 7))
    new, _ = waves(np.arange(70) % 7, seed=2)
    before, std = MultiTaskGPRegressor("id").fit(X[:-1], y[:-1]).predict(new, return_std=True)
    after = MultiTaskGPRegressor("id").fit(X, y).predict(new)
    assert (np.abs(after - before) / std).max() < 0.2


def test_more_small_tasks_add_no_parameters_and_no_compiled_search(monkeypatch):
    shapes, descend = set(), search.descend

    def recording(method, origin, offsets, widths, arguments, *others):
        shapes.add((len(widths), *(np.shape(x) for x in arguments.traced), arguments.fixed))
        return descend(method, origin, offsets, widths, arguments, *others)

    monkeypatch.setattr(search, "descend", recording)
    for tasks in (24, 48):
        MultiTaskGPRegressor("id").fit(*waves(np.arange(96) % tasks))
    assert len(shapes) == 1


def test_the_prior_relates_the_effects_of_small_tasks_and_a_higher_degree_evens_them(tmp_path):
    rng, task = np.random.default_rng(0), np.arange(96) % 24
    effects = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 24)
    X = pd.DataFrame({"id": task, "x": rng.normal(size=96)})
    y = rng.normal(effects[task, 0] + effects[task, 1] * X.x, 0.2)
    correlations = []
    for degree in (1, 4):
        model = MultiTaskGPRegressor("id", degree=degree).fit(X, y)
        W = model.to_arviz(pointwise=False)["posterior"]["lines.W"].to_numpy()[0, 0]
        correlations.append(W[:, 0] @ W[:, 1] / np.linalg.norm(W, axis=0).prod())
    assert correlations[0] == pytest.approx(np.corrcoef(effects.T)[0, 1], abs=0.1)
    assert 0 < correlations[1] < correlations[0] - 0.03
    assert "at degree 4" in model.summary()
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(mthol.load(tmp_path / "m").predict(X), model.predict(X))


@pytest.mark.parametrize("wanted", [True, False])
def test_a_slow_prediction_shows_its_progress(wanted, monkeypatch, capsys):
    X, y = waves(np.arange(96) % 24)
    model = MultiTaskGPRegressor("id", progress=wanted).fit(X, y)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    model.predict(X)
    assert ("100% done" in capsys.readouterr().err) == wanted


def test_a_classifier_does_not_fit_every_label_of_a_straight_truth():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 8))
    chance = expit(x @ rng.normal(0, 0.6, 8))
    X, y = (
        pd.DataFrame(x).rename(columns=str).assign(id=np.arange(200) % 4),
        rng.random(200) < chance,
    )
    best = np.maximum(chance, 1 - chance).mean()
    assert MultiTaskGPClassifier("id").fit(X, y).score(X, y) < (1 + best) / 2 + 0.03


def test_anchors_cover_the_rows_in_any_order():
    X = np.random.default_rng(0).lognormal(size=(500, 1))
    anchors = choose_anchors(X, 20, None)
    # Farthest-first is within twice the best cover, which is no worse than an even grid's.
    assert np.abs(X - anchors.T).min(1).max() <= np.ptp(X) / 20
    np.testing.assert_array_equal(anchors, choose_anchors(X[::-1], 20, None))


@pytest.mark.long
def test_a_sample_of_a_groupings_levels_gives_about_the_whole_tables_fit(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = waves(np.arange(3000) % 50)
    X = X.assign(x=X.x.round(), rater=rng.integers(300, size=3000))
    y = y + rng.normal(0, 0.5, 300)[X.rater]
    assert len(X) > auto.LEAST_STRUCTURED_ROWS
    model = MultiTaskGPRegressor("id", group_columns="rater")
    mean, std = model.fit(X, y).predict(X[:200], return_std=True, include_noise=False)
    whole = fit_of(model).draws["noise"]
    monkeypatch.setattr(thinning, "_LEAST_LEVELS", 100)
    monkeypatch.setattr(stages, "_MOST_ROWS_TO_FINISH", 2000)
    assert (np.abs(model.fit(X, y).predict(X[:200]) - mean) / std).max() < 0.5
    assert 0 < np.abs(fit_of(model).draws["noise"] / whole - 1).max() < 0.1


def test_a_share_of_many_tasks_has_whole_ones_and_is_not_thinned_again():
    X, y = waves(np.arange(30_000) % 5000)
    model = MultiTaskGPRegressor("id")
    with numerics():
        problem, terms = model._prepared(model._training_table(X, y), "auto")
    fewer, _ = thinning.with_fewer_tasks(problem.data(), terms)
    assert sorted(np.bincount(fewer.rows.task, minlength=5000)) == [0] * 4166 + [6] * 834
    assert thinning.with_fewer_tasks(fewer, terms) is None
