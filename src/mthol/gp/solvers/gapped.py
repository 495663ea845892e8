"""Exact predictions on a grid of points by tasks that has gaps.

With ``Λ`` the inverse covariance of the whole grid, that of its observed cells is
``Λ_oo - Λ_og Λ_gg⁻¹ Λ_go``. So beyond the Kronecker product, only the gaps are factorised.
"""

from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from mthol.arrays import Integers
from mthol.gp.covariance.matrix import Covariance, Grid
from mthol.gp.covariance.terms import Points
from mthol.gp.solvers.base import Solver, System
from mthol.gp.solvers.kronecker import Spectrum, kernel_on_grid
from mthol.linalg.cg import Solution
from mthol.linalg.tiles import flipped

# An eigendecomposition takes as long as a Cholesky factor of about this many times its side.
_EIGEN_SIDE = 4


class _Corrected(NamedTuple):
    """The `System` of the observed cells."""

    #: ``Λ``.
    whole: Spectrum
    #: ``(tasks, most gaps, points)``: the rows of ``Q`` at each task's gaps, and then zeros.
    at_gaps: Array
    #: The Cholesky factor of ``Λ_gg``.
    root: Array

    def _to_gaps(self, z: Array) -> Array:
        """``Λ v`` at the gaps, from ``Qᵀ Λ v`` as ``(tasks, points, k)``."""
        return (self.at_gaps @ z).reshape(len(self.root), -1)

    def lost_to_gaps(self, z: Array) -> Array:
        """What the gaps take from each column's ``vᵀ Λ v``. ``z`` is as in `_to_gaps`."""
        return (solve_triangular(self.root, self._to_gaps(z), lower=True) ** 2).sum(0)

    def solve(self, v: Array) -> Solution:
        whole = self.whole
        m, most_gaps, _ = self.at_gaps.shape
        # Λ v, and then Λ_gg⁻¹ Λ_go v, are each taken to the coordinates in which Λ is diagonal.
        z = whole.gain[..., None] * whole.rotate(v)
        by_task = jnp.einsum("tj,ijk->tik", whole.T, z)
        in_gaps = cho_solve((self.root, True), self._to_gaps(by_task)).reshape(m, most_gaps, -1)
        correction = jnp.einsum("tgi,tgk,tj->ijk", self.at_gaps, in_gaps, whole.T)
        return Solution.direct(whole.turn_back(z - whole.gain[..., None] * correction))

    def remaining(self, cross: Array, prior: Array) -> Solution:
        return Solution.direct(prior - (cross * self.solve(cross).x).sum(0))

    def inverse_diagonal(self) -> Solution:
        whole = self.whole
        Qt = flipped(whole.Q)
        lost = jax.lax.map(lambda d: self.lost_to_gaps(d[..., None] * Qt), _task_blocks(whole))
        return Solution.direct(whole.inverse_diagonal().x - lost.T.ravel()[whole.cell])


def _task_blocks(whole: Spectrum) -> Array:
    """``d``, where ``Q diag(d[s, t]) Qᵀ`` is the block of ``Λ`` between tasks ``s`` and ``t``."""
    return jnp.einsum("sj,tj,ij->sti", whole.T, whole.T, whole.gain)


class Gapped(Solver):
    """It only predicts, and has no likelihood."""

    #: ``(tasks, most gaps)``: the points that each task lacks, and then -1.
    gaps: Integers

    @classmethod
    def of(cls, covariance: Covariance) -> Self | None:
        """None without a grid, or if the noise differs within a task."""
        grid = covariance.grid
        if grid is None or covariance.row_noise is not None:
            return None
        seen = np.zeros((covariance.num_tasks, len(grid.first)), bool)
        seen[covariance.task, grid.point] = True
        most_gaps = max(1, (~seen).sum(1).max())
        gaps = np.argsort(seen, axis=1, kind="stable")[:, :most_gaps]
        return cls(np.where(np.take_along_axis(seen, gaps, 1), -1, gaps))

    def side(self, points: int) -> float:
        """The side of a dense matrix whose factorisation takes as long."""
        g = self.gaps.size
        return (g**3 + 6 * g**2 * points + (_EIGEN_SIDE * points) ** 3) ** (1 / 3)

    def system(self, covariance: Covariance) -> _Corrected:
        whole = Spectrum.of(*kernel_on_grid(covariance), covariance.noise_variance)
        at_gaps = jnp.where(self.gaps[..., None] < 0, 0.0, whole.Q[self.gaps])

        def rows_of_task(task: tuple[Array, Array]) -> Array:
            """One task's rows of ``Λ_gg``."""
            Q_at_gaps, diagonals = task
            return Q_at_gaps @ flipped((at_gaps * diagonals[:, None]).reshape(self.gaps.size, -1))

        block = jax.lax.map(rows_of_task, (at_gaps, _task_blocks(whole))).reshape(
            self.gaps.size, -1
        )
        block += jnp.diag(self.gaps.ravel() < 0)
        return _Corrected(whole, at_gaps, jnp.linalg.cholesky(block, symmetrize_input=False))

    def moments(
        self, system: System, covariance: Covariance, alpha: Array, rows: Points, spread: bool
    ) -> tuple[Array, Solution | None]:
        """A new row's covariances are a product too, ``k ⊗ b``. Its values at the gaps cancel."""
        corrected = cast(_Corrected, system)
        whole = corrected.whole
        [term] = covariance.terms
        X, task = rows
        k = term.kernel(covariance.X[cast(Grid, covariance.grid).first], X)
        b = term.coupling(jnp.arange(covariance.num_tasks), task)
        mean = (whole.on_grid(alpha[:, None])[..., 0].T @ k * b).sum(0)
        if not spread:
            return mean, None
        k_rotated = flipped(whole.Q) @ k
        b_rotated = whole.T.T @ b
        explained = (k_rotated**2 * (whole.gain @ b_rotated**2)).sum(0)
        z = k_rotated * ((whole.T[:, None] * whole.gain) @ b_rotated)
        variance = covariance.variances(rows) - explained + corrected.lost_to_gaps(z)
        return mean, Solution.direct(variance)
