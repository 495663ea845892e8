"""The default sum of terms, and what users ask of it, on data with a known truth."""

import copy
from functools import cache

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as reference

import mthol
from mthol import MultiTaskGPRegressor, kernels, plots, solvers
from mthol.gp.model.terms import sizes
from mthol.gp.solvers import auto


def judged(model, new, truth):
    lower, upper = model.predict_interval(new, include_noise=False)
    error = np.sqrt(np.mean((model.predict(new) - truth) ** 2))
    return error, np.mean((lower <= truth) & (truth <= upper))


def pair(first, second, count, noise, seed=0):
    """Two tasks on [0, 1], with 40 rows in all, so that these tests share their programs."""
    rng = np.random.default_rng(seed)
    x = np.r_[np.linspace(0, 1, 40 - count), np.linspace(0.02, 0.98, count)]
    X = pd.DataFrame({"task": np.repeat(["a", "b"], [40 - count, count]), "x": x})
    y = np.where(X.task == "a", first(x), second(x)) + noise * rng.normal(size=40)
    new = pd.DataFrame({"task": "b", "x": np.linspace(0.02, 0.98, 50)})
    return X, y, new, second(new.x.to_numpy())


def costly(x):
    return 8 * x**2 * np.cos(11 * x)


@cache
def fidelities():
    X, y, *rest = pair(lambda x: 0.4 * costly(x) - 3 * x + 1, costly, 5, 0.0)
    return MultiTaskGPRegressor("task").fit(X, y), *rest


def test_a_few_costly_runs_follow_a_cheap_code():
    error, covered = judged(*fidelities())
    assert error < 0.1
    assert covered > 0.8


def test_a_quick_neighbour_does_a_slow_output_no_harm():
    X, y, new, truth = pair(lambda x: np.sin(30 * x), lambda x: np.sin(4 * x), 10, 0.05)
    kernel = 1.0 * reference.Matern(0.5, nu=2.5) + reference.WhiteKernel(0.0025, "fixed")
    alone = GaussianProcessRegressor(kernel).fit(X[["x"]][30:], y[30:]).predict(new[["x"]])
    error, _ = judged(MultiTaskGPRegressor("task").fit(X, y), new, truth)
    assert error < 1.3 * np.sqrt(np.mean((alone - truth) ** 2))


def test_opposite_tasks_are_found_and_the_other_terms_shrink_away():
    X, y, *_ = pair(lambda x: np.sin(9 * x), lambda x: -np.sin(9 * x), 20, 0.1)
    model = MultiTaskGPRegressor("task").fit(X, y)
    assert model.task_correlation().loc["a", "b"] < -0.8
    shares = model.variance_shares()
    assert shares.sum() == pytest.approx(1)
    assert shares["related tasks"] > 0.9
    assert 0.25 < shares["noise"] / (0.01 / np.var(y)) < 2
    assert "related tasks" in model.summary()


def test_a_populations_shares_are_of_the_targets_own_variance():
    """Levels of standard deviation 2, a shared slope worth 1, and noise of 1 in all."""
    rng, task = np.random.default_rng(0), np.arange(10).repeat(12)
    X, levels = (
        pd.DataFrame({"task": task, "x": np.tile(np.linspace(-1, 1, 12), 10)}),
        np.arange(10),
    )
    noise = rng.normal(size=120) * np.where(task % 2, 0.2, 1.4)
    y = 2 * (levels / levels.std())[task] + X.x / X.x.std() + noise
    model = MultiTaskGPRegressor("task", kernel={"shared": "linear"}).fit(X, y)
    shares = model.variance_shares()
    np.testing.assert_allclose(np.sort(shares), np.array([1, 1, 4]) / 6, atol=0.06)
    assert "shares of the variance of the target\n" in model.summary()


def test_a_new_task_is_expected_to_resemble_two_that_agree():
    X, y, new, truth = pair(lambda x: np.sin(9 * x), lambda x: np.sin(9 * x), 20, 0.1)
    assert judged(MultiTaskGPRegressor("task").fit(X, y), new.assign(task="c"), truth)[0] < 0.15


