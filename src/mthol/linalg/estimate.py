"""A log density that may be estimated, and a way to give it the gradient that it should have."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.linalg.cg import Solution, Status

LOG_2PI = float(np.log(2 * np.pi))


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


@jax.custom_jvp
def _one(_: object) -> Array:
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
    return primals[0], tangents[1] * _one(primals[2])
