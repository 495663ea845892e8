"""A prior on a positive number, in other units."""

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints


class Rescaled(Distribution):
    """That of ``x / unit``, where ``x`` has the ``prior``.

    Its support is the positive numbers, so its unconstrained form is the logarithm.
    """

    arg_constraints = {"unit": constraints.positive}
    pytree_data_fields = ("prior", "unit")
    support = constraints.positive

    def __init__(self, prior: Distribution, unit: float | Array) -> None:
        self.prior = prior
        self.unit = unit
        super().__init__(validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.prior.sample(key, sample_shape) / self.unit

    def log_prob(self, value: Array) -> Array:
        return self.prior.log_prob(value * self.unit) + jnp.log(self.unit)
