"""The prior on a standard deviation whose order of magnitude is unknown within a range."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints


class LogRange(Distribution):
    """About log-uniform from ``low`` to ``high``, with a half-Cauchy's tails beyond them.

    Its logarithm is a uniform variable plus a standard logistic one. The density is in proportion
    to ``1 / ((x + low) (x + high))``.
    """

    arg_constraints = {"low": constraints.positive, "high": constraints.positive}
    support = constraints.positive

    def __init__(self, low: float | Array, high: float | Array) -> None:
        self.low = low
        self.high = high
        super().__init__(np.broadcast_shapes(np.shape(low), np.shape(high)), validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        uniform_key, logistic_key = jax.random.split(key)
        shape = self.shape(sample_shape)
        within = (self.high / self.low) ** jax.random.uniform(uniform_key, shape)
        return self.low * within * jnp.exp(jax.random.logistic(logistic_key, shape))

    def log_prob(self, value: Array) -> Array:
        normalizer = (self.high - self.low) / jnp.log(self.high / self.low)
        return jnp.log(normalizer / ((value + self.low) * (value + self.high)))
