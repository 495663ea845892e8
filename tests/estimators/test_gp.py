import copy
import pickle
from dataclasses import replace

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from scipy.stats import norm
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as reference

from mthol import MultiTaskGPClassifier, MultiTaskGPRegressor, kernels, solvers
from mthol.estimators.base import fit_of
from mthol.inference import search

NOISE = np.array([0.05, 0.2, 0.1])


def curves(x):
    return np.column_stack([np.sin(2 * x), 5 + np.sin(2 * x), -np.sin(2 * x) + 0.3 * np.cos(x)])


def table(n=90, seed=0):
    """Three related curves. The third is never seen right of 0, and one input is irrelevant."""
    rng = np.random.default_rng(seed)
    task, x = np.arange(n) % 3, rng.uniform(-3, 3, n)
    x = np.where(task == 2, -np.abs(x), x)
    X = pd.DataFrame(
        {"task": np.array(list("abc"))[task], "x": x, "idle": 100 * rng.normal(size=n)}
    )
    return X, curves(x)[np.arange(n), task] + NOISE[task] * rng.normal(size=n)


def regressor(**options):
    return MultiTaskGPRegressor(**{"task_column": "task", "kernel": "rbf", **options})


X, Y = table()
NEW = pd.DataFrame({"task": list("abcczzyb"), "x": [0.5, -1, -2, 2, 1, 1.1, 1, 2], "idle": 0.0})


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, Y)


def at_its_mode(model):
    """A copy that does not average over the hyperparameters."""
    return copy.deepcopy(model)._hold(replace(fit_of(model), around=None))


def dense_posterior(model, X, y, new):
    """The fitted model's predictions by NumPy, from what it reports in the user's units."""
    both = pd.concat([X, new])
    task, n = both.task.map(dict(zip(model.tasks_, range(3), strict=True))).to_numpy(), len(y)
    K = reference.RBF(model.lengthscales().lengthscale.to_numpy())(both[["x", "idle"]])
    units = fit_of(model).problem.units
    K = K * model.task_covariance().to_numpy()[np.ix_(task, task)]
    K += units.mean_spread**2 * (task[:, None] == task) + np.diag(model.noise_[task] ** 2)
    weights = np.linalg.solve(K[:n, :n], K[:n, n:])
    return units.offset[-1] + weights.T @ (y - units.offset[-1]), K[n:, n:] - K[n:, :n] @ weights


def test_it_finds_the_noise_the_relations_and_the_idle_input(model):
    np.testing.assert_allclose(model.noise_, NOISE, rtol=0.4)
    correlation = model.task_correlation()
    assert correlation.loc["a", "b"] > 0.8
    assert correlation.loc["a", "c"] < -0.6
    lengths = model.lengthscales().lengthscale / X[["x", "idle"]].std()
    assert lengths["idle"] > 5 * lengths["x"]
    unseen = pd.DataFrame({"task": "c", "x": np.linspace(0, 3, 8), "idle": 0.0})
    assert model.score(unseen, curves(unseen.x.to_numpy())[:, 2]) > 0.6
    assert "Solver: Cholesky" in model.summary()


def test_predictions_are_the_dense_ones_and_intervals_cover(model):
    mean, covariance = dense_posterior(model, X, Y, NEW[:4])
    found = at_its_mode(model).predict(NEW[:4], return_cov=True)
    np.testing.assert_allclose(found[0], mean, atol=1e-7)
    np.testing.assert_allclose(found[1], covariance, atol=1e-7)
    # The third task right of 0 is known only through the tasks' uncertain covariance.
    assert model.predict(NEW[3:4], return_std=True)[1] > 1.01 * covariance[3, 3] ** 0.5
    other, truth = table(600, seed=1)
    lower, upper = model.predict_interval(other)
    assert 0.82 < np.mean((lower < truth) & (truth < upper)) < 0.96


def test_new_tasks_are_wide_and_draws_are_joint(model):
    (mean, std), covariance = (
        model.predict(NEW, return_std=True),
        model.predict(NEW, return_cov=True)[1],
    )
    np.testing.assert_allclose(np.diag(covariance), std**2, rtol=1e-7)
    assert std[4] > 5 * std[0]
    correlation = covariance / np.outer(std, std)
    assert correlation[4, 5] > 0.9 > 0.5 > correlation[4, 6]
    white = np.linalg.solve(
        np.linalg.cholesky(covariance), (model.sample_predictive(NEW, 5000) - mean).T
    )
    np.testing.assert_allclose(white @ white.T / 5000, np.eye(8), atol=0.07)


