"""The preconditioners that `PCG` takes: two of its own, and the eight of Cutajar et al. (2016).

Below, ``K`` is the covariance between the rows without their noise ``D``, the task covariance
included, and ``Q = K_XU K_UU⁻¹ K_UX`` for a set ``U`` of the rows. A ``rank`` left out is ``4 √n``.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.gp.covariance import Covariance
from mthol.kernels import RBF, Stationary
from mthol.linalg.cg import Operator, cg
from mthol.linalg.low_rank import nugget_cholesky, nystrom, square_root
from mthol.linalg.sparse import SparseRows
from mthol.linalg.woodbury import BlockDiagonal, Diagonal, Woodbury
from mthol.trees import Node, require_count, static

_OVERSAMPLING, _POWER_STEPS = 10, 2
_INNER_TOLERANCE, _INNER_ITERATIONS = 1e-2, 100
_MOST_SKI_INPUTS = 12


class Preconditioner(Node):
    """An approximation ``P`` of the covariance that is cheap to invert.

    ``gives_log_determinant`` says whether one run of PCG serves both the solves and the log
    determinant. Where it does not, the log determinant takes a second run with no preconditioner.
    """

    gives_log_determinant: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for name in ("rank", "task_rank", "block_size", "grid_size", "num_neighbors"):
            if getattr(self, name, None) is not None:
                require_count(name, getattr(self, name), 2 if name == "grid_size" else 1)

    def _build(self, covariance: Covariance, matvec: Operator, key: Array) -> Any:
        """A `Woodbury`, or a function that inverts ``P`` roughly; ``matvec`` includes the noise."""
        raise NotImplementedError


class PivotedCholesky(Preconditioner):
    """Randomly pivoted Cholesky of the kernel, crossed with the task covariance. The default.

    It also cuts the noise of the gradient, and it alone runs on a mesh.

    Parameters
    ----------
    rank, task_rank : int, optional
        The ranks of the kernel and of the task covariance, whose diagonal is always kept. By
        default they are the largest that cost a few iterations and fit the memory budget.
    """

    rank: int | None = static(default=None)
    task_rank: int | None = static(default=None)


class Vecchia(Preconditioner):
    """Each row given its ``num_neighbors`` most correlated earlier rows, in a random order.

    It suits short lengthscales, and also cuts the noise of the gradient.
    """

    num_neighbors: int = static(default=48)


def default_rank(rank: int | None, n: int) -> int:
    return min(n, rank or math.ceil(4 * n**0.5))


def inducing_factor(covariance: Covariance, index: Array, rows: Any = None) -> Array:
    """``L`` with ``L Lᵀ = Q``, at the observations or at other rows."""
    chosen = covariance.at(index)
    root = nugget_cholesky(covariance.entries(chosen, chosen))
    return nystrom(covariance.entries(covariance.rows if rows is None else rows, chosen), root)


def left_diagonal(covariance: Covariance, L: Array) -> Diagonal:
    """``diag(K - L Lᵀ)``."""
    return Diagonal(jnp.maximum(covariance.variances(covariance.rows) - (L**2).sum(1), 0.0))


def left_blocks(covariance: Covariance, L: Array, size: int) -> BlockDiagonal:
    """``blockdiag(K - L Lᵀ)``, over runs of rows after a stable sort by task."""
    n = len(covariance)
    rows = jnp.pad(jnp.argsort(covariance.task), (0, -n % size), constant_values=n)

    def block(index: Array) -> Array:
        own, real = covariance.at(index), index < n
        left = covariance.entries(own, own) - L[index] @ L[index].T
        return jnp.where(jnp.outer(real, real), left, jnp.eye(size, dtype=L.dtype))

    return BlockDiagonal(rows.reshape(-1, size), jax.lax.map(block, rows.reshape(-1, size)))


def _no_factor(covariance: Covariance) -> Array:
    return jnp.zeros((len(covariance), 1), covariance.dtype)


class Identity(Preconditioner):
    """``P = I``: plain conjugate gradients."""

    def _build(self, covariance: Covariance, matvec: Operator, key: Array) -> Any:
        return Woodbury.of(_no_factor(covariance), Diagonal(jnp.ones_like(covariance.noise)))


class Nystrom(Preconditioner):
    """``P = Q + D``, with ``rank`` rows at random as ``U``."""

    rank: int | None = static(default=None)

    def _left(self, covariance: Covariance, L: Array) -> Diagonal | BlockDiagonal:
        return Diagonal(jnp.zeros(len(L), L.dtype))

    def _build(self, covariance: Covariance, matvec: Operator, key: Array) -> Any:
        n = len(covariance)
        L = inducing_factor(
            covariance, jax.random.permutation(key, n)[: default_rank(self.rank, n)]
        )
        return Woodbury.of(L, self._left(covariance, L).plus(covariance.noise))


class FITC(Nystrom):
    """``P = Q + diag(K - Q) + D``."""

    def _left(self, covariance: Covariance, L: Array) -> Diagonal:
        return left_diagonal(covariance, L)


class PITC(Nystrom):
    """``P = Q + blockdiag(K - Q) + D``, over runs of ``block_size`` (or ``rank``) rows by task."""

    block_size: int | None = static(default=None)

    def _left(self, covariance: Covariance, L: Array) -> BlockDiagonal:
        return left_blocks(covariance, L, min(len(L), self.block_size or L.shape[1]))


class BlockJacobi(Preconditioner):
    """``P = blockdiag(K) + D``, over runs of ``block_size`` (or ``4 √n``) rows sorted by task."""

    block_size: int | None = static(default=None)

    def _build(self, covariance: Covariance, matvec: Operator, key: Array) -> Any:
        L = _no_factor(covariance)
        blocks = left_blocks(covariance, L, default_rank(self.block_size, len(L)))
        return Woodbury.of(L, blocks.plus(covariance.noise))


def _require(covariance: Covariance, kind: type, message: str) -> Any:
    if not isinstance(covariance.kernel, kind) or isinstance(covariance.X, SparseRows):
        raise ValueError(f"{message} and dense inputs. Use the default, PivotedCholesky.")
    return covariance.kernel


class Spectral(Preconditioner):
    """Random Fourier features: ``P = B[task, task] ∘ mean cos(ωᵀ(x - z)) + D``.

    Each frequency ``ω`` adds two columns for each task, up to ``rank`` columns in all.
    """

    rank: int | None = static(default=None)

    def _build(self, covariance: Covariance, matvec: Operator, key: Array) -> Any:
        kernel = _require(covariance, Stationary, "Spectral needs an RBF or a Matérn kernel")
        n, X = len(covariance), covariance.X
        count = max(1, (self.rank or default_rank(None, n)) // (2 * len(covariance.B)))
        angles = X @ kernel._frequencies(key, count, X).T
        waves = jnp.hstack([jnp.cos(angles), jnp.sin(angles)]) / count**0.5
        L = square_root(covariance.B)[covariance.task, :, None] * waves[:, None]
        return Woodbury.of(L.reshape(n, -1), Diagonal(covariance.noise))


class PartialSVD(Preconditioner):
    """``P`` is ``D`` plus the top ``rank`` eigenpairs of ``K``, by subspace iteration."""

    rank: int | None = static(default=None)

    def _build(self, covariance: Covariance, matvec: Operator, key: Array) -> Any:
        n, noise = len(covariance), covariance.noise
        rank = default_rank(self.rank, n)

        def signal(v: Array) -> Array:
            return matvec(v) - noise[:, None] * v

        basis = jax.random.normal(key, (n, min(n, rank + _OVERSAMPLING)), noise.dtype)
        basis = jax.lax.fori_loop(
            0, _POWER_STEPS + 1, lambda _, q: jnp.linalg.qr(signal(q))[0], basis
        )
        values, vectors = jnp.linalg.eigh(basis.T @ signal(basis))
        L = basis @ vectors[:, -rank:] * jnp.sqrt(jnp.maximum(values[-rank:], 0.0))
        return Woodbury.of(L, Diagonal(noise))


def _inner(matvec: Operator, tolerance: float) -> Callable[[Array], Array]:
    return lambda v: cg(matvec, v, tolerance=tolerance, max_iterations=_INNER_ITERATIONS).x


class SKI(Preconditioner):
    """``P = W (B ⊗ K_UU) Wᵀ + D``, inverted by inner CG to the relative residual ``tolerance``.

    ``U`` is a regular grid with ``grid_size`` points along each input (by default about ``n`` in
    all), and ``W`` interpolates linearly. It needs an RBF kernel, and at most 12 inputs.
    """

    gives_log_determinant = False
    grid_size: int | None = static(default=None)
    tolerance: float = static(default=_INNER_TOLERANCE)

    def _build(self, covariance: Covariance, matvec: Operator, key: Array) -> Any:
        kernel = _require(covariance, RBF, "SKI needs an RBF kernel")
        X, B, (n, p) = covariance.X, covariance.B, covariance.X.shape
        if not 0 < p <= _MOST_SKI_INPUTS:
            raise ValueError(f"SKI's grid takes 1 to 12 inputs, not {p}. Use PivotedCholesky.")
        size = self.grid_size or int(np.clip(n ** (1 / p), 2, 1000))
        step = jnp.ptp(X, axis=0) / (size - 1)
        position = (X - X.min(0)) / jnp.where(step > 0, step, 1.0)
        below = jnp.clip(jnp.floor(position), 0, size - 2)
        ticks = (step / kernel._lengths(X))[:, None, None] * jnp.arange(size)[:, None]
        factors = [B, *(RBF()(axis, axis) for axis in ticks)]

        def corners(so_far: tuple[Array, Array], j: int) -> tuple[Array, Array]:
            (node, weight), up = so_far, (position - below)[:, j, None]
            node = node * size + below[:, j, None].astype(int)
            return jnp.hstack([node, node + 1]), jnp.hstack([weight * (1 - up), weight * up])

        start = covariance.task[:, None], jnp.ones((n, 1), X.dtype)
        node, weight = reduce(corners, range(p), start)

        cells, rows = len(B) * size**p, jnp.arange(n)[:, None]
        # On the coarsest grids a row touches most of the nodes, and a dense W is far quicker.
        W = jnp.zeros((n, cells), X.dtype).at[rows, node].add(weight) if cells <= 8 * 2**p else None

        def approximate(v: Array) -> Array:
            if W is None:
                on_grid = jnp.zeros((cells, v.shape[1]), v.dtype)
                on_grid = on_grid.at[node].add(weight[..., None] * v[:, None])
            else:
                on_grid = (v.T @ W).T
            for factor in factors:
                on_grid = (factor @ on_grid.reshape(len(factor), -1)).T
            on_grid = on_grid.reshape(v.shape[1], -1).T
            back = (weight[..., None] * on_grid[node]).sum(1) if W is None else W @ on_grid
            return back + covariance.noise[:, None] * v

        return _inner(approximate, self.tolerance)


class Regularization(Preconditioner):
    """``P = K + (1 + factor) D``, inverted by inner CG to the relative residual ``tolerance``."""

    gives_log_determinant = False
    factor: float = static(default=100.0)
    tolerance: float = static(default=_INNER_TOLERANCE)

    def _build(self, covariance: Covariance, matvec: Operator, key: Array) -> Any:
        extra = self.factor * covariance.noise[:, None]
        return _inner(lambda v: matvec(v) + extra * v, self.tolerance)
