"""The population's effects, as a new task shows them, agree with least squares.

In these balanced designs, least squares is also a mixed model's estimate.
"""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest

import mthol
from mthol import MultiTaskGPRegressor

TASK, VISIT = np.divmod(np.arange(160), 4)
ARM = TASK % 2


def least_squares(X, y):
    design = np.column_stack([X.drop(columns="task"), np.ones(len(y))])
    return np.linalg.lstsq(design, y)[0][:-1]


@cache
def skewed(seed):
    rng = np.random.default_rng(seed)
    y = rng.lognormal(0, 0.7, 40)[TASK] * (100 + 50 * ARM) * rng.exponential(size=160)
    X = pd.DataFrame({"task": TASK, "arm": ARM})
    return MultiTaskGPRegressor("task").fit(X, y), X, y


@pytest.mark.parametrize("seed", range(3))
def test_quiet_tasks_do_not_pull_the_mean_of_skewed_targets_down(seed):
    model, _, y = skewed(seed)
    means = model.predict(pd.DataFrame({"task": -1, "arm": [0, 1]}))
    np.testing.assert_allclose(means, [y[ARM == 0].mean(), y[ARM == 1].mean()], rtol=0.02)


def test_each_tasks_noise_still_sets_its_intervals():
    rng = np.random.default_rng(0)
    level, noise = rng.normal(size=40)[TASK], np.where(TASK < 20, 0.3, 3.0)
    X = pd.DataFrame({"task": TASK, "arm": ARM})
    model = MultiTaskGPRegressor("task").fit(X, rng.normal(level, noise))
    lower, upper = model.predict_interval(X)
    fresh = rng.normal(level, noise, (200, 160))
    assert 0.8 < np.mean(((lower < fresh) & (fresh < upper))[:, TASK >= 20]) < 0.95
    assert np.mean((upper - lower)[TASK < 20]) < 0.5 * np.mean((upper - lower)[TASK >= 20])
    assert np.median(model.noise_[20:]) == pytest.approx(3, rel=0.25)


def test_the_tasks_noises_are_saved_exported_and_kept_by_condition(tmp_path):
    model, X, _ = skewed(0)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        mthol.load(tmp_path / "model").predict(X, True), model.predict(X, True)
    )
    exported = model.to_arviz(pointwise=False)["posterior"]["noise"]
    np.testing.assert_allclose(exported[0, 0], model.noise_)
    longer = copy.deepcopy(model).condition(pd.DataFrame({"task": [40], "arm": 0}), [90.0])
    np.testing.assert_allclose(longer.noise_[:40], model.noise_)


def confounded_error(seed):
    """The effect of a dose that does nothing, less that by least squares."""
    rng = np.random.default_rng(seed)
    covariates = rng.normal(size=(40, 12))
    common = covariates.sum(1) / 12**0.5
    dose, level = rng.normal(common, 0.5), rng.normal(common, 0.7)
    X = pd.DataFrame(covariates[TASK]).add_prefix("z").assign(dose=dose[TASK], task=TASK)
    y = rng.normal(level[TASK])
    model = MultiTaskGPRegressor("task").fit(X, y)
    new = (0 * X[:2]).assign(dose=[-0.5, 0.5], task=-1)
    return np.diff(model.predict(new))[0] - least_squares(X, y)[-1]


def test_measured_confounders_are_adjusted_for_in_full():
    # Now and then the curve takes up a chance pattern, and the fit is then not a line.
    assert np.median(np.abs([confounded_error(seed) for seed in range(3)])) < 0.03


@pytest.mark.parametrize("first_year", [0, 2015])
def test_an_interaction_does_not_depend_on_where_the_years_start(first_year):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(size=40)[TASK] + (0.2 + 0.3 * ARM) * VISIT)
    year = first_year + VISIT
    X = pd.DataFrame({"task": TASK, "arm": ARM, "year": year, "arm_year": ARM * year})
    model = MultiTaskGPRegressor("task").fit(X, y)
    means = model.predict(X[:8].assign(task=-1))
    interaction = np.polyfit(np.arange(4), means[4:] - means[:4], 1)[0]
    slopes = least_squares(X, y)
    assert interaction == pytest.approx(slopes[-1], abs=0.01)
    # The line is summarised by its fit, and not by its wide prior.
    length = model.lengthscales().loc["arm_year", "lengthscale_2"]
    assert y.std() / 2 < length * abs(slopes[-1]) < y.std()
    assert np.diag(model.task_covariance()).max() < y.var()
