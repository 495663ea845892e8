"""Sites with a flat density, and the simplest maps from them to a model's own."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular

from mthol.arrays import Floats
from mthol.trees import AnyArray


def free(name: str, shape: tuple[int, ...]) -> Array:
    """The sample site ``{name}_free``, which has a flat density."""
    return numpyro.sample(f"{name}_free", dist.Normal().expand(shape).to_event().mask(False))


def correlated_normal(name: str, precision: Array, shift: Array) -> Array:
    """A free vector, scaled to this precision and moved to the mean ``precision⁻¹ shift``."""
    root = jnp.linalg.cholesky(precision)
    numpyro.factor(f"{name}_jacobian", -jnp.log(root.diagonal()).sum())
    standard = free(name, shift.shape) + solve_triangular(root, shift, lower=True)
    return solve_triangular(root, standard, lower=True, trans="T")


class Given(NamedTuple):
    """For `numpyro.handlers.reparam`: it gives a site this value, and keeps its density."""

    value: Array

    def __call__(self, name: str, fn: dist.Distribution, _: None) -> tuple[None, Array]:
        numpyro.factor(f"{name}_density", fn.log_prob(self.value))
        return None, self.value


class Softplus(NamedTuple):
    """For `numpyro.handlers.reparam`: a scale that is linear in a free site, except near 0.

    Its likelihood can be flat near 0 and then fall steeply. In the logarithm, that is a long tail
    beside a wall, and no one step size suits both.
    """

    #: The value when the free site is 0; by default, the scale of its prior.
    typical: AnyArray | None = None

    def __call__(self, name: str, fn: dist.Distribution, _: None) -> tuple[None, Array]:
        typical = fn.scale if self.typical is None else self.typical
        x = 1 + free(name, ())
        numpyro.factor(f"{name}_jacobian", jax.nn.log_sigmoid(x))
        return Given(typical * jax.nn.softplus(x) / jax.nn.softplus(1.0))(name, fn, None)


class NormalEvidence(NamedTuple):
    """The normal that stands for the likelihood of each of several pooled logarithms.

    For `numpyro.handlers.reparam`, it centres each one as far as the rows determine it.
    """

    precision: AnyArray | float = 0.0
    #: The precision times the mean.
    shift: AnyArray | float = 0.0

    @classmethod
    def at_mode(
        cls, mode: Floats, precision: Floats, prior_mean: Floats, prior_variance: Floats | float
    ) -> Self:
        """There the likelihood's gradient balances the prior's."""
        return cls(precision, precision * mode + (mode - prior_mean) / prior_variance)

    def moved(self, offsets: Array) -> Self:
        return self._replace(shift=self.shift + self.precision * offsets)

    def __call__(self, name: str, fn: dist.Distribution, _: None) -> tuple[None, Array]:
        prior_precision = jnp.broadcast_to(fn.base_dist.scale**-2.0, fn.event_shape)
        precision = self.precision + prior_precision
        mean = (self.shift + prior_precision * fn.base_dist.loc) / precision
        numpyro.factor(f"{name}_jacobian", -jnp.log(precision).sum() / 2)
        return Given(mean + free(name, fn.event_shape) / jnp.sqrt(precision))(name, fn, None)
