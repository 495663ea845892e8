"""Positive amounts, whose standard deviation is in proportion to their mean."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from scipy import special

from mthol.arrays import Floats
from mthol.likelihoods.amounts import Amounts


class Gamma(Amounts):
    """Amounts with the mean ``μ = exposure * exp(f)`` and the variance ``dispersion * μ²``.

    Parameters
    ----------
    dispersion : float or Distribution, optional
        The inverse of the shape. If it is left out, it is learned, and its square root, the
        coefficient of variation, has a standard half-normal prior.
    """

    dispersion: ArrayLike | None = None

    def priors(self) -> dict[str, dist.Distribution]:
        return {"dispersion": dist.Gamma(0.5, 0.5)}

    def require_valid(self) -> None:
        self.require_within("dispersion", 0, np.inf)

    @property
    def _concentration(self) -> Array:
        return 1 / self.dispersion  # type: ignore[operator,return-value]

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.Gamma(self._concentration, self._concentration * jnp.exp(-f) / size)

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        log_ratio = jnp.log(self._concentration * y / size) - f
        return (
            self._concentration * log_ratio
            - jnp.exp(log_ratio)
            - jnp.log(y)
            - gammaln(self._concentration)
        )

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return np.log(np.average(y / size, weights=weight))

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return size * np.exp(f) * rng.gamma(self._concentration, 1 / self._concentration, f.shape)

    def cdf_of_log(self, log_y: Floats, f: Floats, size: Floats) -> Floats:
        return special.gammainc(self._concentration, self._concentration * np.exp(log_y - f) / size)
