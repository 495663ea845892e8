"""The unknowns of a Newton step in a covariance matrix.

A step takes ``Σ = L Lᵀ`` to ``L expm(δ) Lᵀ``, where the columns of ``L`` are its principal axes.
The diagonal of ``δ`` stretches them, and each other entry *turns* a pair of them.
"""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Integers, Mask

# A step's cost grows with the square of its unknowns, which with the turns is quartic in the side.
_MOST_TURNED_SIDE = 24


class StepEntries(NamedTuple):
    """Each axis's log size, which is half its entry of ``δ``; and then the turns at these pairs."""

    side: int
    #: ``(2, turns)``.
    pairs: Integers

    @classmethod
    def of(cls, side: int) -> Self:
        """With all the turns, unless they are too many."""
        return cls(side, np.array(np.triu_indices(side * (side <= _MOST_TURNED_SIDE), 1)))

    @classmethod
    def diagonal(cls, side: int) -> Self:
        return cls(side, np.zeros((2, 0), np.intp))

    @property
    def size(self) -> int:
        return self.side + self.pairs.shape[1]

    @property
    def left_out(self) -> Mask:
        """The entries of ``δ`` that are no unknowns."""
        return self.matrix(np.ones(self.size)) == 0

    def matrix(self, values: Floats) -> Floats:
        """``δ``. Any further axes of the ``values`` follow its two."""
        delta = np.zeros((self.side, self.side, *values.shape[1:]))
        delta[np.diag_indices(self.side)] = 2 * values[: self.side]
        delta[*self.pairs] = delta[*self.pairs[::-1]] = values[self.side :]
        return delta

    def values(self, delta: Floats) -> Floats:
        """The inverse of `matrix`."""
        return np.concatenate([delta.diagonal() / 2, delta[*self.pairs]])

    def gradient(self, M: Floats) -> Floats:
        """That of ``tr(δ M) / 2`` in the unknowns. Any further axes of ``M`` follow."""
        of_turns = (M[*self.pairs] + M[*self.pairs[::-1]]) / 2
        return np.concatenate([M[np.diag_indices(self.side)], of_turns])

    def of_squares(self, vectors: Floats) -> Floats:
        """``(vectors, unknowns)``: the `gradient` of ``xᵀ δ x / 2``, for each row ``x``."""
        first, second = self.pairs
        return np.hstack([vectors**2, vectors[:, first] * vectors[:, second]])

    def times(self, mean: Floats, values: Floats) -> Floats:
        """``(n, side, c)``: the transpose of a ``(side, n)`` mean, times each ``δ / 2``."""
        if not self.pairs.size:
            return mean.T[..., None] * values
        return np.tensordot(mean / 2, self.matrix(values), (0, 0))

    def transposed_times(self, mean: Floats, vectors: Floats) -> Floats:
        """The adjoint of `times`."""
        if not self.pairs.size:
            return np.einsum("sn,nsc->sc", mean, vectors)
        return self.gradient(np.tensordot(mean, vectors, 1))
