"""Preconditioned conjugate gradients on many right-hand sides at once."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.linalg.precision import full_precision
from mthol.linalg.sharding import Axis, total
from mthol.linalg.sparse import as_floats
from mthol.trees import require_count

#: A function that multiplies an ``(n, k)`` array by a matrix.
MatVec: TypeAlias = Callable[[Array], Array]


class Status(IntEnum):
    """How an iteration ended. A higher value is worse."""

    CONVERGED = 0
    OUT_OF_ITERATIONS = 1
    #: Rounding kept the true residual far above the tolerance.
    INACCURATE = 2
    #: The operator or the preconditioner is not positive definite, or a value is not finite.
    BREAKDOWN = 3


class Solution(NamedTuple):
    """The result, and each column's iterations, relative residual and `Status`."""

    #: The result, in the shape of the right-hand side.
    x: Array
    #: These have one value for each column.
    iterations: Array
    residual: Array
    status: Array

    @property
    def converged(self) -> Array:
        return jnp.all(self.status == Status.CONVERGED)

    @classmethod
    def direct(cls, x: Array) -> "Solution":
        """The result of a method that does not iterate."""
        status = jnp.where(jnp.isfinite(x).all(0), Status.CONVERGED, Status.BREAKDOWN)
        return cls(x, jnp.zeros_like(status), jnp.zeros(status.shape, x.dtype), status)

    def column(self, j: int) -> "Solution":
        return jax.tree.map(lambda leaf: leaf[..., j], self)


class CGRun(NamedTuple):
    """A solution, with what the log determinant needs of the iterations."""

    solution: Solution
    #: ``(max_iterations, k)``: the lengths ``α`` of the steps, and the weights ``β`` of the last
    #: direction in the next. They are 0 once a column has stopped.
    alphas: Array
    betas: Array
    #: ``P⁻¹ b``.
    preconditioned: Array


class _CGState(NamedTuple):
    """Each field has a last axis of columns."""

    x: Array
    #: ``b - A x``, by its recurrence.
    r: Array
    direction: Array
    #: ``rᵀ P⁻¹ r``.
    rho: Array
    #: ``bᵀ x``, which rises to ``bᵀ A⁻¹ b``.
    energy: Array
    #: The measure of ``r`` that is compared with the tolerance.
    residual: Array
    #: Whether ``A`` or ``P`` has proved not to be positive definite.
    broken: Array
    iterations: Array
    #: As in `CGRun`.
    alphas: Array
    betas: Array


def ratio(top: Array, bottom: Array) -> Array:
    """``top / bottom``, where 0 / 0 is 0."""
    return jnp.where(top == 0, 0.0, top / bottom)


def iterate(
    matvec: MatVec,
    b: Array,
    precondition: MatVec,
    measure: Callable[[Array, Array], Array],
    tolerance: float | Array,
    max_iterations: int,
    *,
    flexible: bool = False,
    verify: bool | Array = True,
    axis: Axis = None,
) -> CGRun:
    """Run each column of ``b`` until ``measure(residuals, bᵀx)`` is at most the tolerance.

    ``verify`` ends with the true residual, from which the recurrence's can drift by rounding.
    """

    def dot(u: Array, v: Array) -> Array:
        return total((u * v).sum(0), axis)

    def running(s: _CGState) -> Array:
        return (s.residual > tolerance) & ~s.broken & (s.iterations < max_iterations)

    def step(s: _CGState) -> _CGState:
        active = running(s)
        product = matvec(s.direction)
        curvature = dot(s.direction, product)
        sound = (curvature > 0) & (s.rho > 0) & jnp.isfinite(curvature)
        moving = active & sound
        alpha = jnp.where(moving, s.rho / curvature, 0.0)
        r = jnp.where(moving, s.r - alpha * product, s.r)
        z = precondition(r)
        rho = dot(r, z)
        # Polak and Ribière's form of β allows a preconditioner that varies.
        numerator = dot(r - s.r, z) if flexible else rho
        beta = jnp.where(moving, numerator / s.rho, 0.0)
        energy = s.energy + jnp.where(moving, alpha * s.rho, 0.0)
        j = s.iterations.max()
        return _CGState(
            x=jnp.where(moving, s.x + alpha * s.direction, s.x),
            r=r,
            direction=jnp.where(moving, z + beta * s.direction, 0.0),
            rho=rho,
            energy=energy,
            residual=measure(r, energy),
            broken=s.broken | (active & ~sound),
            iterations=s.iterations + moving,
            alphas=s.alphas.at[j].set(alpha),
            betas=s.betas.at[j].set(beta),
        )

    z = precondition(b)
    zero = jnp.zeros(b.shape[1], b.dtype)
    history = jnp.zeros((max_iterations, b.shape[1]), b.dtype)
    first = _CGState(
        broken=zero.astype(bool),
        iterations=zero.astype(np.int32),
        x=jnp.zeros_like(b),
        r=b,
        direction=z,
        rho=dot(b, z),
        energy=zero,
        residual=measure(b, zero),
        alphas=history,
        betas=history,
    )
    last = jax.lax.while_loop(lambda s: running(s).any(), step, first)
    residual = last.residual
    if verify is not False:
        residual = jax.lax.cond(
            verify, lambda: measure(b - matvec(last.x), last.energy), lambda: last.residual
        )
    status = jnp.select(
        [last.broken | jnp.isnan(residual), last.residual > tolerance, residual > 10 * tolerance],
        [Status.BREAKDOWN.value, Status.OUT_OF_ITERATIONS.value, Status.INACCURATE.value],
    )
    return CGRun(Solution(last.x, last.iterations, residual, status), last.alphas, last.betas, z)


