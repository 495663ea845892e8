"""Newton steps in the scales of the Gaussian hierarchy, up their posterior.

The evidence's curvature is the average information (Gilmour, Thompson and Cullis, 1995). For a
scale that changes the rows' covariance ``V`` by ``dV``, it needs only the vector ``dV V⁻¹ y``, and
so takes solves but no traces.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats
from mthol.linear.gaussian.solve import Solved
from mthol.linear.gaussian.two_level import stacked
from mthol.linear.scales.layout import Layout, Point
from mthol.linear.scales.pooling import VarianceScores

_LONGEST_STEP = 1.5
# A standard deviation of 1e-7 on the standardised scale: where exactly linear data stop.
_LOG_FLOOR = -32.0


class Curvature(NamedTuple):
    """The vector's covariance; and for each log variance, its effects' resolution from 0 to 1."""

    covariance: Floats
    resolution: Floats


class EvidenceScore:
    """The log evidence's gradient, and the vectors ``dV V⁻¹ y``, each written as ``y + G c``.

    ``explained`` has the degrees of freedom of the effects that a log variance governs, and
    ``squared`` the sum of their resolutions' squares. ``information`` stands in for a vector.
    """

    def __init__(self, layout: Layout, theta: Floats, solved: Solved) -> None:
        self.layout, self.solved, self.width = layout, solved, solved.hierarchy.width
        self.gradient, self.explained, self.squared, self.information = np.zeros((4, layout.size))
        self.y = np.zeros((*solved.residual.shape, layout.size))
        self.c = np.zeros((len(solved.standard) - self.width, layout.size))
        self._of_shared()
        self.tasks = self._of_deviations(theta)

    def _of_shared(self) -> None:
        """Each shrunk slope of the population and each level is governed by one variance."""
        layout, solved, p = self.layout, self.solved, len(self.layout.shared)
        shrunk = layout.terms.shrunk.inputs
        governed = np.append(shrunk, np.arange(self.width, len(solved.standard)))
        owner = np.append(
            layout.shared, layout.groups.repeat(np.array(solved.squares.level_counts, int))
        )
        mean, known = solved.standard[governed], solved.explained[governed]
        np.add.at(self.gradient, owner, (mean**2 - known) / 2)
        np.add.at(self.explained, owner, known)
        np.add.at(self.squared, owner, known**2)
        self.y[..., layout.shared] = solved.two_level.design[..., shrunk] * mean[:p]
        self.c[np.arange(len(self.c)), owner[p:]] = mean[p:]

    def _of_deviations(self, theta: Floats) -> VarianceScores:
        """The deviations' variances and links. The result is for a factor on each task's."""
        layout, A, mean = self.layout, self.solved.local_design, self.solved.local_mean
        M, basis = self.solved.hierarchy.resolution(), self.solved.two_level.local.basis
        resolved, root = stacked(basis).T @ stacked(M @ basis), layout.correlation_root(theta)
        excess, inverse, at = (mean.T @ mean - resolved) / 2, np.linalg.inv(root), layout.deviations
        self.gradient[at] = (root @ excess * inverse.T).sum(1)
        self.explained[at] = np.maximum((root @ resolved * root).sum(1), 0)
        self.squared[at] = self.explained[at] ** 2 / len(mean)
        self.y[..., at] = A @ inverse * (mean @ root.T)[:, None] / 2
        self.y[..., at] += A @ root.T * (mean @ inverse)[:, None] / 2
        if count := len(layout.links):
            changes = layout.link_derivatives(theta, np.asarray(inverse, float))
            self.gradient[layout.links] = (changes * excess).sum((1, 2))
            self.y[..., layout.links] = (
                A @ (mean @ stacked(changes).T).reshape(len(A), count, -1).mT
            )
        return VarianceScores(
            (mean**2).sum(1), np.trace(M, axis1=1, axis2=2), (M**2).sum((1, 2)) / 2
        )

    def add_noise(self, scores: VarianceScores, share: float) -> None:
        """``share`` is the part of the rows' variance that the learned noise makes up."""
        at, solved, freedom = self.layout.noise, self.solved, scores.explained.sum()
        self.gradient[at] = (scores.squares.sum() - freedom) / 2
        self.explained[at], self.squared[at] = freedom, share * freedom
        if not self.layout.problem.likelihood.is_conjugate:
            # An outlier's site has a huge residual that says nothing of the noise's curvature.
            self.information[at] = max(scores.information.sum(), scores.squares.sum() / 2)
            return
        self.c[:, at] = -share * solved.standard[self.width :, None]
        self.y[..., at] = share * solved.residual[..., None]
        if solved.crossed is not None:
            self.y[..., at] -= solved.crossed.as_targets(self.c[:, at])


def step(
    layout: Layout, point: Point, solved: Solved, noise: VarianceScores | None, share: float
) -> tuple[Point, Curvature]:
    """The next point, and the curvature at this one. ``noise`` scores each task's noise."""
    score, (prior_gradient, prior_curvature) = (
        EvidenceScore(layout, point.theta, solved),
        layout.prior(point),
    )
    if noise is not None:
        score.add_noise(noise, share)
    floor = score.explained * np.exp(_LOG_FLOOR - point.theta) / 2
    # In a logarithm the curvature has minus the gradient too. It counts where it adds.
    falling = np.maximum(np.maximum(-score.gradient, floor), score.information)
    falling[layout.links] = 0
    covariance = np.linalg.inv(
        solved.products(score.y, score.c) / 2 + np.diag(falling) + prior_curvature
    )
    move = covariance @ (score.gradient + floor + prior_gradient)
    move /= max(1, np.abs(move).max() / _LONGEST_STEP)
    offsets, theta = point.noise, point.theta + move
    if noise is not None:
        power = layout.noise_power
        both = np.array(noise) + np.array([[power], [power], [power**2]]) * np.array(score.tasks)
        offsets = offsets.step(VarianceScores(*both), move[layout.noise].item())
    wanted = Point(theta, layout.learned_spreads(theta, point.spreads, covariance), offsets)
    resolution = score.squared / np.maximum(score.explained, 1e-300)
    return point.towards(wanted), Curvature(covariance, resolution)
