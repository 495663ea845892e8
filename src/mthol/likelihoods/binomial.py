"""Successes among a known number of trials."""

from collections.abc import Callable

import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln
from scipy import special

from mthol.arrays import Floats, Mask
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.poisson import Counts

# sigmoid(f) is near Φ(f / s) for this s², so its mean under Normal(m, v) is set by m / √(s² + v).
_LOGISTIC_VARIANCE = 1.7**2


class Binomial(Counts):
    """``y ~ Binomial(trials, sigmoid(f))``. A fit warns if the counts vary more than that."""

    size_is = "trials"
    latent_name = "log odds"
    has_odds = True
    rule = "a count of successes: a whole number from 0 to the row's trials_column, or else 1"

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.Binomial(size, logits=f)

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        # NumPyro's form has a kink at f = 0, where its second derivative comes out wrong.
        log_choose = gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1)
        return log_choose + y * log_sigmoid(f) + (size - y) * log_sigmoid(-f)

    def invalid(self, y: Floats, size: Floats) -> Mask:
        return super().invalid(y, size) | (y > size)

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return special.logit((weight @ y + 0.5) / (weight @ size + 1))

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(rng.binomial(size.astype(int), special.expit(f)), float)

    def cdf(self, y: Floats, f: Floats, size: Floats) -> Floats:
        return np.where(y < size, special.betainc(size - y, y + 1, special.expit(-f)), 1.0)

    def noisier(self, latent: Latent, variance: float) -> Latent:
        stretch = np.sqrt(1 + variance / (_LOGISTIC_VARIANCE + latent.variance))
        return Latent(stretch * latent.mean, latent.variance + variance, latent.size)

    def misfit(self, y: Floats, weight: Floats, left_out: Callable[[], Latent]) -> str | None:
        latent = left_out()
        # The variance of a single trial follows from its mean.
        several = latent.size[0] > 1
        finding = self.overdispersion(y, weight * several, latent, "binomial")
        return finding.advice("beta_binomial")
