"""The grouping that is integrated out first, given all other effects.

Its compressed rows observe ``A z`` under unit noise, for the standard normal ``z = vec Zᵀ``. They
fall into blocks that are independent of each other. In each, the whitener ``W`` has
``Wᵀ W = (I + A Aᵀ)⁻¹``, and ``V = W A`` is the covariance of the whitened rows with ``z``.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, lapack

from mthol.arrays import Floats, Integers, batches
from mthol.linear.gaussian.factors import Factors, squared_norms, stacked, times
from mthol.linear.gaussian.resolution import CHUNK_CELLS, GroupingPosterior, slices
from mthol.linear.gaussian.whitening import row_whitener, whitener


class RowBatch(NamedTuple):
    """The grouping's part of the latent values of ``k`` rows in each of some levels."""

    #: ``(levels, k)``: which rows they are.
    positions: Integers
    #: ``(levels,)``: the block that has each level's compressed rows.
    blocks: Integers
    #: ``(levels, k, height)``: the covariance with that block's whitened rows.
    covariance: Floats
    #: ``(levels, k)``: the variance given all other effects.
    variance: Floats


class OtherEffects(Protocol):
    """The posterior of all other effects, as it bears on the blocks' whitened rows."""

    def block_covariances(self, some: slice) -> Floats:
        """``(blocks, height, height)``: the covariance of their part of these blocks."""

    def covariance_after(self, transform: Floats) -> Floats:
        """The covariance of a matrix times their part of all the rows."""


class Eliminated(ABC):
    """It is built from `LeastSquares.root`, and factors whose loadings have ``p + 1`` rows."""

    factors: Factors
    #: Which of the root's stacked rows the blocks hold.
    kept: Integers | slice
    #: ``(blocks, height, height)``.
    whitener: Floats

    def whiten(self, rows: Floats) -> Floats:
        """``W`` times the blocks' stacked rows."""
        return stacked(self.whitener @ rows.reshape(*self.whitener.shape[:2], rows.shape[1]))

    @abstractmethod
    def fitted(self, z: Floats) -> Floats:
        """``V z``, as stacked rows, for ``(levels, d, c)`` values."""

    @abstractmethod
    def effects(self, whitened: Floats) -> Floats:
        """``Vᵀ`` times stacked rows: the mean of ``z`` if these are its whitened targets."""

    @abstractmethod
    def row_batches(self, design: Floats, level: Integers) -> Iterator[RowBatch]:
        """For any rows of ``[X, 1]``, of which those in new levels have no such part."""

    @abstractmethod
    def posterior(self, mean: Floats, others: OtherEffects) -> GroupingPosterior:
        """That of ``Z``, which has this mean."""

    @abstractmethod
    def leverages(self, others: OtherEffects) -> Floats:
        """For each level, the sum of its compressed rows' leverages."""


class IndependentLevels(Eliminated):
    """Each level is a block."""

    def __init__(self, root: Floats, factors: Factors) -> None:
        self.factors = factors
        self.kept = slice(None)
        levels, height, _ = root.shape
        d = factors.shape[1]
        self._chunks = slices(levels, 4 * max(height, d) ** 2)
        self.whitener = np.empty((levels, height, height))
        self._covariance = np.empty((levels, height, d))
        for some in self._chunks:
            design = times(root[some, :, :-1], factors.loadings) * factors.mixing[some, None, None]
            self.whitener[some] = row_whitener(design)
            self._covariance[some] = self.whitener[some] @ design

    def fitted(self, z: Floats) -> Floats:
        return stacked(self._covariance @ z)

    def effects(self, whitened: Floats) -> Floats:
        return self._covariance.mT @ whitened.reshape(*self.whitener.shape[:2], whitened.shape[1])

    def row_batches(self, design: Floats, level: Integers) -> Iterator[RowBatch]:
        on_z = design @ self.factors.loadings
        on_z *= np.where(level < 0, 0.0, self.factors.mixing[np.maximum(level, 0)])[:, None]
        most_rows = CHUNK_CELLS // (design.shape[1] * self.whitener.shape[1])
        for levels, positions in batches(np.maximum(level, 0), most_rows):
            rows, V = on_z[positions], self._covariance[levels]
            covariance = rows @ V.mT
            # Joseph's form: unlike the prior variance less a square, it is exact under tiny noise.
            variance = squared_norms(rows - covariance @ V)
            variance += squared_norms(covariance @ self.whitener[levels])
            yield RowBatch(positions, levels, covariance, variance)

    def posterior(self, mean: Floats, others: OtherEffects) -> GroupingPosterior:
        def resolution(some: slice) -> Floats:
            V = self._covariance[some]
            return V.mT @ (V - others.block_covariances(some) @ V)

        return GroupingPosterior.of_independent_levels(mean, map(resolution, self._chunks))

    def leverages(self, others: OtherEffects) -> Floats:
        def residual_freedom(some: slice) -> Floats:
            W = self.whitener[some]
            return np.einsum("ijk,ijk->i", W, W - others.block_covariances(some) @ W)

        return self.whitener.shape[1] - np.concatenate(list(map(residual_freedom, self._chunks)))