def test_condition_takes_in_rows_and_tasks_without_refitting(model):
    more, values = table(6, seed=2)
    updated = at_its_mode(model).condition(more, values)
    mean, _ = dense_posterior(model, pd.concat([X, more]), np.append(Y, values), NEW[:4])
    np.testing.assert_allclose(updated.predict(NEW[:4]), mean, atol=1e-7)
    with pytest.raises(ValueError, match="NaN"):
        updated.condition(more, np.nan * values)
    assert len(fit_of(updated).problem.rows.y) == 96

    updated = copy.deepcopy(model).condition(NEW[4:5].iloc[[0] * 6], np.full(6, 2.0))
    assert updated.tasks_.tolist() == list("abcz")
    mean, std = updated.predict(NEW[4:5], return_std=True)
    assert abs(mean[0] - 2) < std[0] < 0.3
    assert updated.task_correlation().shape == (4, 4)


def test_one_outputs_units_leave_the_others_alone():
    factor = np.where(X.task == "b", 1000, 1)
    a, b = (regressor(target_scaling="per_task").fit(X, y).predict(X) for y in (Y, factor * Y))
    np.testing.assert_allclose(b / factor, a, atol=1e-6)
    assert np.abs(regressor().fit(X, factor * Y).predict(X) / factor - a).max() < 0.1


def test_the_64_bit_flag_and_pickling_change_nothing(model):
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        np.testing.assert_array_equal(clone(model).fit(X, Y).predict(NEW), model.predict(NEW))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(NEW), model.predict(NEW)
    )


def test_leave_one_out_for_arviz_is_a_refit_without_the_row(model):
    data = model.to_arviz()
    mean, variance = dense_posterior(model, X[1:], Y[1:], X[:1])
    expected = norm.logpdf(Y[0], mean[0], variance[0, 0] ** 0.5)
    assert float(data["log_likelihood"]["y"][0, 0, 0]) == pytest.approx(expected, abs=1e-6)
    assert data["posterior"]["W"].shape == (1, 1, 4, 3)
    assert (data.attrs["leave_one_out"], data.attrs["approximate"]) == ("exact", 0)


def test_a_weight_is_a_copy_of_the_row(model):
    rows = np.r_[:90, :30]
    weighted = regressor().fit(X, Y, np.bincount(rows), row_noise=0.0)
    np.testing.assert_allclose(
        weighted.predict(NEW[:4]),
        regressor().fit(X.iloc[rows], Y[rows]).predict(NEW[:4]),
        atol=0.01,
    )


def test_one_task_is_an_ordinary_gp_even_when_it_varies_quickly():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (150, 1))
    y = np.sin(6 * x[:, 0]) + 0.1 * rng.normal(size=150)
    theirs = GaussianProcessRegressor(1.0 * reference.RBF(0.3) + reference.WhiteKernel(0.01)).fit(
        x, y
    )
    ours = MultiTaskGPRegressor(kernel=kernels.RBF(1), standardize=False).fit(x, y)
    np.testing.assert_allclose(
        ours.predict(x, return_std=True), theirs.predict(x, return_std=True), atol=0.02
    )


def test_a_full_wide_table_takes_the_kronecker_path_with_one_term():
    x = np.linspace(-3, 3, 30)
    wide = pd.DataFrame(
        curves(x) + 0.05 * np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc")
    )
    fitted = MultiTaskGPRegressor(kernel="matern52+linear").fit(
        np.column_stack([x, np.ones(30)]), wide
    )
    assert "Solver: Kronecker" in fitted.summary()
    np.testing.assert_allclose(fitted.predict([[0.3, 1.0]]), curves(np.array([0.3])), atol=0.1)


@pytest.mark.parametrize(
    "options",
    [{"solver": solvers.PCG(), "optimizer": "adagrad"}, {"solver": solvers.VAR(num_inducing=60)}],
    ids=["AdaGrad through PCG", "VAR"],
)
def test_other_solvers_and_optimisers_reach_the_same_fit(model, options):
    fitted = regressor(**options).fit(X, Y)
    assert "approximate" in fitted.summary()
    np.testing.assert_allclose(fitted.noise_, model.noise_, rtol=0.1)
    np.testing.assert_allclose(fitted.predict(NEW[:3]), model.predict(NEW[:3]), atol=0.03)


