"""Counts whose variance is their mean."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from scipy import special

from mthol.arrays import Floats, Mask
from mthol.likelihoods.base import Likelihood, Size
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.predictive import solved_quantiles

# Half of chi-squared's 0.1% point, for a variance that is tested at the edge of its range.
_BEYOND_CHANCE = 4.8
_GATES = np.array([0.0, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7])
# NumPy refuses a rate near the largest integer. A count is then its rate, to eight digits.
_HUGE_RATE = np.exp(40)
# The exponential of much more overflows.
_LARGEST_LOG = 709.0


class Finding(NamedTuple):
    """A flaw that a family may have, and the nats that allowing for it gains on left-out rows."""

    gain: float
    what: str

    def advice(self, likelihood: str) -> str | None:
        """None, unless the gain is beyond chance."""
        if self.gain < _BEYOND_CHANCE:
            return None
        return (
            f"{self.what}, so the intervals are too narrow (allowing for it raises the log "
            f"likelihood of left-out rows by {self.gain:,.0f}). Use likelihood={likelihood!r}."
        )


class Counts(Likelihood):
    """Counts with the mean ``exposure * exp(f)``."""

    size_is: ClassVar[Size] = "exposure"
    is_log_concave = True
    rule = "a count: a whole number of 0 or more"
    latent_name = "log rate"

    def invalid(self, y: Floats, size: Floats) -> Mask:
        return (y < 0) | (y % 1 != 0)

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return np.log((weight @ y + 0.5) / (weight @ size))

    def cdf(self, y: Floats, f: Floats, size: Floats) -> Floats:
        """The distribution function, at counts of 0 or more."""
        raise NotImplementedError

    def quantiles(self, latent: Latent, tails: Floats) -> Floats:
        def cdf(family: Counts, y: Floats, f: Floats, size: Floats) -> Floats:
            return (y >= 0) * family.cdf(np.maximum(y, 0), f, size)

        return solved_quantiles(self, cdf, latent, tails, whole=True)

    def noisier(self, latent: Latent, variance: float) -> Latent:
        """With noise of this variance in each row's latent value, and the same mean count."""
        return Latent(latent.mean - variance / 2, latent.variance + variance, latent.size)

    def _gain_from_noise(self, y: Floats, weight: Floats, left_out: Latent) -> float:
        """In the log likelihood of left-out rows, from the best variance of such noise."""
        variances = np.append(0, 0.5 ** np.arange(-3, 12))
        totals = [weight @ self.log_density(y, self.noisier(left_out, v)) for v in variances]
        return float(np.max(totals) - totals[0])

    def _gain_from_zeros(self, y: Floats, weight: Floats, left_out: Latent) -> float:
        """The same from the best share of further zeros, at the same mean count."""
        if not (y == 0).any():
            return 0.0
        totals = []
        for gate in _GATES:
            raised = left_out._replace(mean=left_out.mean - np.log1p(-gate))
            of_counts = np.log1p(-gate) + self.log_density(y, raised)
            totals.append(
                weight @ np.where(y == 0, np.log(gate + np.exp(of_counts) + 1e-300), of_counts)
            )
        return float(np.max(totals) - totals[0])

    def overdispersion(self, y: Floats, weight: Floats, left_out: Latent, name: str) -> Finding:
        """A likelihood ratio test for noise in the latent values."""
        what = f"The counts are overdispersed: they vary more than a {name} allows"
        return Finding(self._gain_from_noise(y, weight, left_out), what)

    def excess_zeros(self, y: Floats, weight: Floats, left_out: Latent, name: str) -> Finding:
        what = f"The counts have more zeros than a {name} allows"
        return Finding(self._gain_from_zeros(y, weight, left_out), what)


class Poisson(Counts):
    """``y ~ Poisson(exposure * exp(f))``. A fit warns if the counts vary more than that."""

    wider = "negative_binomial"

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.Poisson(size * jnp.exp(f))

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        # In the log rate, so that the derivatives stay finite where the rate underflows.
        return y * (f + jnp.log(size)) - size * jnp.exp(f) - gammaln(y + 1)

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        # A draw from the prior can reach any rate, and must stay finite.
        rate = np.exp(np.minimum(f + np.log(size), _LARGEST_LOG))
        return np.where(rate < _HUGE_RATE, rng.poisson(np.minimum(rate, _HUGE_RATE)), rate)

    def cdf(self, y: Floats, f: Floats, size: Floats) -> Floats:
        return special.pdtr(y, size * np.exp(f))

    def misfit(self, y: Floats, weight: Floats, left_out: Callable[[], Latent]) -> str | None:
        latent = left_out()
        noise = self.overdispersion(y, weight, latent, "Poisson")
        zeros = self.excess_zeros(y, weight, latent, "Poisson")
        if zeros.gain > noise.gain:
            return zeros.advice("zero_inflated_poisson")
        return noise.advice("negative_binomial")
