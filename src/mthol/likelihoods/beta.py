"""Proportions that are not counts of successes."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import sigmoid
from jax.scipy.special import gammaln, polygamma
from jax.typing import ArrayLike
from scipy import special

from mthol.arrays import Floats, Mask
from mthol.likelihoods.base import Likelihood
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.predictive import solved_quantiles

# Beyond these log odds a shape is so small that its log gamma function's derivatives overflow.
_MOST_LOG_ODDS = 100.0
# Below this, the log gamma functions of its inverse would cancel to rounding.
_LEAST_DISPERSION = 1e-8


def beta_shapes(f: Array, dispersion: ArrayLike | None) -> tuple[Array, Array]:
    """Those of the beta distribution with the mean ``sigmoid(f)``. They sum to 1 / dispersion."""
    f = jnp.clip(f, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    total = 1 / (jnp.asarray(dispersion) + _LEAST_DISPERSION)
    return total * sigmoid(f), total * sigmoid(-f)


def host_shapes(f: Floats, dispersion: ArrayLike | None) -> tuple[Floats, Floats]:
    """`beta_shapes` in NumPy, which compiles nothing."""
    f = np.clip(f, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    total = 1 / (np.asarray(dispersion) + _LEAST_DISPERSION)
    return total * special.expit(f), total * special.expit(-f)


def log_beta(a: Array, b: Array) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


class Beta(Likelihood):
    """Proportions with the mean ``μ = sigmoid(f)`` and the variance ``μ (1 - μ) d / (1 + d)``.

    Parameters
    ----------
    dispersion : float or Distribution, optional
        ``d``, the inverse of glmmTMB's and betareg's ``phi``. If it is left out, it is learned, and
        its square root has a standard half-normal prior.
    """

    dispersion: ArrayLike | None = None
    rule = "a proportion above 0 and below 1"
    latent_name = "log odds"
    has_odds = True

    def priors(self) -> dict[str, dist.Distribution]:
        return {"dispersion": dist.Gamma(0.5, 0.5)}

    def require_valid(self) -> None:
        self.require_within("dispersion", 0, np.inf)

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.Beta(*beta_shapes(f, self.dispersion))

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        a, b = beta_shapes(f, self.dispersion)
        return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) - log_beta(a, b)

    def curvature(self, y: Array, f: Array, size: Array) -> Array:
        """Fisher's information, since the true curvature is negative far from the target."""
        a, b = beta_shapes(f, self.dispersion)
        return (a * b / (a + b)) ** 2 * (polygamma(1, a) + polygamma(1, b))

    def invalid(self, y: Floats, size: Floats) -> Mask:
        return (y <= 0) | (y >= 1)

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return special.logit(np.average(y, weights=weight))

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return rng.beta(*host_shapes(f, self.dispersion))

    def quantiles(self, latent: Latent, tails: Floats) -> Floats:
        """They are found in log odds, so that they stay between 0 and 1."""

        def cdf(family: Beta, log_odds: Floats, f: Floats, size: Floats) -> Floats:
            return special.betainc(*host_shapes(f, family.dispersion), special.expit(log_odds))

        return special.expit(solved_quantiles(self, cdf, latent, tails, False, latent.mean.mean(0)))
