"""One Newton step in the scales and the covariances, and what it shows of the degree."""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.solve import Solved
from mthol.linear.scales.covariance import CovarianceStep, Gram, moved
from mthol.linear.scales.groupings import Relates
from mthol.linear.scales.information import EvidenceScore, Unknowns
from mthol.linear.scales.layout import Layout, Point
from mthol.linear.scales.observed_information import observed
from mthol.linear.scales.pooling import VarianceScores
from mthol.linear.scales.small_levels import SmallLevels

# In the logarithm of a standard deviation.
_LONGEST_STEP = 0.75
# A move of the log noise variance that counts as small.
_NEAR = 0.4
# Of the posterior, in any direction.
_LEAST_PRECISION = 1e-3
# For a derivative in the logarithm of the degree.
_DIFFERENCE = 0.01


class Curvature(NamedTuple):
    """A Laplace approximation to the posterior of the scales."""

    #: Of the `Unknowns`.
    covariance: Floats
    #: As in `EvidenceScore`.
    resolution: Floats
    #: For each grouping, the standard deviation of each turn that is no unknown, and else 0.
    turn_errors: list[Floats]
    #: ``(p + 1, unknowns)``: how the population's mean follows them because the sites do.
    population_response: Floats


def _bounded_move(response: Floats, gradient: Floats) -> Floats:
    """Newton's step. Unknowns that would go too far are held at the bound, and the others follow.

    To shorten all of it instead would let one that is hardly known stall those that are.
    """
    move = np.linalg.solve(response, gradient)
    is_held = np.zeros(len(move), bool)
    while (size := np.abs(move)).max() > _LONGEST_STEP:
        is_held |= size > max(_LONGEST_STEP, size.max() / 2)
        move = np.clip(move, -_LONGEST_STEP, _LONGEST_STEP) * is_held
        remaining = (gradient - response @ move)[~is_held]
        move[~is_held] = np.linalg.solve(response[np.ix_(~is_held, ~is_held)], remaining)
    return np.asarray(move, float)


