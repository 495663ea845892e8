"""The priors on the log variances, and the steps of each task's noise."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, exprel

from mthol.arrays import Floats

#: The scale of the half-normal prior on the spread of the tasks' log noise variances.
NOISE_SPREAD = 0.7


def half_cauchy(log_variance: Floats | float, scale: Floats | float) -> tuple[Floats, Floats]:
    """The slope and curvature of a half-Cauchy prior on a standard deviation.

    The density is that of the log variance, whose mode cannot be at a variance of 0.
    """
    share = expit(log_variance - 2 * np.log(scale))
    return 0.5 - share, share * (1 - share)


def learned_spread(squares: float, freedom: float, scale: float) -> float:
    """The spread of normal offsets: MacKay's update, under a half-normal prior of this scale.

    The offsets' squares have this sum, and the data determine ``freedom`` of them. One less gives
    the mode of the spread's logarithm.
    """
    return max(
        0.05, scale * float(np.sqrt((np.sqrt(freedom**2 + 4 * squares / scale**2) - freedom) / 2))
    )


class Scores(NamedTuple):
    """What the evidence says of log variances. Half of ``squares - explained`` is its gradient.

    Over the effects that each governs, they sum the squared posterior means in units of the
    variance, and the degrees of freedom. ``information`` is Fisher's.
    """

    squares: Floats
    explained: Floats
    information: Floats


class Offsets(NamedTuple):
    """Each task's log variance less their mean, with the prior ``Normal(0, spread²)``.

    The data choose the spread, so the tasks end up alike unless there is evidence that they
    differ. ``doubt`` is each one's posterior standard deviation.
    """

    values: Floats
    doubt: Floats
    spread: float

    @classmethod
    def start(cls, count: int) -> Self:
        return cls(np.zeros(count), np.zeros(count), 0.5 * (count > 1))

    def equal(self) -> Self:
        """The same noise in every task, which no step changes."""
        return type(self)(0 * self.values, 0 * self.doubt, 0.0)

    def at(self, z: float) -> Floats:
        """Each task's offset, and then a new task's, at ``z`` posterior standard deviations.

        The fitted ``values`` give the mean precision, which lies ``doubt² / 2`` from the median.
        """
        lift = self.doubt**2 / 2
        return np.append(
            self.values + lift + z * self.doubt, lift.sum() / max(len(lift), 1) + z * self.spread
        )

    def step(self, scores: Scores, shift: float) -> Self:
        """A damped Newton step, beside one that moves the mean by ``shift``."""
        if not self.spread:
            return self
        # With this curvature, a task on its own takes MacKay's step, log(squares / explained).
        a, b = np.maximum(scores[:2], 1e-100)
        curvature, tie = b * exprel(np.log(a / b)) / 2, self.spread**-2
        pull, give = (a - b) / 2 - tie * self.values - curvature * shift, 1 / (curvature + tie)
        values = self.values + np.clip(give * (pull - give @ pull / give.sum()), -1, 1)
        values -= values.mean()
        known = scores.information / (scores.information + tie)
        freedom = known.sum() - known @ known / max(known.sum(), 1e-300)
        spread = learned_spread(values @ values, freedom, NOISE_SPREAD)
        return type(self)(values, (scores.information + tie) ** -0.5, spread)
