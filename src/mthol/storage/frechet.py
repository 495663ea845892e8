"""The prior that files of format 2 have on the shared slopes' scale. No fit makes it."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints


class Frechet(Distribution):
    """Fréchet's distribution of shape 2: its square is ``InverseGamma(1, scale²)``."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.positive

    def __init__(self, scale: ArrayLike) -> None:
        self.scale = scale
        super().__init__(jnp.shape(scale), validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jax.random.exponential(key, self.shape(sample_shape)) ** -0.5 * self.scale

    def log_prob(self, value: Array) -> Array:
        ratio = (self.scale / value) ** 2
        return jnp.log(2 * ratio / value) - ratio
