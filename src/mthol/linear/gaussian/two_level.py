"""The exact posterior of a two-level Gaussian linear model, in time linear in the tasks.

Task ``i`` observes ``y_i = S_i g + A_i l_i + e_i``. The shared effects ``g``, the local effects
``l_i`` and the errors are all standard normal: scales belong in ``S`` and ``A``. There are ``m``
tasks of ``R`` rows, ``r`` shared effects, ``q`` local ones and ``c`` sets of targets. ``V_i`` has
the right singular vectors of ``A_i``.
"""

from typing import NamedTuple, overload

import numpy as np
from jax import Array

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.factors import stacked
from mthol.trees import AnyArray


def square_root(covariance: Floats) -> Floats:
    """``L`` with ``L Lᵀ = covariance``, which may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0.0))


class Shrinker(NamedTuple):
    """The matrix ``(I + V diag(s²) Vᵀ)^(-1/2)``, held as the orthonormal rows of ``Vᵀ`` and ``s``.

    It is a square root of a posterior covariance, in no more memory than the data take.
    """

    basis: Floats
    values: AnyArray

    @overload
    def apply(self, rows: Floats) -> Floats: ...
    @overload
    def apply(self, rows: Array) -> Array: ...
    def apply(self, rows: AnyArray) -> AnyArray:
        """Multiply ``(..., n, q)`` row vectors by the matrix. Takes NumPy or JAX arrays."""
        lost = 1 - (1 + self.values**2) ** -0.5
        return rows - ((rows @ self.basis.mT) * lost[..., None, :]) @ self.basis

    def explained(self) -> Floats:
        """``I`` less the matrix's square, summed over the tasks."""
        s = np.asarray(self.values)
        return stacked(self.basis).T @ stacked((s**2 / (1 + s**2))[..., None] * self.basis)

    def of(self, tasks: Integers) -> "Shrinker":
        return Shrinker(self.basis[tasks], self.values[tasks])


class TwoLevelMeans(NamedTuple):
    """Posterior means, with a last axis of targets. ``local`` is in the basis ``V_i``."""

    shared: Floats
    local: Floats
    residual: Floats


class TwoLevel:
    """The factors of ``(m, R, r)`` shared and ``(m, R, q)`` local designs. Zero rows are padding.

    With standard normal ``ε``, ``g`` deviates from its mean by ``root @ ε``, and ``l_i`` by
    ``local.apply(ε_i) - V_i leak[i] ε``.
    """

    def __init__(self, shared: Floats, local: Floats) -> None:
        self.design = shared
        self.left, s, vt = np.linalg.svd(local, full_matrices=False)
        self.local = Shrinker(vt, s)
        # (I + A_i A_iᵀ)^(-1/2), which integrates the local effects out of a task's rows.
        self.whitener = Shrinker(self.left.mT, s)
        # From a task's targets, less the shared part, to its local means.
        self.gain = (s / (1 + s**2))[..., None] * self.left.mT
        u, s, vt = np.linalg.svd(stacked(self.whitener.apply(shared.mT).mT), full_matrices=False)
        self.shared = Shrinker(vt, s)
        # From all the targets, to their projections on the whitened shared design.
        self.reader = stacked(self.whitener.apply(u.reshape(*shared.shape[:2], -1).mT).mT).T
        self.root = self.shared.apply(np.eye(shared.shape[-1]))
        self.leak = self.gain @ shared @ self.root

    def solve(self, y: Floats) -> TwoLevelMeans:
        """For ``(m, R, c)`` targets."""
        basis, s = self.shared
        shared = basis.T * (s / (1 + s**2)) @ (self.reader @ stacked(y))
        y_less_shared = y - (stacked(self.design) @ shared).reshape(y.shape)
        local = self.gain @ y_less_shared
        residual = y_less_shared - self.left @ (self.local.values[..., None] * local)
        return TwoLevelMeans(shared, local, residual)
