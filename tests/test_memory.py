"""A Cholesky factor on 10,000 rows of float32 needs 2 GB, which each limit here refuses."""

import sys
from types import SimpleNamespace

import jax
import numpy as np
import proclimits
import psutil
import pytest

from mthol import MultiTaskGP, kernels
from mthol.memory import require_bytes


def build(n=10_000):
    return MultiTaskGP(kernels.RBF(), np.zeros((n, 1)), np.zeros(n, int), np.eye(1), 1.0)


def assert_refused(limit):
    with pytest.raises(MemoryError, match=rf"2\.0 GB, and {limit}.*solvers\.PCG"):
        build()
    build(10)


def test_a_containers_limit(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(limit=10**9))
    assert_refused("this container's limit is 1.0 GB")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("name", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_what_the_process_limit_leaves(name, used, monkeypatch):
    import resource

    build(10)
    limits = {getattr(resource, name): getattr(psutil.Process().memory_info(), used) + 10**9}
    monkeypatch.setattr(resource, "getrlimit", lambda k: (limits.get(k, resource.RLIM_INFINITY),))
    assert_refused("this process's limit")


def test_a_gpus_memory_limits_only_what_goes_there(monkeypatch):
    gpu = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 10**8})
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [gpu])
    assert_refused("the GPU has 0.1 GB")
    require_bytes(2e8, "Work on the host", "", on_device=False)


def test_the_machines_memory_on_windows(monkeypatch):
    build(10)
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**8))
    assert_refused("this machine has 0.1 GB")