def test_the_posterior_function_is_predict_with_gradients_and_joint_draws():
    model, _, _ = fidelities()
    function, x = model.posterior_function("b"), np.array([[0.1], [0.12], [0.6], [1.3]])
    mean, covariance = model.predict(
        pd.DataFrame({"task": "b", "x": x[:, 0]}), return_cov=True, include_noise=False
    )
    ends = [model.predict(pd.DataFrame({"task": "b", "x": x[:, 0] + h})) for h in (1e-4, -1e-4)]
    with jax.enable_x64(True):
        found = jax.jit(function)(x)
        slope = jax.grad(lambda x: function(x)[0].sum())(x)
        draws = np.asarray(jax.jit(lambda key: function.sample(key, x, 20_000))(jax.random.key(0)))
    np.testing.assert_allclose(found, (mean, np.diag(covariance)), rtol=1e-5)
    np.testing.assert_allclose(np.ravel(slope), (ends[0] - ends[1]) / 2e-4, rtol=1e-3)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    np.testing.assert_allclose(white @ white.T / len(draws), np.eye(4), atol=0.1)
    with pytest.raises(RuntimeError, match="enable_x64"):
        function(x)
    with pytest.raises(ValueError, match="one of a, b"):
        model.posterior_function()


def test_held_hyperparameters_give_the_textbook_interpolant():
    x = np.array([[0.0], [30], [45], [80], [100]])
    y, new = np.sin(x[:, 0] / 20), np.linspace(0, 100, 21)[:, None]
    fixed = {"noise": 0, "lengthscale": 25.0, "shared_scale": 2.0}
    model = MultiTaskGPRegressor(kernel="rbf", fixed=fixed).fit(x, y)
    mean, std = model.predict(x, return_std=True)
    np.testing.assert_allclose(mean, y, atol=1e-6)
    assert std.max() < 1e-4
    assert model.lengthscales().lengthscale.item() == pytest.approx(25)
    # A lone task's mean has the prior spread of three of its standard deviations.
    B = model.task_covariance().iloc[0, 0]
    theirs = GaussianProcessRegressor(B * reference.RBF(25) + 9 * B / 4, optimizer=None)
    expected = y.mean() + theirs.fit(x, y - y.mean()).predict(new)
    np.testing.assert_allclose(model.predict(new), expected, atol=1e-5)


def test_a_period_is_in_the_columns_own_units(tmp_path):
    def rows(days):
        X = pd.DataFrame({"load": np.cos(days**2), "day": 1000 + days})
        return X, np.sin(2 * np.pi * days / 7) + X.load.to_numpy()

    (X, f), (new, truth) = rows(np.arange(0, 35, 0.5)), rows(np.arange(40, 54, 0.25))
    kernel = kernels.Periodic(7.0).on([1]) + kernels.Linear().on([0])
    y = f + 0.1 * np.random.default_rng(0).normal(size=len(f))
    MultiTaskGPRegressor(kernel=kernel).fit(X, y).save(tmp_path / "model")
    model = mthol.load(tmp_path / "model")
    assert np.sqrt(np.mean((model.predict(new) - truth) ** 2)) < 0.06
    assert model.kernel_.left.kernel.period == pytest.approx(7)
    with pytest.raises(ValueError, match=r"Periodic\(24.0\).on"):
        MultiTaskGPRegressor(kernel=kernels.Periodic(7.0)).fit(X, y)


def growth(seed=0):
    """40 animals in 8 pens start alike. Their rates of growth differ, and rise."""
    rng = np.random.default_rng(seed)
    animal, week = np.arange(40).repeat(9), np.tile(np.arange(9.0), 40)
    pens = rng.normal(size=8)
    f = 10 + pens[animal % 8] + (3 + 0.6 * rng.normal(size=40))[animal] * (week + week**2 / 20)
    X = pd.DataFrame({"animal": animal, "pen": animal % 8, "week": week})
    return X, f + 0.2 * rng.normal(size=len(f)), f, (week < 6) & (animal < 24)


@cache
def grown():
    X, y, _, seen = growth()
    model = MultiTaskGPRegressor("animal", time_column="week", group_columns="pen")
    return model.fit(X[seen], y[seen])


def test_forecasts_keep_their_trend_and_new_tasks_fan_out():
    (X, _, f, seen), model = growth(), grown()
    ahead = ~seen & (X.animal < 24)
    error, covered = judged(model, X[ahead], f[ahead])
    assert error < 0.1 * (f[X.week == 8] - f[X.week == 5]).mean()
    assert covered > 0.8
    std = model.predict(X[X.animal == 30], return_std=True)[1]
    assert std[0] < 0.5
    assert std[5] == pytest.approx(f[seen & (X.week == 5)].std(), rel=0.25)


def test_a_new_pen_is_uncertain_until_it_is_seen(tmp_path):
    model = copy.deepcopy(grown())
    row = pd.DataFrame({"animal": [100], "pen": [99], "week": [0.0]})
    assert 0.5 < model.predict(row, return_std=True)[1][0] < 2
    model.condition(row.assign(animal=101), [12.0]).save(tmp_path / "model")
    mean, std = mthol.load(tmp_path / "model").predict(row, return_std=True)
    assert mean[0] == pytest.approx(12, abs=0.5)
    assert std[0] < 0.6


