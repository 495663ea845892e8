"""Expectation propagation, with all the sites updated at once.

Each target is replaced by a *site*: a normal observation of its latent value. Laplace's sites match
the posterior's mode and these match its mean, which is far from the mode when classes separate or
counts are small. A row's *cavity* is its latent value given the other rows' sites.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm

from mthol.approximate.latent import LatentGaussian, Marginals, Targets, of_copies
from mthol.linalg.cg import Status
from mthol.linalg.estimate import Estimate, with_gradient_of

_LEAST_PRECISION = 1e-7
_MOST_SWEEPS = 300
# On the root mean square move of the latent values, in their standard deviations.
_TOLERANCE, _ASTRAY = 1e-3, 1.0


class Sites(NamedTuple):
    """One copy of each row's likelihood, replaced by ``exp(shift f - precision f² / 2)``."""

    precision: Array
    shift: Array

    @classmethod
    def matching(cls, targets: Targets, mean: Array, variance: Array) -> Self:
        """The sites that give these cavities the moments that the likelihood gives them."""
        slope, by_variance = jax.grad(lambda *x: targets.log_mass(*x).sum(), (0, 1))(mean, variance)
        # The heat equation turns the derivative in the variance into the second in the mean.
        bend = 2 * by_variance - slope**2
        precision = jnp.maximum(-bend / jnp.maximum(1 + bend * variance, 1e-9), _LEAST_PRECISION)
        precision = jnp.minimum(precision, targets.likelihood.most_curvature)
        return cls(precision, slope + precision * (mean + variance * slope))

    @classmethod
    def first(cls, targets: Targets) -> Self:
        """The family's own start, or else the match to a wide cavity."""
        if fixed := targets.likelihood.first_sites(targets.y):
            return cls(*fixed)
        zero = jnp.zeros((len(targets.y), *targets.likelihood.shape))
        return cls.matching(targets, zero, zero + 4)

    @property
    def pseudo_targets(self) -> Array:
        return self.shift / self.precision

    def weighted(self, targets: Targets) -> Array:
        """The precision of all of a row's copies."""
        return targets.spread(targets.weight) * self.precision

    def cavities(self, targets: Targets, found: Marginals) -> tuple[Array, Array]:
        """Their means and variances."""
        own = targets.spread(jnp.minimum(targets.weight, 1.0)) * found.variance
        rest = jnp.maximum(1 - own * self.precision, 1e-12)
        # A part that the likelihood ignores is 0 once the sites settle, but would get there slowly.
        mean = targets.likelihood.centered(jnp.asarray(found.mean))
        return (mean - own * self.shift) / rest, jnp.maximum(found.variance / rest, 1e-12)


class Sweep(NamedTuple):
    """The sites, with the last proposed move, its size, and the share of it that was taken."""

    sites: Sites
    move: Array
    size: Array
    step: Array

    @classmethod
    def start(cls, sites: Sites, step: float) -> Self:
        zero = jnp.zeros((), sites.shift.dtype)
        return cls(sites, jnp.zeros_like(jnp.stack(sites)), zero + jnp.inf, zero + step)

    def advance(self, targets: Targets, found: Marginals, longest: float) -> Self:
        """Move the sites towards their match, given the marginals that they led to."""
        wanted = Sites.matching(targets, *self.sites.cavities(targets, found))
        gap = Sites(*(new - old for new, old in zip(wanted, self.sites, strict=True)))
        weight = targets.spread(targets.weight)
        shifted = (gap.shift - gap.precision * found.mean) * found.variance**0.5
        move = jnp.sqrt(weight) * jnp.stack([shifted, gap.precision * found.variance])
        # Sites that move together overshoot. A move that turns back calls for shorter steps.
        turn = jnp.vdot(move, self.move) / jnp.maximum(jnp.vdot(self.move, self.move), 1e-300)
        step = jnp.clip(self.step / jnp.maximum(1 - turn, 0.7), 0.02, longest)
        sites = Sites(*(old + step * change for old, change in zip(self.sites, gap, strict=True)))
        return type(self)(sites, move, jnp.sqrt((move**2).mean() / weight.mean()), step)


def settle(
    latent: LatentGaussian, targets: Targets, start: Sites
) -> tuple[Sites, Marginals, Array]:
    """Sweep from ``start``, if it is usable, until the sites settle. The last result is a `Status`.

    Sites that end far from settled are NaN, as their evidence could be any number, and a search
    would take a high one for progress.
    """
    State = tuple[Sweep, Sites, Marginals, Array]

    def sweep(state: State) -> State:
        sites = state[0].sites
        found = latent.condition(sites.pseudo_targets, sites.weighted(targets))
        return state[0].advance(targets, found, 1.0), sites, found, state[3] + 1

    usable = jnp.isfinite(jnp.stack(start)).all() & (start.precision > 0).all()
    start = jax.tree.map(lambda a, b: jnp.where(usable, a, b), start, Sites.first(targets))
    blank = Marginals(start.precision, start.shift)
    last, sites, found, _ = jax.lax.while_loop(
        lambda state: (state[0].size > _TOLERANCE) & (state[3] < _MOST_SWEEPS),
        sweep,
        (Sweep.start(start, 0.7), start, blank, jnp.zeros((), int)),
    )
    sites = Sites(*(jnp.where(last.size < _ASTRAY, x, jnp.nan) for x in sites))
    return sites, found, jnp.where(last.size <= _TOLERANCE, 0, Status.BREAKDOWN.value)


def log_normalizer(targets: Targets, sites: Sites, found: Marginals) -> Array:
    """What turns the pseudo-targets' log density into the targets'. Weights are 1, or about 0."""
    mean, variance = sites.cavities(targets, found)
    scale = jnp.sqrt(variance + 1 / sites.precision)
    pseudo = norm.logpdf(sites.pseudo_targets, mean, scale)
    weight = targets.spread(targets.weight)
    rest = of_copies(weight, 1 / sites.precision) - weight * pseudo
    return (targets.weight * targets.log_mass(mean, variance)).sum() + rest.sum()


def log_evidence(latent: LatentGaussian, targets: Targets, start: Sites) -> tuple[Estimate, Sites]:
    """The approximate log evidence. It is stationary in settled sites, so they are held fixed."""
    held, fixed, start = jax.lax.stop_gradient((latent, targets, start))
    sites, marginals, status = settle(held, fixed, start)
    found = latent.log_density(sites.pseudo_targets - latent.loc, sites.weighted(fixed))
    value = found.value + log_normalizer(targets, sites, marginals)
    value = with_gradient_of(value, value, (latent, targets))
    return found._replace(value=value, status=jnp.maximum(found.status, status)), sites