class RelatedLevels(Eliminated):
    """All the levels' rows are one block, without their padding."""

    def __init__(self, root: Floats, factors: Factors) -> None:
        self.factors = factors
        self.kept = np.flatnonzero(root.any(-1))
        self._level = self.kept // root.shape[1]
        self._padded = root[..., :-1] @ factors.loadings
        self._design = stacked(self._padded)[self.kept]
        self._relations = factors.mixing @ factors.mixing.T
        gram = self._design @ self._design.T
        gram *= self._relations[self._level][:, self._level]
        self.whitener = whitener(gram[None], self._on_z)
        self._known_precision: Floats | None = None

    def _on_z(self) -> Floats:
        """``A``, as a batch of one."""
        products = self.factors.mixing[self._level, :, None] * self._design[:, None]
        return products.reshape(1, len(self._design), -1)

    def _repadded(self, rows: Floats) -> Floats:
        levels, height, _ = self._padded.shape
        padded = np.zeros((levels * height, rows.shape[1]))
        padded[self.kept] = rows
        return padded.reshape(levels, height, -1)

    def whiten(self, rows: Floats) -> Floats:
        return blas.dtrmm(1.0, self.whitener[0].T, rows.T, side=1).T

    def fitted(self, z: Floats) -> Floats:
        return self.whiten(
            stacked(self._padded @ np.tensordot(self.factors.mixing, z, 1))[self.kept]
        )

    def effects(self, whitened: Floats) -> Floats:
        by_level = self._padded.mT @ self._repadded(self.whitener[0].T @ whitened)
        return np.tensordot(self.factors.mixing.T, by_level, 1)

    def row_batches(self, design: Floats, level: Integers) -> Iterator[RowBatch]:
        on_z = design @ self.factors.loadings * (level >= 0)[:, None]
        for [number], [positions] in batches(np.maximum(level, 0), 1):
            related = self._design * self._relations[number, self._level, None]
            # The whitener takes the narrower side of the product.
            is_long = len(positions) > related.shape[1]
            if is_long:
                related = self.whiten(related)
            for some in slices(len(positions), len(related)):
                rows = on_z[positions[some]]
                covariance = related @ rows.T if is_long else self.whiten(related @ rows.T)
                variance = self._relations[number, number] * squared_norms(rows)
                variance = np.maximum(variance - squared_norms(covariance.T), 0.0)
                block = np.zeros(1, np.intp)
                yield RowBatch(positions[None, some], block, covariance.T[None], variance[None])

    @cached_property
    def _rows_of_levels(self) -> list[slice]:
        bounds = np.searchsorted(self._level, np.arange(len(self._padded) + 1))
        return list(map(slice, bounds[:-1], bounds[1:]))

    def _precision(self, others: OtherEffects) -> Floats:
        """``P``: that of the rows, with all effects integrated out. ``R`` is ``Aᵀ P A``."""
        if self._known_precision is None:
            upper = lapack.dlauum(self.whitener[0].T)[0]
            precision = upper + np.triu(upper, 1).T
            self._known_precision = precision - others.covariance_after(self.whitener[0].T)
        return self._known_precision

    def leverages(self, others: OtherEffects) -> Floats:
        leverages = 1 - self._precision(others).diagonal()
        return np.array([leverages[rows].sum() for rows in self._rows_of_levels])

    def posterior(self, mean: Floats, others: OtherEffects) -> GroupingPosterior:
        levels, d = mean.shape
        precision = self._precision(others)
        mixing = self.factors.mixing

        def slab(effects: slice) -> Floats:
            X = self._design
            left = np.stack([X[rows, effects].T @ precision[rows] for rows in self._rows_of_levels])
            left = np.tensordot(mixing.T, left, 1)
            both = np.stack([stacked(left)[:, rows] @ X[rows] for rows in self._rows_of_levels])
            both = np.tensordot(mixing.T, both, 1)
            return np.moveaxis(both.reshape(levels, levels, -1, d), 0, 2)

        slabs = ((effects, slab(effects)) for effects in slices(d, levels**2 * d))
        return GroupingPosterior.of_related_levels(mean, slabs)
