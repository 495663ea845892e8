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
    """``at_gaps[t]`` has the rows of ``Q`` at task ``t``'s gaps, and then zeros."""

    whole: Spectrum
    at_gaps: Array
    root: Array

    def _to_gaps(self, z: Array) -> Array:
        """``Λ v`` at the gaps, from ``Qᵀ Λ v`` as ``(tasks, points, k)``."""
        return (self.at_gaps @ z).reshape(len(self.root), -1)

    def taken_back(self, z: Array) -> Array:
        """What the gaps take from each column's ``vᵀ Λ v``, from the same."""
        return (solve_triangular(self.root, self._to_gaps(z), lower=True) ** 2).sum(0)

    def solve(self, v: Array) -> Solution:
        whole, (m, most, _) = self.whole, self.at_gaps.shape
        z = whole.gain[..., None] * whole.rotate(v)
        held = cho_solve((self.root, True), self._to_gaps(jnp.einsum("tj,ijk->tik", whole.T, z)))
        back = jnp.einsum("tgi,tgk,tj->ijk", self.at_gaps, held.reshape(m, most, -1), whole.T)
        return Solution.direct(whole.turn_back(z - whole.gain[..., None] * back))

    def remaining(self, cross: Array, prior: Array) -> Solution:
        return Solution.direct(prior - (cross * self.solve(cross).x).sum(0))

    def inverse_diagonal(self) -> Solution:
        whole, across = self.whole, flipped(self.whole.Q)
        lost = jax.lax.map(lambda d: self.taken_back(d[..., None] * across), _between(whole))
        return Solution.direct(whole.inverse_diagonal().x - lost.T.ravel()[whole.cell])


def _between(whole: Spectrum) -> Array:
    """The block of ``Λ`` between tasks ``s`` and ``t`` is ``Q diag(out[s, t]) Qᵀ``."""
    return jnp.einsum("sj,tj,ij->sti", whole.T, whole.T, whole.gain)


class Gapped(Solver):
    """It has no likelihood. ``gaps[t]`` has the points that task ``t`` lacks, and then -1."""

    gaps: Integers

    @classmethod
    def of(cls, covariance: Covariance) -> Self | None:
        """None without a grid, or if the noise differs within a task."""
        if (grid := covariance.grid) is None or covariance.row_noise is not None:
            return None
        seen = np.zeros((covariance.num_tasks, len(grid.first)), bool)
        seen[covariance.task, grid.point] = True
        gaps = np.argsort(seen, axis=1, kind="stable")[:, : max(1, (~seen).sum(1).max())]
        return cls(np.where(np.take_along_axis(seen, gaps, 1), -1, gaps))

    def side(self, points: int) -> float:
        """That of a dense matrix whose factorisation takes as long."""
        g = self.gaps.size
        return (g**3 + 6 * g**2 * points + (_EIGEN_SIDE * points) ** 3) ** (1 / 3)

    def system(self, covariance: Covariance) -> _Corrected:
        whole = Spectrum.of(*kernel_on_grid(covariance), covariance.noise_variance)
        at_gaps = jnp.where(self.gaps[..., None] < 0, 0.0, whole.Q[self.gaps])

        def columns(own: tuple[Array, Array]) -> Array:
            return own[0] @ flipped((at_gaps * own[1][:, None]).reshape(self.gaps.size, -1))

        block = jax.lax.map(columns, (at_gaps, _between(whole))).reshape(self.gaps.size, -1)
        block += jnp.diag(self.gaps.ravel() < 0)
        return _Corrected(whole, at_gaps, jnp.linalg.cholesky(block, symmetrize_input=False))

    def moments(
        self, system: System, covariance: Covariance, alpha: Array, rows: Points, spread: bool
    ) -> tuple[Array, Solution | None]:
        """A new row's covariances are a product too, and its values at the gaps cancel out."""
        whole = (found := cast(_Corrected, system)).whole
        [term], points = covariance.terms, covariance.X[cast(Grid, covariance.grid).first]
        near = term.kernel(points, rows[0])
        alike = term.coupling(jnp.arange(covariance.num_tasks), rows[1])
        mean = (whole.on_grid(alpha[:, None])[..., 0].T @ near * alike).sum(0)
        if not spread:
            return mean, None
        near, alike = flipped(whole.Q) @ near, whole.T.T @ alike
        explained = (near**2 * (whole.gain @ alike**2)).sum(0)
        z = near * ((whole.T[:, None] * whole.gain) @ alike)
        return mean, Solution.direct(covariance.variances(rows) - explained + found.taken_back(z))
