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
from mthol.linalg.low_rank import inverse_from_root, row_keys
from mthol.linalg.precision import full_precision
from mthol.linalg.tiles import flipped
from mthol.linalg.woodbury import BlockDiagonal
from mthol.trees import Node, static


class Columns(Node):
    """``F``: the ``dense`` columns, then ``count`` where a row has a ``value`` at a ``level``."""

    dense: Array
    level: Array
    value: Array
    count: int = static()

    def take(self, rows: Array) -> Self:
        """A position past the end gives zeros."""
        return jax.tree.map(lambda x: x.at[rows].get(mode="fill", fill_value=0), self)

    def times(self, w: Array) -> Array:
        r = self.dense.shape[1]
        return self.dense @ w[:r] + (self.value[..., None] * w[r + self.level]).sum(1)

    def gathered(self, v: Array) -> Array:
        """The indicators' part of `transposed_times`."""
        empty = jnp.zeros((self.count, v.shape[1]), v.dtype)
        return empty.at[self.level].add(self.value[..., None] * v[:, None])

    def transposed_times(self, v: Array) -> Array:
        return jnp.vstack([flipped(self.dense) @ v, self.gathered(v)])


def _times(blocks: tuple[BlockDiagonal, ...], v: Array) -> Array:
    return sum((part @ v for part in blocks[1:]), blocks[0] @ v)


@jax.custom_jvp
def _known_inverse(matrix: Array, inverse: Array) -> Array:
    return inverse


@_known_inverse.defjvp
@full_precision
def _inverse_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return primals[1], -primals[1] @ tangents[0] @ primals[1]


def _gram(F: Columns, inverse: tuple[BlockDiagonal, ...]) -> Array:
    """``Fᵀ D⁻¹ F``."""
    left = F.transposed_times(_times(inverse, F.dense))
    corner = jnp.zeros((F.count, F.count), left.dtype)
    for part in inverse if F.count else ():
        own = F.take(part.rows)
        pairs = (
            own.value[..., None, None] * own.value[:, None, None] * part.blocks[:, :, None, :, None]
        )
        corner = corner.at[own.level[..., None, None], own.level[:, None, None]].add(pairs)
    return jnp.hstack([left, jnp.vstack([left[F.dense.shape[1] :].T, corner])])


class Split(NamedTuple):
    """The matrix. Its blocks come in a few sizes, and hold each row once."""

    blocks: tuple[BlockDiagonal, ...]
    F: Columns

    def times(self, v: Array) -> Array:
        return _times(self.blocks, v) + self.F.times(self.F.transposed_times(v))


class Blockwise(Node):
    """A `Split`, factorised. ``core`` is the Cholesky factor of ``I + Fᵀ D⁻¹ F``."""

    split: Split
    inverse: tuple[BlockDiagonal, ...]
    core: Array
    log_det: Array
    axis: sharding.Axis = static()

    @classmethod
    def of(cls, split: Split, axis: sharding.Axis = None) -> Self:
        split = jax.lax.stop_gradient(split)
        inverse, log_dets = zip(*(part.inverse() for part in split.blocks), strict=True)
        gram, log_det = sharding.total((_gram(split.F, inverse), sum(log_dets)), axis)
        core = jnp.linalg.cholesky(jnp.eye(len(gram), dtype=gram.dtype) + gram)
        return cls(split, inverse, core, log_det + 2 * jnp.log(jnp.diagonal(core)).sum(), axis)

    def weights(self, v: Array) -> Array:
        """``Fᵀ A⁻¹ v``."""
        pulled = self.split.F.transposed_times(_times(self.inverse, v))
        return cho_solve((self.core, True), sharding.total(pulled, self.axis))

    def solve(self, v: Array) -> Array:
        return _times(self.inverse, v - self.split.F.times(self.weights(v)))

    def quadratic(self, v: Array) -> Array:
        """Each column's ``vᵀ A⁻¹ v``, as a sum of squares, which cancels no digits."""
        left = v - self.split.F.times(weights := self.weights(v))
        inside = sharding.total((left * _times(self.inverse, left)).sum(0), self.axis)
        return inside + (weights**2).sum(0)

    def misfit(self, live: Split, v: Array) -> Array:
        """What has the derivative of ``log det A + trace(vᵀ A⁻¹ v)``, in ``live`` and ``v``.

        The weights minimise the second part, so they can be held fixed.
        """
        pairs = list(zip(self.inverse, live.blocks, strict=True))
        inverse = tuple(a._replace(blocks=_known_inverse(b.blocks, a.blocks)) for a, b in pairs)
        left = v - live.F.times(self.weights(jax.lax.stop_gradient(v)))
        out = sum(jnp.vdot(a.blocks, b.blocks) for a, b in pairs)
        out += jnp.vdot(inverse_from_root(self.core), _gram(live.F, inverse))
        return out + jnp.vdot(left, _times(inverse, left))

    def inverse_diagonal(self) -> Array:
        """It is the derivative of the log determinant in the diagonal."""
        zero = jnp.zeros(len(self.split.F.dense), self.core.dtype)

        def raised(diagonal: Array) -> Array:
            blocks = tuple(part.plus(diagonal) for part in self.split.blocks)
            return self.misfit(Split(blocks, self.split.F), zero[:, None])

        return jax.grad(raised)(zero)

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        """Columns whose covariance is ``A``, from ``draw(key, shape)`` of unit variance."""
        keys, n = jax.random.split(key), len(self.split.F.dense)
        white = jax.vmap(lambda k: draw(k, (count,)))(row_keys(keys[1], n, self.axis))
        own = _times(tuple(part.root() for part in self.split.blocks), white)
        return own + self.split.F.times(draw(keys[0], (len(self.core), count)))
