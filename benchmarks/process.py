"""Run one function of a benchmark in a new Python process, so that its start is cold."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path


def peak_gb():
    """This process's largest resident size so far, which macOS gives in bytes and Linux in KiB."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def run_cold(module, function, *args, cap=None, python=sys.executable):
    """Return the function's dictionary, with the wall time and the peak memory added."""
    code = (
        f"import json, process, {module}; result = {module}.{function}(*{args!r}); "
        "peak = process.peak_gb(); "
        "print(json.dumps({**result, 'peak_gb': peak}))"
    )
    start = time.perf_counter()
    try:
        done = subprocess.run(
            [python, "-c", code],
            cwd=Path(__file__).parent,
            stdout=subprocess.PIPE,
            timeout=cap,
            check=True,
        )
    except subprocess.TimeoutExpired:
        return {"seconds": cap, "capped": True}
    return {"seconds": time.perf_counter() - start, **json.loads(done.stdout.splitlines()[-1])}
