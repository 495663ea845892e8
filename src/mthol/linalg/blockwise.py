"""A block-diagonal matrix ``D`` plus ``F Fᵀ``, where some columns of ``F`` are indicators.

On a mesh, the rows and their blocks are one device's.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from mthol.linalg import sharding
from mthol.linalg.low_rank import inverse_from_root, log_det_from_root, row_keys
from mthol.linalg.precision import full_precision
from mthol.linalg.tiles import flipped
from mthol.linalg.woodbury import BlockDiagonal
from mthol.trees import Node, static


class Columns(Node):
    """``F``: some dense columns, and then an indicator column for each level of each grouping."""

    #: ``(n, r)``: the dense columns.
    dense: Array
    #: ``(n, groupings)``: the indicator columns in which each row has an entry, and those entries.
    level: Array
    value: Array
    #: The number of indicator columns.
    count: int = static()

    def take(self, rows: Array) -> Self:
        """These rows of ``F``. A position past the end gives zeros."""
        return jax.tree.map(lambda x: x.at[rows].get(mode="fill", fill_value=0), self)

    def times(self, w: Array) -> Array:
        """``F w``."""
        r = self.dense.shape[1]
        return self.dense @ w[:r] + (self.value[..., None] * w[r + self.level]).sum(1)

    def _level_sums(self, v: Array) -> Array:
        """The indicators' part of `transposed_times`."""
        empty = jnp.zeros((self.count, v.shape[1]), v.dtype)
        return empty.at[self.level].add(self.value[..., None] * v[:, None])

    def transposed_times(self, v: Array) -> Array:
        """``Fᵀ v``."""
        return jnp.vstack([flipped(self.dense) @ v, self._level_sums(v)])


def _times(blocks: tuple[BlockDiagonal, ...], v: Array) -> Array:
    """The product with a block-diagonal matrix that is held in one part for each size of block."""
    return sum((part @ v for part in blocks[1:]), blocks[0] @ v)


@jax.custom_jvp
def _known_inverse(matrix: Array, inverse: Array) -> Array:
    """``inverse``, computed beforehand, with the derivative ``-M⁻¹ dM M⁻¹`` in ``matrix``."""
    return inverse


@_known_inverse.defjvp
@full_precision
def _inverse_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    _, inverse = primals
    d_matrix, _ = tangents
    return inverse, -inverse @ d_matrix @ inverse


def _gram(F: Columns, inverse: tuple[BlockDiagonal, ...]) -> Array:
    """``Fᵀ D⁻¹ F``."""
    with_dense = F.transposed_times(_times(inverse, F.dense))
    between_levels = jnp.zeros((F.count, F.count), with_dense.dtype)
    if F.count:
        for part in inverse:
            # Rows a and b of a block add value_a value_b D⁻¹[a, b] at each pair of their levels.
            by_block = F.take(part.rows)
            level, value = by_block.level, by_block.value
            pairs = value[..., None, None] * value[:, None, None]
            pairs *= part.blocks[:, :, None, :, None]
            places = level[..., None, None], level[:, None, None]
            between_levels = between_levels.at[places].add(pairs)
    with_levels = jnp.vstack([with_dense[F.dense.shape[1] :].T, between_levels])
    return jnp.hstack([with_dense, with_levels])


class BlocksPlusLowRank(NamedTuple):
    """``A = D + F Fᵀ``."""

    #: ``D``, in one part for each size of block. Together they hold each row once.
    blocks: tuple[BlockDiagonal, ...]
    F: Columns

    def times(self, v: Array) -> Array:
        return _times(self.blocks, v) + self.F.times(self.F.transposed_times(v))


class Blockwise(Node):
    """``A = D + F Fᵀ``, factorised for Woodbury's identity. Its fields carry no derivative."""

    parts: BlocksPlusLowRank
    #: ``D⁻¹``.
    inverse: tuple[BlockDiagonal, ...]
    #: The Cholesky factor of ``I + Fᵀ D⁻¹ F``.
    core: Array
    #: ``log det A``.
    log_det: Array
    axis: sharding.Axis = static()

    @classmethod
    def of(cls, parts: BlocksPlusLowRank, axis: sharding.Axis = None) -> Self:
        parts = jax.lax.stop_gradient(parts)
        inverse, log_dets = zip(*(part.inverse() for part in parts.blocks), strict=True)
        gram, log_det = sharding.total((_gram(parts.F, inverse), sum(log_dets)), axis)
        core = jnp.linalg.cholesky(jnp.eye(len(gram), dtype=gram.dtype) + gram)
        return cls(parts, inverse, core, log_det + log_det_from_root(core), axis)

    def weights(self, v: Array) -> Array:
        """``Fᵀ A⁻¹ v``, which is ``(I + Fᵀ D⁻¹ F)⁻¹ Fᵀ D⁻¹ v``."""
        projected = self.parts.F.transposed_times(_times(self.inverse, v))
        return cho_solve((self.core, True), sharding.total(projected, self.axis))

    def solve(self, v: Array) -> Array:
        return _times(self.inverse, v - self.parts.F.times(self.weights(v)))

    def quadratic(self, v: Array) -> Array:
        """Each column's ``vᵀ A⁻¹ v``, as a sum of squares, which cancels no digits."""
        weights = self.weights(v)
        residual = v - self.parts.F.times(weights)
        squares = sharding.total((residual * _times(self.inverse, residual)).sum(0), self.axis)
        return squares + (weights**2).sum(0)

    def misfit(self, parts: BlocksPlusLowRank, v: Array) -> Array:
        """What has the derivative of ``log det A + trace(vᵀ A⁻¹ v)``, in ``parts`` and ``v``.

        ``parts`` has this matrix's values, with their derivatives. The weights minimise the second
        term, so they can be held fixed.
        """
        pairs = list(zip(self.inverse, parts.blocks, strict=True))
        inverse = tuple(
            D_inv._replace(blocks=_known_inverse(D.blocks, D_inv.blocks)) for D_inv, D in pairs
        )
        residual = v - parts.F.times(self.weights(jax.lax.stop_gradient(v)))
        # d log det A = trace(D⁻¹ dD) + trace((I + Fᵀ D⁻¹ F)⁻¹ d(Fᵀ D⁻¹ F)).
        traces = sum(jnp.vdot(D_inv.blocks, D.blocks) for D_inv, D in pairs)
        traces += jnp.vdot(inverse_from_root(self.core), _gram(parts.F, inverse))
        return traces + jnp.vdot(residual, _times(inverse, residual))

    def inverse_diagonal(self) -> Array:
        """The diagonal of ``A⁻¹``, as the derivative of the log determinant in that of ``A``."""
        zero = jnp.zeros(len(self.parts.F.dense), self.core.dtype)

        def misfit_with(diagonal: Array) -> Array:
            blocks = tuple(part.plus(diagonal) for part in self.parts.blocks)
            return self.misfit(BlocksPlusLowRank(blocks, self.parts.F), zero[:, None])

        return jax.grad(misfit_with)(zero)

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        """Columns whose covariance is ``A``, from ``draw(key, shape)`` of unit variance."""
        keys = jax.random.split(key)
        by_row = row_keys(keys[1], len(self.parts.F.dense), self.axis)
        white = jax.vmap(lambda k: draw(k, (count,)))(by_row)
        within_blocks = _times(tuple(part.root() for part in self.parts.blocks), white)
        return within_blocks + self.parts.F.times(draw(keys[0], (len(self.core), count)))
