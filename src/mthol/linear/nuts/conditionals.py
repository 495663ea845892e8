"""A grouping's standardised effects given its covariance, from free variables.

A level's effects ``z`` are standard normal beforehand, and its targets are ``r = F z + e``, with
standard normal errors. With ``S = I + F Fᵀ`` and free ``z₀`` and ``e₀``, Matheron's rule is::

    w = F z₀ + e₀,     z = z₀ + Fᵀ S⁻¹ (r - w)

That map has a Jacobian of 1, and ``w`` is auxiliary, with the density ``Normal(0, S)``. If the
model is as stated, then ``z₀`` and ``e₀`` are standard normal in the posterior, whatever ``F`` is.

The targets are ``columns @ weights``. The weights are given later, so that effects which the levels
share can be drawn first, with the levels' own integrated out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array

from mthol.linear.nuts.free import free


class ConditionalEffects(NamedTuple):
    #: The columns' cross-products under ``S⁻¹``.
    products: Array
    #: From the weights to the ``(levels, effects)`` values of ``z``.
    standardized: Callable[[Array], Array]


def _inverse(S: Array) -> tuple[Array, Array]:
    """Of ``(..., h, h)`` positive definite matrices, with their summed log determinants."""
    eye = jnp.eye(S.shape[-1])
    if S.ndim == 2:
        root = jnp.linalg.cholesky(S)
        return jax.scipy.linalg.cho_solve((root, True), eye), 2 * jnp.log(root.diagonal()).sum()

    # Gauss-Jordan elimination. Batches of LAPACK calls are slow when small, and can deadlock.
    def eliminate(matrix: Array, j: Array) -> tuple[Array, Array]:
        unit, pivot = eye[j, :, None], matrix[j, j]
        row = jnp.where(unit, 1.0, matrix[j]) / pivot
        others = jnp.where(unit, 0.0, matrix) - matrix[:, j, None] * row
        return jnp.where(unit[:, None], row, others), jnp.log(pivot)

    inverse, log_pivots = jax.lax.scan(eliminate, jnp.moveaxis(S, 0, -1), jnp.arange(len(eye)))
    return jnp.moveaxis(inverse, -1, 0), log_pivots.sum()


@jax.custom_vjp
def _solve(F: Array, columns: Array) -> tuple[Array, Array]:
    """``S⁻¹ columns``, and the summed log determinants of ``S``."""
    return _solve_forward(F, columns)[0]


def _solve_forward(F: Array, columns: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    inverse, log_det = _inverse(jnp.eye(F.shape[-2]) + F @ F.mT)
    solved = inverse @ columns
    return (solved, log_det), (F, inverse, solved)


def _solve_backward(
    kept: tuple[Array, ...], cotangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    F, inverse, solved = kept
    of_solved, of_log_det = cotangents
    of_columns = inverse @ of_solved
    of_matrix = of_log_det * inverse - of_columns @ solved.mT
    return (of_matrix + of_matrix.mT) @ F, of_columns


_solve.defvjp(_solve_forward, _solve_backward)


class _Simulated(NamedTuple):
    """The auxiliary targets ``w``, and their log density up to a constant."""

    w: Array
    log_density: Array

    def record(self, prefix: str) -> None:
        numpyro.deterministic(f"{prefix}simulated", self.w)
        numpyro.factor(f"{prefix}simulated_density", self.log_density.sum())


def _matheron(F: Array, columns: Array, z: Array, e: Array) -> tuple[Array, Array, _Simulated]:
    """``S⁻¹ columns``, the draw at targets of 0, and ``w``."""
    w = (F * z[..., None, :]).sum(-1) + e
    solved, log_det = _solve(F, jnp.concatenate([columns, w[..., None]], -1))
    at_zero = z - (F * solved[..., -1:]).sum(-2)
    log_density = -((w * solved[..., -1]).sum() + log_det) / 2
    return solved[..., :-1], at_zero, _Simulated(w, log_density)


def _free_variables(prefix: str, design: Array) -> tuple[Array, Array]:
    levels, height, effects = design.shape
    return free(f"{prefix}W", (levels, effects)), free(f"{prefix}errors", (levels, height))


def independent_levels(prefix: str, design: Array, columns: Array) -> ConditionalEffects:
    """``design`` is each level's ``F``, and ``columns`` is ``(levels, height, c)``."""
    solved, at_zero, simulated = _matheron(design, columns, *_free_variables(prefix, design))
    simulated.record(prefix)

    def standardized(weights: Array) -> Array:
        return at_zero + (design * (solved @ weights)[..., None]).sum(1)

    return ConditionalEffects(jnp.tensordot(columns, solved, ((0, 1), (0, 1))), standardized)


def related_levels(prefix: str, design: Array, columns: Array, mixing: Array) -> ConditionalEffects:
    """The same, where level ``i`` has the effects ``Σ_j mixing[i, j] z_j`` over ``j ≤ i``.

    Each level is drawn given the earlier ones. The last of the weights must be 1.
    """

    def next_level(
        earlier: Array, level: tuple[Array, Array, Array, Array, Array]
    ) -> tuple[Array, tuple[Array, _Simulated]]:
        i, A, of_level, z, e = level
        left = of_level - A @ jnp.tensordot(mixing[i], earlier, 1)
        F = mixing[i, i] * A
        solved, at_zero, simulated = _matheron(F, left, z, e)
        by_column = (F.T @ solved).at[:, -1].add(at_zero)
        return earlier.at[i].set(by_column), (left.T @ solved, simulated)

    levels = jnp.arange(len(design)), design, columns, *_free_variables(prefix, design)
    blank = jnp.zeros((len(design), design.shape[-1], columns.shape[-1]))
    products: Array
    simulated: _Simulated
    by_column, (products, simulated) = jax.lax.scan(next_level, blank, levels)
    simulated.record(prefix)
    return ConditionalEffects(products.sum(0), lambda weights: by_column @ weights)
