"""Release compiled code before Linux's limit on memory maps ends the process.

A fit of a new shape keeps about 500 maps, so XLA would crash after some 130 of them.
"""

import time
from pathlib import Path

import jax

_MAPS, _LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


class CompiledCode:
    """Clears JAX's caches when half of the maps that were free at the last clearing are in use."""

    def __init__(self) -> None:
        self._kept, self._looked = 0, -float("inf")

    def trim(self) -> None:
        # Counting takes milliseconds, and compiling enough to matter takes minutes.
        if time.monotonic() - self._looked < 1:
            return
        self._looked = time.monotonic()
        try:
            crowded = _in_use() > (self._kept + int(_LIMIT.read_text())) / 2
        except OSError:
            return
        if crowded:
            jax.clear_caches()
            self._kept = _in_use()


def _in_use() -> int:
    return _MAPS.read_bytes().count(b"\n")


trim = CompiledCode().trim
