from pathlib import Path

import families
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import simulate
from dense_gp import case
from scipy import optimize, stats
from sklearn.linear_model import LinearRegression

import mthol
from mthol import plots

SAVED = Path(__file__).parent.parent / "storage/format_1/python3.11"
COEF = np.tile([[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]], (70, 1))[:139]


@pytest.fixture(scope="module")
def model():
    return mthol.MultiTaskRegressor("task").fit(*simulate.table(COEF, 12))


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def named(ax, label):
    return next(line for line in ax.lines if line.get_label() == label)


@pytest.mark.parametrize(
    "draw",
    [plots.task_correlation, plots.shrinkage, lambda m, ax: plots.coefficients(m, "x0", ax)],
)
def test_the_labels_of_139_tasks_do_not_overlap(draw, model):
    figure, ax = plt.subplots(figsize=(7, 6), layout="constrained")
    assert draw(model, ax=ax) is ax
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) > 20
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_alike_tasks_are_put_together_and_linked(model):
    first = np.asarray(plots.task_correlation(model).images[0].get_array())[0] > 0.5
    assert np.count_nonzero(np.diff(first)) == 1
    ax = plots.task_graph(model)
    place, task = np.array(
        [(t.get_position(), (int(t.get_text()),) * 2) for t in ax.texts]
    ).swapaxes(0, 1)
    ends = np.array([arc[[0, -1]] for arc in ax.collections[0].get_segments()])
    kinds = task[(ends @ place.T).argmax(-1), 0] % 2
    assert len(kinds) >= 139
    assert (kinds[:, 0] == kinds[:, 1]).all()


def test_the_colours_tell_apart_tasks_that_are_all_alike(model):
    assert plots.task_correlation(model).images[0].get_clim() == (-1, 1)
    alike = mthol.MultiTaskRegressor("task").fit(*simulate.table(COEF + 5, 12))
    # The two kinds of task have coefficients (7, 5, 5) and (5, 7, 5).
    assert plots.task_correlation(alike).images[0].get_clim() == pytest.approx((95 / 99, 1), 0.03)


def test_coefficients_and_shrinkage(model):
    found = named(plots.coefficients(model, "x0"), "estimate").get_ydata()
    np.testing.assert_allclose(found, np.sort(COEF[:, 0]), atol=0.5)
    assert plots.coefficients(model).get_yticklabels()[0].get_text() == "x2"
    ax = plots.shrinkage(model, "x2")
    assert (
        named(ax, "fitted together").get_ydata().std()
        < named(ax, "fitted alone").get_ydata().std() / 2
    )
    with pytest.raises(ValueError, match="Choose from: x0, x1, x2"):
        plots.coefficients(model, "z")
    with pytest.raises(TypeError, match="MultiTaskRegressor"):
        plots.shrinkage(mthol.MultiTaskGPRegressor())


def test_predictions_along_an_input(model):
    X = pd.DataFrame({"task": [0, 0, 1], "x0": [1.0, -1.0, 0.0], "x1": 0.0, "x2": 0.0})
    line = named(plots.predictions(model, X, along="x0", task=0), "prediction")
    np.testing.assert_allclose(line.get_xydata(), [[-1, -2], [1, 2]], atol=0.4)
    with pytest.raises(ValueError, match="task="):
        plots.predictions(model, X, along="x0")


@pytest.mark.parametrize(("noise", "honest"), [(0.3, True), (1.0, False)])
def test_calibration_tells_honest_intervals_from_narrow_ones(noise, honest, model):
    ax = plots.calibration(model, *simulate.table(COEF, 20, noise, seed=1))
    assert (np.abs(np.diff(named(ax, "observed").get_xydata())).max() < 0.05) == honest


def test_the_degree_in_each_of_its_forms(model):
    prior = named(plots.degree(mthol.load(SAVED / "linear-nuts.mthol")), "prior").get_xydata()
    assert prior[prior[:, 1].argmax(), 0] == pytest.approx(2 * np.exp(-0.25), abs=0.05)
    bars = plots.degree(mthol.load(SAVED / "logistic-nuts.mthol")).patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(2)
    assert list(plots.degree(mthol.load(SAVED / "linear.mthol")).lines[0].get_xdata()) == [1, 2]
    bars = plots.degree(model).patches
    middle = np.average(
        [bar.get_center()[0] for bar in bars], weights=[x.get_height() for x in bars]
    )
    assert middle == pytest.approx(model.degree_, rel=0.15)
    with pytest.raises(ValueError, match="degree='auto'"):
        plots.degree(mthol.load(SAVED / "logistic.mthol"))


