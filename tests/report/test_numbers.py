"""The page's sentences and pictures give the numbers that `predict` does."""

import warnings

import numpy as np
import pandas as pd
import pytest
from report_pages import bars, lines, panels, points, report, said
from scipy.special import expit

import mthol

GRADES = ["poor", "fair", "good"]
NUTS = {"inference": "nuts", "num_chains": 1, "num_warmup": 40, "num_samples": 32}
# What each target's page follows, and the part of `predict_proba` that it is.
FOLLOWED = {
    "real": ("the mean of y", None),
    "count": ("the mean of y per unit of days", None),
    "binary": ("the chance that y is yes", ["yes"]),
    "ordered": ("the chance that y is fair or higher", ["fair", "good"]),
    "classes": ("the chance that y is good", ["good"]),
    "wide": ("the mean of grams", None),
}


def table(target):
    """Twelve wards in six regions. The new arm raises the latent value by 2."""
    rng, ward = np.random.default_rng(1), np.arange(12).repeat(10)
    X = pd.DataFrame({"ward": ward, "region": ward // 2, "arm": ["control", "new"] * 60})
    X["dose"] = rng.integers(0, 4, 120) * 10.0
    levels = np.linspace(-1, 1, 6)[X.region] + rng.normal(0, 0.3, 12)[ward]
    f = levels + 2 * (X.arm == "new") - 1 + (X.dose - 15) / 30
    if target == "wide":
        noise = rng.normal(0, 0.5, (2, 120))
        return X.drop(columns="ward"), pd.DataFrame(
            {"mm": -f + noise[0], "grams": 1000 * (f + noise[1])}
        )
    if target == "count":
        X["days"] = rng.integers(2, 6, 120)
        return X, pd.Series(rng.poisson(X.days * np.exp(f / 2)), name="y")
    grades = np.digitize(f + rng.logistic(size=120), [-0.3, 1.2])
    y = {
        "real": 1000 * (f + rng.normal(0, 0.5, 120)),
        "binary": np.where(rng.random(120) < expit(f), "yes", "no"),
        "ordered": pd.Categorical.from_codes(grades, GRADES, ordered=True),
        "classes": np.array(GRADES)[grades],
    }[target]
    return X, pd.Series(y, name="y")


def fitted(target, family, inference):
    X, y = table(target)
    is_of_classes = FOLLOWED[target][1] is not None
    estimator = getattr(mthol, family + ("Classifier" if is_of_classes else "Regressor"))
    model = estimator(
        None if target == "wide" else "ward", group_columns=["region"], progress=False
    )
    model.set_params(**(NUTS if inference == "nuts" else {}))
    if family == "MultiTaskGP":
        model.set_params(kernel={"shared": "rbf"})
    if target == "count":
        model.set_params(likelihood="poisson", exposure_column="days")
    if target == "ordered":
        model.set_params(ordered=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "NUTS may not have converged")
        return model.fit(X, y), X, y


def means_by_predict(model, target, tables):
    """That of each table, in the page's units."""
    X, classes = pd.concat(tables), FOLLOWED[target][1]
    if classes is None:
        predicted = np.reshape(model.predict(X), (len(X), -1))[:, -1]
    else:
        predicted = 100 * model.predict_proba(X)[:, np.isin(model.classes_, classes)].sum(1)
    return predicted.reshape(len(tables), -1).mean(1)


def assert_agrees(bar, expected):
    """To a sixth of the interval: the page has a median of as few as 32 draws under a log link."""
    _, lower, upper = bar.written
    assert bar.written[0] == pytest.approx(expected, abs=(upper - lower) / 6)
    np.testing.assert_allclose(bar.drawn, bar.written, atol=(upper - lower) / 20)


# Each target meets both models and both methods, and each model meets both methods.
CASES = [
    *((target, "MultiTask", "map") for target in ("real", "binary", "wide")),
    *((target, "MultiTaskGP", "nuts") for target in ("real", "binary", "wide")),
    *((target, "MultiTask", "nuts") for target in ("count", "ordered", "classes")),
    *((target, "MultiTaskGP", "map") for target in ("count", "ordered", "classes")),
]


@pytest.mark.parametrize(("target", "family", "inference"), CASES)
def test_the_page_gives_the_numbers_of_predict(target, family, inference):
    model, X, y = fitted(target, family, inference)
    soup, (name, _) = report(model, X, y), FOLLOWED[target]
    rows = X.assign(days=1) if target == "count" else X
    is_wide, of_class = target == "wide", ", for good" * (target == "classes")
    elsewhere = rows.assign(region=99, **({} if is_wide else {"ward": 99}))
    tables = [elsewhere.assign(arm=arm) for arm in ("control", "new")]
    if not is_wide:
        tables += [rows.assign(ward=ward, region=ward // 2) for ward in range(12)]
    control, new, *by_ward = means_by_predict(model, target, tables)

    part = panels(soup)["grams"] if is_wide else soup.select_one("#inputs")
    effects = bars(part.select_one(".forest"))
    effect = effects[f"arm being new in place of control{of_class}"]
    assert effect.is_marked
    assert_agrees(effect, new / control if target == "count" else new - control)
    quoted = said(part, r"^arm being new in place of control goes with \D*?#.*interval # to #")
    assert quoted in [bar.written for phrase, bar in effects.items() if phrase.startswith("arm")]
    if is_wide:
        drawn = points(part.select_one(".plot"), "rows")
        assert drawn.x.max() == pytest.approx(model.predict(X)[:, 1].max(), abs=20)
        assert drawn.y.min() == pytest.approx(y.grams.min(), abs=20)
        return

    forests = soup.select("#standing .forest")
    wards = bars(next(x for x in forests if x.select_one(".title").get_text() == name))
    for ward, expected in enumerate(by_ward):
        assert_agrees(wards[str(ward)], expected)
    panel = panels(soup)["7"]
    assert said(panel, rf"others, {name} is #%? \(90% interval #%? to #") == wards["7"].written
    [expected] = means_by_predict(model, target, [X[X.ward == 7]])
    event = name.removeprefix("the chance that ")
    pattern = "predictions for them #" if event == name else f"{event} in .* expects #"
    assert said(panel, pattern)[0] == pytest.approx(expected, abs=0.06, rel=1e-3)


@pytest.fixture(scope="module")
def districts():
    """The effect of a town runs from -1 in the first district to 5 in the last."""
    rng, district = np.random.default_rng(0), np.arange(20).repeat(30)
    X = pd.DataFrame({"district": district, "urban": rng.choice(["N", "Y"], 600)})
    X["date"] = pd.Timestamp("2015-03-01") + pd.to_timedelta(rng.integers(0, 3000, 600), "D")
    years = (X.date - X.date.min()).dt.days / 365.25
    y = np.linspace(-1, 5, 20)[district] * (X.urban == "Y") + 0.5 * years + rng.normal(size=600)
    model = mthol.MultiTaskRegressor("district").fit(X, y.rename("use"))
    return model, X, report(model, X, y)


def test_a_tasks_own_effect_is_the_change_in_its_predictions(districts):
    model, X, soup = districts
    for name, panel in panels(soup).items():
        rows = X[:2].assign(district=int(name), urban=["N", "Y"], date=X.date[0])
        [quoted] = said(panel, "Here, urban being Y in place of N goes with a change of #")
        assert quoted == pytest.approx(np.diff(model.predict(rows))[0], abs=0.06)
    [line] = [x for x in lines(soup.select_one("#standing")) if "urban" in x]
    assert "above the middle one: 19 (+" in line or "above the middle one: 18 (+" in line


def test_a_date_counts_in_years_and_the_named_tasks_are_drawn(districts):
    model, X, soup = districts
    rows = X[:2].assign(district=99, urban="N", date=pd.to_datetime(["2016-01-01", "2020-01-01"]))
    [quoted] = said(soup.select_one("#inputs"), r"^1 year more of date .* a change of #")
    assert quoted == pytest.approx(np.diff(model.predict(rows))[0] / 4, abs=0.002)
    named = {x.get_text() for x in soup.select("#standing .forest .name")}
    assert named
    assert named == {x.get_text() for x in soup.select("article h3 > bdi")}
    assert len(panels(soup)) == 20


def test_a_formulas_offset_gives_a_rate_per_a_round_number():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"county": np.arange(60) // 6, "people": rng.integers(1e4, 1e5, 60)})
    rows["deaths"] = rng.poisson(rows.people * 3e-4)
    model = mthol.fit("deaths ~ offset(log(people)) + (1 | county)", rows, "poisson")
    soup = report(model, rows, rows.deaths)
    [rate] = said(soup.select_one("#fitted"), "the mean of deaths per 10,000 of people is #")
    assert rate == pytest.approx(1e4 * rows.deaths.sum() / rows.people.sum(), rel=0.02)
    assert lines(soup.select_one("#inputs")) == ["The model has no input that varies."]


def test_a_curve_that_comes_back_is_not_called_no_effect():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.uniform(18, 62, 150)})
    rows["y"] = -((rows.age - 40) ** 2) / 100 + rng.normal(0, 0.3, 150)
    soup = report(mthol.fit("y ~ poly(age, 2)", rows), rows, rows.y)
    age, first, change = said(soup, "^age being # in place of # goes with a change of #")
    assert change == pytest.approx(((first - 40) ** 2 - (age - 40) ** 2) / 100, abs=0.15)
    assert abs(change) > 0.8


def test_each_task_has_its_rows_and_a_forecast_from_its_own_last_time():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"chick": np.arange(14).repeat(8), "day": np.tile(np.arange(8.0), 14)})
    X = X[(X.chick != 3) | (X.day < 5)]
    y = (40 + (5 + X.chick) * X.day + rng.normal(0, 2, len(X))).rename("grams")
    model = mthol.MultiTaskRegressor("chick").fit(X, y)
    by_chick = panels(report(model, X, y, time="day"))
    for chick, last in ((3, 4), (9, 7)):
        panel = by_chick[str(chick)]
        new = pd.DataFrame({"chick": [chick], "day": last + 2.0})
        expected = [last + 2, *model.predict(new), *np.ravel(model.predict_interval(new))]
        quoted = said(panel, r"At day #, the forecast of grams is # \(90% interval # to #")
        np.testing.assert_allclose(quoted, expected, atol=0.5)
        figure = panel.select_one(".plot")
        np.testing.assert_allclose(points(figure, "line").iloc[-1], expected[:2], atol=0.3)
        np.testing.assert_allclose(points(figure, "rows").y, y[X.chick == chick], atol=0.3)
        assert points(figure, "band").y.max() == pytest.approx(expected[3], abs=0.3)
        assert f"forecast after {last}" in figure.figcaption.get_text()
