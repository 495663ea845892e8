"""Probabilities from a regression on class labels (Rasmussen and Williams, 2006, section 6.5)."""

from typing import NamedTuple

import numpy as np
import scipy.optimize

from mthol.arrays import Floats
from mthol.likelihoods.classes import Classes
from mthol.likelihoods.mixtures import Latent


class Squash(NamedTuple):
    """The latent value on the link's scale is ``slope * (f - 1/2) + shift``, for labels 0 and 1."""

    slope: float
    shift: float

    @staticmethod
    def require(family: Classes) -> None:
        if family.count > 2:
            raise ValueError(
                f"approximation='least_squares' takes two classes, but y has {family.count}. "
                "Leave it out."
            )

    @classmethod
    def learn(cls, family: Classes, y: Floats, weight: Floats, left_out: Latent) -> "Squash":
        """Make the labels likeliest under their leave-one-out predictions, given a weak prior."""

        def at(z: Floats) -> Squash:
            """``z`` is standard normal beforehand. 4 is the logit's derivative at 1/2."""
            return cls(slope=float(4 * np.exp(z[0])), shift=float(z[1]))

        def loss(z: Floats) -> float:
            return float(z @ z / 2 - weight @ family.log_density(y, at(z).apply(left_out)))

        return at(scipy.optimize.minimize(loss, np.zeros(2), bounds=[(-5, 5)] * 2).x)

    def apply(self, latent: Latent) -> Latent:
        mean = self.slope * (latent.mean - 0.5) + self.shift
        return Latent(mean, self.slope**2 * latent.variance, np.ones_like(mean))
