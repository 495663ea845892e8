"""Probabilities from a regression on class labels (Rasmussen and Williams, 2006, section 6.5)."""

from typing import NamedTuple

import numpy as np
import scipy.optimize

from mthol.inference.logistic import link_log_odds
from mthol.linear.two_level import Floats


class Squash(NamedTuple):
    """The latent value on the link's scale is ``slope * (f - 1/2) + shift``, for labels 0 and 1."""

    slope: float
    shift: float
    link: str

    @classmethod
    def learn(
        cls, mean: Floats, variance: Floats, y: Floats, weight: Floats, link: str
    ) -> "Squash":
        """Make the labels likeliest under their leave-one-out predictions, given a weak prior."""

        def squash(z: Floats) -> "Squash":
            return cls(float(4 * np.exp(z[0])), float(z[1]), link)

        def loss(z: Floats) -> float:
            means, variances = squash(z).moments(mean[None], variance[None])
            odds = link_log_odds(means, variances, link)
            return float(weight @ np.logaddexp(0, (1 - 2 * y) * odds) + z @ z / 2)

        return squash(scipy.optimize.minimize(loss, np.zeros(2), bounds=[(-5, 5)] * 2).x)

    def latent(self, f: Floats) -> Floats:
        return self.slope * (f - 0.5) + self.shift

    def moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return self.latent(mean), self.slope**2 * variance