class NewtonStep:
    """From a ``point``, at which the hierarchy is ``solved``. ``noise`` scores each task's."""

    def __init__(
        self,
        layout: Layout,
        point: Point,
        degree: float,
        solved: Solved,
        noise: VarianceScores | None,
        learned_share: float,
    ) -> None:
        self.layout = layout
        self.point = point
        self.degree = degree
        self.noise = noise
        self.unknowns = Unknowns.of(layout)
        self.evidence = evidence = EvidenceScore(layout, self.unknowns, solved)
        if noise is not None:
            evidence.add_noise(point.theta[layout.noise].item(), noise, learned_share)
        # In a logarithm the curvature has minus twice the gradient too. It counts where it adds.
        falling = 2 * np.maximum(-evidence.gradient, 0) * evidence.is_size
        centring = layout.centring(self.unknowns.size)
        self._curvature = centring @ (evidence.curvature + np.diag(falling)) @ centring
        gradient = centring @ evidence.gradient
        prior = layout.prior(point)
        self._curvature[: layout.size, : layout.size] += prior.curvature
        gradient[: layout.size] += prior.gradient

        self.grams = {
            number: Gram.of(grouping, axes, solved, number)
            for number, (grouping, axes) in enumerate(
                zip(layout.groupings, layout.axes(point), strict=True)
            )
            if grouping.relates is not Relates.NOTHING
        }
        self._matrices = self._matrices_at(degree)
        response = self._curvature.copy()
        for number, matrix in self._matrices.items():
            places = self._places(number)
            gradient[places] += matrix.gradient
            # Far from its mode the prior is nearly linear, and Newton's own step would overshoot.
            response[np.ix_(places, places)] += matrix.response + np.diag(np.abs(gradient[places]))
        values, vectors = np.linalg.eigh(self._precision(self._matrices))
        # Far from the mode, or at a very high degree, rounding can leave a direction unbounded.
        self.covariance = vectors / np.maximum(np.abs(values), _LEAST_PRECISION) @ vectors.T
        self.move = _bounded_move(response, gradient)

    def _places(self, number: int) -> Integers:
        return np.append(self.layout.groupings[number].places, self.unknowns.entries[number])

    def _matrices_at(self, degree: float) -> dict[int, CovarianceStep]:
        return {number: CovarianceStep(gram, degree) for number, gram in self.grams.items()}

    def _precision(self, matrices: dict[int, CovarianceStep]) -> Floats:
        precision = self._curvature.copy()
        for number, matrix in matrices.items():
            precision[np.ix_(self._places(number), self._places(number))] += matrix.curvature
        return precision

    def curvature(self, small_levels: list[SmallLevels]) -> Curvature:
        turn_errors = [np.zeros((0, 0))] * len(self.layout.groupings)
        for number, matrix in self._matrices.items():
            turn_errors[number] = (
                matrix.turn_precision**-0.5 * matrix.gram.grouping.entries.left_out
            )
        covariance, response = observed(self.covariance, self.evidence, small_levels)
        return Curvature(covariance, self.evidence.resolution, turn_errors, response)

    def next_point(self) -> Point:
        layout, point, move = self.layout, self.point, self.move
        theta = point.theta + move[: layout.size]
        log_covariances = list(point.log_covariances)
        frames = list(point.frames)
        for number, matrix in self._matrices.items():
            grouping = layout.groupings[number]
            turns = matrix.eliminated_turns(move[grouping.places])
            turns /= max(1, np.linalg.norm(turns, 2) / (2 * _LONGEST_STEP))
            delta = turns + grouping.entries.matrix(move[self.unknowns.entries[number]])
            log_covariances[number] = moved(matrix.gram, point.theta, delta)
            frames[number] = matrix.gram.vectors
        pools = zip(layout.pools, point.spreads, strict=True)
        spreads = [pool.next_spread(spread, theta, self.covariance) for pool, spread in pools]
        offsets = point.noise
        shift = 2 * move[layout.noise].sum()
        # Until the level is about right, the tasks' residuals say little of their own noise.
        if self.noise is not None and layout.terms.noise is not None and abs(shift) < _NEAR:
            offsets = offsets.step(self.noise, shift, layout.terms.noise.priors["spread"])
        return Point(theta, log_covariances, frames, np.array(spreads), offsets)

    def _log_determinant(self, matrices: dict[int, CovarianceStep]) -> float:
        """Of the posterior's precision, in the unknowns and in the turns."""
        of_turns = sum(matrix.log_turn_precision() for matrix in matrices.values())
        return float(of_turns + np.linalg.slogdet(self._precision(matrices))[1])

    @property
    def turn_resolutions(self) -> Floats:
        """For each turn, the share of its posterior precision that is due to the rows."""
        shares = [
            (x.gram.information / x.turn_precision)[np.triu_indices_from(x.turn_precision, 1)]
            for x in self._matrices.values()
        ]
        return np.concatenate(shares)

    def degree_gradient(self) -> float:
        """That of the log evidence in the log degree, with the scales integrated out by Laplace.

        Where the rows say nothing, the mean Gram matrix has equal eigenvalues, and the density
        there favours a high degree. The posterior's volume, which a high degree shrinks, undoes it.
        """
        gradient = 0.0
        with_unknowns = np.zeros(self.unknowns.size)
        for number, matrix in self._matrices.items():
            gradient += matrix.prior.gradient[-1]
            with_unknowns[self._places(number)] += matrix.prior.curvature[-1, :-1] @ matrix.jacobian
        # How the mode of the unknowns follows the log degree.
        response = -self.covariance @ with_unknowns
        higher = {}
        for number, matrix in self._matrices.items():
            moves = _DIFFERENCE * matrix.jacobian @ response[self._places(number)]
            gram = matrix.gram._replace(log_singular_values=matrix.gram.log_singular_values + moves)
            higher[number] = CovarianceStep(gram, self.degree * np.exp(_DIFFERENCE))
        shrinkage = self._log_determinant(higher) - self._log_determinant(self._matrices)
        # The unknowns are about to move, and the gradient with them.
        return float(gradient - shrinkage / (2 * _DIFFERENCE) - with_unknowns @ self.move)
