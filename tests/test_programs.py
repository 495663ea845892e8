"""Programs are compiled once for many tables, and padding changes no result."""

import gc
import subprocess
import sys

import jax
import numpy as np
import pytest
import simulate
from sklearn.base import clone

import mthol
from mthol import programs
from mthol.estimators.ablation import without
from mthol.estimators.base import fit_of
from mthol.gp.model.data import GPData


@pytest.fixture
def compiled():
    """Grows by one with each program that is compiled, or fetched from the disk."""
    events = []

    def listen(name, *_, **__):
        events.extend([name] * name.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_table_with_a_task_fewer_compiles_nothing(compiled):
    X, y = simulate.table(simulate.related(18, 7), 10)
    mthol.MultiTaskRegressor("task").fit(X, y).predict_interval(X)
    first = len(compiled)
    mthol.MultiTaskRegressor("task").fit(X[10:], y[10:]).predict_interval(X[:33])
    assert 0 < first == len(compiled)


def test_a_gp_takes_in_rows_and_refits_without_compiling(compiled):
    X, y = simulate.small()
    X, model = X[["x0", "x1"]], mthol.MultiTaskGPRegressor(kernel="rbf")
    model.fit(X[:20], y[:20]).condition(X[20:21], y[20:21]).predict(X[:5], return_std=True)
    first = len(compiled)
    model.condition(X[21:22], y[21:22]).predict(X[:7], return_std=True)
    model.fit(X[:23], y[:23])
    assert 0 < first == len(compiled)


@pytest.mark.parametrize("kind", [mthol.MultiTaskGPRegressor, mthol.MultiTaskGPClassifier])
def test_padded_rows_change_no_prediction(kind, monkeypatch):
    X, y = simulate.small()
    X, y = X[:45], y[:45] if kind is mthol.MultiTaskGPRegressor else y[:45] > 1
    padded = kind("task", kernel="rbf").fit(X, y).log_predictive_density(X, y)
    monkeypatch.setattr(GPData, "padded_for", lambda self, _: self)
    np.testing.assert_allclose(
        kind("task", kernel="rbf").fit(X, y).log_predictive_density(X, y), padded, atol=2e-3
    )


def test_a_warm_start_reaches_the_same_mode_sooner():
    X, y = simulate.small()
    # The points that predictions average over turn with W, so it is the modes that are compared.
    at_mode = without(mthol.MultiTaskGPRegressor("task", kernel="rbf"), "averaging")
    cold = clone(at_mode).fit(X, y)
    warm = at_mode.set_params(warm_start=True).fit(X[1:], y[1:]).fit(X, y)
    assert len(fit_of(warm).run.gradients) < len(fit_of(cold).run.gradients) / 1.5
    np.testing.assert_allclose(warm.predict(X), cold.predict(X), atol=0.03)


def test_the_shapes_longest_unused_are_freed_and_the_users_programs_are_kept(monkeypatch):
    monkeypatch.setattr(programs, "MOST_SHAPES", 2)
    traced, client = [], jax.devices()[0].client
    ours = programs.program()(lambda x: traced.append(len(x)) or x + 1)
    theirs = jax.jit(lambda x: traced.append("user") or x + 1)
    with programs.compiling(True):
        for size in (1, 2, 1, 3, 1, 2):
            assert np.sum(np.asarray(ours(np.zeros(size)))) == size * float(theirs(0.0))
        assert traced == [1, "user", 2, 3, 2]
        before = len(client.live_executables())
        for size in range(4, 14):
            ours(np.zeros(size))
    gc.collect()
    assert len(client.live_executables()) <= before


# Under another name, an option gets the real XLA's answer to one that it has dropped.
WITHOUT_AN_OPTION = """
import jax

jit = jax.jit

def renaming(*args, compiler_options=None, **kwargs):
    renamed = {k.replace("split_count", "dropped"): v for k, v in (compiler_options or {}).items()}
    return jit(*args, compiler_options=renamed or None, **kwargs)

jax.jit = renaming
from mthol import programs

for small in (True, False):
    with programs.compiling(small):
        print(programs.program()(jax.lax.exp)(0.0))
print(*programs.options(plain=True))
"""


def test_an_option_that_xla_has_dropped_is_left_out_and_the_others_are_kept():
    done = subprocess.run([sys.executable, "-c", WITHOUT_AN_OPTION], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kept = set(programs.options(plain=True)) - {"xla_cpu_parallel_codegen_split_count"}
    assert sorted(done.stdout.split()) == ["1.0", "1.0", *sorted(kept)]
