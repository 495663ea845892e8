"""Full precision in matrix products, which a GPU would round to TF32 and a TPU to bfloat16."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import jax

from mthol.trees import T

P = ParamSpec("P")


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Make every product inside ``function``, and its derivative, use all the digits of its type.

    JAX traces a custom derivative after the call has returned, so such a rule needs this too.
    """

    @wraps(function)
    def precise(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return precise
