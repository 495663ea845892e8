"""Real targets with normal noise."""

import numpy as np
import numpyro.distributions as dist
from jax import Array

from mthol.arrays import Floats
from mthol.likelihoods.base import Likelihood
from mthol.likelihoods.mixtures import Latent


def normal_log_density(y: Floats, mean: Floats | float, variance: Floats) -> Floats:
    return -((y - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2


class Gaussian(Likelihood):
    """``y ~ Normal(f, noise)``, with a noise for each task."""

    size_is = "noise"
    is_log_concave = True
    is_conjugate = True
    latent_name = "target"

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.Normal(f, size)

    def invalid(self, y: Floats, size: Floats) -> np.ndarray:
        return np.zeros(len(y), bool)

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(f, size)

    def log_probs(self, y: Floats, f: Floats, size: Floats) -> Floats:
        return normal_log_density(y, f, size**2)

    def log_masses(self, y: Floats, latent: Latent) -> Floats:
        return normal_log_density(y, latent.mean, latent.variance + latent.size**2)

    def moments(self, latent: Latent) -> Floats:
        mean, variance, noise = latent.mean, latent.variance, latent.size
        return np.array([mean.mean(0), variance.mean(0) + mean.var(0), (noise**2).mean(0)])

    def quantiles(self, latent: Latent, tails: Floats) -> Floats:
        return latent._replace(variance=latent.variance + latent.size**2).quantiles(tails)

    def mean_quantiles(self, latent: Latent, tails: Floats) -> Floats:
        return latent.quantiles(tails)
