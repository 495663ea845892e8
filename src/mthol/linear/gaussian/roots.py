"""Square roots of covariances."""

from typing import NamedTuple, overload

import numpy as np
from jax import Array

from mthol.arrays import Floats, Integers
from mthol.trees import AnyArray


def symmetric_root(covariance: Floats) -> Floats:
    """The covariance may be singular."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0.0)) @ vectors.T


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

    def of(self, tasks: Integers) -> "Shrinker":
        return Shrinker(self.basis[tasks], self.values[tasks])
