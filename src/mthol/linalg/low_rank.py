"""Low-rank factors of a positive semidefinite matrix."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from mthol.linalg import sharding
from mthol.linalg.sharding import Axis
from mthol.linalg.tiles import flipped

_ROUNDS, _SMALLEST_SPLIT = 8, 400


def nugget_cholesky(matrix: Array, trace: Array | None = None) -> Array:
    """The Cholesky factor, with just enough on the diagonal that a singular matrix has one."""
    info = jnp.finfo(matrix.dtype)
    trace = jnp.trace(matrix) if trace is None else trace
    nugget = max(4 * float(info.eps), 1e-13) * jax.lax.stop_gradient(trace) + info.tiny**0.5
    return jnp.linalg.cholesky(matrix + nugget * jnp.eye(len(matrix), dtype=matrix.dtype))


def nystrom(columns: Array, root: Array) -> Array:
    """``L`` with ``L Lᵀ = C W⁻¹ Cᵀ``, from the columns ``C`` and the Cholesky factor of ``W``."""
    return solve_triangular(root, columns.T, lower=True).T


def triangular_inverse(root: Array) -> Array:
    return solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)


def inverse_from_root(root: Array) -> Array:
    """``(L Lᵀ)⁻¹``, by halves, which spares most of the work on the zeros of ``L``."""
    if (half := len(root) // 2) < _SMALLEST_SPLIT // 2:
        return cho_solve((root, True), jnp.eye(len(root), dtype=root.dtype))
    link = solve_triangular(root[:half, :half], root[half:, :half].T, lower=True, trans=1)
    lower = inverse_from_root(root[half:, half:])
    across = link @ lower
    upper = inverse_from_root(root[:half, :half]) + across @ flipped(link)
    return jnp.block([[upper, -across], [-across.T, lower]])


def row_keys(key: Array, count: int, axis: Axis = None) -> Array:
    """A key for each row, which does not depend on how the rows are divided among devices."""
    positions = sharding.first_row(count, axis) + jnp.arange(count)
    return jax.vmap(jax.random.fold_in, (None, 0))(key, positions)


def random_pivots(
    columns: Callable[[Array], Array],
    diagonal: Array,
    importance: Array,
    rank: int,
    key: Array,
    axis: Axis = None,
) -> Array:
    """The distinct pivots of a blocked, randomly pivoted Cholesky factorisation.

    Each block is drawn in proportion to ``importance`` times the diagonal that is still unexplained
    (Chen, Epperly, Tropp and Webber, 2022). ``columns(index)`` gives those columns of the matrix.
    """
    n, size = len(diagonal), -(-rank // _ROUNDS)
    rounds, offset = -(-rank // size), sharding.first_row(len(diagonal), axis)
    tiny = jnp.finfo(diagonal.dtype).tiny
    draw = jax.vmap(lambda k: jax.random.gumbel(k, (rounds,), jnp.float32), out_axes=1)

    def add_block(carry: tuple[Array, Array, Array], turn: tuple[Array, Array]) -> tuple:
        (factor, left, taken), (number, luck) = carry, turn
        score = jnp.log(jnp.maximum(left * importance, tiny)) + luck
        score = jnp.where(taken | (importance == 0), -jnp.inf, score)
        best, index = jax.lax.top_k(score.astype(jnp.float32), min(size, n))
        if axis is not None:
            chosen = jax.lax.top_k(sharding.gathered(best, axis), size)[1]
            index = sharding.gathered(index + offset, axis)[chosen]
        known = factor @ flipped(sharding.take(factor, index, axis))
        block = jax.lax.optimization_barrier(columns(index)) - known
        # The rounding error of a Schur complement is set by the matrix that it came from.
        trace = rounds * sharding.take(diagonal, index, axis).sum()
        root = nugget_cholesky(sharding.take(block, index, axis), trace)
        block = block @ jnp.nan_to_num(triangular_inverse(root)).T
        factor = jax.lax.dynamic_update_slice_in_dim(factor, block, number * size, 1)
        taken |= (offset + jnp.arange(n)[:, None] == index).any(1)
        return (factor, left - (block**2).sum(1), taken), index

    start = jnp.zeros((n, rounds * size), diagonal.dtype), diagonal, jnp.zeros(n, bool)
    turns = jnp.arange(rounds), draw(row_keys(key, n, axis))
    return jax.lax.scan(add_block, start, turns)[1].ravel()[:rank]


def square_root(matrix: Array) -> Array:
    """The symmetric square root, which is continuous in the matrix, singular or not."""
    values, vectors = jnp.linalg.eigh(matrix)
    return (vectors * jnp.sqrt(jnp.maximum(values, 0.0))) @ vectors.T


def inverse_factor(matrix: Array) -> tuple[Array, Array]:
    """The inverse of the Cholesky factor, and the matrix's log determinant."""
    root = jnp.linalg.cholesky(matrix, symmetrize_input=False)
    return triangular_inverse(root), 2 * jnp.log(jnp.diagonal(root)).sum()
