"""Integrals of a likelihood over normal latent values."""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri
from scipy.stats import qmc

from mthol.arrays import Floats

_NODES = 48
# The nodes extend this many standard deviations past the normal's mean and the integrand's peak.
_REACH = 8.0


def tilted_mode(gradient: Callable[[Array], Array], mean: Array, variance: Array) -> Array:
    """The distance from ``mean`` to a mode of the likelihood times the normal, by bisection.

    ``gradient`` is the log likelihood's. The distance is ``std * sinh(u)``, so that the search is
    fine nearby and still reaches a mode that is a million deviations away.
    """
    std = jnp.sqrt(variance)

    def halve(i: Array, u: Array) -> Array:
        rising = gradient(mean + std * jnp.sinh(u)) * std - jnp.sinh(u)
        # A gradient that overflows is far past the mode.
        return u + 8 * 0.5**i * jnp.where(jnp.isnan(rising), -jnp.sign(u), jnp.sign(rising))

    return std * jnp.sinh(jax.lax.fori_loop(0, 24, halve, jnp.zeros_like(mean)))


def log_integral(
    log_prob: Callable[[Array], Array], mean: Array, variance: Array, peak: Array, width: Array
) -> Array:
    """``log E[exp(log_prob(f))]`` for a normal ``f``, by the trapezoid rule in ``u``.

    The nodes are ``mean + peak + width * sinh(u)``: dense at the integrand's peak, and spread over
    all of the normal. They are held fixed, so the derivatives are exact moments on those nodes.
    """
    center, std, peak, width = jax.lax.stop_gradient((mean, jnp.sqrt(variance), peak, width))
    low = jnp.arcsinh((jnp.minimum(-peak, 0) - _REACH * std) / width)
    high = jnp.arcsinh((jnp.maximum(-peak, 0) + _REACH * std) / width)
    u = jnp.linspace(low, high, _NODES)
    offset = peak + width * jnp.sinh(u)
    step = width * jnp.cosh(u) * (high - low) / (_NODES - 1)
    log_normal = -((offset + (center - mean)) ** 2 / variance + jnp.log(2 * np.pi * variance)) / 2
    # Nodes with no weight could overflow the likelihood, and make its derivatives NaN.
    f = center + offset
    usable = jnp.isfinite(log_prob(f))
    f = jnp.where(usable, f, center + peak)
    log_terms = log_prob(f) + log_normal + jnp.log(step)
    return jax.nn.logsumexp(jnp.where(usable, log_terms, -jnp.inf), 0)


@cache
def normal_points(count: int, dimension: int) -> Floats:
    """Sobol's points and their mirror images, with a mean of 0 and a covariance of exactly I."""
    half = ndtri(qmc.Sobol(dimension, seed=0).random(count // 2))
    points = np.vstack([half, -half])
    return np.linalg.solve(np.linalg.cholesky(points.T @ points / count), points.T).T


def antithetic_points(count: int, dimension: int) -> Floats:
    """Antithetic points whose columns have unit variance, and as many as can be are orthogonal."""
    num_orthogonal = min(count // 2, 64)
    # Further columns are random unit combinations of the orthogonal ones.
    further = (
        np.random.default_rng(0).normal(size=(max(dimension - num_orthogonal, 0), num_orthogonal)).T
    )
    mixing = np.hstack([np.eye(num_orthogonal), further / np.linalg.norm(further, axis=0)])
    return normal_points(count, num_orthogonal) @ mixing[:, :dimension]
