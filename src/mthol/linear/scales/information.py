"""The evidence's gradient and curvature in the log standard deviations and the covariances.

An unknown changes the prior covariance of the standardised effects from ``I`` to ``I + δ``. Let
``c`` be ``δ / 2`` times their posterior mean, and ``C`` their posterior covariance. The curvature
is the average information (Gilmour, Thompson and Cullis, 1995), ``2 cᵀ (I - C) c``, which takes
solves but no traces.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers, chunks
from mthol.linear.gaussian.solve import Solved
from mthol.linear.scales.entries import StepEntries
from mthol.linear.scales.groupings import Relates
from mthol.linear.scales.layout import Layout
from mthol.linear.scales.pooling import VarianceScores

# How many numbers the vectors ``c`` that are solved at once may have.
_BLOCK_CELLS = 4_000_000
# A noise of 1e-7 on the standardised scale: where exactly linear data stop.
_LOG_FLOOR = -16.0


class Unknowns(NamedTuple):
    """Those of a Newton step: the `Layout`'s vector, and then each covariance's `StepEntries`."""

    size: int
    #: For each grouping, the places of the latter.
    entries: list[Integers]

    @classmethod
    def of(cls, layout: Layout) -> "Unknowns":
        ends = np.cumsum([layout.size, *(grouping.entries.size for grouping in layout.groupings)])
        return cls(int(ends[-1]), list(map(np.arange, ends[:-1], ends[1:])))


class Side(NamedTuple):
    """Unknowns that change the covariance on one axis of a grouping's ``(levels, d)`` effects."""

    grouping: int
    axis: int
    places: Integers
    entries: StepEntries
    #: The effects' posterior mean, with that axis first. It has no idle row.
    mean: Floats
    #: What the rows take from the prior's covariance along that axis, summed along the other.
    resolved: Floats


def _sides(layout: Layout, unknowns: Unknowns, solved: Solved) -> Iterator[Side]:
    for number, (grouping, posterior) in enumerate(
        zip(layout.groupings, solved.groupings, strict=True)
    ):
        of_matrix = unknowns.entries[number], grouping.entries
        q = len(grouping.places)
        of_scales = grouping.places, StepEntries.diagonal(q)
        of_effects = of_matrix if grouping.relates is Relates.EFFECTS else of_scales
        yield Side(number, 1, *of_effects, posterior.mean.T[:q], posterior.resolved_effects[:q, :q])
        if grouping.relates is Relates.LEVELS:
            yield Side(number, 0, *of_matrix, posterior.mean, posterior.resolved_levels)


