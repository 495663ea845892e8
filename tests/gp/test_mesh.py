"""Two devices, and two processes on loopback, beside one device."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import mesh_worker
import numpy as np
import pytest
from dense_gp import Case, case
from scipy import stats

from mthol import MultiTaskGPRegressor, solvers
from mthol.estimators.ablation import without

pytestmark = pytest.mark.usefixtures("x64")


def run(job, folder, processes):
    """Each process's exit code, last line of output, and errors."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, Path(mesh_worker.__file__), job, folder]
    places = [[str(port), str(i)] for i in range(processes)] if processes > 1 else [[]]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([*command, *place], **pipes) for place in places]
    try:
        streams = [process.communicate(timeout=400) for process in started]
    finally:
        for process in started:
            process.kill()
    return [
        (p.returncode, out.strip().rpartition("\n")[2], err)
        for p, (out, err) in zip(started, streams, strict=True)
    ]


def test_two_devices_give_the_same_answer_in_half_the_memory_each(tmp_path):
    [(code, out, err)] = run("devices", tmp_path, 1)
    assert code == 0, err
    found = json.loads(out)
    np.testing.assert_allclose(found["values"], mesh_worker.values(None), rtol=1e-6, atol=1e-7)
    assert found["memory"] < 0.6 * mesh_worker.memory(None)
    # On a mesh a sum's preconditioner is not exact, so one estimate has the noise of its probes.
    # The mean over many sets of probes must be the exact value and gradient.
    (value, *gradient), exact = np.mean(found["summed"], 0), mesh_worker.summed(solvers.Cholesky())
    assert abs(value - exact[0]) < 4 * stats.sem(found["summed"])[0] < 1
    np.testing.assert_allclose(gradient, exact[1:], rtol=0.03, atol=0.05)


def test_the_recipe_in_the_docs_runs_on_explicit_axes_and_under_set_mesh(tmp_path):
    [(code, out, err)] = run("recipe", tmp_path, 1)
    assert code == 0, err
    X, y, plain, under_set_mesh, log_density = map(np.array, json.loads(out))
    # Under PCG, predictions are those of the mode.
    exact = without(MultiTaskGPRegressor(2, kernel="rbf"), "averaging").fit(X, y).predict(X)
    np.testing.assert_allclose(plain, exact, atol=0.01)
    np.testing.assert_allclose(under_set_mesh, plain, atol=1e-4)
    dense = Case(X[:, :2], X[:, 2].astype(int), 1.0, np.eye(2), np.full(2, 0.1), y)
    assert log_density == pytest.approx(dense.log_density(), abs=1e-3)


def test_two_processes_stop_when_one_dies_and_then_resume(tmp_path):
    (survivor, _, message), (killed, _, err) = run("die", tmp_path, 2)
    assert killed == -9, err
    assert survivor != 0
    assert "gloo" in message.lower() or "heartbeat" in message
    assert (tmp_path / "mode.npz").exists()

    made, expected = case(m=1), mesh_worker.own_rows(None)
    noise = MultiTaskGPRegressor(kernel="rbf").fit(made.X, made.y).noise_[0]
    for code, out, err in run("resume", tmp_path, 2):
        assert code == 0, err
        found = json.loads(out)
        assert found["converged"]
        assert found["resumed"]
        assert found["noise"] == pytest.approx(noise, rel=0.02)
        np.testing.assert_allclose(found["values"], expected, rtol=1e-6, atol=1e-7)
