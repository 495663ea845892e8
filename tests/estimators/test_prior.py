"""What the high-order prior earns, what is learned of its degree, and groupings with slopes."""

import numpy as np
import pandas as pd
import pytest
import simulate

import mthol
from mthol import MultiTaskClassifier, MultiTaskRegressor
from mthol.estimators.ablation import without


def profiles(sizes, tasks=80, share=0.4, seed=0):
    """Tasks with an effect for each item, whose patterns have these sizes; and the rows seen."""
    rng = np.random.default_rng(seed)
    patterns = np.linalg.qr(rng.normal(size=(len(sizes),) * 2))[0]
    truth = (rng.normal(size=(tasks, len(sizes))) * sizes @ patterns).ravel()
    task, item = np.divmod(np.arange(len(truth)), len(sizes))
    X = pd.DataFrame({"task": task, "item": [f"i{k:02}" for k in item]})
    return X, rng.normal(truth, 0.05), rng.random(len(truth)) < share, patterns


def test_forty_effects_are_predicted_nearly_as_well_as_with_their_true_covariance():
    sizes = 0.5 ** np.arange(40)
    X, y, seen, patterns = profiles(sizes, tasks=120, share=0.25)
    covariance, best = patterns.T * sizes**2 @ patterns, []
    for targets, mask in zip(y.reshape(-1, 40), seen.reshape(-1, 40), strict=True):
        of_seen = covariance[np.ix_(mask, mask)] + 0.05**2 * np.eye(mask.sum())
        best.extend(covariance[:, mask] @ np.linalg.solve(of_seen, targets[mask]))
    model = MultiTaskRegressor("task")
    ours, independent = (
        np.mean((x.fit(X[seen], y[seen]).predict(X) - y)[~seen] ** 2)
        for x in (model, without(model, "high_order_prior"))
    )
    assert ours < 1.5 * np.mean((best - y)[~seen] ** 2)
    assert ours < independent / 3
    lower, upper = model.predict_interval(X[~seen])
    assert 0.85 < np.mean((lower < y[~seen]) & (y[~seen] < upper)) < 0.95


@pytest.mark.parametrize("degree", [0.5, 3.0])
def test_the_degree_follows_how_quickly_the_patterns_fall_off(degree):
    # At degree 1, the prior's covariance is inverse Wishart with 2 more degrees than its side.
    inverse_sizes = np.linalg.svd(np.random.default_rng(0).normal(size=(12, 14)), compute_uv=False)
    X, y, seen, _ = profiles((inverse_sizes / 3) ** (-1 / degree), share=0.9)
    model = MultiTaskRegressor("task").fit(X[seen], y[seen])
    assert degree / 1.5 < model.degree_ < 1.5 * degree
    summary = model.summary()
    assert "with a learned degree" in summary
    assert ("in a few patterns" in summary) == (degree < 1)
    assert "tell little about the degree" not in summary
    assert "not the density's highest point" in summary


def test_one_slope_says_little_of_the_degree_and_none_says_nothing():
    X, y = simulate.table(simulate.related(12, 1), 8, intercept=np.arange(12) % 3)
    assert "tell little about the degree" in MultiTaskRegressor("task").fit(X, y).summary()
    assert "Degree" not in MultiTaskRegressor("task", shared_columns="x0").fit(X, y).summary()


@pytest.mark.parametrize("degree", [0.25, 3])
def test_a_degree_that_is_given_is_kept(degree):
    model = MultiTaskRegressor("task", degree=degree).fit(*simulate.small())
    assert model.degree_ == degree
    assert f"MAP at degree {degree}" in model.summary()


def test_few_tasks_borrow_from_those_that_are_like_them():
    rng = np.random.default_rng(0)
    coef = rng.normal(size=(2, 30)).repeat(3, 0) + 0.05 * rng.normal(size=(6, 30))
    X, y = simulate.table(coef, 20)
    model = MultiTaskRegressor("task")
    ours, independent = (
        np.mean((x.fit(X, y).coef_ - coef) ** 2)
        for x in (model, without(model, "high_order_prior"))
    )
    assert ours < independent / 3


