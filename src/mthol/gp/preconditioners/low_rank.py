"""Preconditioners that are low rank plus block diagonal. A ``rank`` left out is ``4 √n``."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import Points
from mthol.gp.preconditioners.base import Preconditioner, require_kernel
from mthol.kernels import Stationary
from mthol.linalg.cg import MatVec
from mthol.linalg.low_rank import nugget_cholesky, nystrom, square_root
from mthol.linalg.woodbury import BlockDiagonal, Diagonal, Woodbury
from mthol.trees import static

# Subspace iteration takes this many columns beyond the rank, and this many further products
# (Halko, Martinsson and Tropp, 2011).
_OVERSAMPLING = 10
_POWER_STEPS = 2


def default_rank(rank: int | None, n: int) -> int:
    return min(n, rank or math.ceil(4 * n**0.5))


def inducing_factor(covariance: Covariance, index: Array, rows: Points | None = None) -> Array:
    """``L`` with ``L Lᵀ = Q``, at the observations or at other rows."""
    chosen = covariance.at(index)
    root = nugget_cholesky(covariance.entries(chosen, chosen))
    return nystrom(covariance.entries(covariance.rows if rows is None else rows, chosen), root)


def residual_diagonal(covariance: Covariance, L: Array) -> Diagonal:
    """``diag(K - L Lᵀ)``."""
    return Diagonal(jnp.maximum(covariance.variances(covariance.rows) - (L**2).sum(1), 0.0))


def residual_blocks(covariance: Covariance, L: Array, size: int) -> BlockDiagonal:
    """``blockdiag(K - L Lᵀ)``, over runs of rows after a stable sort by task."""
    n = len(covariance)
    rows = jnp.pad(jnp.argsort(covariance.task), (0, -n % size), constant_values=n)

    def block(index: Array) -> Array:
        points = covariance.at(index)
        is_row = index < n
        residual = covariance.entries(points, points) - L[index] @ L[index].T
        return jnp.where(jnp.outer(is_row, is_row), residual, jnp.eye(size, dtype=L.dtype))

    return BlockDiagonal(rows.reshape(-1, size), jax.lax.map(block, rows.reshape(-1, size)))


class Identity(Preconditioner):
    """``P = I``: plain conjugate gradients."""


class Nystrom(Preconditioner):
    """``P = Q + D``, with ``rank`` rows at random as ``U``."""

    rank: int | None = static(default=None)

    def residual(self, covariance: Covariance, L: Array) -> Diagonal | BlockDiagonal:
        """What is kept of ``K - Q``, where ``Q = L Lᵀ``."""
        return Diagonal(jnp.zeros(len(L), L.dtype))

    def through(self, covariance: Covariance, index: Array) -> Woodbury:
        """``P``, with the rows at ``index`` as ``U``."""
        L = inducing_factor(covariance, index)
        return Woodbury.of(L, self.residual(covariance, L).plus(covariance.noise))

    def build(self, covariance: Covariance, matvec: MatVec, key: Array) -> Woodbury:
        order = jax.random.permutation(key, len(covariance))
        return self.through(covariance, order[: default_rank(self.rank, len(order))])


class FITC(Nystrom):
    """``P = Q + diag(K - Q) + D``."""

    def residual(self, covariance: Covariance, L: Array) -> Diagonal:
        return residual_diagonal(covariance, L)


class PITC(Nystrom):
    """``P = Q + blockdiag(K - Q) + D``, over runs of ``block_size`` (or ``rank``) rows by task."""

    block_size: int | None = static(default=None)

    def residual(self, covariance: Covariance, L: Array) -> BlockDiagonal:
        return residual_blocks(covariance, L, min(len(L), self.block_size or L.shape[1]))


class BlockJacobi(Preconditioner):
    """``P = blockdiag(K) + D``, over runs of ``block_size`` (or ``4 √n``) rows sorted by task."""

    block_size: int | None = static(default=None)

    def build(self, covariance: Covariance, matvec: MatVec, key: Array) -> Woodbury:
        L = jnp.zeros((len(covariance), 1), covariance.dtype)
        blocks = residual_blocks(covariance, L, default_rank(self.block_size, len(L)))
        return Woodbury.of(L, blocks.plus(covariance.noise))


class Spectral(Preconditioner):
    """Random Fourier features: ``P = B[task, task] ∘ mean cos(ωᵀ(x - z)) + D``.

    Each frequency ``ω`` adds two columns for each task, up to ``rank`` columns in all.
    """

    rank: int | None = static(default=None)

    def build(self, covariance: Covariance, matvec: MatVec, key: Array) -> Woodbury:
        needs = "Spectral needs an RBF or a Matérn kernel"
        kernel, B, X = require_kernel(covariance, Stationary, needs)
        n = len(covariance)
        count = max(1, (self.rank or default_rank(None, n)) // (2 * len(B)))
        angles = X @ kernel.frequencies(key, count, X).T
        waves = jnp.hstack([jnp.cos(angles), jnp.sin(angles)]) / count**0.5
        L = square_root(B)[covariance.task, :, None] * waves[:, None]
        return Woodbury.of(L.reshape(n, -1), Diagonal(covariance.noise))


class PartialSVD(Preconditioner):
    """``P`` is ``D`` plus the top ``rank`` eigenpairs of ``K``, by subspace iteration."""

    rank: int | None = static(default=None)

    def build(self, covariance: Covariance, matvec: MatVec, key: Array) -> Woodbury:
        n = len(covariance)
        noise = covariance.noise
        rank = default_rank(self.rank, n)

        def signal(v: Array) -> Array:
            return matvec(v) - noise[:, None] * v

        def power_step(_: Array, basis: Array) -> Array:
            return jnp.linalg.qr(signal(basis)).Q

        basis = jax.random.normal(key, (n, min(n, rank + _OVERSAMPLING)), noise.dtype)
        basis = jax.lax.fori_loop(0, _POWER_STEPS + 1, power_step, basis)
        values, vectors = jnp.linalg.eigh(basis.T @ signal(basis))
        L = basis @ vectors[:, -rank:] * jnp.sqrt(jnp.maximum(values[-rank:], 0.0))
        return Woodbury.of(L, Diagonal(noise))
