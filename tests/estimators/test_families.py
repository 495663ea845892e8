"""Every family in both models, through the estimators' common interface."""

import warnings
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
from families import CASES, ZeroInflatedPoisson, estimator, sample
from scipy import integrate
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

import mthol
from mthol.estimators.base import fit_of

NAMES = [name for name in CASES if name != "probit"]
# The GP's "bernoulli" and "poisson", their nearest relatives, stay in the quick run.
LONG = ("binomial", "gp"), ("negative_binomial", "gp")
OWN = {"ZeroInflatedPoisson": ZeroInflatedPoisson}
# The last task is new.
NEW = pd.DataFrame({"task": [0, 99], "x": [0.5, -0.5], "size": [7.0, 7.0]})


def pairs(chosen):
    each = [pytest.param(*pair, marks=pytest.mark.long if pair in LONG else ()) for pair in chosen]
    return pytest.mark.parametrize(("name", "model"), each)


BOTH = pairs((name, model) for name in NAMES for model in ("linear", "gp"))
# One of each structure. The benchmark families_by_nuts has every pair, with longer chains.
STRUCTURES = "negative_binomial", "student_t", "ordinal", "categorical"
SAMPLED = pairs([*((name, "linear") for name in STRUCTURES), ("poisson", "gp")])
SAMPLED_ROWS = {"linear": 120, "gp": 32}
SAMPLED_DRAWS = {"linear": 400, "gp": 100}


@cache
def fitted(name, model, rows):
    return estimator(name, model).fit(*sample(name, rows)[:2])


@cache
def sampled(name, model):
    """The chain is too short to pass the diagnostics, but long enough for means."""
    short = {"num_chains": 1, "num_warmup": 100, "target_accept": 0.8}
    short["num_samples"] = SAMPLED_DRAWS[model]
    X, y, _ = sample(name, SAMPLED_ROWS[model])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return estimator(name, model, inference="nuts", **short).fit(X, y)


def true_log_density(name, X, y, f):
    return np.log(CASES[name].density(y, f, np.asarray(X.get("size", CASES[name].size))))


def outputs(model, X, y):
    mean = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    density = model.log_predictive_density(X, y)
    return mean, *model.predict_interval(X), model.sample_predictive(X, 5), density


@BOTH
def test_new_rows_are_predicted_nearly_as_well_as_by_the_truth(name, model):
    X, y, f = sample(name, 1000, seed=1)
    found = fitted(name, model, 120).log_predictive_density(X, y)
    # A dozen parameters from 120 rows cost about 12 / 240 nats a row.
    assert -0.1 < np.mean(found - true_log_density(name, X, y, f)) < 0.01


def assert_one_distribution(model, name, new=NEW):
    """Sums over the density give the mean, the spread, the interval, and the draws' frequencies."""
    family, draws = CASES[name].family, model.sample_predictive(new, 4000)
    values = np.arange(getattr(family, "count", 8 if family.size_is == "trials" else 1000))
    if len(values) == 1000:
        # A new task's counts have a long tail, which is summed in ever wider steps.
        values = np.unique(np.append(np.arange(300), np.geomspace(300, 1e9, 700).round()))
    values = np.sinh(np.linspace(-7, 7, 1000)) if family.has_noise else values
    rows = new.iloc[np.tile([0, 1], len(values))]
    mass = np.exp(model.log_predictive_density(rows, values.repeat(2))).reshape(-1, 2)
    if family.size_is == "exposure":
        mass = mass * np.gradient(values)[:, None]
    below = mass.cumsum(0)
    if family.has_noise:
        below = integrate.cumulative_trapezoid(mass, values, axis=0, initial=0)
        mass = mass * np.gradient(values)[:, None]
    np.testing.assert_allclose(below[-1], 1, atol=2e-3)
    # Kolmogorov's bound, at the level 0.001.
    assert np.abs((draws <= values[:, None, None]).mean(1) - below).max() < 1.95 / 4000**0.5
    lower, upper = model.predict_interval(new, 0.8)
    if is_classifier(model):
        np.testing.assert_allclose(model.predict_proba(new), mass.T, atol=2e-3)
        np.testing.assert_array_equal(model.predict(new), mass.argmax(0))
        chance = mass[1] if len(values) == 2 else mass.T
        assert ((lower > 0) & (lower < chance) & (chance < upper) & (upper < 1)).all()
        return
    mean, std = model.predict(new, return_std=True)
    variance = ((values[:, None] - mean) ** 2 * mass).sum(0)
    bounded = (family.size_is == "exposure") & ~np.isin(new.task, model.tasks_)
    np.testing.assert_allclose(mean[~bounded], (values @ mass)[~bounded], 0.005, 0.005)
    np.testing.assert_allclose(std[~bounded] ** 2, variance[~bounded], 0.1)
    if bounded.any():
        # A new task's rate counts only up to where the highest of the known ones is expected.
        rates = model.sample_predictive(new[bounded], 20_000, include_noise=False)
        highest = np.quantile(rates, 1 - 1 / (len(model.tasks_) + 1))
        expected = rates.clip(max=max(highest, np.e * np.median(rates))).mean()
        assert mean[bounded] == pytest.approx(expected, rel=0.03)
    for ends, tail in ((lower, 0.1), (upper, 0.9)):
        for end, own in zip(ends, below.T, strict=True):
            before = end if family.has_noise else end - 1
            least, most = np.interp([before, end], values, own, left=0)
            assert least - 0.015 < tail < most + 0.015
    if not family.has_noise:
        found = np.vstack([draws, lower, upper])
        assert np.mean((found % 1 == 0) & (found >= 0) & (found <= values[-1])) > 0.999


