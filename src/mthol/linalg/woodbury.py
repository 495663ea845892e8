"""A low-rank matrix plus a block-diagonal one, inverted by Woodbury's identity."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from mthol.linalg.low_rank import inverse_factor, log_det_from_root, nystrom
from mthol.linalg.tiles import flipped
from mthol.trees import Node


class BlockDiagonal(Node):
    """A symmetric matrix that is block diagonal in some order of its rows.

    The last block is filled up with rows past the end, where it must be the identity.
    """

    #: ``(count, size)``: the rows that each block lies on.
    rows: Array
    #: ``(count, size, size)``.
    blocks: Array

    def __matmul__(self, v: Array) -> Array:
        parts = self.blocks @ v.at[self.rows].get(mode="fill", fill_value=0)
        return jnp.zeros_like(v).at[self.rows].set(parts, mode="drop")

    def diagonal(self, n: int) -> Array:
        by_block = jnp.diagonal(self.blocks, axis1=1, axis2=2)
        return jnp.zeros(n, by_block.dtype).at[self.rows].set(by_block, mode="drop")

    def plus(self, diagonal: Array) -> Self:
        added = diagonal.at[self.rows].get(mode="fill", fill_value=0)
        return self._replace(blocks=self.blocks + jax.vmap(jnp.diag)(added))

    def inverse(self) -> tuple[Self, Array]:
        """The inverse, and this matrix's log determinant."""
        factors, log_dets = jax.lax.map(inverse_factor, self.blocks)
        return self._replace(blocks=factors.mT @ factors), log_dets.sum()

    def root(self) -> Self:
        return self._replace(blocks=jax.lax.map(jnp.linalg.cholesky, self.blocks))


class Diagonal(Node):
    """`BlockDiagonal` with blocks of one row."""

    values: Array

    def __matmul__(self, v: Array) -> Array:
        return self.values[:, None] * v

    def diagonal(self, n: int) -> Array:
        return self.values

    def plus(self, diagonal: Array) -> "Diagonal":
        return Diagonal(self.values + diagonal)

    def inverse(self) -> tuple["Diagonal", Array]:
        return Diagonal(1 / self.values), jnp.log(self.values).sum()

    def root(self) -> "Diagonal":
        return Diagonal(jnp.sqrt(self.values))


class Woodbury(Node):
    """``P = L Lᵀ + D``, factorised. Everything here can be differentiated."""

    #: ``L``.
    factor: Array
    #: ``D`` and ``D⁻¹``.
    rest: BlockDiagonal | Diagonal
    rest_inverse: BlockDiagonal | Diagonal
    #: ``Lᵀ D⁻¹``.
    scaled: Array
    #: The Cholesky factor of ``I + Lᵀ D⁻¹ L``.
    core: Array
    #: ``log det P``.
    log_det: Array

    @classmethod
    def of(cls, factor: Array, rest: BlockDiagonal | Diagonal) -> Self:
        inverse, log_det = rest.inverse()
        scaled = flipped(inverse @ factor)
        core = jnp.linalg.cholesky(jnp.eye(factor.shape[1], dtype=factor.dtype) + scaled @ factor)
        log_det += log_det_from_root(core)
        return cls(factor, rest, inverse, scaled, core, log_det)

    def weights(self, v: Array) -> Array:
        """``Lᵀ P⁻¹ v``, which is ``(I + Lᵀ D⁻¹ L)⁻¹ Lᵀ D⁻¹ v``."""
        return cho_solve((self.core, True), self.scaled @ v)

    def solve(self, v: Array) -> Array:
        return self.rest_inverse @ (v - self.factor @ self.weights(v))

    def quadratic(self, v: Array) -> Array:
        """Each column's ``vᵀ P⁻¹ v``, as a sum of squares, which cancels no digits."""
        weights = self.weights(v)
        residual = v - self.factor @ weights
        return (residual * (self.rest_inverse @ residual)).sum(0) + (weights**2).sum(0)

    def inverse_diagonal(self) -> Array:
        """The diagonal of ``P⁻¹ = D⁻¹ - D⁻¹ L (I + Lᵀ D⁻¹ L)⁻¹ Lᵀ D⁻¹``."""
        explained = (nystrom(self.scaled.T, self.core) ** 2).sum(1)
        return self.rest_inverse.diagonal(len(explained)) - explained

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        """Columns whose covariance is ``P``, from ``draw(key, shape)`` of unit variance."""
        n, rank = self.factor.shape
        keys = jax.random.split(key)
        low_rank = self.factor @ draw(keys[0], (rank, count))
        return low_rank + self.rest.root() @ draw(keys[1], (n, count))
