"""The exact posterior of the groupings that remain, from a dense Cholesky factor.

The symbols are those of `mthol.linear.gaussian.crossed`.
"""

from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.linalg import lapack
from scipy.sparse import csr_array

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.factors import Factors, apply_all
from mthol.linear.gaussian.resolution import GroupingPosterior, slices


def _on_both_sides(groupings: list[Factors], symmetric: Floats) -> Floats:
    return apply_all(groupings, apply_all(groupings, symmetric).T)


class FactoredLevels:
    """``S`` is ``gram - explained - coupling couplingᵀ``."""

    converged = True

    def __init__(
        self, gram: csr_array, explained: csr_array, coupling: Floats, groupings: list[Factors]
    ) -> None:
        self._groupings = groupings
        schur = gram.toarray() - explained.toarray() - coupling @ coupling.T
        precision = _on_both_sides([factors.transposed() for factors in groupings], schur)
        precision[np.diag_indices_from(precision)] += 1
        self._upper = scipy.linalg.cholesky(precision, overwrite_a=True, check_finite=False)

    def solve(self, vectors: Floats) -> Floats:
        """The covariance of ``z`` times these columns."""
        return scipy.linalg.cho_solve((self._upper, False), vectors, check_finite=False)

    def deviations(self, count: int, rng: np.random.Generator) -> Floats:
        """Columns that are draws of ``z``, less its mean."""
        normal = rng.normal(size=(len(self._upper), count))
        return scipy.linalg.solve_triangular(self._upper, normal, check_finite=False)

    @cached_property
    def _standard_covariance(self) -> Floats:
        upper = lapack.dpotri(self._upper)[0]
        return upper + np.triu(upper, 1).T

    @cached_property
    def _covariance(self) -> Floats:
        """That of ``u``."""
        return np.ascontiguousarray(_on_both_sides(self._groupings, self._standard_covariance))

    def posteriors(self, means: list[Floats]) -> list[GroupingPosterior]:
        posteriors, start = [], 0
        for factors, mean in zip(self._groupings, means, strict=True):
            span = slice(start, start + mean.size)
            covariance = self._standard_covariance[span, span].reshape(2 * mean.shape)
            if factors.relates_levels:
                slab = np.eye(mean.size).reshape(covariance.shape) - covariance
                posteriors.append(GroupingPosterior.of_related_levels(mean, [(slice(None), slab)]))
            else:
                blocks = np.eye(mean.shape[1]) - np.einsum("iaib->iab", covariance)
                posteriors.append(GroupingPosterior.of_independent_levels(mean, [blocks]))
            start = span.stop
        return posteriors

    def row_variances(self, places: Integers, values: Floats) -> Floats:
        """Of ``G u``, for the rows of ``G`` that have these entries."""
        variances = np.zeros(len(places))
        for place, value in zip(places.T, values.T, strict=True):
            variances += value * (self._covariance[place[:, None], places] * values).sum(1)
        return variances

    def block_covariances(self, B: csr_array, height: int) -> Floats:
        """``(blocks, height, height)``: that of each block of ``B u``."""
        count, size = B.shape[0] // height, B.shape[1]
        covariances = np.empty((count, height, height))
        for some in slices(count, height * size):
            rows = B[some.start * height : some.stop * height]
            with_levels = (rows @ self._covariance).reshape(-1, height, size)
            covariances[some] = with_levels @ rows.toarray().reshape(with_levels.shape).mT
        return covariances

    def row_covariances(
        self, B: csr_array, height: int, block: Integers, places: Integers, values: Floats
    ) -> Floats:
        """``(rows, height)``: that of each row's ``G u`` with its block of ``B u``."""
        count, size = B.shape[0] // height, B.shape[1]
        covariances = np.empty((len(block), height))
        for some in slices(count, height * size):
            rows = np.flatnonzero((block >= some.start) & (block < some.stop))
            with_levels = B[some.start * height : some.stop * height] @ self._covariance
            with_levels = with_levels.reshape(-1, height, size)
            entries = with_levels[block[rows, None] - some.start, :, places[rows]]
            covariances[rows] = np.einsum("nwh,nw->nh", entries, values[rows])
        return covariances
