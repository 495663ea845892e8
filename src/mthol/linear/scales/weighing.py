"""Whether each task's own noise may set its weight.

Where the targets are skewed, the quiet tasks are the low ones, and weighing them more drags every
mean down. Equal weights are unbiased whatever the noise, so they are the standard to meet.
"""

from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats
from mthol.linear.gaussian.hierarchy import Hierarchy
from mthol.linear.gaussian.least_squares import LeastSquares
from mthol.linear.gaussian.solve import Solved
from mthol.linear.problem import Problem
from mthol.linear.scales.pooling import NoiseOffsets, VarianceScores
from mthol.linear.terms import TaskNoise

# In standard errors. An estimate that is off by so much still has a 90% interval that covers 89%.
_HARMLESS_MOVE = 0.25
_NOISE_STEPS = 50


def _moves_a_mean(problem: Problem, weighted: Hierarchy, equal: Hierarchy) -> bool:
    """Whether the population's mean, or the size of its slopes, is off that of equal weights.

    Noise that grows with the level lowers the first, and scales down the second.
    """
    rows = problem.rows
    effects = weighted.population
    contrasts = np.zeros((2, equal.width))
    contrasts[0, -1] = 1.0
    contrasts[1, :-1] = (rows.weight * (rows.X @ effects[:-1])) @ rows.X
    moves = contrasts @ (effects - equal.population)
    errors = np.linalg.norm(contrasts @ equal.population_root, axis=1)
    return bool((np.abs(moves) > _HARMLESS_MOVE * errors).any())


def noise_sets_weights(problem: Problem, term: TaskNoise | None, weighted: Solved) -> bool:
    """Whether it may, given the fit in which it does."""
    if term is None or problem.num_tasks == 1:
        return True
    if term.sets_weights is not None:
        return term.sets_weights
    noise = weighted.scales.noise
    # A robust family's centre is no mean, and it weighs each row by its residual.
    if problem.has_unlike_outputs(noise) or not problem.likelihood.is_conjugate:
        return True
    pooled = np.sqrt(np.average(noise**2, weights=problem.per_task(1.0)))
    precision = problem.rows.weight / problem.sizes(np.full_like(noise, pooled)) ** 2
    equal_squares = LeastSquares.of(
        problem, weighted.squares.basis, problem.rows.y, precision, weighted.scales
    )
    equal = Solved(equal_squares, weighted.scales).hierarchy
    return not _moves_a_mean(problem, weighted.hierarchy, equal)


class NoiseRatios(NamedTuple):
    """Each task's noise over the common one of a fit with equal weights."""

    #: The posterior of each task's log noise variance less their mean, under a learned prior.
    offsets: NoiseOffsets
    task_weights: Floats

    @classmethod
    def learn(cls, scores: VarianceScores, task_weights: Floats, prior: dist.Distribution) -> Self:
        """The offsets' posterior mode, by Newton steps in which that fit's residuals are fixed.

        ``scores.squares`` is each task's sum of squared residuals over the common variance, and
        ``scores.explained`` its degrees of freedom.
        """
        offsets = NoiseOffsets.start(len(task_weights))
        for _ in range(_NOISE_STEPS):
            squares = scores.squares * np.exp(-offsets.values)
            # This puts the common variance at its own optimum, so the offsets' mean need not move.
            squares *= scores.explained.sum() / max(squares.sum(), 1e-300)
            offsets = offsets.step(scores._replace(squares=squares), 0.0, prior)
        return cls(offsets, task_weights)

    def at(self, z: Floats) -> Floats:
        """``(len(z), m + 1)`` ratios of standard deviations: each task's, and a new task's.

        In row ``k``, every offset is ``z[k]`` posterior standard deviations from its median.
        The mean square is 1 over the training rows, and for the new task.
        """
        squares = np.exp([self.offsets.at(point) for point in z])
        squares[:, :-1] /= np.average(squares[:, :-1].mean(0), weights=self.task_weights)
        squares[:, -1] /= squares[:, -1].mean()
        return np.sqrt(squares)
