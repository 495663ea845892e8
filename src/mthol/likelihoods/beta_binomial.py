"""Successes that vary more than binomial ones."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from mthol.arrays import Floats
from mthol.likelihoods.base import Likelihood
from mthol.likelihoods.beta import beta_shapes, host_shapes, log_beta
from mthol.likelihoods.binomial import Binomial


class BetaBinomial(Likelihood):
    """``y ~ Binomial(trials, p)``, where each row's ``p`` is `Beta` about ``sigmoid(f)``.

    Parameters
    ----------
    dispersion : float or Distribution, optional
        As in `Beta`. Two trials of one row have the correlation ``dispersion / (1 + dispersion)``.
    """

    dispersion: ArrayLike | None = None
    size_is = "trials"
    latent_name = "log odds"
    has_odds = True
    rule = Binomial.rule

    def priors(self) -> dict[str, dist.Distribution]:
        return {"dispersion": dist.Gamma(0.5, 0.5)}

    def require_valid(self) -> None:
        self.require_within("dispersion", 0, np.inf)

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.BetaBinomial(*beta_shapes(f, self.dispersion), jnp.asarray(size).astype(int))

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        a, b = beta_shapes(f, self.dispersion)
        log_choose = gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1)
        return log_choose + log_beta(a + y, b + (size - y)) - log_beta(a, b)

    def invalid(self, y: Floats, size: Floats) -> np.ndarray:
        return Binomial().invalid(y, size)

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return Binomial().level(y, weight, size)

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        chance = rng.beta(*host_shapes(f, self.dispersion))
        return np.asarray(rng.binomial(size.astype(int), chance), float)
