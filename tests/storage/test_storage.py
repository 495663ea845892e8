import datetime
import errno
import io
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import saved_models
import simulate
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import mthol
from mthol.estimators.base import fit_of
from mthol.storage.codec import Decoder, Encoder

HERE = Path(__file__).parent
KEPT = sorted(HERE.glob("format_*/*/*.mthol"))
SAMPLE = HERE / "format_1/python3.11/linear.mthol"


def in_a_new_process(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=HERE.parent, capture_output=True, text=True)


def test_a_loaded_model_predicts_exactly_as_it_did_in_a_new_process(tmp_path):
    names = ["linear", "logistic", "gp", "gp-sparse", "separate", "mtgp"]
    expected = saved_models.write(tmp_path, names)
    code = "from saved_models import *; print(json.dumps(reopen(sys.argv[1], sys.argv[2:])))"
    done = in_a_new_process(code, tmp_path, *names)
    assert json.loads(done.stdout or "null") == expected, done.stderr


@pytest.mark.parametrize("path", KEPT, ids=lambda path: "/".join(path.parts[-3:]))
def test_a_model_from_a_release_opens_whole_and_saves_again(path, tmp_path):
    model = mthol.load(path, kernels={"Bump": saved_models.Bump})
    found = saved_models.outputs(path.stem, model)
    expected = json.loads(path.with_name("predictions.json").read_text())[path.stem]
    # The first row is a new task. Its count's mean and spread were too high, up to 657 ± 2e7.
    corrected = [0, 18] * (path.stem.endswith("-counts") and "format_2" in path.parts)
    assert all(1 < found[k] < min(expected[k], 10) for k in corrected)
    kept = np.delete([found, expected], corrected, axis=1)
    np.testing.assert_allclose(*kept, atol=5e-3 if "pcg" in path.stem else 1e-6)
    assert not hasattr(model, "summary") or re.search(r"\b(18|36|84) rows", model.summary())
    model.save(tmp_path / path.name)
    assert saved_models.reopen(tmp_path, [path.stem])[path.stem] == found


def test_samples_of_format_3_keep_what_predictions_do_not_show():
    folder = HERE / "format_3/python3.11"
    model = mthol.load(folder / "formula.mthol")
    assert model.get_params()["priors"]["k=b"].scale == 2
    assert {"k", "s(x)"} & set(model.anova().index)
    assert "sd(x | shop)" in model.variance_components().index
    assert len(model.means("k")) == 3
    model = mthol.load(folder / "linear-unshrunk.mthol")
    X, y = saved_models.table("some inputs")
    inputs = pd.get_dummies(X.drop(columns="shop"), dtype=float)
    least_squares = np.linalg.lstsq(inputs, y, rcond=None)[0][0]
    unshrunk, shrunk = model.population_effects()["mean"]["x"], model.coef_[:, 0].mean()
    assert abs(unshrunk - least_squares) < abs(shrunk - least_squares) / 2
    assert fit_of(mthol.load(folder / "gp-lines.mthol")).terms.related.needs_neighbors
    model = mthol.load(folder / "gp-seasons.mthol")
    assert (model.seasons_, fit_of(model).schema.target) == ((7,), "sales")
    assert "Forecasts were checked" in model.summary()
    X, y = saved_models.series(4 * 28)
    forecast = model.forecast(steps=7).loc["é", "mean"]
    np.testing.assert_allclose(forecast, y[X.shop == "é"][:7], rtol=0.15)


def test_a_loaded_model_exports_and_takes_in_rows():
    draws = mthol.load(SAMPLE.with_stem("linear-nuts")).to_arviz()
    assert (draws["posterior"].sizes["draw"], draws["prior"].sizes["draw"]) == (8, 500)
    model = mthol.load(SAMPLE.with_stem("gp-least-squares"))
    X = pd.DataFrame({"shop": ["new"] * 3, "x": 0.0, "k": "a"})
    before = model.predict_proba(X)[0, 1]
    assert model.condition(X, ["up"] * 3).predict_proba(X)[0, 1] > before


def test_a_loaded_sum_of_terms_exports_its_prior(tmp_path):
    mthol.load(HERE / "format_2/python3.11/gp-blocks.mthol").save(tmp_path / "m")
    log_scales = np.log(mthol.load(tmp_path / "m").to_arviz()["prior"]["shared.scale"])
    assert float(log_scales.std()) == pytest.approx(1.5, rel=0.15)


