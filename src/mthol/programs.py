"""Compile the estimators' programs with an effort that suits their size, and keep only so many.

XLA takes five times as long to optimise a program as to compile it plainly, and on a small table
that is nearly all of the wait. The effort depends on sizes alone, so results are repeatable.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, cast

import jax

from mthol.trees import T, is_traced

P = ParamSpec("P")
Options = dict[str, bool | int]
# Beyond this many numbers in its arguments, a program runs for long enough to repay optimising.
_MOST_PLAIN_NUMBERS = 300_000
# Each compiled shape holds memory maps, of which Linux allows a process only so many.
MOST_SHAPES = 64
_SMALL: ContextVar[bool | None] = ContextVar("small", default=None)


@contextmanager
def compiling(small: bool | None) -> Iterator[None]:
    """Say whether the work in hand is ``small``. Outside, or with None, JAX's defaults hold."""
    token = _SMALL.set(small)
    try:
        yield
    finally:
        _SMALL.reset(token)


def options(plain: bool) -> Options:
    """XLA's, for a CPU."""
    if jax.default_backend() != "cpu":
        return {}
    found: Options = {"xla_cpu_parallel_codegen_split_count": 1}
    if plain:
        found |= {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
        if jax.__version_info__ < (0, 11):
            found["xla_cpu_use_fusion_emitters"] = False
    return found


def program(*static: str) -> Callable[[Callable[P, T]], Callable[..., T]]:
    """`jax.jit`, with these static arguments, and with options by `compiling`."""

    def decorate(function: Callable[P, T]) -> Callable[..., T]:
        nested, shapes = jax.jit(function, static_argnames=static), [0]

        @cache
        def whole(plain: bool) -> Any:
            @wraps(function)
            def counted(*args: P.args, **kwargs: P.kwargs) -> T:
                shapes[0] += 1
                with compiling(None):
                    return function(*args, **kwargs)

            return jax.jit(counted, static_argnames=static, compiler_options=options(plain))

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            small = _SMALL.get()
            if small is None or is_traced(leaves := jax.tree.leaves((args, kwargs))):
                return cast(T, nested(*args, **kwargs))
            if shapes[0] > MOST_SHAPES:
                shapes[0] = 0
                for plain in (False, True):
                    whole(plain).clear_cache()
            count = sum(x.size for x in leaves if hasattr(x, "dtype"))
            return cast(T, whole(small and count <= _MOST_PLAIN_NUMBERS)(*args, **kwargs))

        return call

    return decorate
