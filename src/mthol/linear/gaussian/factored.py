"""The exact posterior of the groupings that remain, from a dense Cholesky factor."""

from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.factors import Factors, apply_all
from mthol.linear.gaussian.resolution import GroupingPosterior
from mthol.linear.gaussian.schur import RemainingLevels, Schur
from mthol.linear.gaussian.sparse_blocks import in_blocks

# So many columns of a large matrix stay in the cache while they are transposed.
_PANEL = 64


def _on_both_sides(groupings: list[Factors], symmetric: Floats) -> Floats:
    """``T symmetric Tᵀ``, in C's order. It may overwrite the matrix."""
    if any(factors.relates_levels or factors.loadings.size != 1 for factors in groupings):
        return np.ascontiguousarray(apply_all(groupings, apply_all(groupings, symmetric).T))
    diagonal = apply_all(groupings, np.ones((len(symmetric), 1)))
    symmetric *= diagonal
    symmetric *= diagonal.T
    return symmetric


def _mirror(lower: Floats) -> None:
    """Make a lower triangular matrix symmetric, in place."""
    for start in range(0, len(lower), _PANEL):
        panel, later = slice(start, start + _PANEL), slice(start + _PANEL, None)
        lower[panel, panel] += np.tril(lower[panel, panel], -1).T
        lower[panel, later] = lower[later, panel].T


class FactoredLevels(RemainingLevels):
    """LAPACK is given transposes, which are in Fortran's order, so that it copies nothing."""

    def __init__(self, schur: Schur, groupings: list[Factors]) -> None:
        self._groupings = groupings
        self._transposed = [factors.transposed() for factors in groupings]
        self._coupling = schur.coupling
        self._inside = in_blocks(schur.inside, schur.absorbed.shape[1])
        S = schur.gram.toarray(order="C")
        self._inside.subtract_gram(schur.absorbed, S)
        S = blas.dgemm(-1.0, schur.coupling, schur.coupling.T, 1.0, S.T, overwrite_c=True).T
        precision = _on_both_sides(self._transposed, S)
        precision[np.diag_indices_from(precision)] += 1
        self._upper = scipy.linalg.cholesky(precision.T, overwrite_a=True, check_finite=False)

    def solve(self, vectors: Floats) -> Floats:
        return scipy.linalg.cho_solve((self._upper, False), vectors, check_finite=False)

    def solved_coupling(self) -> Floats:
        return self.solve(apply_all(self._transposed, self._coupling))

    def deviations(self, count: int, rng: np.random.Generator) -> Floats:
        normal = rng.normal(size=(len(self._upper), count))
        return scipy.linalg.solve_triangular(self._upper, normal, check_finite=False)

    @cached_property
    def _inverse(self) -> tuple[list[Floats], Floats]:
        """What `GroupingPosterior.of_covariance` takes of each grouping, and that of all ``u``."""
        covariance = lapack.dpotri(self._upper)[0].T
        _mirror(covariance)
        parts, start = [], 0
        for factors in self._groupings:
            span = slice(start, start + int(np.prod(factors.shape)))
            part = covariance[span, span].reshape(2 * factors.shape)
            parts.append((part if factors.relates_levels else np.einsum("iaib->iab", part)).copy())
            start = span.stop
        return parts, _on_both_sides(self._groupings, covariance)

    def posteriors(self, means: list[Floats]) -> list[GroupingPosterior]:
        return list(map(GroupingPosterior.of_covariance, means, self._inverse[0]))

    def block_covariances(self) -> Floats:
        return self._inside.around(self._inverse[1])

    def row_variances(self, block: Integers, t: Floats, places: Integers, values: Floats) -> Floats:
        covariance = self._inverse[1]
        variances = np.zeros(len(block))
        for place, value in zip(places.T, values.T, strict=True):
            with_block = self._inside.times_columns(covariance, block, place)
            variances -= 2 * value * np.einsum("nh,nh->n", t, with_block)
            variances += value * np.einsum("nw,nw->n", covariance[place[:, None], places], values)
        return variances
