"""Preconditioners that are inverted by an inner run of conjugate gradients."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.preconditioners.base import Preconditioner, require_kernel
from mthol.kernels import RBF
from mthol.linalg.cg import MatVec, cg
from mthol.trees import static

# The inner solve may be rough, since the outer iteration is flexible.
_INNER_TOLERANCE = 1e-2
_INNER_ITERATIONS = 100
# With p inputs, each row is interpolated from 2ᵖ nodes.
_MOST_SKI_INPUTS = 12


def _inner(matvec: MatVec, tolerance: float) -> MatVec:
    return lambda v: cg(matvec, v, tolerance=tolerance, max_iterations=_INNER_ITERATIONS).x


class SKI(Preconditioner):
    """``P = W (B ⊗ K_UU) Wᵀ + D``, inverted by inner CG to the relative residual ``tolerance``.

    ``U`` is a regular grid with ``grid_size`` points along each input (by default about ``n`` in
    all), and ``W`` interpolates linearly. It needs an RBF kernel, and at most 12 inputs.
    """

    gives_log_determinant = False
    grid_size: int | None = static(default=None)
    tolerance: float = static(default=_INNER_TOLERANCE)

    def inner_solve(self, covariance: Covariance, matvec: MatVec) -> MatVec:
        kernel, B, X = require_kernel(covariance, RBF, "SKI needs an RBF kernel")
        n, p = X.shape
        if not 0 < p <= _MOST_SKI_INPUTS:
            raise ValueError(f"SKI's grid takes 1 to 12 inputs, not {p}. Use PivotedCholesky.")
        size = self.grid_size or int(np.clip(n ** (1 / p), 2, 1000))
        step = jnp.ptp(X, axis=0) / (size - 1)
        position = (X - X.min(0)) / jnp.where(step > 0, step, 1.0)
        below = jnp.clip(jnp.floor(position), 0, size - 2)
        ticks = (step / kernel.lengths(X))[:, None, None] * jnp.arange(size)[:, None]
        # The RBF kernel is a product over the inputs, so on a grid it is a Kronecker product.
        factors = [B, *(RBF()(axis, axis) for axis in ticks)]

        def corners(so_far: tuple[Array, Array], j: int) -> tuple[Array, Array]:
            """Each row's nodes and weights, after interpolating along input ``j`` too."""
            node, weight = so_far
            up = (position - below)[:, j, None]
            node = node * size + below[:, j, None].astype(int)
            return jnp.hstack([node, node + 1]), jnp.hstack([weight * (1 - up), weight * up])

        start = covariance.task[:, None], jnp.ones((n, 1), X.dtype)
        node, weight = reduce(corners, range(p), start)

        num_nodes = len(B) * size**p
        rows = jnp.arange(n)[:, None]
        # On the coarsest grids a row touches most of the nodes, and a dense W is far quicker.
        W = None
        if num_nodes <= 8 * 2**p:
            W = jnp.zeros((n, num_nodes), X.dtype).at[rows, node].add(weight)

        def approximate(v: Array) -> Array:
            if W is None:
                on_grid = jnp.zeros((num_nodes, v.shape[1]), v.dtype)
                on_grid = on_grid.at[node].add(weight[..., None] * v[:, None])
            else:
                on_grid = (v.T @ W).T
            for factor in factors:
                on_grid = (factor @ on_grid.reshape(len(factor), -1)).T
            on_grid = on_grid.reshape(v.shape[1], -1).T
            at_rows = (weight[..., None] * on_grid[node]).sum(1) if W is None else W @ on_grid
            return at_rows + covariance.noise[:, None] * v

        return _inner(approximate, self.tolerance)


class Regularization(Preconditioner):
    """``P = K + (1 + factor) D``, inverted by inner CG to the relative residual ``tolerance``."""

    gives_log_determinant = False
    factor: float = static(default=100.0)
    tolerance: float = static(default=_INNER_TOLERANCE)

    def inner_solve(self, covariance: Covariance, matvec: MatVec) -> MatVec:
        extra = self.factor * covariance.noise[:, None]
        return _inner(lambda v: matvec(v) + extra * v, self.tolerance)
