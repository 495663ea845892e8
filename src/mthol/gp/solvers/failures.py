"""How a failed solve reaches the user."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

from mthol.linalg.cg import Status
from mthol.trees import is_traced

REMEDIES = {
    Status.OUT_OF_ITERATIONS: (
        "The conjugate gradients did not converge. Raise max_iterations or the preconditioner's "
        "rank, raise the noise variance, or use solvers.Cholesky()."
    ),
    Status.INACCURATE: (
        "Rounding error spoiled the solve: the noise is too small beside the signal. Raise the "
        "noise variance, or work in float64 (jax.enable_x64)."
    ),
    Status.BREAKDOWN: (
        "The covariance is not finite and positive definite at this precision. Check the task "
        "covariance and y, raise the noise variance, or work in float64 (jax.enable_x64)."
    ),
}


class SolverWarning(RuntimeWarning):
    """A solve did not converge, so the result that depends on it cannot be trusted."""


def _warn(status: ArrayLike) -> None:
    worst = int(np.asarray(status).max(initial=0))
    if worst != Status.CONVERGED:
        warnings.warn(REMEDIES[Status(worst)], SolverWarning, stacklevel=1)


@custom_vmap
def _warn_when_run(status: Array) -> None:
    worst = status.max(initial=0).astype(np.int32)
    jax.lax.cond(worst > 0, lambda: jax.debug.callback(_warn, worst), lambda: None)


@_warn_when_run.def_vmap
def _warn_once_for_a_batch(size: int, batched: list[bool], status: Array) -> tuple[None, None]:
    # A batched cond runs both branches, and so would call the host after sound solves too.
    return _warn_when_run(status), None


@jax.custom_jvp
def _checked_when_run(value: Array, status: Array) -> Array:
    _warn_when_run(status)
    return value


@_checked_when_run.defjvp
def _nan_on_failure(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    value, status = primals
    d_value, _ = tangents
    factor = jnp.where(status.any(), jnp.nan, 1).astype(value.dtype)
    return factor * value, factor * d_value


def checked(value: Array, status: Array, compiled: bool = True) -> Array:
    """``value``, with a `SolverWarning` if the solve behind it failed.

    A compiled program calls the host only after a failure. Its derivative, which is what runs in
    the loop of a sampler or an optimiser, never does: there a failure gives NaN. ``compiled=False``
    is for direct methods, whose failures are NaN already.
    """
    if is_traced(status):
        return _checked_when_run(value, status) if compiled else value
    _warn(status)
    return value
