"""Two devices, and two processes on loopback, beside one device."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from dense_gp import case
import mesh_worker

from mthol import MultiTaskGPRegressor

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.xdist_group("mesh")]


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
    return [(p.returncode, out.strip().rpartition("\n")[2], err) for p, (out, err) in zip(started, streams, strict=True)]


@pytest.fixture(scope="module")
def one_device():
    with jax.enable_x64(True):
        return mesh_worker.values(None)


def test_two_devices_give_the_same_answer_in_half_the_memory_each(one_device, tmp_path):
    [(code, out, err)] = run("devices", tmp_path, 1)
    assert code == 0, err
    found = json.loads(out)
    for layout, expected in one_device.items():
        np.testing.assert_allclose(found[layout], expected, rtol=1e-6, atol=1e-7)
    assert found["memory"] < 0.6 * mesh_worker.memory(None)


def test_two_processes_stop_when_one_dies_and_then_resume(one_device, tmp_path):
    (survivor, _, message), (killed, _, err) = run("die", tmp_path, 2)
    assert killed == -9, err
    assert survivor != 0
    assert "Gloo" in message or "gloo" in message or "task" in message
    assert (tmp_path / "mode.npz").exists()

    made = case(m=1)
    mean, std = MultiTaskGPRegressor(kernel="rbf").fit(made.X, made.y).predict(made.X[:4], return_std=True)
    for code, out, err in run("resume", tmp_path, 2):
        assert code == 0, err
        found = json.loads(out)
        assert found["converged"]
        assert found["calls"] < found["steps"]
        np.testing.assert_allclose([found["mean"], found["std"]], [mean, std], atol=0.02)
        assert found["rows"] == [60]
        assert found["value"] == pytest.approx(case().log_density(), abs=0.05)
        for layout, expected in one_device.items():
            np.testing.assert_allclose(found[layout], expected, rtol=1e-6, atol=1e-7)
