"""Timing, and calls in a new process. A peer's Python imports this file, and has only NumPy."""

import json
import math
import os
import re
import resource
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

ROOT = Path(__file__).parents[2]
COMPILE_AFRESH = {"JAX_ENABLE_COMPILATION_CACHE": "0"}


def timed(function, *arguments, clock=time.process_time, **options):
    """The function's result, and its seconds: by default, CPU seconds."""
    begin = clock()
    result = function(*arguments, **options)
    return result, clock() - begin


def wall_timed(function, *arguments, **options):
    return timed(function, *arguments, clock=time.perf_counter, **options)


def peak_gb():
    """This process's largest resident size so far."""
    status = Path("/proc/self/status")
    # On Linux, getrusage would count the size of the parent when it started this process.
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    if peak:
        return int(peak[1]) * 1024 / 1e9
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def _call(python, module, function, arguments, environment):
    command = [python, "-m", __name__, module, function, json.dumps(arguments)]
    output, seconds = wall_timed(
        subprocess.check_output, command, cwd=ROOT, env={**os.environ, **environment}
    )
    return json.loads(output.splitlines()[-1]) | {"process_seconds": seconds}


def in_new_process(function, *arguments, environment=None):
    """Call a module's function after a cold start. Its arguments and its result must be JSON.

    The dictionary that it returns gains "peak_gb" and "process_seconds", of the whole process.
    """
    return _call(
        sys.executable, function.__module__, function.__name__, arguments, environment or {}
    )


def with_source(folder):
    """The environment in which a new process imports mthol from this folder."""
    # Python would pass over a wrong folder, and the present source would be measured twice.
    if not Path(folder, "mthol", "__init__.py").is_file():
        raise ValueError(f"{folder} holds no package mthol. Give the src folder of a commit.")
    return {"PYTHONPATH": str(Path(folder).resolve())}


def no_figures():
    """The result of a peer that the run was not given."""
    return defaultdict(lambda: math.nan)


def in_peer(python, name, *arguments):
    """As `in_new_process`, for the "module.function" in `peers`, under the peer's own Python."""
    if python is None:
        return no_figures()
    module, function = name.split(".")
    return _call(python, f"benchmarks.peers.{module}", function, arguments, {})


def in_r(rscript, script, *arguments, text=None):
    """What a script in `peers` prints, given ``text`` on its standard input."""
    command = [rscript, ROOT / "benchmarks" / "peers" / script, *arguments]
    return subprocess.check_output(command, input=text, text=True)


@contextmanager
def saved_arrays(**arrays):
    """The path of a temporary .npz file, by which another process gets the arrays in order."""
    with TemporaryDirectory() as folder:
        path = str(Path(folder, "arrays.npz"))
        np.savez(path, **arrays)
        yield path


def _serve(module, function, arguments):
    result = getattr(import_module(module), function)(*json.loads(arguments)) or {}
    print(json.dumps(result | {"peak_gb": peak_gb()}, default=lambda array: array.tolist()))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
