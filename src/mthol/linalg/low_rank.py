"""Low-rank factors of a positive semidefinite matrix."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from mthol.linalg import sharding
from mthol.linalg.sharding import Axis
from mthol.linalg.tiles import flipped

# Pivots are drawn in at most this many blocks.
_ROUNDS = 8
# A matrix of fewer rows is inverted whole.
_SMALLEST_SPLIT = 400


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


def log_det_from_root(root: Array) -> Array:
    """``log det(L Lᵀ)``, for a triangular ``L``."""
    return 2 * jnp.log(jnp.diagonal(root)).sum()


def inverse_from_root(root: Array) -> Array:
    """``(L Lᵀ)⁻¹``, by halves, which spares most of the work on the zeros of ``L``."""
    half = len(root) // 2
    if half < _SMALLEST_SPLIT // 2:
        return cho_solve((root, True), jnp.eye(len(root), dtype=root.dtype))
    # The inverse of a 2 × 2 block matrix A, whose Schur complement is L₂₂ L₂₂ᵀ. link is A₁₁⁻¹ A₁₂.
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
    n = len(diagonal)
    size = -(-rank // _ROUNDS)
    rounds = -(-rank // size)
    offset = sharding.first_row(n, axis)
    tiny = jnp.finfo(diagonal.dtype).tiny
    gumbel_noise = jax.vmap(lambda k: jax.random.gumbel(k, (rounds,), jnp.float32), out_axes=1)

    def add_block(
        carry: tuple[Array, Array, Array], turn: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array, Array], Array]:
        factor, unexplained, taken = carry
        number, gumbel = turn
        # The highest log weights after Gumbel noise are a weighted sample without replacement.
        score = jnp.log(jnp.maximum(unexplained * importance, tiny)) + gumbel
        score = jnp.where(taken | (importance == 0), -jnp.inf, score)
        best, index = jax.lax.top_k(score.astype(jnp.float32), min(size, n))
        if axis is not None:
            _, chosen = jax.lax.top_k(sharding.gathered(best, axis), size)
            index = sharding.gathered(index + offset, axis)[chosen]
        explained = factor @ flipped(sharding.take(factor, index, axis))
        block = jax.lax.optimization_barrier(columns(index)) - explained
        # The rounding error of a Schur complement is set by the matrix that it came from.
        trace = rounds * sharding.take(diagonal, index, axis).sum()
        root = nugget_cholesky(sharding.take(block, index, axis), trace)
        block = block @ jnp.nan_to_num(triangular_inverse(root)).T
        factor = jax.lax.dynamic_update_slice_in_dim(factor, block, number * size, 1)
        taken |= (offset + jnp.arange(n)[:, None] == index).any(1)
        return (factor, unexplained - (block**2).sum(1), taken), index

    start = jnp.zeros((n, rounds * size), diagonal.dtype), diagonal, jnp.zeros(n, bool)
    turns = jnp.arange(rounds), gumbel_noise(row_keys(key, n, axis))
    _, pivots = jax.lax.scan(add_block, start, turns)
    return pivots.ravel()[:rank]


def square_root(matrix: Array) -> Array:
    """The symmetric square root, which is continuous in the matrix, singular or not."""
    values, vectors = jnp.linalg.eigh(matrix)
    return (vectors * jnp.sqrt(jnp.maximum(values, 0.0))) @ vectors.T


def inverse_factor(matrix: Array) -> tuple[Array, Array]:
    """The inverse of the Cholesky factor, and the matrix's log determinant."""
    root = jnp.linalg.cholesky(matrix, symmetrize_input=False)
    return triangular_inverse(root), log_det_from_root(root)
