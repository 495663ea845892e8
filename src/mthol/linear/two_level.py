"""The exact posterior of a two-level Gaussian linear model, in time linear in the tasks.

Task ``i`` observes ``y_i = S_i g + A_i l_i + e_i``. The shared effects ``g``, the local effects
``l_i`` and the errors are all standard normal: scales belong in ``S`` and ``A``.
"""

from typing import NamedTuple, overload

import numpy as np
from jax import Array

from mthol.arrays import Floats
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

    @property
    def explained(self) -> Floats:
        """The diagonal of ``I`` less the covariance: how well each effect is determined, 0 to 1."""
        share = np.asarray(self.values**2 / (1 + self.values**2))
        return (share[..., None] * self.basis**2).sum(-2)


class Spread(NamedTuple):
    """The posterior covariance of the effects.

    With standard normal ``ε``, ``g`` deviates from its mean by ``δ = shared.apply(ε)``, and
    ``l_i`` by ``local.apply(ε_i) - V_i coupling[i] δ``.
    """

    shared: Shrinker
    local: Shrinker
    coupling: Floats

    def deviations(self, shared: AnyArray, local: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Turn ``(n, r)`` and ``(m, n, q)`` standard normals into ``n`` posterior deviations."""
        delta = self.shared.apply(shared)
        return delta, self.local.apply(local) - (delta @ self.coupling.mT) @ self.local.basis

    def variance(self, task: int, shared: Floats, local: Floats) -> Floats:
        """The variance of ``shared @ g + local @ l_task``, row by row."""
        own = Shrinker(self.local.basis[task], self.local.values[task])
        net = shared - (local @ own.basis.T) @ self.coupling[task]
        return (own.apply(local) ** 2).sum(-1) + (self.shared.apply(net) ** 2).sum(-1)

    def resolution(self) -> Floats:
        """``M`` such that ``l_i`` has the marginal covariance ``I - V_i M[i] V_iᵀ``."""
        leak, s = self.shared.apply(self.coupling), np.asarray(self.local.values)
        return (s**2 / (1 + s**2))[..., None] * np.eye(s.shape[-1]) - leak @ leak.mT


def solve(shared: Floats, local: Floats, y: Floats) -> tuple[Floats, Floats, Spread]:
    """Return the posterior means of ``g`` and ``l``, and their covariance.

    The arguments are ``(m, R, r)``, ``(m, R, q)`` and ``(m, R)``; rows of zeros are padding.
    """
    u, s, vt = np.linalg.svd(local, full_matrices=False)
    whiten = Shrinker(u.mT, s).apply
    design = whiten(shared.mT).mT.reshape(-1, shared.shape[-1])
    system = np.column_stack([design, whiten(y[:, None, :]).ravel()])
    if len(system) > system.shape[1]:
        system = np.asarray(np.linalg.qr(system, mode="r"))
    shared_u, shared_s, shared_vt = np.linalg.svd(system[:, :-1], full_matrices=False)
    shared_mean = (system[:, -1] @ shared_u * shared_s / (1 + shared_s**2)) @ shared_vt

    gain = (s / (1 + s**2))[..., None] * u.mT
    local_mean = (vt.mT @ (gain @ (y - shared @ shared_mean)[..., None]))[..., 0]
    spread = Spread(Shrinker(shared_vt, shared_s), Shrinker(vt, s), gain @ shared)
    return shared_mean, local_mean, spread
