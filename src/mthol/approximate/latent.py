"""What an approximation needs of a model, and of the targets."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from mthol.likelihoods import Likelihood
from mthol.linalg.estimate import Estimate
from mthol.rows import Rows
from mthol.trees import AnyArray


def of_copies(copies: AnyArray, variance: AnyArray) -> Array:
    """Copies of a normal observation are one with that much less variance, times exp of this."""
    return -((copies - 1) * jnp.log(2 * jnp.pi * variance) + jnp.log(copies)) / 2


class Marginals(NamedTuple):
    """Each latent value's posterior mean and variance."""

    mean: AnyArray
    variance: AnyArray


class LatentGaussian(Protocol):
    """The prior ``Normal(loc, K)`` of the rows' latent values, as a JAX pytree.

    Arrays are ``(rows, *likelihood.shape)``.
    """

    @property
    def loc(self) -> Array: ...

    def condition(self, pseudo_targets: Array, precision: Array) -> Marginals:
        """The posterior, had each latent value been observed with this precision.

        Only expectation propagation calls it.
        """

    def signal(self, v: Array) -> Array:
        """``K v``, with its derivatives."""

    def solver_at(self, precision: Array) -> Callable[[Array], tuple[Array, Array]]:
        """A function from ``r`` to ``(K + diag(1 / precision))⁻¹ r`` and a `Status`."""

    def log_density(self, r: Array, precision: Array) -> Estimate:
        """Of ``r`` under ``Normal(0, K + diag(1 / precision))``, with its derivatives."""


class Targets(NamedTuple):
    """Observed rows, and their likelihood as a function of the latent values ``f``."""

    likelihood: Likelihood
    y: Array
    #: How many times each row counts.
    weight: Array
    #: Each row's exposure, trials or noise: see `Likelihood.size_is`.
    size: Array
    #: The likelihood sees ``origin + f``.
    origin: AnyArray | float = 0.0

    @classmethod
    def of(
        cls, rows: Rows, likelihood: Likelihood, origin: AnyArray | float, noise: AnyArray | None
    ) -> Self:
        """``noise`` has each task's standard deviation, if the likelihood has any."""
        size = rows.size if noise is None else rows.total_noise(noise[rows.task])
        y, weight = jnp.asarray(rows.y), jnp.asarray(rows.weight)
        return cls(likelihood, y, weight, jnp.asarray(size), origin)

    def spread(self, values: Array) -> Array:
        """One value a row, shaped to broadcast with the latent values."""
        return values.reshape(-1, *(1 for _ in self.likelihood.shape))

    def log_likelihood(self, f: Array) -> Array:
        return (self.weight * self.likelihood.log_prob(self.y, f + self.origin, self.size)).sum()

    def gradient(self, f: Array) -> Array:
        """Of `log_likelihood`."""
        return jax.grad(self.log_likelihood)(f)

    def curvature(self, f: Array) -> Array:
        """``W``: the likelihood's curvature, for all of each row's copies."""
        of_one_copy = self.likelihood.curvature(self.y, f + self.origin, self.size)
        return jnp.maximum(self.spread(self.weight) * of_one_copy, 1e-9)

    def log_mass(self, mean: Array, variance: Array) -> Array:
        """Each row's log density, counted once, under a normal latent value."""
        return self.likelihood.log_mass(self.y, mean + self.origin, variance, self.size)
