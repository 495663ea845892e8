"""Functions of a matrix by the Lanczos process: ``f(A) v``, and ``vᵀ log(A) v``."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.linalg.cg import Operator, Run, Solution, Status, as_problem, ratio
from mthol.linalg.precision import full_precision
from mthol.linalg.sharding import Axis, total
from mthol.trees import require_count

Function = str | Callable[[Array], Array]
_NAMED = {"sqrt": jnp.sqrt, "inverse_sqrt": jax.lax.rsqrt, "log": jnp.log}
# The trapezoid rule in log s, whose error is about exp(-2π² / step).
_STEP = 0.75
_SHIFTS = np.exp(np.arange(-39, 48, _STEP))[:, None]
_FIRST_CHECK = 8


def log_quadrature(run: Run) -> Array:
    """Each column's ``e₁ᵀ log(T) e₁``, where ``T`` is the Lanczos matrix behind CG's coefficients.

    ``log x = ∫ 1/(1 + s) - 1/(x + s) ds``, and ``e₁ᵀ (T + s)⁻¹ e₁`` follows from a recurrence. So
    every iteration counts, however many there are, and no eigenvalues are needed.
    """
    shifts = jnp.asarray(_SHIFTS, run.alphas.dtype)

    def step(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        resolvent, weight, excess = carry
        alpha, beta = run.alphas[j], run.betas[j]
        shrink = 1 / (1 + alpha * excess)
        resolvent += weight * alpha * shrink
        return resolvent, weight * beta * shrink**2, shifts + beta * excess * shrink

    ones, iterations = jnp.ones((len(shifts), run.alphas.shape[1]), shifts.dtype), run.solution[1]
    resolvent = jax.lax.fori_loop(0, iterations.max(), step, (0 * ones, ones, shifts * ones))[0]
    integral = _STEP * (shifts * (1 / (1 + shifts) - resolvent)).sum(0)
    return jnp.where(iterations > 0, integral, 0.0)


class _Basis(NamedTuple):
    """``(k, steps + 1, n)`` Lanczos vectors, and the diagonals of their tridiagonal matrices."""

    vectors: Array
    dual: Array
    diagonal: Array
    beside: Array


#: The number of checks so far, the basis, and each column's last ``f(T) e₁``, change and steps.
_Stage = tuple[int, _Basis, Array, Array, Array]


def _first_column(f: Callable[[Array], Array], diagonal: Array, beside: Array) -> Array:
    """``f(T) e₁``. Past the end of an exhausted Krylov space, ``T`` repeats its first entry."""
    used = jnp.concatenate([jnp.ones(1, bool), beside[:-1] > 0])
    lower = jnp.diag(jnp.where(used, diagonal, diagonal[0])) + jnp.diag(beside[:-1], -1)
    values, vectors = jnp.linalg.eigh(lower, symmetrize_input=False)
    rounding = 10 * jnp.finfo(values.dtype).eps * jnp.abs(values).max()
    values = jnp.where((values < 0) & (values > -rounding), 0.0, values)
    return vectors @ (f(values) * vectors[0])


def lanczos(
    matvec: Operator,
    v: Array,
    f: Callable[[Array], Array],
    tolerance: float | Array,
    max_iterations: int,
    precondition: Operator | None = None,
    axis: Axis = None,
) -> Solution:
    """``f(A P⁻¹) v`` for each column, with full reorthogonalisation.

    The result is formed each time the steps have grown by half. Its change since the time before
    stands for the error, which it exceeds once that many steps halve the error.
    """
    inverse = precondition or (lambda u: u)
    eps = jnp.finfo(v.dtype).eps

    def normalized(u: Array, least: ArrayLike) -> tuple[Array, Array, Array]:
        dual = inverse(u)
        size = jnp.sqrt(jnp.maximum(total((u * dual).sum(0), axis), 0.0))
        size = jnp.where(size <= least, 0.0, size)
        return jnp.where(size == 0, 0.0, u / size), jnp.where(size == 0, 0.0, dual / size), size

    def extend(j: Array, basis: _Basis) -> _Basis:
        # With a near-perfect preconditioner the space is soon exhausted, and only rounding is left.
        u = matvec(basis.dual)
        alpha = total((u * basis.dual).sum(0), axis)

        def orthogonalize(_: Array, u: Array) -> Array:
            overlap = total(jnp.einsum("kjn,nk->kj", basis.vectors, inverse(u)), axis)
            return u - jnp.einsum("kjn,kj->nk", basis.vectors, overlap)

        u = jax.lax.fori_loop(0, 2, orthogonalize, u)
        u, dual, beta = normalized(
            u, jnp.maximum(eps, tolerance / 2 * (precondition is not None)) * jnp.abs(alpha)
        )
        diagonals = basis.diagonal.at[:, j].set(alpha), basis.beside.at[:, j].set(beta)
        return _Basis(basis.vectors.at[:, j + 1].set(u.T), dual, *diagonals)

    checks = [min(_FIRST_CHECK, max_iterations)]
    while checks[-1] < max_iterations:
        checks.append(min(checks[-1] * 3 // 2, max_iterations))

    def weights(size: int, basis: _Basis) -> Array:
        parts = basis.diagonal[:, :size], basis.beside[:, :size]
        found = jax.lax.map(lambda part: _first_column(f, *part), parts)
        return jnp.pad(found, ((0, 0), (0, max_iterations + 1 - size)))

    def stage(state: _Stage) -> _Stage:
        number, basis, before, change, steps = state
        bounds = jnp.array([0, *checks])
        basis = jax.lax.fori_loop(bounds[number], bounds[number + 1], extend, basis)
        after = jax.lax.switch(number, [partial(weights, size) for size in checks], basis)
        moved = ratio(jnp.linalg.norm(after - before, axis=1), jnp.linalg.norm(after, axis=1))
        exhausted = basis.beside[:, bounds[number + 1] - 1] == 0
        moved = jnp.where(exhausted & jnp.isfinite(moved), 0.0, moved)
        active = change > tolerance
        return (
            number + 1,
            basis,
            jnp.where(active[:, None], after, before),
            jnp.where(active, moved, change),
            jnp.where(active, bounds[number + 1], steps),
        )

    start, dual, size = normalized(v, 0.0)
    empty = jnp.zeros((v.shape[1], max_iterations + 1), v.dtype)
    vectors = jnp.zeros((*empty.shape, len(v)), v.dtype).at[:, 0].set(start.T)
    unknown = jnp.where(size == 0, 0.0, size * jnp.inf)
    first = 0, _Basis(vectors, dual, empty, empty), empty, unknown, jnp.zeros(len(size), int)
    _, basis, found, change, steps = jax.lax.while_loop(
        lambda state: (state[0] < len(checks)) & (state[3] > tolerance).any(), stage, first
    )
    failures = [Status.BREAKDOWN.value, Status.OUT_OF_ITERATIONS.value]
    status = jnp.select([jnp.isnan(change), change > tolerance], failures)
    return Solution(size * jnp.einsum("kjn,kj->nk", basis.vectors, found), steps, change, status)


def _as_function(f: Function) -> Callable[[Array], Array]:
    if callable(f):
        return f
    if f not in _NAMED:
        raise ValueError(f"f must be a function or one of {', '.join(_NAMED)}, not {f!r}.")
    return _NAMED[f]


@full_precision
def matrix_function(
    A: ArrayLike | Operator,
    v: ArrayLike,
    f: Function,
    *,
    tolerance: float = 1e-5,
    max_iterations: int = 300,
) -> Solution:
    """``f(A) v`` for a symmetric positive definite ``A``. Check the result's ``converged``.

    Parameters
    ----------
    A : array of shape (n, n), or a function that multiplies an (n, k) array by it
    v : array of shape (n,) or (n, k)
    f : "sqrt", "inverse_sqrt", "log", or a JAX function of an array of eigenvalues
    tolerance : float, default 1e-5
        On each column's estimated relative error, which the result holds as ``residual``.
    max_iterations : int, default 300
        The memory taken is this many copies of ``v``.

    Examples
    --------
    >>> matrix_function(4 * jnp.eye(2), jnp.ones(2), "sqrt").x.round(3).tolist()
    [2.0, 2.0]
    """
    matvec, columns = as_problem(A, v)
    steps = min(require_count("max_iterations", max_iterations), 2 * len(columns))
    solution = lanczos(matvec, columns, _as_function(f), tolerance, steps)
    return solution.column(0) if np.ndim(v) == 1 else solution


def solve_function(
    A: ArrayLike | Operator,
    v: ArrayLike,
    f: Function,
    *,
    tolerance: float = 1e-5,
    max_iterations: int = 300,
) -> Solution:
    """Solve ``f(A) z = v``, with the arguments of `matrix_function`."""
    function = _as_function(f)
    return matrix_function(
        A, v, lambda x: 1 / function(x), tolerance=tolerance, max_iterations=max_iterations
    )
