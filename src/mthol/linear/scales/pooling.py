"""The priors on the log variances, and the steps of each task's noise."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, exprel

from mthol.arrays import Floats
from mthol.linear.preset import NOISE_SPREAD

_LEAST_SPREAD = 0.05


def half_cauchy(log_variance: Floats | float, scale: Floats | float) -> tuple[Floats, Floats]:
    """The gradient and the curvature of a half-Cauchy prior on a standard deviation.

    The density is that of the log variance, whose mode cannot be at a variance of 0.
    """
    share = expit(log_variance - 2 * np.log(scale))
    return 0.5 - share, share * (1 - share)


def learned_spread(squares: float, freedom: float, scale: float) -> float:
    """The spread of normal offsets: MacKay's (1992) update, under a half-normal prior of ``scale``.

    The offsets' squares have this sum, and the data determine ``freedom`` of them. One less gives
    the mode of the spread's logarithm. With ``v = (spread / scale)²``, the update solves
    ``v² + freedom v = squares / scale²``.
    """
    v = (np.sqrt(freedom**2 + 4 * squares / scale**2) - freedom) / 2
    return max(_LEAST_SPREAD, scale * float(np.sqrt(v)))


class VarianceScores(NamedTuple):
    """What the evidence says of log variances. Half of ``squares - explained`` is its gradient."""

    #: The summed squares of the posterior means that each variance governs, in its units.
    squares: Floats
    #: Their degrees of freedom.
    explained: Floats
    #: Fisher's information.
    information: Floats


class NoiseOffsets(NamedTuple):
    """Each task's ``log σ_i²`` less their mean, with the prior ``Normal(0, spread²)``.

    The data choose the spread, so the tasks end up alike unless there is evidence that they differ.
    """

    values: Floats
    #: Their posterior standard deviations.
    errors: Floats
    spread: float

    @classmethod
    def start(cls, count: int) -> Self:
        return cls(np.zeros(count), np.zeros(count), 0.5 if count > 1 else 0.0)

    def equal(self) -> Self:
        """The same noise in every task, which no step changes."""
        return type(self)(0 * self.values, 0 * self.errors, 0.0)

    def at(self, z: float) -> Floats:
        """Each task's offset, and then a new task's, at ``z`` posterior standard deviations.

        The fitted ``values`` give the mean precision, which lies ``error² / 2`` from the median.
        """
        to_median = self.errors**2 / 2
        of_new_task = to_median.sum() / max(len(to_median), 1) + z * self.spread
        return np.append(self.values + to_median + z * self.errors, of_new_task)

    def step(self, scores: VarianceScores, shift: float) -> Self:
        """A damped Newton step, beside one that moves the mean by ``shift``."""
        if not self.spread:
            return self
        squares, explained = np.maximum(scores[:2], 1e-100)
        # With this curvature, a task on its own takes MacKay's step, log(squares / explained).
        curvature = explained * exprel(np.log(squares / explained)) / 2
        prior_precision = self.spread**-2
        gradient = (squares - explained) / 2 - prior_precision * self.values - curvature * shift
        variance = 1 / (curvature + prior_precision)
        # Lagrange's multiplier keeps the offsets' sum at 0.
        multiplier = variance @ gradient / variance.sum()
        values = self.values + np.clip(variance * (gradient - multiplier), -1, 1)
        values -= values.mean()

        precision = scores.information + prior_precision
        resolution = scores.information / precision
        freedom = resolution.sum() - resolution @ resolution / max(resolution.sum(), 1e-300)
        spread = learned_spread(values @ values, freedom, NOISE_SPREAD)
        return type(self)(values, precision**-0.5, spread)
