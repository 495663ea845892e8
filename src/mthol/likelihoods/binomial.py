"""Successes among a known number of trials."""

import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln
from scipy import special

from mthol.arrays import Floats, Mask
from mthol.likelihoods.poisson import Counts


class Binomial(Counts):
    """``y ~ Binomial(trials, sigmoid(f))``."""

    size_is, latent_name = "trials", "log odds"
    rule = "a count of successes: a whole number from 0 to the row's trials_column, or else 1"

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.Binomial(size, logits=f)

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        # NumPyro's form has a kink at f = 0, where its second derivative comes out wrong.
        ways = gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1)
        return ways + y * log_sigmoid(f) + (size - y) * log_sigmoid(-f)

    def invalid(self, y: Floats, size: Floats) -> Mask:
        return super().invalid(y, size) | (y > size)

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return special.logit((weight @ y + 0.5) / (weight @ size + 1))

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.binomial(size.astype(int), special.expit(f)), float)

    def cdf(self, y: Floats, f: Floats, size: Floats) -> Floats:
        return np.where(y < size, special.betainc(size - y, y + 1, special.expit(-f)), 1.0)