@BOTH
def test_the_density_the_mean_the_interval_and_the_draws_are_one_distribution(name, model):
    assert_one_distribution(fitted(name, model, 120), name)


@BOTH
def test_a_new_task_is_less_sure_than_any_known_one(name, model):
    found, X = (
        fitted(name, model, 120),
        pd.DataFrame({"task": [0, 1, 2, 3, 99], "x": 0.0, "size": 7.0}),
    )
    options = {} if is_classifier(found) else {"include_noise": False}
    lower, upper = found.predict_interval(X, **options)
    width = (upper - lower).reshape(5, -1).sum(1)
    assert width[-1] > width[:-1].mean()


@pairs([("poisson", "linear"), ("poisson", "gp")])
def test_a_new_task_gets_the_mean_over_the_tasks_and_not_that_of_a_typical_one(name, model):
    rng, task = np.random.default_rng(0), np.arange(120) % 40
    rate = 20 * np.exp(np.linspace(-1.7, 1.7, 40))
    X = pd.DataFrame({"task": task, "x": rng.normal(size=120), "size": 1.0})
    found = estimator(name, model).fit(X, rng.poisson(rate[task]))
    # The mean rate is 32, and the rate of a task with no effect is 20.
    assert found.predict(NEW)[1] / 7 == pytest.approx(rate.mean(), rel=0.2)


@BOTH
def test_a_loaded_model_gives_the_same_results(name, model, tmp_path):
    (found := fitted(name, model, 120)).save(tmp_path / "model")
    loaded = mthol.load(tmp_path / "model", likelihoods=OWN)
    for ours, theirs in zip(*(outputs(x, NEW, [1, 0]) for x in (found, loaded)), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert loaded.summary() == found.summary()


@pairs([("own", "linear"), ("own", "gp")])
def test_a_users_family_learns_its_parameter_and_is_loaded_only_with_its_class(
    name, model, tmp_path
):
    class Other(mthol.likelihoods.Likelihood):
        rate: float = 1.0

    assert fitted(name, model, 120).likelihood_.gate == pytest.approx(0.25, abs=0.1)
    fitted(name, model, 120).save(path := tmp_path / "model")
    with pytest.raises(ValueError, match="code is not in the file.*likelihoods={'ZeroInflated"):
        mthol.load(path)
    with pytest.raises(ValueError, match=r"has the fields \['gate'\].*\['rate'\]"):
        mthol.load(path, likelihoods={"ZeroInflatedPoisson": Other})
    with pytest.raises(TypeError, match="dict of Likelihood classes"):
        mthol.load(path, likelihoods={"ZeroInflatedPoisson": ZeroInflatedPoisson()})


@pairs((name, "linear") for name in NAMES)
def test_compare_scores_held_out_rows_by_the_familys_own_density(name, model):
    X, y, f = sample(name, 240)
    table = mthol.compare({"ours": estimator(name, model)}, X, y, folds=2)
    assert -0.1 < table.elpd["ours"] / 240 - true_log_density(name, X, y, f).mean() < 0.01


@pairs((name, "gp") for name in NAMES)
def test_the_gps_left_out_densities_are_below_the_fitted_ones_and_near_the_truth(name, model):
    (X, y, f), found = sample(name), fitted(name, model, 120)
    left_out = fit_of(found).export().log_likelihood_by_chain().mean()
    assert true_log_density(name, X, y, f).mean() - 0.1 < left_out
    assert left_out < found.log_predictive_density(X, y).mean()


@SAMPLED
def test_map_agrees_with_nuts(name, model):
    X, y, _ = sample(name, seed=1)
    fits = fitted(name, model, SAMPLED_ROWS[model]), sampled(name, model)
    mode, full = (outputs(fit, X, y) for fit in fits)
    assert np.sqrt(np.mean((mode[0] - full[0]) ** 2)) < 0.15 * full[0].std()
    ratio = np.mean(mode[2] - mode[1]) / np.mean(full[2] - full[1])
    if name == "categorical":
        # MAP takes K classes as independent. At equal chances, a row then gives a contrast the
        # precision (1 - 1 / K) / K in place of 1 / K.
        count = len(fits[0].classes_)
        ratio *= np.sqrt(1 - 1 / count)
    # It takes the cut points of ordered classes as known.
    assert ratio == pytest.approx(1, abs=0.3 if name == "ordinal" else 0.2)
    assert mode[-1].mean() == pytest.approx(full[-1].mean(), abs=0.03)


@SAMPLED
def test_the_predictions_of_nuts_are_one_distribution_and_are_saved(name, model, tmp_path):
    sampled(name, model).save(tmp_path / "model")
    # After 32 rows, a new task's counts have a tail beyond any sum that a test can afford.
    new = NEW.assign(task=[0, 1]) if model == "gp" else NEW
    assert_one_distribution(mthol.load(tmp_path / "model"), name, new)


@SAMPLED
@pytest.mark.filterwarnings("ignore:.*(Pareto|did not converge)")
def test_arviz_leaves_one_out(name, model):
    (X, y, f), found = sample(name, SAMPLED_ROWS[model]), sampled(name, model)
    data = found.to_arviz()
    np.testing.assert_allclose(data["observed_data"]["y"], y, 1e-12)
    assert data["posterior_predictive"]["y"].shape == (1, SAMPLED_DRAWS[model], len(y))
    loo = az.loo(data)
    elpd = float(loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd)
    assert true_log_density(name, X, y, f).sum() - 15 < elpd
    assert elpd < found.log_predictive_density(X, y).sum()
    assert mthol.compare({"ours": found}).elpd["ours"] == pytest.approx(elpd, abs=0.5)
