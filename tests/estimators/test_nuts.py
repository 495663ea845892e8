import warnings
from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import simulate
from scipy import special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import mthol
from benchmarks.linear.calibration import RANKED, RANKED_DRAWS, ranks_of_truth
from benchmarks.linear.nuts import posterior_mode
from mthol import MultiTaskClassifier, MultiTaskRegressor
from mthol.estimators.base import fit_of
from mthol.fitted.arviz import leave_one_out
from mthol.linear.priors import degree_prior

pytestmark = pytest.mark.usefixtures("optimized")
TASKS = 8
COEF = simulate.related(TASKS)
X, Y = simulate.table(COEF, 20, intercept=np.resize([1.0, 2.0, 0.0, -1.0], TASKS), seed=1)
X, Y = X.assign(task="shop " + X.task.astype(str)), 10 * Y + 100
NEW = X[:3].assign(task=["new", "new", "other"], x0=0.1, x1=0.2, x2=0.3)


def nuts(estimator=MultiTaskRegressor, **options):
    """Another CPU's rounding acts as a new seed, and at 1,000 draws some seeds fail on R-hat."""
    return estimator(
        "task",
        inference="nuts",
        **{"num_chains": 2, "num_samples": 1500, "progress": False, **options},
    )


@pytest.fixture(scope="module")
def model():
    return nuts(degree="auto").fit(X, Y)


@pytest.fixture(scope="module")
def data(model):
    return model.to_arviz()


def test_it_converges_near_the_mode_and_the_truth(model):
    assert model.converged_
    lower, upper = model.coef_interval(0.999)
    assert ((lower < 10 * COEF) & (upper > 10 * COEF)).all()
    mode = MultiTaskRegressor("task").fit(X, Y)
    np.testing.assert_allclose(model.coef_, mode.coef_, atol=0.5)
    np.testing.assert_allclose(model.predict(X, True)[1], mode.predict(X, True)[1], rtol=0.25)


def test_the_export_is_in_the_users_names_and_units(model, data):
    posterior = data["posterior"]
    assert list(posterior["W"].coords["task"].values) == list(model.tasks_)
    assert list(posterior["W"].coords["input"].values) == ["x0", "x1", "x2"]
    np.testing.assert_allclose(
        (posterior["W"] + posterior["mu"]).mean(["chain", "draw"]).T, model.coef_
    )
    np.testing.assert_allclose(data["observed_data"]["y"], Y)
    draw = posterior.isel(chain=1, draw=5).sel(task=X.task.to_numpy())
    mean = (draw["coef"].values * X.iloc[:, :3]).sum(axis=1) + draw["intercept"].values
    expected = stats.norm(mean, draw["noise"]).logpdf(Y)
    np.testing.assert_allclose(data["log_likelihood"]["y"][1, 5], expected)
    replicated = data["posterior_predictive"]["y"].values
    np.testing.assert_allclose(replicated.std((0, 1)), model.predict(X, True)[1], rtol=0.1)
    prior = np.log(data["prior"]["degree"].values.ravel())
    assert (
        stats.kstest(prior, stats.norm(degree_prior().loc, degree_prior().scale).cdf).pvalue > 0.001
    )


def test_arviz_takes_the_export_as_it_is(model, data, tmp_path):
    assert float(az.summary(data)["r_hat"].astype(float).max()) <= 1.01
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape")
        table, ours = az.compare({"a": data, "b": data}), mthol.compare({"a": model, "b": data})
        loo = az.loo(data)
    assert len(table) == 2
    np.testing.assert_allclose(ours.elpd, getattr(loo, "elpd", None) or loo.elpd_loo, atol=0.1)
    az.plot_trace(data, var_names=["degree", "noise"])
    (az.plot_ppc if hasattr(az, "plot_ppc") else az.plot_ppc_dist)(data)
    plt.close("all")
    data.to_netcdf(str(tmp_path / "fit.nc"))
    again = az.from_netcdf(str(tmp_path / "fit.nc"))
    assert again["posterior"]["W"].equals(data["posterior"]["W"])
    assert again["sample_stats"]["diverging"].equals(data["sample_stats"]["diverging"])


