"""Counts that vary more than Poisson's."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from scipy import special

from mthol.arrays import Floats
from mthol.likelihoods.base import is_number
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.poisson import Counts, Poisson

# Below this, the log gamma functions of its inverse would cancel to rounding.
_LEAST_DISPERSION = 1e-8


class NegativeBinomial(Counts):
    """Counts with the mean ``μ = exposure * exp(f)`` and the variance ``μ + dispersion * μ²``.

    Parameters
    ----------
    dispersion : float or Distribution, optional
        The inverse of glmmTMB's and MASS's ``theta``. If it is left out, it is learned, and its
        square root has a standard half-normal prior: Poisson counts then give a small value.
    """

    dispersion: ArrayLike | None = None

    def priors(self) -> dict[str, dist.Distribution]:
        return {"dispersion": dist.Gamma(0.5, 0.5)}

    def require_valid(self) -> None:
        dispersion = self.dispersion
        is_valid = is_number(dispersion) and np.asarray(dispersion) >= 0
        if self.is_fixed("dispersion") and not is_valid:
            raise ValueError(
                f"NegativeBinomial's dispersion must be a finite number of 0 or more, not "
                f"{dispersion!r}. Correct it, or leave it out to learn it."
            )

    @property
    def _theta(self) -> Array:
        return 1 / (self.dispersion + _LEAST_DISPERSION)  # type: ignore[operator,return-value]

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.NegativeBinomialLogits(self._theta, f + jnp.log(size / self._theta))

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        """A Poisson count, whose rate has a gamma factor of mean 1."""
        factor = rng.gamma(self._theta, 1 / self._theta, f.shape)
        return Poisson().draw(f + np.log(factor + 1e-300), size, rng)

    def cdf(self, y: Floats, f: Floats, size: Floats) -> Floats:
        return special.betainc(self._theta, y + 1, special.expit(np.log(self._theta / size) - f))

    def misfit(self, y: Floats, weight: Floats, left_out: Callable[[], Latent]) -> str | None:
        if not (y == 0).any():
            return None
        finding = self.excess_zeros(y, weight, left_out(), "negative binomial")
        return finding.advice("zero_inflated_negative_binomial")