class EvidenceScore:
    """``resolution`` is from 0 to 1: how well the rows determine the effects of each log size."""

    def __init__(self, layout: Layout, unknowns: Unknowns, solved: Solved) -> None:
        self.layout = layout
        self.solved = solved
        self.size = unknowns.size
        self._sides = list(_sides(layout, unknowns, solved))
        self.gradient, self.resolution = np.zeros((2, self.size))
        #: Whether an unknown is the logarithm of a standard deviation that the rows see.
        self.is_size = np.isin(np.arange(self.size), np.append(layout.of_slopes, layout.noise))
        scaled, places = layout.terms.scaled_inputs, layout.of_slopes
        explained = solved.explained[scaled]
        np.add.at(self.gradient, places, solved.standard[scaled] ** 2 - explained)
        np.add.at(self.resolution, places, explained / np.bincount(places)[places])
        for side in self._sides:
            self.gradient[side.places] = side.entries.gradient(
                side.mean @ side.mean.T - side.resolved
            )
            sizes = side.places[: side.entries.side]
            self.resolution[sizes] = side.resolved.diagonal() / side.mean.shape[1]
            self.is_size[sizes] = True
        self.curvature = np.zeros((self.size, self.size))
        seen = np.concatenate([np.unique(places), *(side.places for side in self._sides)])
        cells = len(solved.standard) + sum(posterior.mean.size for posterior in solved.groupings)
        for some in chunks(seen, max(1, _BLOCK_CELLS // cells)):
            vectors = self._vectors(np.eye(self.size)[:, some])
            left_open = self._products(*solved.covariance_times(*vectors))
            self.curvature[:, some] = 2 * (self._products(*vectors) - left_open)
        self.curvature = (self.curvature + self.curvature.T) / 2

    def effects_side(self, grouping: int) -> Side:
        """The unknowns that change the covariance of one level's effects."""
        return next(side for side in self._sides if side.grouping == grouping)

    def _vectors(self, weights: Floats) -> tuple[Floats, list[Floats]]:
        """Sums of the vectors ``c``, with these ``(unknowns, sums)`` weights."""
        solved, scaled, count = self.solved, self.layout.terms.scaled_inputs, weights.shape[1]
        shared = np.zeros((len(solved.standard), count))
        shared[scaled] = solved.standard[scaled, None] * weights[self.layout.of_slopes]
        groupings = [np.zeros((*posterior.mean.shape, count)) for posterior in solved.groupings]
        for side in self._sides:
            if weights[side.places].any():
                along_second = groupings[side.grouping].swapaxes(1, side.axis)
                along_second[:, : len(side.mean)] += side.entries.times(
                    side.mean, weights[side.places]
                )
        return shared, groupings

    def _products(self, shared: Floats, groupings: list[Floats]) -> Floats:
        """``(unknowns, vectors)``: of each ``c`` with each of these vectors."""
        solved, scaled = self.solved, self.layout.terms.scaled_inputs
        products = np.zeros((self.size, shared.shape[1]))
        np.add.at(products, self.layout.of_slopes, solved.standard[scaled, None] * shared[scaled])
        for side in self._sides:
            along_second = groupings[side.grouping].swapaxes(1, side.axis)[:, : len(side.mean)]
            products[side.places] = side.entries.transposed_times(side.mean, along_second)
        return products

    def variance_gradient(
        self, solved: Solved, contrasts: Floats, share: float
    ) -> tuple[Floats, Floats]:
        """That of the summed posterior variances of these rows times the population's effects.

        With ``w`` the covariance of all the standardised effects with a contrast, ``δ`` adds
        ``wᵀ δ w``. ``share`` is as in `add_noise`. The second result has a column of unknowns for
        the noise and for each grouping: that along which the evidence sees the mean square of the
        levels' own estimates of the contrasts. With the resolution ``R`` it is ``R⁻¹ w wᵀ R⁻¹``.
        """
        on_shared = solved.hierarchy.remainder.to_inputs.T @ contrasts.T
        blanks = [np.zeros((*x.shape, len(contrasts))) for x in solved.scales.groupings]
        shared, groupings = solved.covariance_times(on_shared, blanks)
        gradient = np.zeros(self.size)
        directions = np.zeros((self.size, len(groupings) + 1))
        for number, of_grouping in enumerate(groupings):
            side = self.effects_side(number)
            w = of_grouping[:, : len(side.mean)]
            squares = np.tensordot(w, w, ((0, 2), (0, 2)))
            gradient[side.places] = 2 * side.entries.gradient(squares)
            inverse = np.linalg.pinv(side.resolved, hermitian=True)
            directions[side.places, number] = side.entries.values(inverse @ squares @ inverse)
        of_priors = np.vdot(shared, shared) + sum(np.vdot(w, w) for w in groupings)
        gradient[self.layout.noise] = 2 * share * (np.vdot(on_shared, shared) - of_priors)
        directions[self.layout.noise, -1] = 1.0
        return gradient, directions / np.abs(directions).max(0).clip(1e-300)

    def add_noise(self, log_level: float, scores: VarianceScores, share: float) -> None:
        """``share`` is the part of the rows' variance that the learned noise makes up."""
        [at], solved = self.layout.noise, self.solved
        squares, freedom = scores.squares.sum(), scores.explained.sum()
        barrier = freedom * np.exp(2 * (_LOG_FLOOR - log_level))
        self.gradient[at] = squares - freedom + barrier
        if squares > freedom > 0:
            # Newton's step is then MacKay's, half of log(squares / freedom), and not under 1/2.
            self.gradient[at] = squares * np.log(squares / freedom) + barrier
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
