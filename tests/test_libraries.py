"""One small fit goes through each library that we depend on, to hold their lowest versions."""

import arviz
import numpy as np
import pytest
import simulate

import mthol

X, Y = simulate.small()


@pytest.fixture(scope="module")
def model():
    return mthol.MultiTaskRegressor("task").fit(X, Y)


def test_a_saved_model(model, tmp_path):
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(mthol.load(tmp_path / "m").predict(X), model.predict(X))


def test_an_export_through_netcdf(model, tmp_path):
    model.to_arviz().to_netcdf(str(tmp_path / "m.nc"))
    np.testing.assert_allclose(arviz.from_netcdf(str(tmp_path / "m.nc"))["observed_data"]["y"], Y)


def test_a_picture(model, tmp_path):
    mthol.plots.task_correlation(model).figure.savefig(tmp_path / "m.png")
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")


def test_a_formula():
    table = X.iloc[:, :1].set_axis(["x"], axis=1).assign(y=Y)
    effects = mthol.fit("y ~ I(2 * x)", table).population_effects()["mean"]
    np.testing.assert_allclose(effects, np.polyfit(2 * table.x, Y, 1)[::-1], rtol=1e-3)
    with pytest.raises(ValueError, match=r"y ~ x \+\* x\n +\^$"):
        mthol.fit("y ~ x +* x", table)
