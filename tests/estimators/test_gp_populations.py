"""What a GP says of a new task, a new category and a task that is unlike the rest."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import linalg, stats

import mthol
from mthol import MultiTaskGPRegressor
from mthol.gp.model.terms.log_normals import LogNormals


def test_a_new_task_gets_the_course_of_its_arm(tmp_path):
    """Each subject speeds up at a rate of its own, and the treated ones do so faster."""
    rng = np.random.default_rng(0)
    subject, week = np.divmod(np.arange(192), 8)
    X = pd.DataFrame({"id": subject, "week": week, "arm": np.where(subject % 2, "b", "a")})
    rate = 1 + subject % 2 + rng.normal(0, 0.4, 24)[subject]
    y = 10 + rate * week**2 + rng.normal(size=192)
    model = MultiTaskGPRegressor("id", time_column="week").fit(X, y)
    last = y[week == 7].reshape(12, 2)
    error = last.std(0, ddof=1) / 12**0.5
    new = pd.DataFrame({"id": 99, "week": 7, "arm": ["a", "b"]})
    assert (abs(model.predict(new) - last.mean(0)) < error).all()
    contrast = model.contrasts("arm", at={"week": 7}).iloc[0]
    assert abs(contrast["mean"] - np.diff(last.mean(0)).item()) < np.hypot(*error)
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(mthol.load(tmp_path / "m").predict(new), model.predict(new))


def test_a_new_category_is_one_more_draw_from_the_known_ones():
    rng, effects = np.random.default_rng(0), np.array([-6.0, -3, -1, 1, 3, 6])
    code = np.arange(96) % 6
    X = pd.DataFrame({"id": np.arange(96) // 12, "x": rng.normal(size=96)})
    X["kind"] = np.array(list("abcdef"))[code]
    model = MultiTaskGPRegressor("id").fit(X, X.x + effects[code] + rng.normal(0, 0.3, 96))
    new = pd.DataFrame({"id": 0, "x": 0.0, "kind": ["y", "y", "z", "a"]})
    with pytest.warns(UserWarning, match="kind"):
        _, std = model.predict(new, return_std=True, include_noise=False)
    with pytest.warns(UserWarning, match="kind"):
        _, covariance = model.predict(new, return_cov=True, include_noise=False)
    np.testing.assert_allclose(std[:3], effects.std(ddof=1) * (7 / 6) ** 0.5, rtol=0.05)
    assert std[3] < 0.3
    np.testing.assert_allclose(covariance.diagonal(), std**2, rtol=1e-6)
    np.testing.assert_allclose(covariance[0, 1:3] / covariance[0, 0], [1, 0], atol=0.02)


def test_a_precise_task_keeps_its_noise_beside_a_noisy_one():
    rng, task = np.random.default_rng(1), (np.arange(70) >= 12).astype(int)
    x, noise = rng.random(70), np.array([0.005, 0.5])
    X, y = pd.DataFrame({"id": task, "x": x}), rng.normal(np.sin(7 * x), noise[task])
    model = MultiTaskGPRegressor("id").fit(X, y)
    assert (abs(np.log(model.noise_ / noise)) < np.log(2)).all()


def test_the_noises_of_a_few_tasks_have_students_prior():
    prior = LogNormals(np.full(4, 0.3), between=1.5, within=0.4)
    with jax.enable_x64(True):
        trace = handlers.trace(handlers.seed(prior.sample, 0)).get_trace("noise", {}, 3.0)
        distribution = trace["log_noise"]["fn"]
        draws = np.asarray(distribution.sample(jax.random.key(1), (4000,)))
        found = np.asarray(distribution.log_prob(draws[:20]))
    rotated = (draws - np.log(0.3)) @ linalg.helmert(4, full=True).T
    of_mean = stats.norm(0, np.hypot(2 * 1.5, 0.4))
    of_deviations = stats.multivariate_t(np.zeros(3), 0.4**2 * np.eye(3), df=3)
    expected = of_mean.logpdf(rotated[:20, 0]) + of_deviations.logpdf(rotated[:20, 1:])
    np.testing.assert_allclose(found, expected)
    assert stats.kstest(rotated[:, 0], of_mean.cdf).pvalue > 0.01
    assert stats.kstest((rotated[:, 1:] ** 2).mean(1) / 0.4**2, stats.f(3, 3).cdf).pvalue > 0.01


def test_the_summary_names_no_degree_where_no_term_has_one():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(96) % 4, "x": rng.normal(size=96)})
    model = MultiTaskGPRegressor("id", degree=3, kernel={"own": "rbf"})
    assert "with no degree" in model.fit(X, X.x + rng.normal(size=96)).summary()
