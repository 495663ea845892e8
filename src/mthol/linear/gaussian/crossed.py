"""Further groupings, crossed or nested, beside the one that is eliminated.

The symbols are those of `mthol.linear.gaussian.schur`, and ``g`` is as in `Remainder`.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.sparse import diags_array

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.eliminated import Eliminated, RowBatch
from mthol.linear.gaussian.factored import FactoredLevels
from mthol.linear.gaussian.factors import (
    Factors,
    apply_all,
    by_grouping,
    squared_norms,
    stacked,
    times,
)
from mthol.linear.gaussian.least_squares import CrossedSums
from mthol.linear.gaussian.probed import ProbedLevels
from mthol.linear.gaussian.remainder import Remainder
from mthol.linear.gaussian.resolution import GroupingPosterior
from mthol.linear.gaussian.schur import RemainingLevels, Schur

# S is a difference. This share of the diagonal of GᵀG covers its rounding, and keeps it positive.
_ROUNDING = 1e-13
# In effects. A factor of the first size takes a tenth of a second or two, and one of the second a
# few seconds and two matrices of 200 MB.
_ALWAYS_FACTORED = 2000
_MOST_FACTORED = 5000
# Between those sizes, conjugate gradients are the quicker if they need no more probes than this.
_FEW_PROBES = 64


def _remaining_levels(schur: Schur, groupings: list[Factors], to_predict: bool) -> RemainingLevels:
    """A prediction shows each row's variance. A search needs only sums of them, but many times."""
    size = len(schur.coupling)
    can_factor = size <= _MOST_FACTORED
    if can_factor and (to_predict or size <= _ALWAYS_FACTORED):
        return FactoredLevels(schur, groupings)
    probed = ProbedLevels(schur, groupings)
    if can_factor and probed.num_probes > _FEW_PROBES:
        return FactoredLevels(schur, groupings)
    return probed