def test_convergence_of_a_search_and_of_conjugate_gradients(model, x64):
    gradients = plots.convergence(model).lines[0].get_ydata()
    assert gradients[-1] < 1e-3 < gradients[0] * 100
    made = case(n=50)
    solver = mthol.solvers.PCG(0, preconditioner=mthol.preconditioners.Identity())
    found = plots.convergence(made.gp(solver), made.y).lines[0].get_ydata()
    y, product = made.y, made.matrix @ made.y
    first = y - (y @ y) / (y @ product) * product
    np.testing.assert_allclose(found[:2], [1, np.linalg.norm(first) / np.linalg.norm(y)])


def test_a_task_alone_is_least_squares_or_is_said_to_lack_rows():
    X, y = simulate.small()
    X, y = X[18:], y[18:]
    ax = plots.shrinkage(mthol.MultiTaskRegressor("task").fit(X, y), "x1")
    each = (LinearRegression().fit(X[X.task == k], y[X.task == k]).coef_[1] for k in (1, 2, 3))
    np.testing.assert_allclose(np.sort(named(ax, "fitted alone").get_ydata())[:3], sorted(each))
    assert "1 of 4 tasks cannot be fitted alone" in ax.get_title()


def test_classes_alone_are_logistic_regression_unless_a_line_separates_them():
    X, y = simulate.table(simulate.related(p=1), 20, noise=np.array([0, 2, 2, 2]))
    ax = plots.shrinkage(mthol.MultiTaskClassifier("task").fit(X, y > 0))

    def loss(b, k):
        odds = b[0] + b[1] * X.x0[X.task == k]
        return np.logaddexp(0, -np.sign(y[X.task == k]) * odds).sum()

    each = (optimize.minimize(loss, [0, 0], (k,)).x[1] for k in (1, 2, 3))
    found = np.sort(named(ax, "fitted alone").get_ydata())
    np.testing.assert_allclose(found, [*sorted(each), np.nan], atol=1e-4)


@pytest.mark.parametrize("draw", [plots.task_correlation, plots.task_graph])
def test_one_input_has_no_correlations_to_show(draw):
    ax = draw(mthol.MultiTaskRegressor("task").fit(*simulate.table(simulate.related(p=1), 20)))
    assert not ax.images
    assert ax.texts[0].get_text().startswith("There are no task correlations")


def test_a_curve_follows_its_task_and_its_band_allows_for_the_other_inputs(model):
    X, y = simulate.table(COEF, 12)
    steep, flat = plots.curves(model, X, y, along="x0", tasks=[0, 1]).axes
    for ax, slope in ((steep, 2), (flat, 0)):
        assert np.polyfit(*named(ax, "prediction").get_data(), 1)[0] == pytest.approx(
            slope, abs=0.4
        )
    np.testing.assert_array_equal(named(flat, "observed").get_ydata(), y[12:24])
    # Task 1 follows x1, which is unknown along the curve.
    assert np.ptp(flat.collections[0].get_paths()[0].vertices[:, 1]) > 2 * 1.645 * 1.7
    assert len(plots.curves(model, X, y, along="x0").axes) == 6
    with pytest.raises(ValueError, match="no row of the task 'z'"):
        plots.curves(model, X, y, along="x0", tasks=["z"])


def test_residuals_are_standard_normal_and_show_a_bend(model):
    X, y = simulate.table(COEF, 5, seed=1)
    assert (
        stats.kstest(named(plots.residuals(model, X, y), "each row").get_ydata(), "norm")[0] < 0.06
    )
    means = plots.residuals(model, X, y + 0.2 * X.x2**2, along="x2").lines[-1].get_ydata()
    assert min(means[0], means[-1]) > means[4] + 1


def test_residuals_of_counts_are_normal_too():
    X, y, _ = families.sample("poisson")
    ax = plots.residuals(
        families.estimator("poisson").fit(X, y), *families.sample("poisson", 600, 1)[:2]
    )
    assert stats.kstest(named(ax, "each row").get_ydata(), "norm")[0] < 0.08