def round_trip(value):
    arrays = []
    encode = Encoder(lambda x, _: str(arrays.append(x) or len(arrays) - 1))
    return Decoder(lambda name: arrays[int(name)], {})(json.loads(json.dumps(encode(value))))


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates(),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_plain_values_keep_their_types(value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "labels",
    [
        [3, "3", 2.5, ("a", 1)],
        pd.date_range("2020-01-01", periods=4),
        pd.date_range("2020-01-01", periods=4, tz="Europe/Paris"),
        pd.period_range("2020-01", periods=4, freq="M"),
        pd.interval_range(0, 4),
        [Decimal("1.10"), b"x", datetime.date(2020, 1, 1), datetime.timedelta(1)],
    ],
)
def test_any_usual_task_label_survives(labels, tmp_path):
    X, y = simulate.small()
    X["task"] = pd.Series(labels).iloc[X.task].to_numpy()
    model = mthol.baselines.SeparateRegressor("task").fit(X, y)
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(mthol.load(tmp_path / "m").predict(X), model.predict(X))


def test_settings_that_are_not_plain_data():
    for make in (np.random.default_rng, np.random.RandomState):
        assert round_trip(make(3)).normal() == make(3).normal()
    solver = round_trip(mthol.solvers.PCG(jax.random.key(5), mesh=jax.make_mesh((1,), ("rows",))))
    assert (solver.key == jax.random.key(5), solver.mesh) == (True, None)
    with pytest.raises(ValueError, match="optimiser that was not saved"):
        mthol.MultiTaskGPRegressor(optimizer=round_trip(optax.adam(0.1))).fit([[0], [1]], [0, 1])


def rewritten(tmp_path, change=None, array=None):
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(tmp_path / "m", "w") as new:
        index = json.loads(old.read("model.json"))
        new.writestr("model.json", json.dumps(index | (change or {})))
        for name in set(old.namelist()) - {"model.json"}:
            new.writestr(name, array or old.read(name))
    return tmp_path / "m"


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_opening_a_file_runs_no_code(tmp_path):
    trap, array = Trap(tmp_path / "ran"), io.BytesIO()
    np.save(array, np.array([trap]))
    (tmp_path / "pickle").write_bytes(pickle.dumps(trap))
    call = {"type": "os.mkdir", "fields": {"path": str(trap.path)}}
    for make in (
        lambda: tmp_path / "pickle",
        lambda: rewritten(tmp_path, array=array.getvalue()),
        lambda: rewritten(tmp_path, {"state": {"x_": call}}),
        lambda: rewritten(tmp_path, {"estimator": "os.mkdir"}),
        lambda: rewritten(tmp_path, {"state": {"_read": 1}}),
        lambda: rewritten(tmp_path, {"state": {}}),
    ):
        with pytest.raises(ValueError, match="is damaged, or is not an mthol model"):
            mthol.load(make())
    assert not trap.path.exists()


@given(st.integers(0, 10**6), st.booleans())
def test_damage_is_reported_or_changes_nothing(tmp_path_factory, place, cut):
    content, path = bytearray(SAMPLE.read_bytes()), tmp_path_factory.mktemp("x") / "m"
    content[place % len(content)] ^= 0x10
    path.write_bytes(content[: place % len(content)] if cut else content)
    try:
        found = saved_models.outputs("linear", mthol.load(path))
    except ValueError as error:
        found = "Copy it again" in str(error)
    assert found in (True, saved_models.outputs("linear", mthol.load(SAMPLE)))


def test_a_newer_format_and_a_missing_kernel_are_named(tmp_path):
    with pytest.raises(ValueError, match="format 99.*Upgrade mthol"):
        mthol.load(rewritten(tmp_path, {"mthol_format": 99}))
    with pytest.raises(ValueError, match=r"kernels=\{'Bump': the_class\}"):
        mthol.load(SAMPLE.with_stem("gp"))
    with pytest.raises(ValueError, match=r"has the fields \['width'\]"):
        mthol.load(SAMPLE.with_stem("gp"), kernels={"Bump": mthol.kernels.RBF})
    with pytest.raises(NotFittedError):
        mthol.MultiTaskRegressor().save(tmp_path / "m")


def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        mthol.load(SAMPLE).save(path)
    assert list(tmp_path.iterdir()) == [path]
    code = "import os, sys, json, mthol; m = mthol.load(sys.argv[1]); "
    code += "json.dumps = lambda *_, **__: os.kill(os.getpid(), 9); m.save(sys.argv[2])"
    assert in_a_new_process(code, SAMPLE, path).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"