def test_the_terms_add_up_and_are_plotted():
    (X, *_), model = growth(), grown()
    rows = X[X.animal == 3]
    lines = plots.terms(model, rows, along="week").lines
    total = np.sum([line.get_ydata() for line in lines], axis=0)
    assert np.ptp(total - model.predict(rows)) < 1e-4
    bars = plots.terms(model)
    assert "each level of pen" in [label.get_text() for label in bars.get_yticklabels()]
    assert sum(bar.get_width() for bar in bars.patches) == pytest.approx(1)
    assert model.to_arviz(pointwise=False)["posterior"]["W"].shape[-1] == 24
    plt.close("all")


def test_many_small_tasks_are_solved_in_blocks_to_the_same_answer(monkeypatch):
    for module in (sizes, auto):
        monkeypatch.setattr(module, "LEAST_STRUCTURED_ROWS", 100)
    X, y, _, seen = growth()
    model = MultiTaskGPRegressor("animal", time_column="week", group_columns="pen")
    assert "Solver: Blocks" in model.fit(X[seen], y[seen]).summary()
    (mean, std), (dense, dense_std) = (m.predict(X, return_std=True) for m in (model, grown()))
    assert np.abs((mean - dense) / std).max() < 0.3
    np.testing.assert_allclose(std, dense_std, rtol=0.25)


@pytest.mark.long
def test_tasks_that_wander_together_fill_each_others_gaps():
    rng = np.random.default_rng(0)
    time = np.sort(rng.uniform(0, 100, 120))
    steps = rng.normal(size=(120, 3)) * np.sqrt(np.diff(time, prepend=0))[:, None]
    paths = steps.cumsum(0) @ [[1, -2, 0.1], [0, 0.1, 0], [0, 0, 1]]
    wide = pd.DataFrame(paths + 0.1 * rng.normal(size=paths.shape))
    wide.iloc[40:80, 1] = np.nan
    model = MultiTaskGPRegressor(time_column=0, solver=solvers.StateSpace()).fit(
        time[:, None], wide
    )
    missed = model.predict(time[40:80, None])[:, 1] - paths[40:80, 1]
    straight = np.interp(time[40:80], time[[39, 80]], paths[[39, 80], 1]) - paths[40:80, 1]
    assert np.std(missed) < 0.2 * np.sqrt(np.mean(straight**2))
    assert model.task_correlation().loc[0, 1] < -0.8


@pytest.mark.filterwarnings("ignore:Column 'a'")
@pytest.mark.parametrize("fault", ["windows", "slip"])
def test_awkward_scales(fault):
    rng = np.random.default_rng(1)
    task, x = np.arange(8).repeat(15), rng.uniform(0, 6, (120, 2))
    f = rng.normal(size=8)[task] + (x * rng.normal([1, -1], 0.1, (8, 2))[task]).sum(1)
    X = pd.DataFrame(
        {"task": task, "a": x[:, 0] + (fault == "windows") * 5000 * task, "b": x[:, 1]}
    )
    typed = X.assign(a=X.a.mask((X.index == 0) & (fault == "slip"), 99999))
    model = MultiTaskGPRegressor("task").fit(typed, f + 0.3 * rng.normal(size=120))
    assert judged(model, X[15:], f[15:])[0] < 0.2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_users_own_sum_by_nuts():
    X, y, new, truth = pair(lambda x: np.sin(9 * x) + x, lambda x: np.sin(9 * x) - x, 12, 0.1)
    options = {"inference": "nuts", "num_chains": 1, "num_warmup": 60, "num_samples": 24}
    model = MultiTaskGPRegressor("task", kernel={"shared": "rbf", "own": "linear"}, **options)
    assert judged(model.fit(X, y), new, truth)[0] < 0.08
    assert list(model.lengthscales()) == ["shared.lengthscale", "own.lengthscale"]
    assert model.to_arviz(pointwise=False)["posterior"]["own.scale"].shape == (1, 24, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": {"mine": "rbf"}}, "among 'related', 'shared', 'own'"),
        ({"time_column": "task"}, "holds numbers"),
        ({"time_column": "day"}, "'day'"),
        ({"fixed": {"length": 1.0}}, "this model has lengthscale"),
        ({"fixed": {"noise": -1}}, "0 or more"),
        ({"fixed": {"lengthscale": [1, 2]}}, r"shape \(1,\)"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskGPRegressor("task", **options).fit(*pair(np.sin, np.cos, 20, 0.1)[:2])