class CrossedRemainder(Remainder):
    """The population's effects, and those of the ``groupings``."""

    def __init__(
        self,
        eliminated: Eliminated,
        rows: Floats,
        to_inputs: Floats,
        sums: CrossedSums,
        groupings: list[Factors],
        to_predict: bool,
    ) -> None:
        super().__init__(eliminated, np.vstack([rows, sums.pooled]), to_inputs)
        self.groupings = groupings
        self._transposed = [factors.transposed() for factors in groupings]
        self._sums = sums
        self._layout = sums.layout.without(sums.eliminated)
        self._whitener = W = eliminated.whitener
        self._inside = sums.inside[eliminated.kept]
        coupling = self._on_levels(self._design @ self._root)
        #: The mean of ``g`` falls by this matrix times ``u``.
        self._shift = self._root @ coupling.T
        gram = sums.gram + diags_array(_ROUNDING * sums.gram.diagonal())
        schur = Schur(gram, self._inside, np.eye(W.shape[1]) - W.mT @ W, coupling)
        self._levels = _remaining_levels(schur, groupings, to_predict)
        self.is_exact = self._levels.is_exact

    @property
    def converged(self) -> bool:
        return self._levels.converged

    def _in_blocks(self, rows: Floats) -> Floats:
        return rows.reshape(*self._whitener.shape[:2], rows.shape[1])

    def _on_blocks(self, u: Floats) -> Floats:
        """``W B u``, in blocks."""
        return self._whitener @ self._in_blocks(self._inside @ u)

    def _from_blocks(self, rows: Floats) -> Floats:
        """The transpose of `_on_blocks`, for stacked rows."""
        return self._inside.T @ stacked(self._whitener.mT @ self._in_blocks(rows))

    def _on_levels(self, rows: Floats) -> Floats:
        """``Gᵀ`` times columns, both as whitened blocks and then pooled rows."""
        blocks, pooled = np.split(rows, [self._inside.shape[0]])
        return self._from_blocks(blocks) + self._sums.pooled_inside.T @ pooled

    @cached_property
    def mean(self) -> Floats:
        residuals = self._y - self._design @ self._population_mean(self._y)
        pull = self._on_levels(residuals) + self._sums.outside[:, None]
        z = self._levels.mean(apply_all(self._transposed, pull))
        u = apply_all(self.groupings, z)
        fitted = np.vstack([stacked(self._on_blocks(u)), self._sums.pooled_inside @ u])
        return np.vstack([self._population_mean(self._y - fitted), z])

    @cached_property
    def _shared_with_levels(self) -> Floats:
        """The covariance of ``u`` with ``g``."""
        return -apply_all(self.groupings, self._levels.solved_coupling()) @ self._root.T

    @cached_property
    def shared_root(self) -> Floats:
        values, vectors = np.linalg.eigh(-self._shift @ self._shared_with_levels)
        wide = np.hstack([self._root, vectors * np.sqrt(np.maximum(values, 0.0))])
        return np.asarray(np.linalg.qr(wide.T, mode="r")).T

    def fitted(self, effects: Floats) -> Floats:
        g, z = np.split(effects, [len(self._root)])
        return super().fitted(g) + stacked(self._on_blocks(apply_all(self.groupings, z)))

    def pulled(self, rows: Floats) -> Floats:
        on_z = apply_all(self._transposed, self._from_blocks(rows))
        return np.vstack([super().pulled(rows), on_z])

    def _with_shift(self, g: Floats, z: Floats) -> Floats:
        return np.vstack([g - self._shift @ apply_all(self.groupings, z), z])

    def covariance_times(self, vectors: Floats) -> Floats:
        on_g, on_z = np.split(vectors, [len(self._root)])
        z = self._levels.solve(on_z - apply_all(self._transposed, self._shift.T @ on_g))
        return self._with_shift(super().covariance_times(on_g), z)

    def deviations(self, count: int, rng: np.random.Generator) -> Floats:
        return self._with_shift(super().deviations(count, rng), self._levels.deviations(count, rng))

    @cached_property
    def _blocks_with_shared(self) -> Floats:
        """The covariance of each block's ``W B u`` with ``g``."""
        return self._on_blocks(self._shared_with_levels)

    @cached_property
    def _within_blocks(self) -> Floats:
        """The covariance of each block's ``W B u``."""
        return self._whitener @ self._levels.block_covariances() @ self._whitener.mT

    def block_covariances(self, some: slice) -> Floats:
        mixed = self._blocks_with_shared[some] @ self._blocks[some].mT
        return super().block_covariances(some) + mixed + mixed.mT + self._within_blocks[some]

    def posteriors(self) -> list[GroupingPosterior]:
        means = by_grouping(self.groupings, self.mean[len(self._root) :])
        return self._levels.posteriors([mean[..., 0] for mean in means])

    def row_variances(self, design: Floats, levels: Integers, parts: Iterable[RowBatch]) -> Floats:
        """A row's conditional mean is ``x g + (G - t W B) u``, for ``t = RowBatch.covariance``."""
        places, values = self._layout.entries_at(design, levels)
        variances = np.empty(len(design))
        block = np.empty(len(design), np.intp)
        unwhitened = np.empty((len(design), self._blocks.shape[1]))
        for positions, blocks, t, variance in parts:
            x = times(design[positions], self.to_inputs) - t @ self._blocks[blocks]
            of_levels = self._shared_with_levels[places[positions]]
            with_shared = np.einsum("ikw,ikwr->ikr", values[positions], of_levels)
            with_shared -= t @ self._blocks_with_shared[blocks]
            variances[positions] = (
                variance
                + squared_norms(times(x, self.shared_root))
                + 2 * np.einsum("ikr,ikr->ik", x, with_shared)
                + np.einsum("ikh,ikh->ik", t, t @ self._within_blocks[blocks])
            )
            block[positions] = blocks[:, None]
            unwhitened[positions] = t @ self._whitener[blocks]
        variances += self._levels.row_variances(block, unwhitened, places, values)
        return np.maximum(variances, 0.0)
