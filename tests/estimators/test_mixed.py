"""What a user of mixed models expects: correlated effects, further groupings, and their tables."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import mthol
from benchmarks.linear.intervals import one_set
from mthol import MultiTaskClassifier, MultiTaskRegressor


def growth(seed=0, tasks=300, visits=6):
    """Intercepts and slopes of standard deviations 1 and 0.25, and correlation 0.7."""
    rng = np.random.default_rng(seed)
    effects = rng.multivariate_normal([0, 0.5], [[1, 0.175], [0.175, 0.0625]], tasks)
    X = pd.DataFrame(
        {"id": np.arange(tasks).repeat(visits), "t": np.tile(np.arange(visits), tasks)}
    )
    f = effects[X.id, 0] + effects[X.id, 1] * X.t.to_numpy()
    return X, f + rng.normal(0, 0.5, len(f)), f


def schools(seed=0, count=12, raters=8):
    """Classes A to D in each school, and raters who cross them all."""
    rng, n = np.random.default_rng(seed), 32 * count
    school, room, rater = np.arange(n) // 32, np.arange(n) // 8, rng.integers(raters, size=n)
    X = pd.DataFrame({"school": school, "class": np.array(list("ABCD"))[room % 4], "rater": rater})
    X = X.assign(x=rng.normal(size=n), sex=rng.choice(["f", "m"], n))
    f = 3 * rng.normal(size=count)[school] + rng.normal(size=4 * count)[room] + 2 * X.x
    f += 0.5 * stats.zscore(rng.normal(size=raters))[rater] + 1.5 * (X.sex == "m")
    return X, (f + rng.normal(0, 0.3, n)).to_numpy(), f.to_numpy()


def nested(estimator=MultiTaskRegressor, **options):
    return estimator("school", group_columns=["school:class", "rater"], progress=False, **options)


def inside(table, truths):
    return {k: table.lower[k] < x < table.upper[k] for k, x in truths.items()}


def error(model, X, f):
    return np.sqrt(np.mean((model.predict(X) - f) ** 2))


@pytest.fixture(scope="module")
def model():
    return nested().fit(*schools()[:2])


def test_correlated_effects_are_recovered_in_the_inputs_units():
    X, y, _ = growth()
    found = MultiTaskRegressor("id").fit(X.assign(t=X.t / 10), y)
    truths = {
        "sd(intercept | id)": 1,
        "sd(t | id)": 2.5,
        "cor(intercept, t | id)": 0.7,
        "sd(noise)": 0.5,
    }
    table = found.variance_components(0.99)
    assert list(table.index) == list(truths)
    assert list(table.columns) == ["mean", "lower", "upper"]
    assert all(inside(table, truths).values())
    assert (table.upper / table.lower).max() < 1.6
    assert all(inside(found.population_effects(0.99), {"intercept": 0, "t": 5}).values())


def test_short_series_are_forecast_nearly_as_well_as_with_the_true_covariance():
    design = np.column_stack([np.ones(6), np.arange(6)])
    K = design @ [[1, 0.175], [0.175, 0.0625]] @ design.T
    gain = np.linalg.solve(K[:3, :3] + 0.25 * np.eye(3), K[:3, 3:])
    ratios = []
    for X, y, f in map(growth, range(4)):
        early = X.t < 3
        best = 0.5 * np.arange(3, 6) + (y - 0.5 * X.t)[early].to_numpy().reshape(-1, 3) @ gain
        model = MultiTaskRegressor("id").fit(X[early], y[early])
        ratios.append(error(model, X[~early], f[~early]) / np.std(best.ravel() - f[~early]))
    assert np.mean(ratios) < 1.04


def test_intervals_cover_with_few_tasks():
    found = pd.DataFrame([one_set(seed) for seed in range(0, 180, 6)]).mean()
    assert found["tasks"] == 5
    assert found[["new rows", "new tasks", "population"]].between(0.83, 0.96).all()


@pytest.mark.parametrize("seed", range(3))
def test_two_tasks_give_a_new_one_a_wide_but_sane_interval(seed):
    X, y, _ = growth(seed, tasks=2)
    _, std = MultiTaskRegressor("id").fit(X, y).predict(X.assign(id=9), return_std=True)
    assert y.std() / 2 < std.min() <= std.max() < 8 * y.std()


def test_a_balanced_mean_has_about_students_interval():
    rng, task = np.random.default_rng(0), np.arange(6).repeat(40)
    y = rng.normal(size=6)[task] + rng.normal(0, 0.1, 240)
    means = y.reshape(6, 40).mean(1)
    expected = stats.t.interval(0.9, 5, means.mean(), stats.sem(means))
    found = MultiTaskRegressor(0).fit(task[:, None], y).population_effects().loc["intercept"]
    np.testing.assert_allclose(found[1:], expected, atol=0.3 * stats.sem(means))


def test_groupings_are_recovered_and_are_no_inputs(model):
    X, _, f = schools()
    assert list(model.input_names_) == ["x", "sex=f", "sex=m"]
    assert error(model, X, f) < 0.15
    truths = {"sd(intercept | school:class)": 1, "sd(intercept | rater)": 0.5, "sd(noise)": 0.3}
    assert all(inside(model.variance_components(0.99), truths).values())


def test_a_category_is_reported_against_its_reference(model):
    table = model.population_effects(0.99)
    assert list(table.index) == ["intercept", "x", "sex=m"]
    assert all(inside(table, {"x": 2, "sex=m": 1.5}).values())
    assert table.upper["sex=m"] - table.lower["sex=m"] < 0.4
    for text in ("against sex=f", "sd(intercept | rater)"):
        assert text in model.summary()


def test_a_new_class_keeps_its_school_and_adds_the_classes_variance(model):
    X, _, f = schools()
    mean, std = model.predict(X.assign(**{"class": "E"}), True, include_noise=False)
    by_school = pd.DataFrame({"found": mean, "truth": f}).groupby(X.school).mean()
    assert np.std(by_school.found - by_school.truth) < 0.2
    expected = model.variance_components().loc["sd(intercept | school:class)", "mean"]
    np.testing.assert_allclose(std, expected * np.sqrt(1 + 1 / 4), rtol=0.12)


def test_draws_share_a_new_levels_effect_and_match_the_moments(model):
    rows = schools()[0].loc[[0, 0, 0]].assign(**{"class": ["E", "E", "F"]})
    draws = model.sample_predictive(rows, 8000, include_noise=False)
    np.testing.assert_allclose(draws[:, 0], draws[:, 1])
    assert np.corrcoef(draws[:, 0], draws[:, 2])[0, 1] < 0.4
    np.testing.assert_allclose(
        draws.std(0), model.predict(rows, True, include_noise=False)[1], 0.04
    )


def test_a_new_category_widens_the_interval(model):
    rows = schools()[0][:20]
    with pytest.warns(UserWarning, match="not seen in training"):
        _, std = model.predict(rows.assign(sex="x"), True, include_noise=False)
    with pytest.warns(UserWarning, match="not seen in training"):
        draws = model.sample_predictive(rows.assign(sex="x"), 4000, include_noise=False)
    # Two levels 1.5 apart have a variance of 1.125, and their mean adds half of that.
    np.testing.assert_allclose(std, np.sqrt(1.5 * 1.125), rtol=0.1)
    np.testing.assert_allclose(draws.std(0), std, rtol=0.06)


def test_a_grouped_model_is_saved_and_exported(model, tmp_path):
    (X, y, _), path = schools(), tmp_path / "model.mthol"
    model.save(path)
    again, rows = mthol.load(path), X.assign(rater=X.rater + 3)
    np.testing.assert_array_equal(again.predict_interval(rows), model.predict_interval(rows))
    assert again.summary() == model.summary()
    expected = stats.norm(model.predict(X), model.noise_[X.school]).logpdf(y)
    np.testing.assert_allclose(model.to_arviz()["log_likelihood"]["y"][0, 0], expected)


def test_a_pair_and_a_position_name_the_same_groupings(model):
    X, y, _ = schools()
    other = MultiTaskRegressor("school", group_columns=[("school", "class"), 2]).fit(X, y)
    np.testing.assert_array_equal(other.predict(X), model.predict(X))


def test_thousands_of_crossed_levels():
    rng, n = np.random.default_rng(0), 12_000
    X = pd.DataFrame({"item": rng.integers(300, size=n), "user": rng.integers(2000, size=n)})
    y = (
        0.5 * rng.normal(size=300)[X.item]
        + 0.8 * rng.normal(size=2000)[X.user]
        + rng.normal(size=n)
    )
    found = MultiTaskRegressor("item", group_columns="user", progress=False).fit(X[:9000], y[:9000])
    truths = {"sd(intercept | item)": 0.5, "sd(intercept | user)": 0.8, "sd(noise)": 1}
    assert all(inside(found.variance_components(0.999), truths).values())
    lower, upper = found.predict_interval(X[9000:])
    assert np.mean((lower < y[9000:]) & (y[9000:] < upper)) == pytest.approx(0.9, abs=0.02)


def test_a_classifier_uses_its_groupings():
    X, _, f = schools()
    f = f + 3 * (X.rater.to_numpy() % 2)
    y = np.random.default_rng(1).random(len(f)) < special.expit(f)
    grouped = nested(MultiTaskClassifier).fit(X, y).predict_proba(X)[:, 1]
    plain = (
        MultiTaskClassifier("school").fit(rows := X[["school", "x", "sex"]], y).predict_proba(rows)
    )
    assert np.std(grouped - special.expit(f)) < 0.9 * np.std(plain[:, 1] - special.expit(f))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.long
@pytest.mark.usefixtures("optimized")
def test_nuts_agrees_with_map_on_groupings(model):
    X, y, _ = schools()
    sampled = nested(inference="nuts", num_chains=1, num_warmup=200, num_samples=600).fit(X, y)
    rows = pd.concat([X[::40], X[::40].assign(**{"class": "E"}), X[::40].assign(school=99)])
    (mean, std), (expected, width) = sampled.predict(rows, True), model.predict(rows, True)
    np.testing.assert_allclose((mean - expected) / width, 0, atol=0.2)
    np.testing.assert_allclose(std, width, rtol=0.25)
    means = model.variance_components()["mean"]
    assert all(inside(sampled.variance_components(0.95), means).values())


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["school"], "repeats the task column"),
        (["rater", "rater"], "another grouping"),
        (["school:klass"], "Did you mean 'class'"),
    ],
)
def test_bad_groupings_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor("school", group_columns=groups).fit(*schools()[:2])


def test_a_missing_level_is_refused():
    X, y, _ = schools()
    with pytest.raises(ValueError, match=r"group column 'rater' has no label.*row 5"):
        nested().fit(X.assign(rater=X.rater.mask(X.index == 5)), y)


@settings(max_examples=5)
@given(st.floats(-1e4, 1e4), st.floats(-6, 6), st.sampled_from([-1, 1]))
def test_shifting_and_rescaling_an_input_changes_no_prediction(shift, power, sign):
    X, y, _ = growth(tasks=12)
    rows = pd.concat([X.assign(t=X.t + 3), X.assign(id=-1)])

    def intervals(change):
        found = MultiTaskRegressor("id").fit(X.assign(t=change(X.t)), y)
        return found.predict_interval(rows.assign(t=change(rows.t)))

    expected = intervals(lambda t: t)
    np.testing.assert_allclose(
        intervals(lambda t: sign * 10**power * (t + shift)), expected, atol=1e-5
    )


@pytest.mark.parametrize("gap", [200, 1e5])
def test_tasks_in_windows_of_their_own(gap):
    X, y, f = growth(tasks=12)
    far = X.assign(t=X.t + gap * X.id)
    # Least squares in each task errs by 0.5 times the root of 2 / 6.
    assert error(MultiTaskRegressor("id").fit(far, y), far, f) < 1.15 * 0.5 * np.sqrt(2 / 6)


@pytest.mark.parametrize("value", [999, -1e7])
def test_a_wild_cell_is_named_and_spares_the_other_tasks(value):
    X, y, f = growth(tasks=12)
    others, clean = X.id != 1, MultiTaskRegressor("id").fit(X, y)
    with pytest.warns(UserWarning, match=r"Column 't' of X has (999|-1e\+07) in row 7,"):
        found = MultiTaskRegressor("id").fit(X.assign(t=X.t.mask(X.index == 7, value)), y)
    assert error(found, X[others], f[others]) < 1.25 * error(clean, X[others], f[others])


def test_a_bend_is_told_but_a_line_or_a_long_tail_is_not():
    X, y, _ = growth(tasks=40)
    with pytest.warns(UserWarning, match=r"residuals bend with 't'.*factor\(t\)"):
        MultiTaskRegressor("id").fit(X, y + 0.15 * X.t**2)
    X = X.assign(t=X.t + 0.25)
    with pytest.warns(UserWarning, match="residuals bend with 't'.*MultiTaskGPRegressor"):
        bent = MultiTaskRegressor("id").fit(X, y + 0.15 * X.t**2)
    assert "residuals bend" in bent.summary()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        MultiTaskRegressor("id").fit(X.assign(u=np.random.default_rng(0).lognormal(0, 1.5, 240)), y)


def test_far_outliers_leave_students_noise_at_its_size():
    X, y, f = growth(tasks=20)
    wild = y + np.where(np.arange(len(y)) % 20 == 7, 300.0, 0.0)
    found = MultiTaskRegressor("id", likelihood="student_t").fit(X, wild)
    assert np.median(found.noise_) == pytest.approx(0.45, rel=0.3)
    assert error(found, X, f) < 1.25 * error(MultiTaskRegressor("id").fit(X, y), X, f)