def test_a_fit_that_is_cut_short_says_so_and_resumes(model, tmp_path, monkeypatch):
    with pytest.warns(ConvergenceWarning, match="Raise max_steps"):
        assert not regressor(max_steps=12, checkpoint=tmp_path).fit(X, Y).converged_
    calls, step = [], search.descend
    monkeypatch.setattr(search, "descend", lambda *args: calls.append(1) or step(*args))
    resumed = regressor(checkpoint=tmp_path).fit(X, Y)
    np.testing.assert_array_equal(resumed.predict(NEW), model.predict(NEW))
    after = len(calls)
    regressor().fit(X, Y)
    assert len(calls) - after > after + 11
    with pytest.raises(ValueError, match="other data or settings"):
        regressor(checkpoint=tmp_path).fit(X, Y + 1)
    (tmp_path / "mode.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(ValueError, match="damaged"):
        regressor(checkpoint=tmp_path).fit(X, Y)


def test_a_long_fit_shows_its_time_left(monkeypatch, capsys):
    monkeypatch.setattr(search, "QUIET_SECONDS", 0)
    regressor().fit(X, Y)
    assert "MAP: 100%" in (shown := capsys.readouterr().err)
    assert "<00:00" in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "gauss"}, "matern52"),
        ({"kernel": kernels.RBF([1, 2, 3])}, "X has 2 inputs"),
        ({"target_scaling": "each"}, "per_task"),
        ({"optimizer": optax.adam}, r"optax.adam\(0.1\)"),
        ({"solver": solvers.Kronecker()}, "every input"),
        ({"checkpoint": True}, "path of a folder"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(X, Y)


def rings(n, seed):
    rng = np.random.default_rng(seed)
    task, x = np.arange(n) % 3, rng.uniform(-2, 2, (n, 2))
    chance = 1 / (1 + np.exp(np.array([3, 3, -3])[task] * ((x**2).sum(1) - 2)))
    return np.column_stack([task, x]), np.where(rng.random(n) < chance, "in", "out"), chance


def test_the_classifier_learns_a_curved_boundary_and_opposed_tasks():
    fitted = MultiTaskGPClassifier(0, kernel="rbf", link="probit").fit(*rings(150, 0)[:2])
    new, _, chance = rings(256, 1)
    assert np.abs(fitted.predict_proba(new)[:, 0] - chance).mean() < 0.12
    assert fitted.task_correlation().loc[0, 2] < -0.3
    lower, upper = fitted.predict_interval(new)
    assert np.mean((lower - 0.02 < 1 - chance) & (1 - chance < upper + 0.02)) > 0.8
    draws = fitted.sample_predictive(new[:8], 4000)
    np.testing.assert_allclose(
        (draws == "out").mean(0), fitted.predict_proba(new)[:8, 1], atol=0.03
    )
    with pytest.raises(ValueError, match="the label 'up'"):
        fitted.condition(new[:1], ["up"])


def test_a_flat_stretch_of_the_evidence_does_not_throw_the_classifier_off():
    X, y = make_blobs(21, random_state=0)
    model = MultiTaskGPClassifier().fit(X, y > 0)
    assert model.converged_
    assert model.score(X, y > 0) > 0.8


def test_sparse_counts_with_a_task_of_one_class():
    rng = np.random.default_rng(0)
    task, labels = np.arange(200) % 3, rng.integers(2, size=200)
    labels[task == 2] = 1
    counts = rng.poisson(np.where(np.arange(300) % 2 == labels[:, None], 0.1, 0.02))
    data = scipy.sparse.csr_array(np.column_stack([task, counts]), dtype=float)
    fitted = MultiTaskGPClassifier(0).fit(data[:100], labels[:100])
    assert fitted.score(data[100:], labels[100:]) > 0.9
    assert fitted.n_features_in_ == 301
    data.data[5] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity in row 0"):
        fitted.predict(data)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_nuts_agrees_with_the_mode_and_resumes(model, tmp_path):
    options = {
        "inference": "nuts",
        "degree": (1, 2, 3),
        "num_chains": 1,
        "num_warmup": 60,
        "target_accept": 0.8,
    }
    whole = regressor(num_samples=40, **options).fit(X, Y)
    regressor(num_samples=20, checkpoint=tmp_path, **options).fit(X, Y)
    resumed = regressor(num_samples=40, checkpoint=tmp_path, **options).fit(X, Y)
    posterior = resumed.to_arviz(pointwise=False)["posterior"]
    np.testing.assert_array_equal(posterior["W"], fit_of(whole).run.chains.draws["W"])
    assert set(np.unique(posterior["degree"])) <= {1, 2, 3}
    np.testing.assert_allclose(whole.noise_, model.noise_, rtol=0.2)
    np.testing.assert_allclose(whole.predict(NEW[:3]), model.predict(NEW[:3]), atol=0.05)
    lower, upper = whole.task_correlation_interval()
    assert lower.loc["a", "c"] < upper.loc["a", "c"] < 0