def test_the_log_prior_has_scipys_density_of_each_top_level_parameter(model, data):
    draws = {name: x.values for name, x in data["posterior"].items()}
    terms = fit_of(model).terms
    low, high = 0.03 / 3**0.5, 1 / 3**0.5
    in_range = (high - low) / np.log(high / low) / (draws["slope_scale"] + low)
    degree = stats.lognorm(degree_prior().scale, scale=np.exp(degree_prior().loc))
    of_intercepts = stats.halfcauchy(scale=terms.tasks.priors["intercept"].scale)
    inputs = X.iloc[:, :3].to_numpy()
    slopes = draws["mu"] * inputs.std(0) / Y.std()
    root = terms.population.slopes_root
    of_slopes = stats.multivariate_normal(cov=root @ root.T).logpdf(slopes)
    expected = {
        "degree": degree.logpdf(draws["degree"]),
        "intercept_scale": of_intercepts.logpdf(draws["intercept_scale"]),
        "slope_scale": np.log(in_range / (draws["slope_scale"] + high)),
        "slope_spread": stats.halfnorm(scale=0.35).logpdf(draws["slope_spread"]),
        "noise_level": stats.halfcauchy.logpdf(draws["noise_level"]),
        "noise_spread": stats.halfnorm(scale=0.35).logpdf(draws["noise_spread"]),
        "mu": of_slopes + np.linalg.slogdet(root)[1],
    }
    assert set(data["log_prior"].data_vars) == {*expected, "grand_intercept"}
    for name, densities in expected.items():
        np.testing.assert_allclose(data["log_prior"][name], densities, atol=1e-6, err_msg=name)


def test_arviz_finds_that_the_prior_moves_the_degree_more_than_a_slope(data):
    power_scaling = az.psense if hasattr(az, "psense") else az.psens
    sensitivity = power_scaling(data, var_names=["degree", "coef"])
    assert float(sensitivity["degree"]) > 2 * float(sensitivity["coef"].max())


@pytest.mark.parametrize("estimator", [MultiTaskRegressor, MultiTaskClassifier])
def test_the_exported_prior_does_not_depend_on_the_targets(estimator):
    """The slopes go together in one set. In the other they are opposed, and nearly separate it."""
    priors = []
    for slopes in ([1.0, 1.0], [8.0, -8.0]):
        table, y = simulate.table(np.outer(np.linspace(0.5, 2, 12), slopes), 10)
        y = y > np.median(y) if estimator is MultiTaskClassifier else stats.zscore(y)
        options = {} if estimator is MultiTaskClassifier else {"task_weights": "noise"}
        priors.append(estimator("task", **options).fit(table, y).to_arviz(pointwise=False)["prior"])
    for name, draws in priors[0].items():
        np.testing.assert_allclose(priors[1][name], draws, atol=1e-8, err_msg=name)


