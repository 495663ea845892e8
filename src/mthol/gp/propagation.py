"""Expectation propagation for two classes, on a dense covariance.

Each label is replaced by a *site*: a normal observation of its latent value. Laplace's sites match
the posterior's mode and these match its mean, which is far from the mode when the classes separate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr, logsumexp
from jax.scipy.stats import norm

from mthol.gp.covariance import Covariance
from mthol.gp.laplace import Labels, with_noise
from mthol.gp.solvers.base import Estimate, with_gradient_of
from mthol.gp.solvers.cholesky import Cholesky, inverse_from_root
from mthol.linalg.cg import Status
from mthol.linalg.quadrature import PROBIT_LOG_WEIGHTS, PROBIT_SCALES

_MIXTURES = {"logit": (PROBIT_SCALES, PROBIT_LOG_WEIGHTS), "probit": (np.ones(1), np.zeros(1))}
_LEAST_PRECISION = 1e-7
_MOST_SWEEPS = 300
# On the root mean square move of the latent values, in their standard deviations.
_TOLERANCE, _ASTRAY = 1e-3, 1.0


class Sites(NamedTuple):
    """Each site's precision, and its precision times its value."""

    precision: Array
    shift: Array

    def as_regression(self) -> tuple[Array, Array]:
        """The noise variances and the targets."""
        noise = 1 / jnp.maximum(self.precision, _LEAST_PRECISION)
        return noise, noise * self.shift


def _matched(labels: Labels, mean: Array, variance: Array) -> tuple[Array, Sites]:
    """Each label's log probability under its cavity, and the site that gives the same moments."""
    scales, log_weights = _MIXTURES[labels.link]

    def log_mass(mean: Array) -> Array:
        z = ((2 * labels.y - 1) * mean)[:, None] / jnp.sqrt(variance[:, None] + scales**2)
        return logsumexp(log_weights + log_ndtr(z), axis=1)

    slope, bend = jax.jvp(jax.grad(lambda f: log_mass(f).sum()), (mean,), (jnp.ones_like(mean),))
    kept = jnp.maximum(1 + bend * variance, 1e-9)
    precision = jnp.maximum(-bend / kept, _LEAST_PRECISION)
    return log_mass(mean), Sites(precision, slope + precision * (mean + variance * slope))


def propagate(
    covariance: Covariance, loc: Array, labels: Labels, start: Sites
) -> tuple[Sites, Array, Array]:
    """Update all the sites at once until they settle. Also their log normaliser, and a `Status`.

    Sites that end far from settled are NaN, as their evidence could be any number, and a search
    would take a high one for progress.
    """
    K = covariance.entries(covariance.rows, covariance.rows)

    def sweep(state: tuple[Sites, Array, Array, Array, Array, Array]) -> tuple:
        sites, _, before, step, _, count = state
        noise, targets = sites.as_regression()
        inverse = inverse_from_root(
            jnp.linalg.cholesky(K + jnp.diag(noise), symmetrize_input=False)
        )
        total = 1 / jnp.diagonal(inverse)
        mean, variance = (
            targets - total * (inverse @ (targets - loc)),
            jnp.maximum(total - noise, 1e-12),
        )
        log_mass, wanted = _matched(labels, mean, variance)
        normalizer = (log_mass - norm.logpdf(targets, mean, jnp.sqrt(total))).sum()
        gap = Sites(*(new - old for new, old in zip(wanted, sites, strict=True)))
        spread = variance * noise / total
        center = spread * (mean / variance + sites.shift)
        move = jnp.stack(
            [(gap.shift - gap.precision * center) * spread**0.5, gap.precision * spread]
        )
        # Sites that move together overshoot. A move that turns back calls for shorter steps.
        turn = jnp.vdot(move, before) / jnp.maximum(jnp.vdot(before, before), 1e-300)
        step = jnp.where(count > 0, jnp.clip(step / jnp.maximum(1 - turn, 0.7), 0.02, 1.0), step)
        size = jnp.sqrt((move**2).mean())
        length = jnp.where(size > _TOLERANCE, step, 0.0)
        moved = Sites(*(old + length * change for old, change in zip(sites, gap, strict=True)))
        return moved, normalizer, move, step, size, count + 1

    usable = jnp.isfinite(jnp.stack(start)).all() & (start.precision > 0).all()
    start = Sites(
        jnp.where(usable, start.precision, 0.25), jnp.where(usable, start.shift, labels.y - 0.5)
    )
    zero = jnp.zeros((), K.dtype)
    first = (
        start,
        zero,
        jnp.zeros((2, len(K)), K.dtype),
        zero + 0.7,
        zero + jnp.inf,
        jnp.zeros((), int),
    )
    sites, normalizer, _, _, size, _ = jax.lax.while_loop(
        lambda state: (state[4] > _TOLERANCE) & (state[5] < _MOST_SWEEPS), sweep, first
    )
    sites = Sites(*(jnp.where(size < _ASTRAY, x, jnp.nan) for x in sites))
    return sites, normalizer, jnp.where(size <= _TOLERANCE, 0, Status.BREAKDOWN.value)


def log_evidence(
    covariance: Covariance, loc: Array, labels: Labels, start: Sites
) -> tuple[Estimate, Sites]:
    """The approximate log evidence. At settled sites, its gradient is that of their regression."""
    fixed, loc0, start = jax.lax.stop_gradient((covariance, loc, start))
    sites, normalizer, status = propagate(fixed, loc0, labels, start)
    noise, targets = sites.as_regression()
    found = Cholesky().estimate(with_noise(covariance, noise), targets - loc)
    value = with_gradient_of(found.value + normalizer, found.value, (covariance, loc))
    return found._replace(value=value, status=jnp.maximum(found.status, status)), sites
