"""The settings under which mthol computes."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import jax
from threadpoolctl import threadpool_limits

from mthol.inference import compiled
from mthol.interrupts import interruptible

# NumPyro's handler stack and the BLAS thread limit are global, so threads must take turns.
_TURN = threading.RLock()


@contextmanager
def numerics(matrix_size: float = math.inf) -> Iterator[None]:
    """Float64 whatever the user's JAX settings, and one BLAS thread where more only contend.

    Ctrl-C takes effect once the program that is being compiled, if any, is finished.
    """
    threads = 1 if matrix_size < 300 else None
    with _TURN, interruptible(), jax.enable_x64(True), threadpool_limits(threads, "blas"):
        compiled.trim()
        yield