def as_problem(A: ArrayLike | MatVec, b: ArrayLike) -> tuple[MatVec, Array]:
    """A matrix or a function as a function, and a vector or a matrix as columns."""
    b = as_floats(b)
    if b.ndim not in (1, 2):
        raise ValueError(f"The right-hand side must have shape (n,) or (n, k), not {b.shape}.")
    if callable(A):
        shape = jax.eval_shape(A, b.reshape(len(b), -1))
        if shape.shape != (len(b), b.size // len(b)):
            raise ValueError(f"The operator must map (n, k) to (n, k), but gave {shape.shape}.")
        return A, b.reshape(len(b), -1).astype(shape.dtype)
    A = jnp.asarray(A)
    if A.shape != (len(b), len(b)):
        raise ValueError(f"The matrix must be {len(b)} x {len(b)}, but has shape {A.shape}.")
    return as_problem(lambda v: A @ v, b)


@full_precision
def cg(
    A: ArrayLike | MatVec,
    b: ArrayLike,
    preconditioner: MatVec | None = None,
    *,
    tolerance: float = 1e-5,
    max_iterations: int = 1000,
    flexible: bool = False,
) -> Solution:
    """Solve ``A x = b`` for a symmetric positive definite ``A``. Check the result's ``converged``.

    Parameters
    ----------
    A : array of shape (n, n), or a function that multiplies an (n, k) array by it
    b : array of shape (n,) or (n, k)
    preconditioner : function, optional
        Multiplies an (n, k) array by an approximate inverse of ``A``.
    tolerance : float, default 1e-5
        Each column stops when its own ``‖b - A x‖ / ‖b‖`` is this small.
    max_iterations : int, default 1000
    flexible : bool, default False
        Allow a preconditioner that varies between calls, such as an inner iteration.

    Examples
    --------
    >>> solution = cg(2 * jnp.eye(3), jnp.ones(3))
    >>> solution.x.tolist(), int(solution.iterations), bool(solution.converged)
    ([0.5, 0.5, 0.5], 1, True)
    """
    matvec, columns = as_problem(A, b)
    # Each column is scaled to 1, so that its squares neither overflow nor underflow.
    unit = jnp.where(columns.any(0), jnp.abs(columns).max(0), 1.0)
    size = jnp.linalg.norm(columns / unit, axis=0)
    solution = iterate(
        matvec,
        columns / unit,
        preconditioner or (lambda v: v),
        lambda r, _: ratio(jnp.linalg.norm(r, axis=0), size),
        tolerance,
        require_count("max_iterations", max_iterations),
        flexible=flexible,
    ).solution
    solution = solution._replace(x=solution.x * unit)
    return solution.column(0) if np.ndim(b) == 1 else solution