def experiment(seed, subjects=24, items=12, item_slopes=0.6):
    """Each subject sees each item in both conditions, which do not differ on average."""
    rng = np.random.default_rng(seed)
    subject, item, condition = np.indices((subjects, items, 2)).reshape(3, -1)
    of_subjects, of_items = rng.normal(size=(subjects, 2)), rng.normal(size=(items, 2))
    effects = of_subjects[subject] * [1, 0.3] + of_items[item] * [0.5, item_slopes]
    y = rng.normal(effects[:, 0] + effects[:, 1] * (condition - 0.5))
    return pd.DataFrame({"subject": subject, "item": item, "condition": condition}), y


def with_item_slopes(estimator=MultiTaskRegressor, **options):
    options = {"group_columns": "item", "group_slopes": {"item": "condition"}} | options
    return estimator("subject", **options)


def test_the_items_slopes_widen_the_effects_interval_to_that_of_the_analysis_of_variance():
    X, y = experiment(0)
    differences = np.diff(y.reshape(24, 12, 2))[..., 0]
    residuals = (
        differences - differences.mean(0) - differences.mean(1)[:, None] + differences.mean()
    )
    variance = differences.mean(1).var(ddof=1) / 24 + differences.mean(0).var(ddof=1) / 12
    error = np.sqrt(variance - (residuals**2).sum() / (23 * 11) / (24 * 12))
    mean, lower, upper = with_item_slopes().fit(X, y).population_effects().loc["condition"]
    assert mean == pytest.approx(differences.mean(), abs=error / 4)
    assert upper - lower == pytest.approx(2 * 1.75 * error, rel=0.15)
    without_slopes = with_item_slopes(group_slopes=None).fit(X, y).population_effects()
    assert np.ptp(without_slopes.loc["condition"]) < 0.75 * (upper - lower)


def test_a_new_item_has_its_own_slope_and_a_saved_model_keeps_it(tmp_path):
    X, y = experiment(1, item_slopes=2.0)
    with_item_slopes(group_slopes={("item",): ["condition"]}).fit(X, y).save(tmp_path / "model")
    model = mthol.load(tmp_path / "model")
    spread = model.variance_components().loc["sd(condition | item)"]
    of_items = np.diff(y.reshape(24, 12, 2)).mean(0)
    assert spread["mean"] == pytest.approx(of_items.std(ddof=1), rel=0.15)
    new = pd.DataFrame({"subject": 0, "item": [99, 99, 0, 0], "condition": [0, 1, 0, 1]})
    slopes = np.diff(model.sample_predictive(new, 4000, include_noise=False))[:, [0, 2]]
    assert slopes[:, 0].std() == pytest.approx(spread["mean"], rel=0.2)
    assert slopes[:, 1].std() < 0.5


def test_classes_take_a_groupings_slopes():
    X, y = experiment(2, item_slopes=3.0)
    losses = [
        -with_item_slopes(MultiTaskClassifier, **options)
        .fit(X[X.subject < 18], y[X.subject < 18] > 0)
        .log_predictive_density(X[X.subject >= 18], y[X.subject >= 18] > 0)
        .mean()
        for options in ({}, {"group_slopes": None})
    ]
    assert losses[0] < 0.95 * losses[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_slopes": ["item"]}, "must map groupings"),
        ({"group_slopes": {"itme": "condition"}}, "group_slopes 'itme'.*Did you mean 'item'"),
        ({"group_slopes": {"item": "conditoin"}}, "Did you mean 'condition'"),
        ({"group_slopes": {"subject": "condition"}}, "names the task column"),
        ({"group_columns": None}, "not in group_columns"),
        ({"kernel": "rbf"}, "kernel mixes the columns"),
    ],
)
def test_bad_slopes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        with_item_slopes(**options).fit(*experiment(0))


def test_a_slope_that_no_level_can_show_is_left_out_with_a_warning():
    X, y = experiment(0)
    model = with_item_slopes(group_slopes={"item": ["condition", "length"]})
    with pytest.warns(UserWarning, match="'length' is constant within each level of 'item'"):
        model.fit(X.assign(length=X.item % 5 * 1.5), y)
    of_items = [name for name in model.variance_components().index if "| item" in name]
    assert len(of_items) == 3
