import atexit
import gc
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# The tests' time is nearly all compiling, which these settings make several times quicker. Child
# processes inherit them. Set JAX_DISABLE_MOST_OPTIMIZATIONS=0 to test the code that users get.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] == "1" and "XLA_FLAGS" not in os.environ:
    # XLA reads its flags once, and aborts at one that it has dropped. So another process asks it.
    script = "import json, mthol.programs; print(json.dumps(mthol.programs.options(plain=True)))"
    accepted = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    flags = [f"--{name}={value}" for name, value in accepted.items() if name.startswith("xla_cpu")]
    os.environ["XLA_FLAGS"] = " ".join(flags).lower()

# Writing each operation's Python stack into a program takes time, and only a profiler reads it.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")

# Each child process would otherwise compile every module that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# BLAS threads spin while they wait, which takes the other worker's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

# JAX would take most of a GPU's memory for the first process, and leave none for the others.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# One run's workers and child processes compile each program once between them.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="mthol-compiled-")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

import jax
import matplotlib
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

# A pytest plugin may have loaded NumPy before the variable was set.
threadpool_limits(int(os.environ["OPENBLAS_NUM_THREADS"]), "blas")
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")
# Tracing makes millions of objects, and the collector would walk through all of them each time.
gc.freeze()
gc.set_threshold(50_000, 20, 20)
_TESTS, _MAPS = itertools.count(), Path("/proc/self/maps")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all of a file, and so traces its programs and builds its fixtures once.

    The examples each have a process of their own. They go singly, and even out the workers' ends.
    """
    for item in items:
        if item.path.name != "test_examples.py":
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    """The tests' own programs pile up, and XLA crashes at Linux's limit of 65,530 memory maps."""
    if next(_TESTS) % 10 == 0 and _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def optimized():
    """For modules with long chains, whose time is in running and not in compiling."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def real_data():
    if not os.environ.get("MTHOL_DATA"):
        pytest.skip("MTHOL_DATA is unset, so the large data sets are not available")
