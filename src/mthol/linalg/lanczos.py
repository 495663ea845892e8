"""Functions of a matrix by the Lanczos process: ``f(A) v``, and ``vᵀ log(A) v``."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.linalg.cg import CGRun, MatVec, Solution, Status, as_problem, ratio
from mthol.linalg.precision import full_precision
from mthol.linalg.sharding import Axis, total
from mthol.trees import require_count

Function = str | Callable[[Array], Array]
_NAMED = {"sqrt": jnp.sqrt, "inverse_sqrt": jax.lax.rsqrt, "log": jnp.log}
# The trapezoid rule in log s, whose error is about exp(-2π² / step).
_STEP = 0.75
_SHIFTS = np.exp(np.arange(-39, 48, _STEP))[:, None]
# The number of steps after which the result is first formed.
_FIRST_CHECK = 8


def log_quadrature(run: CGRun) -> Array:
    """Each column's ``e₁ᵀ log(T) e₁``, where ``T`` is the Lanczos matrix behind CG's coefficients.

    ``log x = ∫ 1/(1 + s) - 1/(x + s) ds``, and ``e₁ᵀ (T + s)⁻¹ e₁`` follows from a recurrence. So
    every iteration counts, however many there are, and no eigenvalues are needed.
    """
    shifts = jnp.asarray(_SHIFTS, run.alphas.dtype)

    def step(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        # One step of CG on the system shifted by s, whose step is ``shrink`` times as long.
        resolvent, weight, excess = carry
        alpha, beta = run.alphas[j], run.betas[j]
        shrink = 1 / (1 + alpha * excess)
        resolvent += weight * alpha * shrink
        return resolvent, weight * beta * shrink**2, shifts + beta * excess * shrink

    iterations = run.solution.iterations
    ones = jnp.ones((len(shifts), run.alphas.shape[1]), shifts.dtype)
    resolvent, _, _ = jax.lax.fori_loop(0, iterations.max(), step, (0 * ones, ones, shifts * ones))
    integral = _STEP * (shifts * (1 / (1 + shifts) - resolvent)).sum(0)
    return jnp.where(iterations > 0, integral, 0.0)


class _Basis(NamedTuple):
    """The Lanczos process so far, for each of ``k`` columns."""

    #: ``(k, steps + 1, n)``: the Lanczos vectors, orthonormal in the inner product ``uᵀ P⁻¹ v``.
    vectors: Array
    #: ``(n, k)``: ``P⁻¹`` times the latest of them.
    dual: Array
    #: ``(k, steps + 1)``: the diagonals of the tridiagonal matrices ``T``.
    diagonal: Array
    off_diagonal: Array


class _Stage(NamedTuple):
    """The state after a check of convergence."""

    num_checks: int | Array
    basis: _Basis
    #: Each column's last ``f(T) e₁``, its relative change at that check, and the steps it took.
    coefficients: Array
    change: Array
    steps: Array


def _first_column(f: Callable[[Array], Array], diagonal: Array, off_diagonal: Array) -> Array:
    """``f(T) e₁``. Past the end of an exhausted Krylov space, ``T`` repeats its first entry."""
    used = jnp.concatenate([jnp.ones(1, bool), off_diagonal[:-1] > 0])
    lower = jnp.diag(jnp.where(used, diagonal, diagonal[0])) + jnp.diag(off_diagonal[:-1], -1)
    values, vectors = jnp.linalg.eigh(lower, symmetrize_input=False)
    rounding = 10 * jnp.finfo(values.dtype).eps * jnp.abs(values).max()
    values = jnp.where((values < 0) & (values > -rounding), 0.0, values)
    return vectors @ (f(values) * vectors[0])


def lanczos(
    matvec: MatVec,
    v: Array,
    f: Callable[[Array], Array],
    tolerance: float | Array,
    max_iterations: int,
    precondition: MatVec | None = None,
    axis: Axis = None,
) -> Solution:
    """``f(A P⁻¹) v`` for each column, with full reorthogonalisation.

    The result is formed each time the steps have grown by half. Its change since the time before
    stands for the error, which it exceeds once that many steps halve the error.
    """
    inverse = precondition or (lambda u: u)
    eps = jnp.finfo(v.dtype).eps

    def normalized(u: Array, least: ArrayLike) -> tuple[Array, Array, Array]:
        """``u`` and ``P⁻¹ u`` over the norm of ``u``, and that norm; all 0 up to ``least``."""
        dual = inverse(u)
        norm = jnp.sqrt(jnp.maximum(total((u * dual).sum(0), axis), 0.0))
        norm = jnp.where(norm <= least, 0.0, norm)
        return jnp.where(norm == 0, 0.0, u / norm), jnp.where(norm == 0, 0.0, dual / norm), norm

    def extend(j: Array, basis: _Basis) -> _Basis:
        u = matvec(basis.dual)
        alpha = total((u * basis.dual).sum(0), axis)

        def orthogonalize(_: Array, u: Array) -> Array:
            overlap = total(jnp.einsum("kjn,nk->kj", basis.vectors, inverse(u)), axis)
            return u - jnp.einsum("kjn,kj->nk", basis.vectors, overlap)

        u = jax.lax.fori_loop(0, 2, orthogonalize, u)
        # With a near-perfect preconditioner the space is soon exhausted, and only rounding is left.
        negligible = 0.0 if precondition is None else tolerance / 2
        u, dual, beta = normalized(u, jnp.maximum(eps, negligible) * jnp.abs(alpha))
        diagonal = basis.diagonal.at[:, j].set(alpha)
        off_diagonal = basis.off_diagonal.at[:, j].set(beta)
        return _Basis(basis.vectors.at[:, j + 1].set(u.T), dual, diagonal, off_diagonal)

    checks = [min(_FIRST_CHECK, max_iterations)]
    while checks[-1] < max_iterations:
        checks.append(min(checks[-1] * 3 // 2, max_iterations))

    def coefficients_after(steps: int, basis: _Basis) -> Array:
        diagonals = basis.diagonal[:, :steps], basis.off_diagonal[:, :steps]
        coefficients = jax.lax.map(lambda of_column: _first_column(f, *of_column), diagonals)
        return jnp.pad(coefficients, ((0, 0), (0, max_iterations + 1 - steps)))

    def to_next_check(stage: _Stage) -> _Stage:
        number, before = stage.num_checks, stage.coefficients
        bounds = jnp.array([0, *checks])
        basis = jax.lax.fori_loop(bounds[number], bounds[number + 1], extend, stage.basis)
        after = jax.lax.switch(number, [partial(coefficients_after, n) for n in checks], basis)
        change = ratio(jnp.linalg.norm(after - before, axis=1), jnp.linalg.norm(after, axis=1))
        exhausted = basis.off_diagonal[:, bounds[number + 1] - 1] == 0
        change = jnp.where(exhausted & jnp.isfinite(change), 0.0, change)
        active = stage.change > tolerance
        return _Stage(
            num_checks=number + 1,
            basis=basis,
            coefficients=jnp.where(active[:, None], after, before),
            change=jnp.where(active, change, stage.change),
            steps=jnp.where(active, bounds[number + 1], stage.steps),
        )

    def unfinished(stage: _Stage) -> Array:
        return (stage.num_checks < len(checks)) & (stage.change > tolerance).any()

    start, dual, norm = normalized(v, 0.0)
    empty = jnp.zeros((v.shape[1], max_iterations + 1), v.dtype)
    vectors = jnp.zeros((*empty.shape, len(v)), v.dtype).at[:, 0].set(start.T)
    first = _Stage(
        num_checks=0,
        basis=_Basis(vectors, dual, empty, empty),
        coefficients=empty,
        change=jnp.where(norm == 0, 0.0, norm * jnp.inf),
        steps=jnp.zeros(len(norm), int),
    )
    last = jax.lax.while_loop(unfinished, to_next_check, first)
    failures = [Status.BREAKDOWN.value, Status.OUT_OF_ITERATIONS.value]
    status = jnp.select([jnp.isnan(last.change), last.change > tolerance], failures)
    x = norm * jnp.einsum("kjn,kj->nk", last.basis.vectors, last.coefficients)
    return Solution(x, last.steps, last.change, status)


def _as_function(f: Function) -> Callable[[Array], Array]:
    if callable(f):
        return f
    if f not in _NAMED:
        raise ValueError(f"f must be a function or one of {', '.join(_NAMED)}, not {f!r}.")
    return _NAMED[f]


@full_precision
def matrix_function(
    A: ArrayLike | MatVec,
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
    A: ArrayLike | MatVec,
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
