"""Which slopes get a flat prior, which tasks get one noise, and the estimates that go with it."""

import numpy as np
import pytest

from mthol.gp.model.common_noise import NoiseRatioMasses, common_noise_share
from mthol.gp.model.terms.flat_prior import determined_slopes, flat_line
from mthol.gp.model.units import TargetUnits
from mthol.likelihoods.mixtures import Latent
from mthol.rows import Rows


def flat_root(X, task, weight=None):
    weight = np.ones(len(X)) if weight is None else weight
    return flat_line(X, weight, determined_slopes(X, task, weight))


def line_covariance(X, task, weight=None):
    root = flat_root(X, task, weight)
    features = root[0] + X @ root[1:]
    return features @ features.T


def test_the_flat_prior_is_the_inverse_of_the_leverage_weighted_gram_matrix_in_any_coding():
    rng, task = np.random.default_rng(0), np.arange(60) % 6
    X = rng.normal(size=(60, 3))
    centered = X - X.mean(0)
    leverage = np.diag(centered @ np.linalg.pinv(centered))
    expected = centered @ np.linalg.solve(centered.T * leverage @ centered, centered.T)
    redundant = 2000 + X @ rng.normal(size=(3, 5)) * [1e-3, 1, 1, 1, 1e4]
    for coded in (X, redundant):
        np.testing.assert_allclose(line_covariance(coded, task), expected, atol=1e-7)
    copies = np.r_[np.arange(60), np.arange(10)]
    np.testing.assert_allclose(
        line_covariance(X, task, np.bincount(copies)),
        line_covariance(X[copies], task[copies])[:60, :60],
        atol=1e-10,
    )


@pytest.mark.parametrize(
    ("rows", "within", "between", "flat"),
    [(4, 3, 16, 19), (4, 3, 35, 3), (4, 60, 2, 2), (50, 128, 0, 0), (4, 0, 0, 0)],
)
def test_inputs_that_are_too_many_keep_their_shrinkage(rows, within, between, flat):
    rng, task = np.random.default_rng(0), np.arange(40).repeat(rows)
    varying, constant = rng.normal(size=(len(task), within)), rng.normal(size=(40, between))[task]
    root = flat_root(np.c_[varying, constant, np.zeros(len(task))], task)
    assert (0 if root is None else (np.abs(root[1:]).max(1) > 1e-9).sum()) == flat


def rows_of(task, y):
    return Rows.of(np.zeros((len(y), 0)), task, y)


@pytest.mark.parametrize(
    ("tasks", "rows", "targets", "scaling", "common"),
    [
        (100, 5, "skewed", "auto", True),
        (100, 5, "skewed", "shared", True),
        (20, 40, "skewed", "auto", True),
        (100, 5, "skewed", "per_task", False),
        (5, 5, "skewed", "auto", False),
        (20, 200, "skewed", "auto", False),
        (20, 40, "symmetric", "auto", False),
        (10, 30, "in unlike units", "auto", False),
    ],
)
def test_one_noise_is_for_one_target_in_many_small_tasks(tasks, rows, targets, scaling, common):
    rng, task, choices = np.random.default_rng(0), np.arange(tasks).repeat(rows), []
    for _ in range(40):
        size = rng.lognormal(0, 0.5, tasks)[task]
        y = {
            "skewed": rng.exponential(size),
            "symmetric": rng.normal(rng.normal(size=tasks)[task], size),
            "in unlike units": np.geomspace(1, 100, tasks)[task] * rng.normal(5, 1, len(task)),
        }[targets]
        data = rows_of(task, y)
        choices.append(common_noise_share(data, TargetUnits.learn(data, tasks, scaling)))
    # The test of whether the spread follows the level errs once in twenty.
    assert np.mean(choices) == pytest.approx(float(common), abs=0.15)


def test_the_noise_ratios_posterior_covers_the_true_ones():
    rng, task = np.random.default_rng(0), np.arange(3000).repeat(5)
    truth = rng.lognormal(-0.5, 1.0, 3000) ** 0.5
    y = rng.normal(0, truth[task])
    # Under a flat prior on its task's level, a row is predicted by the mean of the other four.
    others = (np.bincount(task, y)[task] - y) / 4
    ones = np.ones((1, len(y)))
    ratios = NoiseRatioMasses.learn(rows_of(task, y), Latent(others[None], ones / 4, ones), 3000)
    lower, upper = ratios.quantiles(np.array([[0.05], [0.95]]))
    assert np.mean((lower < truth) & (truth < upper)) == pytest.approx(0.9, abs=0.02)
    assert np.mean(ratios.typical() ** 2) == pytest.approx(np.mean(truth**2), rel=0.05)
