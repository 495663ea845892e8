"""Predictions from one Gaussian, in place of one for each point of the scales' posterior."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dense_hierarchy import Grouping, random_model

import mthol
from mthol.estimators.base import fit_of
from mthol.linear.gaussian.factors import mean_scales


def covariance(root):
    return root @ root.T if root.ndim == 2 else np.diag(root**2)


@pytest.mark.parametrize("related", [False, True])
def test_the_mean_scales_have_the_mean_of_each_covariance(related):
    groupings = [Grouping(3, 1, idle=1, related=related), Grouping(4, 2)]
    points = [random_model(seed, groupings, 3, 10).scales for seed in range(4)]
    for number, factors in enumerate(mean_scales(points).groupings):
        for side, root in enumerate(factors):
            expected = np.mean([covariance(x.groupings[number][side]) for x in points], axis=0)
            np.testing.assert_allclose(covariance(root), expected, atol=1e-12)


def fitted(num_tasks):
    rng = np.random.default_rng(0)
    task = np.arange(6 * num_tasks) % num_tasks
    X = pd.DataFrame({"id": task, "x": rng.normal(size=len(task))})
    intercepts, slopes = rng.normal(size=(2, num_tasks))
    y = rng.normal(intercepts[task] + slopes[task] * X.x)
    return fit_of(mthol.MultiTaskRegressor("id").fit(X, y))


def test_with_many_tasks_one_gaussian_has_the_spread_of_the_whole_mixture():
    fit = fitted(500)
    [posterior], rows = fit.functions, fit.problem.rows
    assert posterior.scales_are_known
    points = posterior.points(None, spread=True)
    means, variances = replace(posterior, scales_are_known=False).moments(rows, points, True)
    mean, variance = posterior.moments(rows, points, True)
    np.testing.assert_allclose(mean[0], means.mean(0), atol=1e-9)
    np.testing.assert_allclose(variance[0], variances.mean(0) + means.var(0), rtol=0.04)
    draws = posterior.draws(rows, np.tile(points, 50), np.random.default_rng(0))
    assert np.mean((draws - mean[0]) ** 2 / variance[0]) == pytest.approx(1, abs=0.02)


def test_with_few_tasks_predictions_average_over_the_scales():
    [posterior] = fitted(20).functions
    assert not posterior.scales_are_known
