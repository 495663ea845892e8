"""The high-order prior on a square ``W``, whose ``WᵀW`` relates a task's intercept and slopes."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from mthol.distributions import HighOrderMatrixT
from mthol.distributions.protocol import real_vector
from mthol.trees import AnyArray


def num_coordinates(size: int) -> int:
    return size * (size + 1) // 2


def triangle_at(coordinates: AnyArray, size: int) -> Array:
    """``R = U diag(exp(a))``, from ``a`` and then the entries above the unit diagonal of ``U``."""
    U = jnp.eye(size).at[np.triu_indices(size, 1)].set(coordinates[size:])
    return U * jnp.exp(coordinates[:size])


def coordinates_of(R: AnyArray) -> Array:
    """The inverse of `triangle_at`. The sign of a row of ``R`` does not matter."""
    diagonal = jnp.diagonal(R)
    U = R * jnp.sign(diagonal)[:, None] / jnp.abs(diagonal)
    return jnp.concatenate([jnp.log(jnp.abs(diagonal)), U[np.triu_indices(len(R), 1)]])


class TriangleCoordinates(dist.Distribution):
    """Those of ``R``, where ``Q R ~ HighOrderMatrixT(size, size, degree)``.

    Their Jacobian is ``det(R)^size``, which depends only on ``WᵀW``. So the order of the columns
    does not change a mode, and no mode is singular.
    """

    support = real_vector

    def __init__(self, size: int, degree: ArrayLike) -> None:
        self.size = size
        self.whole = HighOrderMatrixT(size, size, degree)
        super().__init__((), (num_coordinates(size),))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        R = jnp.linalg.qr(self.whole.sample(key, sample_shape), mode="r")
        return jnp.vectorize(coordinates_of, signature="(k,k)->(n)")(R)

    def log_prob(self, value: Array) -> Array:
        """Up to a constant, which depends on ``size`` alone."""
        log_jacobian = self.size * value[: self.size].sum()
        return self.whole.log_prob(triangle_at(value, self.size)) + log_jacobian
