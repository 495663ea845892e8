"""Products with a matrix that is given by ``entries(rows, columns)`` and built a tile at a time.

``rows`` is any pytree whose leaves share a first axis. Derivatives rebuild each tile, so they need
no more memory than the products do.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from mthol.linalg.sharding import Axis, around_ring
from mthol.trees import PyTree

#: ``entries(rows, columns)``: that block of the matrix.
EntryFunction = Callable[[PyTree, PyTree], Array]
# A tile of this side stays in the cache, and is large enough to share among cores.
TILE = 1024
# The many arrays of a derivative stay in one core's own cache, at this side.
_SMALL_TILE = 256
# A kernel of several terms holds a few arrays of its own size while it is built.
_COPIES_TO_BUILD = 2.5


def flipped(matrix: Array) -> Array:
    """The transpose, in memory too: on a CPU, XLA multiplies by ``A.T`` at half speed."""
    return jax.lax.optimization_barrier(matrix.mT)


def _split(rows: PyTree, mode: str, tile: int = TILE) -> PyTree:
    """Give each leaf a first axis of equal tiles. ``mode`` is how `jnp.pad` fills up the last."""

    def split(leaf: Array) -> Array:
        count = -(-len(leaf) // tile)
        size = len(leaf) if count == 1 else -(-len(leaf) // (16 * count)) * 16
        padded = jnp.pad(leaf, [(0, count * size - len(leaf))] + [(0, 0)] * (leaf.ndim - 1), mode)
        return padded.reshape(count, size, *leaf.shape[1:])

    return jax.tree.map(split, rows)


def _at(tiles: PyTree, i: Array) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[i], tiles)


def _length(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])


def _lower_triangle(count: int, dtype: DTypeLike) -> tuple[np.ndarray, ...]:
    """Each tile's position, and its share: the diagonal's tiles are met from both sides."""
    i, j = np.tril_indices(count)
    return i, j, np.where(i == j, 0.5, 1.0).astype(dtype)


def symmetric(entries: EntryFunction, rows: PyTree) -> Array:
    """The whole of a symmetric matrix. Each pair of mirrored tiles is built once."""
    n = _length(rows)
    if n <= 2 * _SMALL_TILE:
        return entries(rows, rows)
    tiles = _split(rows, "edge", _SMALL_TILE)
    count = _length(tiles)

    @jax.checkpoint
    def tile(place: tuple[Array, Array]) -> Array:
        i, j = place
        return entries(_at(tiles, i), _at(tiles, j))

    i, j = np.tril_indices(count)
    lower = jax.lax.map(tile, (i, j))
    size = lower.shape[-1]
    half = (
        jnp.zeros((count, count, size, size), lower.dtype).at[i, j].set(lower, unique_indices=True)
    )
    half = half.swapaxes(1, 2).reshape(count * size, -1)[:n, :n]
    return jnp.where(jnp.tri(n, dtype=bool), half, half.T)


def stored(entries: EntryFunction, rows: PyTree, room: float) -> Callable[[Array], Array]:
    """Build the whole matrix, in ``room`` times its own size, and return the product with it."""
    n = _length(rows)
    if room >= _COPIES_TO_BUILD:
        matrix = jax.lax.optimization_barrier(entries(rows, rows))
    else:
        panels = _split(rows, "edge", max(32, TILE**2 // (4 * n)))
        matrix = jax.lax.map(lambda panel: entries(panel, rows), panels).reshape(-1, n)
    return lambda v: (matrix @ v)[:n]


def product(entries: EntryFunction, rows: PyTree, columns: PyTree, v: Array) -> Array:
    """The product with a rectangular matrix."""
    column_tiles = _split(columns, "edge"), _split(v, "constant")

    def panel(row_tile: PyTree) -> Array:
        part = jax.checkpoint(lambda column_tile, u: entries(row_tile, column_tile) @ u)
        zero = jnp.zeros((_length(row_tile), v.shape[1]), v.dtype)
        total, _ = jax.lax.scan(lambda total, tile: (total + part(*tile), None), zero, column_tiles)
        return total

    panels = jax.lax.map(jax.checkpoint(panel), _split(rows, "edge"))
    return panels.reshape(-1, v.shape[1])[: _length(rows)]


def symmetric_product(entries: EntryFunction, rows: PyTree, v: Array, axis: Axis = None) -> Array:
    """The product with a symmetric matrix, building each pair of mirrored tiles once."""
    tiles = _split(rows, "edge")
    parts = _split(v, "constant")
    transposed_parts = flipped(parts)

    def step(totals: tuple[Array, Array], place: PyTree) -> tuple[tuple[Array, Array], None]:
        """Add tile ``(i, j)`` to the lower triangle's product, and to the upper one's transpose."""
        lower, upper = totals
        i, j, share = place
        tile = entries(_at(tiles, i), _at(tiles, j))
        below, above = tile @ parts[j], transposed_parts[i] @ tile
        return (lower.at[i].add(share * below), upper.at[j].add(share * above)), None

    zeros = jnp.zeros_like(parts), jnp.zeros_like(transposed_parts)
    (lower, upper), _ = jax.lax.scan(step, zeros, _lower_triangle(len(parts), v.dtype))
    local = (lower + upper.mT).reshape(-1, v.shape[1])[: len(v)]
    return around_ring(lambda other: product(entries, rows, *other), (rows, v), local, axis)


def bilinear(entries: EntryFunction, rows: PyTree, u: Array, v: Array, axis: Axis = None) -> Array:
    """This device's part of ``trace(uᵀ A v)``, for a symmetric ``A`` and constant ``u``, ``v``."""
    tiles = _split(rows, "edge")
    # A tile and its mirror image together meet u vᵀ + v uᵀ, which is [u, v] [v, u]ᵀ.
    uv = _split(jnp.hstack([u, v]), "constant")
    vu = flipped(_split(jnp.hstack([v, u]), "constant"))

    @jax.checkpoint
    def term(place: tuple[Array, ...]) -> Array:
        i, j, share = place
        return (entries(_at(tiles, i), _at(tiles, j)) * ((share * uv[i]) @ vu[j])).sum()

    local = jax.lax.map(term, _lower_triangle(len(uv), v.dtype)).sum()
    return around_ring(
        lambda other: (u * product(entries, rows, *other)).sum(), (rows, v), local, axis
    )
