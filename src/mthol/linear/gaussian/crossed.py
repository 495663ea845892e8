"""Further groupings, crossed or nested, beside the one that is eliminated.

The rows gain ``G u``, where ``u = T z`` for standard normal ``z``. With the eliminated grouping and
the population's effects ``g`` integrated out, ``z`` has the precision ``I + Tᵀ S T``. The Schur
complement ``S`` is a sparse matrix less one of low rank.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.sparse import bsr_array, csr_array, diags_array

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.eliminated import Eliminated, RowBatch
from mthol.linear.gaussian.factored import FactoredLevels
from mthol.linear.gaussian.factors import Factors, apply_all, by_grouping, squared_norms, stacked
from mthol.linear.gaussian.least_squares import CrossedSums
from mthol.linear.gaussian.remainder import Remainder
from mthol.linear.gaussian.resolution import GroupingPosterior
from mthol.linear.levels import sparse_rows

# S is a difference. This share of the diagonal of GᵀG covers its rounding, and keeps it positive.
_ROUNDING = 1e-13


def _block_diagonal(blocks: Floats) -> csr_array:
    count, height, width = blocks.shape
    layout = blocks, np.arange(count), np.arange(count + 1)
    return bsr_array(layout, (count * height, count * width)).tocsr()


class CrossedRemainder(Remainder):
    """The population's effects, and those of the ``groupings``."""

    def __init__(
        self,
        eliminated: Eliminated,
        rows: Floats,
        to_inputs: Floats,
        sums: CrossedSums,
        groupings: list[Factors],
    ) -> None:
        super().__init__(eliminated, np.vstack([rows, sums.pooled]), to_inputs)
        self.groupings = groupings
        self._transposed = [factors.transposed() for factors in groupings]
        self._sums = sums
        self._layout = sums.layout.without(sums.eliminated)
        W, inside = eliminated.whitener, sums.inside[eliminated.kept]
        #: ``B``: the blocks' whitened rows of ``G``.
        self._whitened = _block_diagonal(W) @ inside
        explained = inside.T.tocsr() @ (_block_diagonal(np.eye(W.shape[1]) - W.mT @ W) @ inside)
        gram = sums.gram + diags_array(_ROUNDING * sums.gram.diagonal())
        coupling = self._on_levels(self._design @ self._root)
        #: ``H``: the mean of ``g`` falls by ``H u``.
        self._shift = self._root @ coupling.T
        self._levels = FactoredLevels(gram, explained, coupling, groupings)

    def _on_levels(self, rows: Floats) -> Floats:
        """``Gᵀ`` times columns, both as whitened blocks and then pooled rows."""
        blocks, pooled = np.split(rows, [self._whitened.shape[0]])
        return self._whitened.T @ blocks + self._sums.pooled_inside.T @ pooled

    @cached_property
    def mean(self) -> Floats:
        residuals = self._y - self._design @ self._population_mean(self._y)
        pull = self._on_levels(residuals) + self._sums.outside[:, None]
        z = self._levels.solve(apply_all(self._transposed, pull))
        u = apply_all(self.groupings, z)
        fitted = np.vstack([self._whitened @ u, self._sums.pooled_inside @ u])
        return np.vstack([self._population_mean(self._y - fitted), z])

    @cached_property
    def _shared_with_levels(self) -> Floats:
        """The covariance of ``u`` with ``g``."""
        pull = apply_all(self._transposed, self._shift.T)
        return -apply_all(self.groupings, self._levels.solve(pull))

    @cached_property
    def shared_root(self) -> Floats:
        values, vectors = np.linalg.eigh(-self._shift @ self._shared_with_levels)
        wide = np.hstack([self._root, vectors * np.sqrt(np.maximum(values, 0.0))])
        return np.asarray(np.linalg.qr(wide.T, mode="r")).T

    def fitted(self, effects: Floats) -> Floats:
        g, z = np.split(effects, [len(self._root)])
        return super().fitted(g) + self._whitened @ apply_all(self.groupings, z)

    def pulled(self, rows: Floats) -> Floats:
        on_z = apply_all(self._transposed, self._whitened.T @ rows)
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
        """The covariance of each block's ``B u`` with ``g``."""
        return (self._whitened @ self._shared_with_levels).reshape(self._blocks.shape)

    @cached_property
    def _within_blocks(self) -> Floats:
        """The covariance of each block's ``B u``."""
        return self._levels.block_covariances(self._whitened, self._blocks.shape[1])

    @cached_property
    def block_covariances(self) -> Floats:
        spread = (stacked(self._blocks) @ self.shared_root).reshape(self._blocks.shape)
        mixed = self._blocks_with_shared @ self._blocks.mT
        return spread @ spread.mT + mixed + mixed.mT + self._within_blocks

    def posteriors(self) -> list[GroupingPosterior]:
        means = by_grouping(self.groupings, self.mean[len(self._root) :])
        return self._levels.posteriors([mean[..., 0] for mean in means])

    def row_variances(self, design: Floats, levels: Integers, parts: Iterable[RowBatch]) -> Floats:
        """A row's conditional mean is ``x g + (G - t B) u``, for ``t = RowBatch.covariance``."""
        height = self._blocks.shape[1]
        places, values = self._layout.entries_at(design, levels)
        G = sparse_rows(places, values, self._layout.size)
        variances = self._levels.row_variances(places, values)
        on_shared = design @ self.to_inputs
        with_shared = G @ self._shared_with_levels
        block = np.empty(len(design), np.intp)
        t = np.empty((len(design), height))
        for positions, blocks, covariance, variance in parts:
            within = covariance @ self._within_blocks[blocks]
            variances[positions] += variance + np.einsum("ikh,ikh->ik", covariance, within)
            on_shared[positions] -= covariance @ self._blocks[blocks]
            with_shared[positions] -= covariance @ self._blocks_with_shared[blocks]
            block[positions] = blocks[:, None]
            t[positions] = covariance
        with_blocks = self._levels.row_covariances(self._whitened, height, block, places, values)
        variances -= 2 * np.einsum("nh,nh->n", t, with_blocks)
        variances += squared_norms(on_shared @ self.shared_root)
        variances += 2 * np.einsum("nr,nr->n", on_shared, with_shared)
        return np.maximum(variances, 0.0)