@pytest.mark.long
def test_the_truth_has_uniform_ranks_under_the_estimators_prior():
    options = {"num_chains": 1, "num_warmup": 80, "num_samples": 60, "target_accept": 0.8}
    ranks = ranks_of_truth((6, 8, 0), sets=12, parameterization="centered", **options)
    counts = np.bincount(ranks[list(RANKED)].to_numpy().ravel() * 5 // (RANKED_DRAWS + 1))
    assert stats.chisquare(counts).pvalue > 0.001


def test_the_export_says_which_rows_were_used():
    weight = np.arange(len(Y)) % 4
    rows = MultiTaskRegressor("task").fit(X, Y, weight).to_arviz()["constant_data"]
    np.testing.assert_array_equal(rows["row_position"], np.flatnonzero(weight))
    np.testing.assert_array_equal(rows["row_task"], np.repeat(np.arange(TASKS), 15))


def test_a_map_fit_exports_as_a_point_estimate(data, tmp_path):
    mode = MultiTaskRegressor("task").fit(X, Y)
    point = mode.to_arviz()
    point.to_netcdf(str(tmp_path / "mode.nc"))
    assert (point.attrs["point_estimate"], data.attrs["point_estimate"]) == (1, 0)
    np.testing.assert_allclose(point["posterior"]["coef"], mode.coef_[None, None])
    with pytest.raises(ValueError, match="inference='nuts'"):
        mthol.compare({"mode": point})
    with pytest.raises(ValueError, match="inference='nuts'"):
        mode.task_covariance()


@pytest.mark.parametrize("include_noise", [True, False])
@pytest.mark.parametrize("inference", ["map", "nuts"])
def test_draws_intervals_and_moments_agree(model, inference, include_noise):
    model = model if inference == "nuts" else MultiTaskRegressor("task").fit(X, Y)
    for rows in (X[::40], NEW):
        draws = model.sample_predictive(rows, 20_000, include_noise=include_noise)
        mean, std = model.predict(rows, True, include_noise=include_noise)
        np.testing.assert_allclose((draws.mean(0) - mean) / std, 0, atol=0.03)
        np.testing.assert_allclose(draws.std(0), std, rtol=0.03)
        lower, upper = model.predict_interval(rows, 0.8, include_noise=include_noise)
        np.testing.assert_allclose(((lower < draws) & (draws < upper)).mean(0), 0.8, atol=0.03)


def test_the_density_is_smooth_where_the_noise_is_far_below_the_spread_of_the_draws(model):
    fit, rows = fit_of(model), fit_of(model).problem.rows.take(np.arange(1))
    [draws] = fit.functions
    quiet = replace(draws, point_noise=1e-6 * draws.point_noise)
    f, variance = quiet.moments(rows, quiet.points(1000, True), spread=True)
    plain = quiet.draws(rows, quiet.points(1000, True), None)
    assert (f.mean(), f.var() + variance.mean()) == pytest.approx((plain.mean(), plain.var()))
    grid = plain.mean() + plain.std() * np.linspace(-1.5, 1.5, 50)
    density = stats.norm(f, variance**0.5).pdf(grid).mean(0)
    np.testing.assert_allclose(density, stats.norm(plain.mean(), plain.std()).pdf(grid), rtol=0.25)


def test_rows_of_one_new_task_share_their_coefficients(model):
    draws = model.sample_predictive(NEW, include_noise=False)
    np.testing.assert_allclose(draws[:, 0], draws[:, 1])
    assert np.corrcoef(draws[:, 0], draws[:, 2])[0, 1] < 0.8


def test_correlation_intervals_are_quantiles_over_the_draws(model, data):
    coef = np.concatenate(data["posterior"]["coef"].values) * X.iloc[:, :3].std().to_numpy()
    squared = np.linalg.matrix_power(coef @ coef.mT, 2)
    draws = squared[:, 0, 1] / np.sqrt(squared[:, 0, 0] * squared[:, 1, 1])
    bounds = [matrix.iloc[0, 1] for matrix in model.task_correlation_interval(order=2)]
    np.testing.assert_allclose(bounds, np.quantile(draws, [0.05, 0.95]), atol=0.25 * draws.std())
    assert model.task_correlation(2).iloc[0, 1] == pytest.approx(
        draws.mean(), abs=0.1 * draws.std()
    )


def test_omega_is_positive_definite_and_follows_the_deviations(model):
    draws = model.sample_task_covariance(50)
    assert draws.shape == (50, TASKS, TASKS)
    assert np.linalg.eigvalsh(draws).min() > 0
    pairs = np.triu_indices(TASKS, 1)
    mean, deviations = model.task_covariance(), model.task_correlation(deviations=True)
    assert np.corrcoef(mean.to_numpy()[pairs], deviations.to_numpy()[pairs])[0, 1] > 0.5


def test_the_summary_says_that_small_data_tell_little_about_the_degree(model):
    text = model.summary()
    for expected in ("0 divergent", "\nprior ", "\nposterior ", "tell little about the degree"):
        assert expected in text


@pytest.mark.long
def test_psis_loo_agrees_with_real_refits(model):
    rows, exact = np.arange(0, len(Y), 64), []
    for row in rows:
        refit = clone(model).set_params(num_chains=1, num_warmup=200, num_samples=1000)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            refit.fit(X.drop(index=row), np.delete(Y, row))
        draw = refit.to_arviz(pointwise=False)["posterior"].sel(task=X.task[row])
        mean = draw["coef"].values @ X.iloc[row, :3].to_numpy(float) + draw["intercept"].values
        exact.append(np.log(stats.norm(mean, draw["noise"]).pdf(Y[row]).mean()))
    approximate = leave_one_out(fit_of(model).export().log_likelihood_by_chain()).pointwise[rows]
    assert np.abs(approximate - exact).mean() < 0.05
    assert approximate.sum() == pytest.approx(sum(exact), abs=0.5)


def test_a_short_run_warns_once_shows_progress_and_repeats_exactly(model, capsys):
    short = clone(model).set_params(num_samples=20, progress=True)
    with pytest.warns(ConvergenceWarning, match="bulk ESS.*num_samples=") as caught:
        short.fit(X, Y)
    assert len(caught) == 1
    assert not short.converged_
    assert "NUTS: 100%" in capsys.readouterr().err
    with pytest.warns(ConvergenceWarning):
        np.testing.assert_array_equal(clone(short).fit(X, Y).coef_, short.coef_)
    with pytest.warns(UserWarning, match="short: .*did not converge"):
        mthol.compare({"short": short, "long": model})


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.long
def test_a_discrete_degree_is_found_in_a_large_matrix():
    """Of 1, 2 and 3. The benchmark degree_recovery has each of those as the truth."""
    options = {"num_chains": 1, "num_warmup": 80, "num_samples": 40}
    assert [posterior_mode(t, seed=t, size=13, **options)[0] for t in (1, 2)] == [1, 2]


@pytest.mark.long
def test_a_classifier_with_a_discrete_degree():
    table, f = simulate.table(simulate.related(8, 2), 15, noise=0.0)
    y = np.where(np.random.default_rng(0).random(len(f)) < special.expit(2 * f), "yes", "no")
    sampled = nuts(MultiTaskClassifier, degree=(1, 2, 3), target_accept=0.98).fit(table, y)
    assert "P(3)" in sampled.summary()
    export = sampled.to_arviz()
    assert set(np.unique(export["posterior"]["degree"])) == {1, 2, 3}
    observed = sampled.predict_proba(table)[np.arange(len(y)), 1 * (y == "yes")]
    np.testing.assert_allclose(
        np.exp(export["log_likelihood"]["y"]).mean(["chain", "draw"]), observed, atol=0.02
    )
    baseline = mthol.baselines.SeparateClassifier("task").fit(table, y)
    table.loc[:5, "task"] = 99
    separate, truth = baseline.predict_proba(table)[:, 1], special.expit(2 * f)
    for model in (sampled, MultiTaskClassifier("task").fit(table[6:], y[6:])):
        probability = model.predict_proba(table)[:, 1]
        assert np.mean((probability - truth) ** 2) < np.mean((separate - truth) ** 2)
        shares = (model.sample_predictive(table, 8000) == "yes").mean(0)
        np.testing.assert_allclose(shares, probability, atol=0.03)
        lower, upper = model.predict_interval(table, 0.98)
        assert ((lower < probability) & (probability < upper)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_task_with_more_inputs_than_rows_and_known_noise():
    coef = simulate.related(1, 20) / 4
    table, y = simulate.table(coef, 10, noise=0.2)
    model = nuts(num_warmup=200, num_samples=200).fit(table, y, row_noise=0.01)
    mode = MultiTaskRegressor("task").fit(table, y, row_noise=0.01)
    table, y = simulate.table(coef, 500, noise=0.2, seed=1)
    lower, upper = model.predict_interval(table, row_noise=0.01)
    assert np.mean((lower < y) & (y < upper)) > 0.8
    # The Gaussian hierarchy treats the directions that no row has exactly.
    gaussian = np.diff(mode.predict_interval(table, row_noise=0.01), axis=0)
    assert np.mean(upper - lower) == pytest.approx(gaussian.mean(), rel=0.3)
    assert model.to_arviz()["posterior"]["W"].shape == (2, 200, 20, 1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_no_inputs_but_the_task():
    model = nuts(num_warmup=200, num_samples=200).fit(X[["task"]], Y)
    means = Y.reshape(TASKS, 20).mean(1)
    assert np.corrcoef(model.intercept_, means)[0, 1] > 0.95
    assert np.ptp(model.intercept_) < np.ptp(means)
    assert "shop 3" in model.summary()
    assert "W" not in model.to_arviz()["posterior"]
