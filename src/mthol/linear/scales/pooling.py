"""The steps of a pooling prior's spread, and of each task's noise."""

from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist
from scipy.special import exprel

from mthol.arrays import Floats
from mthol.linear.scales.derivatives import LOG_GRID, table_mode, tabulated


def learned_spread(squares: float, freedom: float, prior: dist.Distribution) -> float:
    """The spread of normal offsets, by MacKay's (1992) update: the mode of its logarithm.

    The offsets' squares have this sum, and the data determine ``freedom`` of them.
    """
    log_density = tabulated(prior) - freedom * LOG_GRID - squares / 2 * np.exp(-2 * LOG_GRID)
    return table_mode(log_density)[0]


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

    def step(self, scores: VarianceScores, shift: float, prior: dist.Distribution) -> Self:
        """A damped Newton step, beside one that moves the mean by ``shift``.

        The ``prior`` is of the spread of the log standard deviations, which is half of this one.
        """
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
        spread = 2 * learned_spread(values @ values / 4, freedom, prior)
        return type(self)(values, precision**-0.5, spread)
