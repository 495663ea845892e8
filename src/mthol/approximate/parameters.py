"""Learn a likelihood's parameters beside expectation propagation.

At settled sites, the evidence's gradient in them is that of the rows' log densities under their
cavities (Seeger, 2005, "Expectation propagation for exponential families").
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from mthol.approximate.latent import Targets

# In any one unconstrained parameter.
_LONGEST_STEP = 0.5
# In nats: a smaller difference between two log densities is taken to be none.
_ROUNDING = 1e-9


def improved(
    targets: Targets, free: dict[str, Array], mean: Array, variance: Array
) -> tuple[dict[str, Array], Array]:
    """A step of Fisher scoring in the unconstrained parameters, which ``targets`` leaves open.

    The second result is the gradient before it, in the order of their names.
    """
    if not free:
        return free, jnp.zeros(0)
    family = targets.likelihood
    flat, unravel = ravel_pytree(free)

    def log_masses(z: Array) -> Array:
        return targets._replace(likelihood=family.at_free(unravel(z))).log_mass(mean, variance)

    def log_prior(z: Array) -> Array | float:
        return sum(prior.log_prob(unravel(z)[name]) for name, prior in family.free_priors().items())

    scores = jax.jacfwd(log_masses)(flat)
    information = scores.T * targets.weight @ scores
    information += jnp.diag(jnp.maximum(-jnp.diag(jax.hessian(log_prior)(flat)), 1.0))
    gradient = targets.weight @ scores + jax.grad(log_prior)(flat)
    step = jnp.linalg.solve(information, gradient)
    step /= jnp.maximum(1, jnp.abs(step).max() / _LONGEST_STEP)
    # The scores understate the curvature where few rows inform a parameter, as for a class that no
    # row has. So the step stops at the top of the parabola through its two ends.
    before, after = jax.lax.map(
        lambda z: targets.weight @ log_masses(z) + log_prior(z), jnp.stack([flat, flat + step])
    )
    curvature = 2 * (gradient @ step - (after - before))
    length = jnp.where(curvature > gradient @ step + _ROUNDING, gradient @ step / curvature, 1.0)
    return unravel(flat + jnp.maximum(length, 0.05) * step), gradient


def size_scores(targets: Targets, mean: Array, variance: Array) -> Array:
    """Each row's gradient in the logarithm of its ``size``."""

    def total(size: Array) -> Array:
        return targets._replace(size=size).log_mass(mean, variance).sum()

    return targets.size * jax.grad(total)(targets.size)
