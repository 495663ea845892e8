"""Each experiment at its quick size, on simulated rows in place of the published ones."""

import numpy as np
import pandas as pd
import pytest
import simulate
from scipy.sparse.linalg import cg
from scipy.spatial.distance import cdist

from mthol import baselines, preconditioners
from mthol.datasets import Dataset
from mthol.experiments import degrees, paper, preconditioning, training
from mthol.experiments.protocol import PROTOCOLS


def curved(rows):
    X, _ = simulate.table(np.zeros((3, 2)), rows)
    y = np.sin(2 * X.x0) + X.x1 * (X.task - 1) + np.random.default_rng(1).normal(0, 0.1, len(X))
    return Dataset(X.rename(columns={"task": "joint"}), y, "joint", "")


def one_task(_):
    X, y = curved(400).X[:400], curved(400).y[:400]
    return Dataset(X.drop(columns="joint"), y, None, "")


@pytest.mark.long
def test_the_papers_comparison(tmp_path, monkeypatch):
    monkeypatch.setitem(
        PROTOCOLS, "sarcos", PROTOCOLS["sarcos"]._replace(load=lambda _: curved(1500))
    )
    text = paper.reproduce("sarcos", tmp_path, True, None, [])
    means = pd.read_csv(tmp_path / "2/scores.csv").groupby("model").score.mean()
    assert (len(means), means.idxmax()) == (11, "pooled")
    assert means["mthol GP"] < means["STL"] < 0.3
    assert "ANOVA at 2%" in text
    assert paper.reproduce("sarcos", tmp_path, True, None, []) == text


def test_a_shared_map_is_the_estimators_own():
    split = curved(100).split(0.3)
    train, test = paper.Components("rbf", 10)(split)
    shared = baselines.MTRLRegressor("joint", standardize=False).fit(train.X, train.y)
    own = baselines.MTRLRegressor("joint", kernel="rbf", num_components=10)
    expected = own.fit(split[0].X, split[0].y).predict(split[1].X)
    np.testing.assert_allclose(shared.predict(test.X), expected, atol=1e-8)


def test_products_are_counted_as_scipy_counts_them():
    X, y = one_task(0).X.to_numpy()[:60], one_task(0).y.to_numpy()[:60]
    found = {(a, b): n for a, b, n in preconditioning.grid(X, y, preconditioners.Identity())}
    steps = []
    cg(np.exp(-cdist(X, X, "sqeuclidean") / 2) + np.eye(60), y, rtol=1e-5, callback=steps.append)
    assert found[0, 0] == len(steps)


def test_the_preconditioners_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(preconditioning, "load_uci", one_task)
    preconditioning.reproduce(tmp_path, True, None, ["Nystrom", "Regularization"])
    found = pd.read_csv(tmp_path / "products.csv").query("log_lengthscale == 0 and log_noise == -2")
    plain, nystrom, regularized = found.products
    assert 3 * nystrom < plain < regularized


def test_the_training_figure(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "load_uci", one_task)
    training.reproduce(tmp_path, True, None, ["Cholesky", "PCG"])
    last = pd.read_csv(tmp_path / "curves.csv").groupby("method").error.last()
    assert last.between(0.03, 0.3).tolist() == [True, True]


def test_the_simulation_of_degrees(tmp_path):
    assert "true degree 3, 4 tasks" in degrees.reproduce(tmp_path, True, None, [])
    assert pd.read_csv(tmp_path / "trials.csv").error_at_1.between(0.2, 1.5).all()


@pytest.mark.parametrize("name", paper.EXPERIMENTS)
def test_the_published_data_at_the_quick_size(name, tmp_path, real_data):
    paper.reproduce(name, tmp_path, True, 1, ["STL", "MTRL"])
    assert pd.read_csv(tmp_path / "2/scores.csv").score.between(0, 1.5).all()
