"""Counts with more zeros than their family allows."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from mthol.arrays import Floats
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.negative_binomial import NegativeBinomial
from mthol.likelihoods.poisson import Counts, Poisson


class ZeroInflated(Counts):
    """A row is 0 with the chance ``gate``, and otherwise one of the `counts`."""

    gate: ArrayLike | None = None
    is_log_concave = False

    @property
    def counts(self) -> Counts:
        raise NotImplementedError

    def priors(self) -> dict[str, dist.Distribution]:
        return {"gate": dist.Beta(1.0, 2.0)}

    def require_valid(self) -> None:
        self.require_within("gate", 0, 1)

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.ZeroInflatedDistribution(self.counts.distribution(f, size), gate=self.gate)

    def _mixed(self, y: Array, of_counts: Array) -> Array:
        gate = jnp.asarray(self.gate)
        of_counts = of_counts + jnp.log1p(-gate)
        return jnp.where(y == 0, jnp.logaddexp(jnp.log(gate), of_counts), of_counts)

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        return self._mixed(y, self.counts.log_prob(y, f, size))

    def log_mass(self, y: Array, mean: Array, variance: Array, size: Array) -> Array:
        """The integral is linear in the two parts, and that of the counts has one peak."""
        return self._mixed(y, self.counts.log_mass(y, mean, variance, size))

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return self.counts.draw(f, size, rng) * (rng.random(f.shape) >= np.asarray(self.gate))

    def cdf(self, y: Floats, f: Floats, size: Floats) -> Floats:
        gate = np.asarray(self.gate)
        return gate + (1 - gate) * self.counts.cdf(y, f, size)


class ZeroInflatedPoisson(ZeroInflated):
    """`Poisson` counts, of which a share is replaced by 0.

    Parameters
    ----------
    gate : float or Distribution, optional
        That share. If it is left out, it is learned, under Beta(1, 2).
    """

    @property
    def counts(self) -> Counts:
        return Poisson()

    def misfit(self, y: Floats, weight: Floats, left_out: Callable[[], Latent]) -> str | None:
        finding = self.overdispersion(y, weight, left_out(), "zero-inflated Poisson")
        return finding.advice("zero_inflated_negative_binomial")


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """`NegativeBinomial` counts, of which a share is replaced by 0.

    Parameters
    ----------
    gate, dispersion : float or Distribution, optional
        As in `ZeroInflatedPoisson`, and in `NegativeBinomial`.
    """

    dispersion: ArrayLike | None = None

    @property
    def counts(self) -> Counts:
        return NegativeBinomial(self.dispersion)

    def priors(self) -> dict[str, dist.Distribution]:
        return super().priors() | self.counts.priors()

    def require_valid(self) -> None:
        super().require_valid()
        self.counts.require_valid()
