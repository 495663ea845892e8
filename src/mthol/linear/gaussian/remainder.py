"""The posterior of the effects that remain when one grouping is integrated out.

They are the population's standardised effects ``g`` and then any other groupings', in one vector.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.eliminated import Eliminated, RowBatch
from mthol.linear.gaussian.factors import Factors, squared_norms, stacked, times
from mthol.linear.gaussian.resolution import GroupingPosterior, slices
from mthol.linear.gaussian.whitening import row_whitener


class Remainder:
    """The population's effects alone.

    ``rows`` has the whitened blocks' rows of ``[X, 1, y]``, and then any that the eliminated
    grouping has no part in. ``to_inputs`` takes ``g`` to the effects of ``[X, 1]``. It
    overwrites ``rows``, which may be as large as the table.
    """

    #: Whether the variances are free of sampling error.
    is_exact = True

    def __init__(self, eliminated: Eliminated, rows: Floats, to_inputs: Floats) -> None:
        self.to_inputs = to_inputs
        #: The factors of the groupings that remain.
        self.groupings: list[Factors] = []
        self._design = design = rows[:, :-1]
        for some in slices(*design.shape):
            design[some] = design[some] @ to_inputs
        self._y = rows[:, -1:].copy()
        blocks, height, _ = eliminated.whitener.shape
        self._blocks = design[: blocks * height].reshape(blocks, height, design.shape[1])
        #: A square root of the covariance of ``g``, given the other groupings.
        self._root = row_whitener(design.T[None])[0].T

    @property
    def converged(self) -> bool:
        return True

    def _population_mean(self, y: Floats) -> Floats:
        """The second step corrects the rounding of the normal equations (Björck, 1987)."""
        mean = np.zeros((len(self._root), 1))
        for _ in range(2):
            gradient = self._design.T @ (y - self._design @ mean) - mean
            mean += self._root @ (self._root.T @ gradient)
        return mean

    @cached_property
    def mean(self) -> Floats:
        """As a column."""
        return self._population_mean(self._y)

    @property
    def shared_root(self) -> Floats:
        """A square root of the marginal covariance of ``g``."""
        return self._root

    def residuals(self) -> Floats:
        """Of the blocks' whitened targets, at the mean."""
        fitted = self.fitted(self.mean)
        return self._y[: len(fitted)] - fitted

    def fitted(self, effects: Floats) -> Floats:
        """The part of the blocks' whitened rows that columns of these effects account for."""
        return stacked(self._blocks) @ effects

    def pulled(self, rows: Floats) -> Floats:
        """The transpose of `fitted`."""
        return stacked(self._blocks).T @ rows

    def covariance_times(self, vectors: Floats) -> Floats:
        return self._root @ (self._root.T @ vectors)

    def deviations(self, count: int, rng: np.random.Generator) -> Floats:
        """Columns that are draws, less the mean."""
        return self._root @ rng.normal(size=(len(self._root), count))

    def block_covariances(self, some: slice) -> Floats:
        spread = times(self._blocks[some], self.shared_root)
        return spread @ spread.mT

    def covariance_after(self, transform: Floats) -> Floats:
        pulled = self.pulled(transform.T)
        return pulled.T @ self.covariance_times(pulled)

    def posteriors(self) -> list[GroupingPosterior]:
        """Of the groupings that remain."""
        return []

    def row_variances(self, design: Floats, levels: Integers, parts: Iterable[RowBatch]) -> Floats:
        """Of any rows of ``[X, 1]``, given their levels in the groupings that remain.

        Each is its variance given these effects, and then that of its mean given them.
        """
        variances = np.empty(len(design))
        on_shared = design @ self.to_inputs
        for positions, blocks, covariance, variance in parts:
            variances[positions] = variance
            on_shared[positions] -= covariance @ self._blocks[blocks]
        return variances + squared_norms(on_shared @ self.shared_root)
