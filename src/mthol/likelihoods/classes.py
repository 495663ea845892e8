"""What the families of classes share. A target is its class's position, from 0."""

from typing import ClassVar

import numpy as np
from jax import Array
from scipy.special import log_softmax

from mthol.arrays import Floats, Mask
from mthol.likelihoods import predictive
from mthol.likelihoods.base import Likelihood
from mthol.likelihoods.mixtures import Latent


class Classes(Likelihood):
    """The methods that give a classifier's results, each with a last axis of classes."""

    is_log_concave = True
    latent_name = "log odds"
    has_odds = True
    #: Whether the likeliest class under one normal follows from its mean, without its variance.
    mean_decides: ClassVar[bool] = False

    @property
    def count(self) -> int:
        """The number of classes."""
        raise NotImplementedError

    def invalid(self, y: Floats, size: Floats) -> Mask:
        return np.zeros(len(y), bool)

    def mean(self, f: Array, size: Array) -> Array:
        return self.distribution(f, size).probs

    def mean_quantiles(self, latent: Latent, tails: Floats) -> Floats:
        return predictive.sampled_quantiles(self, latent, tails, of_targets=False)

    def scores(self, latent: Latent) -> Floats:
        """scikit-learn's decision function: each class's log probability."""
        by_class = [self.log_density(np.full(1, float(k)), latent) for k in range(self.count)]
        return log_softmax(np.stack(by_class, -1), -1)

    def chances(self, scores: Floats) -> Floats:
        """The probabilities that the scores are of."""
        return np.exp(scores)

    def probabilities(self, scores: Floats) -> Floats:
        """The same as ``predict_proba`` arranges them."""
        return self.chances(scores)

    def likeliest(self, scores: Floats) -> np.ndarray:
        return scores.argmax(-1)
