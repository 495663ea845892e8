"""A log density that may be estimated, and a way to give it the gradient that it should have."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.linalg.cg import Solution, Status

LOG_2PI = float(np.log(2 * np.pi))


def normal_log_prob(quadratic: Array, log_det: Array, n: int) -> Array:
    """The log density of ``r`` under ``Normal(0, A)``, from ``rᵀ A⁻¹ r`` and ``log det A``."""
    return -(quadratic + log_det + n * LOG_2PI) / 2


class Estimate(NamedTuple):
    """A log density, its standard error, and the worst iterations, residual and `Status`."""

    value: Array
    #: Of ``value``, from random probes and rounding. It is 0 for an exact method.
    standard_error: Array
    #: The largest of each over the solves behind ``value``, as in a `Solution`.
    iterations: Array
    residual: Array
    status: Array

    @property
    def converged(self) -> Array:
        return jnp.all(self.status == Status.CONVERGED)

    @classmethod
    def direct(cls, value: Array) -> "Estimate":
        """The result of a method that does not iterate, and has no random error."""
        solution = Solution.direct(value[None])
        zero = solution.residual
        return cls(value, zero, solution.iterations, zero, solution.status)


@jax.custom_jvp
def _one(_: object) -> Array:
    """1, but an error if it is differentiated in its argument."""
    return jnp.ones((), np.float32)


@_one.defjvp
def _refuse(*_: object) -> tuple[Array, Array]:
    raise NotImplementedError(
        "This solver gives first derivatives only. Use solvers.Cholesky() for higher ones."
    )


@jax.custom_jvp
def with_gradient_of(value: Array, surrogate: Array, inputs: object) -> Array:
    """``value``, with the first derivative of ``surrogate``, whose own value is never computed."""
    return value


@with_gradient_of.defjvp
def _with_gradient_of(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, _, inputs = primals
    _, d_surrogate, _ = tangents
    # The surrogate's second derivative is not the value's, so `_one` refuses to give any.
    return value, d_surrogate * _one(inputs)
