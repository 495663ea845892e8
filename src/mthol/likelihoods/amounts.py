"""What the families of positive amounts share."""

from typing import ClassVar

import numpy as np

from mthol.arrays import Floats, Mask
from mthol.likelihoods.base import Likelihood, Size
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.predictive import solved_quantiles


class Amounts(Likelihood):
    """Positive targets that are in proportion to ``exposure * exp(f)``."""

    size_is: ClassVar[Size] = "exposure"
    is_log_concave = True
    rule = "above 0"
    latent_name = "log amount"

    def invalid(self, y: Floats, size: Floats) -> Mask:
        return y <= 0

    def cdf_of_log(self, log_y: Floats, f: Floats, size: Floats) -> Floats:
        """The distribution function of the target's logarithm."""
        raise NotImplementedError

    def quantiles(self, latent: Latent, tails: Floats) -> Floats:
        """They are found in logarithms, so that a tiny one is as exact as a large one."""
        start = (latent.mean + np.log(latent.size)).mean(0)
        return np.exp(solved_quantiles(self, type(self).cdf_of_log, latent, tails, False, start))
