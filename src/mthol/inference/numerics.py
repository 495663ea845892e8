"""The settings under which mthol computes."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

import jax
from threadpoolctl import ThreadpoolController

from mthol.interrupts import interruptible
from mthol.programs import compiling

# NumPyro's handler stack and the BLAS thread limit are global, so threads must take turns.
_TURN = threading.RLock()
# Work on a matrix below this size counts as small.
_LEAST_LARGE_SIZE = 300


@cache
def _blas() -> ThreadpoolController:
    # Finding the libraries takes longer than a small prediction.
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def numerics(matrix_size: float = math.inf) -> Iterator[None]:
    """Float64 whatever the user's JAX settings; for small matrices, one BLAS thread and plain code.

    Ctrl-C takes effect once the program that is being compiled, if any, is finished.
    """
    small = matrix_size < _LEAST_LARGE_SIZE
    threads = partial(_blas().limit, limits=1 if small else None)
    with _TURN, interruptible(), jax.enable_x64(True), compiling(small), threads():
        yield
