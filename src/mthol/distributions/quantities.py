"""A model's setting that is either fixed, or has a prior."""

from typing import TypeAlias

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

Quantity: TypeAlias = ArrayLike | dist.Distribution


def fixed_or_sampled(name: str, quantity: Quantity) -> Array:
    """Sample a distribution at a site of this name, or pass a fixed value through."""
    if isinstance(quantity, dist.Distribution):
        return numpyro.sample(name, quantity)
    return jnp.asarray(quantity)
