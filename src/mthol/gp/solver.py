"""What every solver provides, and how its failures are reported."""

import warnings
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

from mthol.gp.covariance import Covariance
from mthol.linalg import tiles
from mthol.linalg.cg import Solution, Status
from mthol.trees import Node, is_traced

LOG_2PI = float(np.log(2 * np.pi))
MEMORY_BUDGET = 2e9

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


def _warn(status: Any) -> None:
    if worst := int(np.max(status, initial=0)):
        warnings.warn(REMEDIES[Status(worst)], SolverWarning, stacklevel=1)


@custom_vmap
def _warn_when_run(status: Array) -> None:
    worst = status.max(initial=0).astype(np.int32)
    jax.lax.cond(worst > 0, lambda: jax.debug.callback(_warn, worst), lambda: None)


@_warn_when_run.def_vmap
def _warn_once_for_a_batch(size: int, batched: Any, status: Array) -> tuple[None, None]:
    # A batched cond runs both branches, and so would call the host after sound solves too.
    return _warn_when_run(status), None


@jax.custom_jvp
def _checked_when_run(value: Array, status: Array) -> Array:
    _warn_when_run(status)
    return value


@_checked_when_run.defjvp
def _nan_on_failure(primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, status = primals
    factor = jnp.where(status.any(), jnp.nan, 1).astype(value.dtype)
    return factor * value, factor * tangents[0]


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


class Estimate(NamedTuple):
    """A log density, its standard error, and the worst iterations, residual and `Status`."""

    value: Array
    standard_error: Array
    iterations: Array
    residual: Array
    status: Array

    @property
    def converged(self) -> Array:
        return jnp.all(self.status == Status.CONVERGED)

    @classmethod
    def direct(cls, value: Array) -> "Estimate":
        _, iterations, zero, status = Solution.direct(value[None])
        return cls(value, zero, iterations, zero, status)


class System(Protocol):
    """A covariance ``A``, prepared for solves. Nothing here carries a derivative."""

    def solve(self, v: Array) -> Solution:
        """``A⁻¹ v`` for an ``(n, k)`` array."""

    def remaining(self, cross: Array, prior: Array) -> Solution:
        """``prior - diag(crossᵀ A⁻¹ cross)``."""

    def inverse_diagonal(self) -> Solution:
        """The diagonal of ``A⁻¹``."""


class Solver(Node):
    """A way to compute with a `Covariance`."""

    #: Whether it works on the true covariance, as opposed to an approximation of it.
    _is_exact: ClassVar[bool] = True

    def _for(self, covariance: Covariance) -> "Solver":
        """The solver that does the work; an error if this one cannot."""
        return self

    def _fixed(self, covariance: Covariance) -> "Solver":
        """A solver whose choices no longer depend on the hyperparameters."""
        return self

    def _loose(self) -> "Solver":
        """A solver whose solves need only meet the stated tolerance, as a Newton step's do."""
        return self

    def _estimate(self, covariance: Covariance, r: Array) -> Estimate:
        """The log density of ``r`` under a zero mean, with its first derivatives."""
        raise NotImplementedError

    def _system(self, covariance: Covariance) -> System:
        raise NotImplementedError

    def _sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        """``(n, count)`` draws with a zero mean."""
        raise NotImplementedError

    def _signal(self, covariance: Covariance, v: Array) -> Array:
        """The covariance without its noise, times ``v``, with its derivatives."""
        return tiles.product(covariance.entries, covariance.rows, covariance.rows, v)

    def _cross(self, covariance: Covariance, rows: tuple[Any, Array]) -> Array:
        """The ``(n, k)`` covariance between the observations and new rows."""
        return covariance.entries(covariance.rows, rows)


def budget_of(solver: Solver | None) -> float:
    """The solver's memory budget, or the default where it takes none."""
    return getattr(solver, "memory_budget", MEMORY_BUDGET)


@jax.custom_jvp
def _one(_: Any) -> Array:
    return jnp.ones((), np.float32)


@_one.defjvp
def _refuse(*_: Any) -> Any:
    raise NotImplementedError(
        "This solver gives first derivatives only. Use solvers.Cholesky() for higher ones."
    )


@jax.custom_jvp
def with_gradient_of(value: Array, surrogate: Array, inputs: Any) -> Array:
    """``value``, with the first derivative of ``surrogate``, whose own value is never computed."""
    return value


@with_gradient_of.defjvp
def _with_gradient_of(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return primals[0], tangents[1] * _one(primals[2])
