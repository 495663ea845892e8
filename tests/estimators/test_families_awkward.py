"""Counts and classes that trip other tools up: each gets a right answer or a clear message."""

import numpy as np
import pandas as pd
import pytest
from families import estimator, sample

import mthol

MODELS = pytest.mark.parametrize("model", ["linear", "gp"])
CLASSES = pytest.mark.parametrize("name", ["bernoulli", "ordinal", "categorical"])
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@MODELS
def test_the_mean_is_the_true_rate_times_the_exposure_at_prediction(model):
    X, y, f = sample("poisson")
    found = estimator("poisson", model).fit(X, y)
    rate = found.predict(X.assign(size=1.0))
    assert np.mean(np.abs(np.log(rate) - f)) < 0.15
    for exposure in (1e-3, 1e6):
        np.testing.assert_allclose(found.predict(X.assign(size=exposure)), exposure * rate)
    lower, upper = found.predict_interval(X.assign(size=1e6))
    assert np.mean((lower < 1e6 * np.exp(f)) & (1e6 * np.exp(f) < upper)) > 0.7
    with pytest.raises(ValueError, match="size"):
        found.predict(X.drop(columns="size"))
    with pytest.raises(ValueError, match="exposure column 'size' has 0 in row 0"):
        found.predict(X.assign(size=0))


@MODELS
def test_the_exposures_unit_changes_nothing(model):
    X, y, _ = sample("poisson")
    days = X.assign(size=365 * X["size"])
    found = (estimator("poisson", model).fit(table, y).predict(table) for table in (X, days))
    np.testing.assert_allclose(*found, rtol=1e-3)


@MODELS
@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_a_task_of_zeros_gets_a_small_rate_above_zero(name, model):
    X, y, f = sample(name)
    zero = (X.task == 1).to_numpy()
    mean = estimator(name, model).fit(X, y * ~zero).predict(X)
    # A total of 0 rules out an expected total of 5 at the level 0.007.
    assert 0.01 < mean[zero].sum() < 5
    assert np.mean(np.abs(np.log(mean / X["size"]) - f)[~zero]) < 0.3


@MODELS
@CLASSES
def test_a_task_of_one_label_is_sure_of_it_but_not_certain(name, model):
    X, y, _ = sample(name)
    same = (X.task == 1).to_numpy()
    chance = estimator(name, model).fit(X, y * ~same).predict_proba(X[same])[:, 0]
    # Laplace's rule of succession gives 31 / 32.
    assert 0.88 < chance.mean() < 0.999


@MODELS
@CLASSES
def test_an_input_that_separates_the_classes_gives_finite_and_right_answers(name, model):
    X, y, _ = sample(name)
    count = len(set(y))
    found = estimator(name, model).fit(X, ((X.x + 2) * count // 4).astype(int))
    middles = pd.DataFrame({"task": 0, "x": (np.arange(count) + 0.5) * 4 / count - 2})
    assert (np.diag(found.predict_proba(middles)) > 0.8).all()
    assert np.isfinite(found.log_predictive_density(middles, np.arange(count)[::-1])).all()


@MODELS
def test_counts_with_no_extra_dispersion_give_the_poisson_fit(model):
    X, y, _ = sample("poisson")
    plain, wider = (estimator(k, model).fit(X, y) for k in ("poisson", "negative_binomial"))
    assert 0 < wider.likelihood_.dispersion < 0.03
    np.testing.assert_allclose(wider.predict(X), plain.predict(X), rtol=0.05)


@MODELS
def test_a_poisson_fit_to_overdispersed_counts_names_the_remedy_and_that_works(model):
    X, y, _ = sample("negative_binomial")
    with pytest.warns(UserWarning, match="overdispersed.*likelihood='negative_binomial'"):
        plain = estimator("poisson", model).fit(X, y)
    assert "overdispersed" in plain.summary()
    wider = estimator("negative_binomial", model).fit(X, y)
    assert wider.likelihood_.dispersion == pytest.approx(0.5, abs=0.2)


def test_a_rate_that_is_truly_rough_is_not_called_overdispersed():
    X, _, _ = sample("poisson", seed=1)
    rate = 5 * X["size"] * np.exp(np.sin(10 * X.x))
    found = estimator("poisson", "gp").fit(X, np.random.default_rng(1).poisson(rate))
    assert np.mean(np.abs(found.predict(X) / rate - 1)) < 0.15
    assert "overdispersed" not in found.summary()


@MODELS
@pytest.mark.parametrize("unused", [0, 2])
def test_an_ordered_level_that_no_row_has_keeps_its_place_and_a_small_chance(unused, model):
    X, y, _ = sample("ordinal")
    levels = np.array(["none", "mild", "moderate", "grave"])
    codes = (y + (y == unused)).astype(int)
    found = estimator("ordinal", model).fit(X, pd.Categorical(levels[codes], levels, ordered=True))
    assert found.classes_.tolist() == sorted(levels)
    shares = pd.Series(found.predict_proba(X).mean(0), found.classes_)[levels].to_numpy()
    assert shares[unused] > 1e-4
    np.testing.assert_allclose(shares, np.bincount(codes, minlength=4) / len(y), atol=0.04)


@MODELS
def test_wild_targets_hardly_move_students_t(model):
    X, _, f = sample("student_t")
    clean, wild = f + np.random.default_rng(0).normal(0, 0.5, (4, 120)), np.zeros(120)
    wild[::21] = [30, -300, 3000, -30, 300, -3000]

    def error(samples):
        means = [estimator("student_t", model).fit(X, y).predict(X) for y in samples]
        return np.sqrt(np.mean((means - f) ** 2))

    assert error(clean + wild) < 1.25 * error(clean)


@MODELS
@pytest.mark.parametrize(
    ("name", "target", "size", "message"),
    [
        ("poisson", -1, 3, "y has -1 in row 7.*a whole number of 0 or more"),
        ("poisson", 2.5, 3, "y has 2.5 in row 7.*a whole number of 0 or more"),
        ("negative_binomial", -1, 3, "y has -1 in row 7.*a whole number of 0 or more"),
        ("negative_binomial", 2.5, 3, "y has 2.5 in row 7.*a whole number of 0 or more"),
        ("own", 2.5, 3, "y has 2.5 in row 7.*support of its distribution"),
        ("poisson", 0, 0, "exposure column 'size' has 0 in row 7.*leave it out"),
        ("poisson", 1, -0.7, "has -0.7 in row 7.*not a logarithm"),
        ("binomial", 4, 3, "y has 4 in row 7.*from 0 to the row's trials"),
        ("binomial", 0.4, 3, "y has 0.4 in row 7.*a count of successes"),
        ("binomial", 1, 2.5, "trials column 'size' has 2.5 in row 7.*whole number"),
    ],
)
def test_an_impossible_row_is_named(name, target, size, message, model):
    X, y, _ = sample(name)
    X.loc[7, "size"], y[7] = size, target
    with pytest.raises(ValueError, match=message):
        estimator(name, model).fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"likelihood": "poison"}, "one of 'gaussian', 'student_t', 'poisson'"),
        ({"exposure_column": "size"}, "Gaussian has no use for exposure_column.*'poisson'"),
        ({"likelihood": "poisson", "exposure_column": "sise"}, "Did you mean 'size'"),
    ],
)
def test_a_wrong_option_gets_the_right_ones(options, message):
    with pytest.raises(ValueError, match=message):
        mthol.MultiTaskRegressor("task", **options).fit(*sample("poisson")[:2])
