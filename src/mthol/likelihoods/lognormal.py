"""Positive amounts whose logarithms have normal noise."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from mthol.arrays import Floats
from mthol.likelihoods.amounts import Amounts


class LogNormal(Amounts):
    """``log y ~ Normal(log exposure + f, sigma)``. What is predicted is the mean of ``y``.

    Parameters
    ----------
    sigma : float or Distribution, optional
        If it is left out, it is learned, under a standard half-Cauchy prior.
    """

    sigma: ArrayLike | None = None

    def priors(self) -> dict[str, dist.Distribution]:
        return {"sigma": dist.HalfCauchy(1.0)}

    def require_valid(self) -> None:
        self.require_within("sigma", 0, np.inf)

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.LogNormal(f + jnp.log(size), self.sigma)

    def log_mass(self, y: Array, mean: Array, variance: Array, size: Array) -> Array:
        spread = jnp.sqrt(variance + jnp.square(jnp.asarray(self.sigma)))
        return dist.LogNormal(mean + jnp.log(size), spread).log_prob(y)

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return np.average(np.log(y / size), weights=weight)

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return size * rng.lognormal(f, np.asarray(self.sigma))

    def cdf_of_log(self, log_y: Floats, f: Floats, size: Floats) -> Floats:
        return special.ndtr((log_y - f - np.log(size)) / np.asarray(self.sigma))
