"""Compile the estimators' programs with an effort that suits their size, and keep only so many.

XLA takes five times as long to optimise a program as to compile it plainly, and on a small table
that is nearly all of the wait. The effort depends on sizes alone, so results are repeatable.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from typing import Any, ParamSpec, cast

import jax

from mthol.trees import T

P = ParamSpec("P")
Options = dict[str, bool | int]
# XLA's options for every program, and those that turn its optimisation off.
_ALWAYS: Options = {"xla_cpu_parallel_codegen_split_count": 1}
_PLAIN: Options = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
}
# Those that take about a third of the defaults' time to compile. Large dense arithmetic runs about
# as quickly under them. Other work has not been measured, and keeps the defaults.
_LIGHT: Options = _PLAIN | {"xla_backend_optimization_level": 1}
# Beyond this many numbers in its arguments, a program runs for long enough to repay optimising.
_MOST_PLAIN_NUMBERS = 300_000
# Each compiled shape holds memory maps, of which Linux allows a process only so many.
MOST_SHAPES = 64
_SMALL: ContextVar[bool | None] = ContextVar("small", default=None)
_DENSE: ContextVar[bool] = ContextVar("dense", default=False)


@contextmanager
def dense_arithmetic() -> Iterator[None]:
    """Say that the work in hand is a few large steps, so that light optimisation is enough."""
    token = _DENSE.set(True)
    try:
        yield
    finally:
        _DENSE.reset(token)


@contextmanager
def compiling(small: bool | None) -> Iterator[None]:
    """Say whether the work in hand is ``small``. Outside, or with None, JAX's defaults hold."""
    token = _SMALL.set(small)
    try:
        yield
    finally:
        _SMALL.reset(token)


@cache
def _is_accepted(name: str, value: bool | int) -> bool:
    """XLA refuses an option that it has dropped, and has no public list of those that it takes."""
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def options(plain: bool, light: bool = False) -> Options:
    """The options for plain or optimised code that this XLA has, for a CPU. They only save time."""
    if jax.default_backend() != "cpu":
        return {}
    wanted = _ALWAYS
    if plain:
        wanted = _ALWAYS | _PLAIN
    elif light and not jax.config.read("jax_disable_most_optimizations"):
        wanted = _ALWAYS | _LIGHT
    return {name: value for name, value in wanted.items() if _is_accepted(name, value)}


def program(*static: str) -> Callable[[Callable[P, T]], Callable[..., T]]:
    """`jax.jit`, with these static arguments, and with options by `compiling`."""

    def decorate(function: Callable[P, T]) -> Callable[..., T]:
        nested = jax.jit(function, static_argnames=static)

        # JAX frees what it compiled for a function once the function is gone.
        @lru_cache(MOST_SHAPES)
        def outermost(plain: bool, light: bool, *_shapes: object) -> Any:
            @wraps(function)
            def fresh_copy(*args: P.args, **kwargs: P.kwargs) -> T:
                with compiling(None):
                    return function(*args, **kwargs)

            return jax.jit(
                fresh_copy, static_argnames=static, compiler_options=options(plain, light)
            )

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            small = _SMALL.get()
            leaves, structure = jax.tree.flatten((args, kwargs))
            if small is None or any(isinstance(x, jax.core.Tracer) for x in leaves):
                return cast(T, nested(*args, **kwargs))
            shapes = tuple(getattr(x, "shape", ()) for x in leaves)
            plain = small and sum(map(math.prod, shapes)) <= _MOST_PLAIN_NUMBERS
            light = _DENSE.get() and not plain
            return cast(T, outermost(plain, light, structure, shapes)(*args, **kwargs))

        return call

    return decorate
