"""The evidence's gradient and curvature in the logarithms of the standard deviations.

Each of those multiplies some of the standardised effects: a shrunk slope, or a row or a column of
a grouping's matrix. Let ``c`` be their posterior mean, with zeros for all the others, and ``C`` the
posterior covariance. The curvature is the average information (Gilmour, Thompson and Cullis, 1995),
``2 cᵀ (I - C) c``, which takes solves but no traces.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers, chunks
from mthol.linear.gaussian.solve import Solved
from mthol.linear.scales.layout import Layout, Relates
from mthol.linear.scales.pooling import VarianceScores

# How many numbers the vectors ``c`` that are solved at once may have.
_BLOCK_CELLS = 4_000_000
# A noise of 1e-7 on the standardised scale: where exactly linear data stop.
_LOG_FLOOR = -16.0


class Unknowns(NamedTuple):
    """Those of a Newton step: the `Layout`'s vector, and then the log size of each axis."""

    size: int
    #: For each grouping, the places of its axes.
    axes: list[Integers]

    @classmethod
    def of(cls, layout: Layout) -> "Unknowns":
        ends = np.cumsum([layout.size, *(grouping.side for grouping in layout.groupings)])
        return cls(int(ends[-1]), list(map(np.arange, ends[:-1], ends[1:])))


class Evidence:
    """``resolution`` is from 0 to 1: how well the rows determine the effects of each unknown."""

    def __init__(self, layout: Layout, unknowns: Unknowns, solved: Solved) -> None:
        self.layout = layout
        self.solved = solved
        self.size = unknowns.size
        # For each grouping, the unknowns that multiply its effects, and those for its levels.
        self._of_effects: list[Integers] = []
        self._of_levels: list[Integers] = []
        squares, explained, counts = np.zeros(self.size), np.zeros(self.size), np.ones(self.size)
        shrunk = layout.terms.shrunk.inputs
        squares[layout.shrunk] = solved.standard[shrunk] ** 2
        explained[layout.shrunk] = solved.explained[shrunk]
        for grouping, axes, moments in zip(
            layout.groupings, unknowns.axes, solved.groupings, strict=True
        ):
            of_effects = axes if grouping.relates is Relates.EFFECTS else grouping.places
            of_levels = axes if grouping.relates is Relates.LEVELS else axes[:0]
            self._of_effects.append(of_effects)
            self._of_levels.append(of_levels)
            squares[of_effects] = (moments.mean**2).sum(0)[: len(of_effects)]
            explained[of_effects] = moments.resolved_effects.diagonal()[: len(of_effects)]
            counts[of_effects] = len(moments.mean)
            if len(of_levels):
                squares[of_levels] = (moments.mean**2).sum(1)
                explained[of_levels] = moments.resolved_levels.diagonal()
                counts[of_levels] = moments.mean.shape[1]
        self.gradient = squares - explained
        self.resolution = np.clip(explained / counts, 0, 1)
        self.curvature = np.zeros((self.size, self.size))
        cells = len(solved.standard) + sum(moments.mean.size for moments in solved.groupings)
        for some in chunks(np.flatnonzero(squares), max(1, _BLOCK_CELLS // cells)):
            vectors = self._vectors(np.eye(self.size)[:, some])
            left_open = self._products(*solved.covariance_times(*vectors))
            self.curvature[:, some] = 2 * (self._products(*vectors) - left_open)
        self.curvature = (self.curvature + self.curvature.T) / 2

    def _vectors(self, weights: Floats) -> tuple[Floats, list[Floats]]:
        """Sums of the vectors ``c``, with these ``(unknowns, sums)`` weights."""
        solved, shrunk = self.solved, self.layout.terms.shrunk.inputs
        shared = np.zeros((len(solved.standard), weights.shape[1]))
        shared[shrunk] = solved.standard[shrunk, None] * weights[self.layout.shrunk]
        groupings = []
        for moments, effects, levels in zip(
            solved.groupings, self._of_effects, self._of_levels, strict=True
        ):
            factors = np.zeros((*moments.mean.shape, weights.shape[1]))
            factors[:, : len(effects)] = weights[effects]
            factors[: len(levels)] += weights[levels, None]
            groupings.append(moments.mean[..., None] * factors)
        return shared, groupings

    def _products(self, shared: Floats, groupings: list[Floats]) -> Floats:
        """``(unknowns, vectors)``: of each ``c`` with each of these vectors."""
        solved, shrunk = self.solved, self.layout.terms.shrunk.inputs
        products = np.zeros((self.size, shared.shape[1]))
        products[self.layout.shrunk] = solved.standard[shrunk, None] * shared[shrunk]
        for moments, vectors, effects, levels in zip(
            solved.groupings, groupings, self._of_effects, self._of_levels, strict=True
        ):
            products[effects] = np.einsum("ld,ldc->dc", moments.mean, vectors)[: len(effects)]
            if len(levels):
                products[levels] = np.einsum("ld,ldc->lc", moments.mean, vectors)
        return products

    def add_noise(self, log_level: float, scores: VarianceScores, share: float) -> None:
        """``share`` is the part of the rows' variance that the learned noise makes up."""
        [at], solved = self.layout.noise, self.solved
        squares, freedom = scores.squares.sum(), scores.explained.sum()
        barrier = freedom * np.exp(2 * (_LOG_FLOOR - log_level))
        self.gradient[at] = squares - freedom + barrier
        self.resolution[at] = share
        if not self.layout.problem.likelihood.is_conjugate:
            # An outlier's site has a huge residual that says nothing of the noise's curvature.
            self.curvature[at, at] = 2 * (max(2 * scores.information.sum(), squares) + barrier)
            return
        means = [moments.mean[..., None] for moments in solved.groupings]
        shared, groupings = solved.covariance_times(solved.standard[:, None], means)
        left_open = solved.standard @ shared[:, 0] + sum(map(np.vdot, means, groupings))
        with_others = 2 * share * self._products(shared, groupings)[:, 0]
        self.curvature[at] = self.curvature[:, at] = with_others
        self.curvature[at, at] = 2 * (max(share * squares - share**2 * left_open, 0) + barrier)
