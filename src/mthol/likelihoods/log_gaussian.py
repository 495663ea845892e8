"""Positive targets whose logarithms are fitted as normal ones, with a noise for each task."""

import numpy as np
import numpyro.distributions as dist
from jax import Array

from mthol.arrays import Floats, Mask
from mthol.likelihoods.base import Likelihood
from mthol.likelihoods.gaussian import normal_log_density
from mthol.likelihoods.mixtures import Latent
from mthol.rows import Rows


class LogGaussian(Likelihood):
    """``log y ~ Normal(f, noise)``. A GP with a time takes it in place of `Gaussian`, if it suits.

    A known variance of ``y`` counts for ``log y`` by the delta method.
    """

    size_is = "noise"
    is_log_concave = True
    is_conjugate = True
    rule = "above 0, as all were in the fit. To allow others, fit with target_scaling='shared'"
    latent_name = "logarithm of the target"

    @property
    def has_log_link(self) -> bool:
        return True

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.LogNormal(f, size)

    def invalid(self, y: Floats, size: Floats) -> Mask:
        return y <= 0

    def as_latent(self, rows: Rows) -> Rows:
        known = None if rows.known_variance is None else rows.known_variance / rows.y**2
        return rows._replace(y=np.log(rows.y), known_variance=known)

    def sized(self, latent: Latent, rows: Rows) -> Latent:
        if rows.known_variance is not None:
            rows = rows._replace(known_variance=rows.known_variance / np.exp(2 * latent.mean))
        return super().sized(latent, rows)

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return rng.lognormal(f, size)

    def log_probs(self, y: Floats, f: Floats, size: Floats) -> Floats:
        return self.log_masses(y, Latent(f, np.zeros(()), size))

    def log_masses(self, y: Floats, latent: Latent) -> Floats:
        # A wide table's gaps come as 0.
        logs = np.log(np.where(y > 0, y, np.nan))
        return normal_log_density(logs, latent.mean, latent.variance + latent.size**2) - logs

    def quantiles(self, latent: Latent, tails: Floats) -> Floats:
        return np.exp(latent._replace(variance=latent.variance + latent.size**2).quantiles(tails))

    def mean_quantiles(self, latent: Latent, tails: Floats) -> Floats:
        return np.exp(latent._replace(mean=latent.mean + latent.size**2 / 2).quantiles(tails))
