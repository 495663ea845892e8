"""A family of variances, partly pooled, fitted by the evidence."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import exprel

from mthol.arrays import Floats

# A standard deviation of 1e-7 on the standardised scale: where exactly linear data stop.
_LOG_FLOOR = -32.0
# The scale of the spread's half-normal prior. A wider one lets chance tell members apart.
_SPREAD = 0.35


@dataclass(frozen=True)
class PooledVariances:
    """Variances with ``log v_j = level + offsets[j]`` and ``offsets ~ Normal(0, spread²)``.

    The data choose the spread, so the members end up equal unless there is evidence that they
    differ. The standard deviation ``exp(level / 2)`` has a half-normal prior of scale ``bound``;
    its mode is taken in the logarithm, so that it cannot be 0.
    """

    level: float
    offsets: Floats
    bound: float
    spread: float = 0.5

    @property
    def log(self) -> Floats:
        return self.level + self.offsets

    @property
    def scales(self) -> Floats:
        """The standard deviations."""
        return np.exp(self.log / 2)

    def step(self, squares: Floats, explained: Floats, information: Floats) -> Self:
        """Take a damped Newton step up the evidence.

        Over the effects that member ``j`` governs, ``squares[j]`` sums their squared posterior
        means in units of its variance, and ``explained[j]`` their degrees of freedom; half the
        difference is the gradient in ``log v_j``. ``information[j]`` is its Fisher information.
        """
        if not len(self.offsets):
            return self
        squares = squares + explained * np.exp(_LOG_FLOOR - self.log)
        score = (squares - explained) / 2
        # With this curvature, a member on its own takes MacKay's step, log(squares / explained).
        a, b = np.maximum([squares, explained], 1e-100)
        curvature = b * exprel(np.log(a / b)) / 2
        tie = self.spread**-2
        pull = score - tie * self.offsets
        share = curvature / (curvature + tie)
        excess = np.exp(self.level) / self.bound**2
        gradient = (score - share * pull).sum() + (1 - excess) / 2
        shift = np.clip(gradient / ((tie * share).sum() + max(1, excess) / 2), -1, 1)
        offsets = self.offsets + np.clip((pull - curvature * shift) / (curvature + tie), -1, 1)

        known = information / (information + tie)
        freedom = known.sum() - (known**2).sum() / max(known.sum(), 1e-300)
        ratio = (np.sqrt(freedom**2 + 4 * (offsets**2).sum() / _SPREAD**2) - freedom) / 2
        spread = max(_SPREAD * float(np.sqrt(ratio)), 0.05)
        return replace(self, level=self.level + shift, offsets=offsets, spread=spread)
