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

# A site's precision stays positive, so that its pseudo-target is finite.
_LEAST_PRECISION = 1e-7
_MOST_SWEEPS = 300
# Sites have settled when the latent values' root mean square move, in their standard deviations,
# is this small.
_TOLERANCE = 1e-3
# Sites whose last move is this large are far from settled.
_ASTRAY = 1.0


class Sites(NamedTuple):
    """One copy of each row's likelihood, replaced by ``exp(shift f - precision f² / 2)``."""

    precision: Array
    shift: Array

    @classmethod
    def matching(cls, targets: Targets, mean: Array, variance: Array) -> Self:
        """The sites that give these cavities the moments that the likelihood gives them.

        With ``g`` and ``h`` the first two derivatives of the log mass in the cavity's mean, those
        moments are ``mean + variance g`` and ``variance (1 + variance h)``.
        """

        def log_mass(mean: Array, variance: Array) -> Array:
            return targets.log_mass(mean, variance).sum()

        g, gradient_in_variance = jax.grad(log_mass, (0, 1))(mean, variance)
        # The heat equation turns the derivative in the variance into the second in the mean.
        h = 2 * gradient_in_variance - g**2
        precision = jnp.maximum(-h / jnp.maximum(1 + h * variance, 1e-9), _LEAST_PRECISION)
        precision = jnp.minimum(precision, targets.likelihood.most_curvature)
        return cls(precision, g + precision * (mean + variance * g))

    @classmethod
    def first(cls, targets: Targets) -> Self:
        """The family's own start, or else the match to a wide cavity."""
        if family_start := targets.likelihood.first_sites(targets.y):
            return cls(*family_start)
        zero = jnp.zeros((len(targets.y), *targets.likelihood.shape))
        return cls.matching(targets, zero, zero + 4)

    @property
    def pseudo_targets(self) -> Array:
        return self.shift / self.precision

    def plus(self, precision: Array, shift: Array) -> Self:
        return type(self)(
            jnp.maximum(self.precision + precision, _LEAST_PRECISION), self.shift + shift
        )

    def weighted(self, targets: Targets) -> Array:
        """The precision of all of a row's copies."""
        return targets.spread(targets.weight) * self.precision

    def cavities(self, targets: Targets, marginals: Marginals) -> tuple[Array, Array]:
        """Means and variances with one copy of each site taken out; less, if its weight is less."""
        copies = targets.spread(jnp.minimum(targets.weight, 1.0))
        gain = copies * marginals.variance
        # The share of each marginal's precision that is not from that copy: 1 less its leverage.
        cavity_share = jnp.maximum(1 - gain * self.precision, 1e-12)
        # A part that the likelihood ignores is 0 once the sites settle, but would get there slowly.
        mean = targets.likelihood.centered(jnp.asarray(marginals.mean))
        variance = jnp.maximum(marginals.variance / cavity_share, 1e-12)
        return (mean - gain * self.shift) / cavity_share, variance


class Sweep(NamedTuple):
    """The sites after an update."""

    sites: Sites
    #: The proposed move of each marginal's mean and precision, relative to its spread.
    move: Array
    #: That move's root mean square.
    size: Array
    #: The share of it that was taken.
    step: Array

    @classmethod
    def start(cls, sites: Sites, step: float) -> Self:
        zero = jnp.zeros((), sites.shift.dtype)
        return cls(sites, jnp.zeros_like(jnp.stack(sites)), zero + jnp.inf, zero + step)

    def advance(self, targets: Targets, marginals: Marginals, longest: float) -> Self:
        """Move the sites towards their match, given the marginals that they led to."""
        wanted = Sites.matching(targets, *self.sites.cavities(targets, marginals))
        return self.towards(wanted, targets, marginals, longest)

    def towards(
        self, wanted: Sites, targets: Targets, marginals: Marginals, longest: float
    ) -> Self:
        sites = self.sites
        change = Sites(wanted.precision - sites.precision, wanted.shift - sites.shift)
        weight = targets.spread(targets.weight)
        mean_move = (change.shift - change.precision * marginals.mean) * marginals.variance**0.5
        move = jnp.sqrt(weight) * jnp.stack([mean_move, change.precision * marginals.variance])
        # Sites that move together overshoot. A move that turns back calls for shorter steps.
        turn = jnp.vdot(move, self.move) / jnp.maximum(jnp.vdot(self.move, self.move), 1e-300)
        step = jnp.clip(self.step / jnp.maximum(1 - turn, 0.7), 0.02, longest)
        moved = Sites(sites.precision + step * change.precision, sites.shift + step * change.shift)
        return type(self)(moved, move, jnp.sqrt((move**2).mean() / weight.mean()), step)


class _Settling(NamedTuple):
    """The loop of `settle`."""

    sweep: Sweep
    #: The sites before that sweep, and the marginals that they gave.
    sites: Sites
    marginals: Marginals
    num_sweeps: Array


def settle(
    latent: LatentGaussian, targets: Targets, start: Sites
) -> tuple[Sites, Marginals, Array]:
    """Sweep from ``start``, if it is usable, until the sites settle. The last result is a `Status`.

    Sites that end far from settled are NaN, as their evidence could be any number, and a search
    would take a high one for progress.
    """

    def advance(now: _Settling) -> _Settling:
        sites = now.sweep.sites
        marginals = latent.condition(sites.pseudo_targets, sites.weighted(targets))
        sweep = now.sweep.advance(targets, marginals, longest=1.0)
        return _Settling(sweep, sites, marginals, now.num_sweeps + 1)

    usable = jnp.isfinite(jnp.stack(start)).all() & (start.precision > 0).all()
    start = jax.tree.map(lambda a, b: jnp.where(usable, a, b), start, Sites.first(targets))
    # Only the shapes of these matter.
    blank = Marginals(start.precision, start.shift)
    last = jax.lax.while_loop(
        lambda now: (now.sweep.size > _TOLERANCE) & (now.num_sweeps < _MOST_SWEEPS),
        advance,
        _Settling(Sweep.start(start, step=0.7), start, blank, jnp.zeros((), int)),
    )
    size = last.sweep.size
    sites = Sites(*(jnp.where(size < _ASTRAY, x, jnp.nan) for x in last.sites))
    return sites, last.marginals, jnp.where(size <= _TOLERANCE, 0, Status.BREAKDOWN.value)


def log_normalizer(targets: Targets, sites: Sites, marginals: Marginals) -> Array:
    """What turns the pseudo-targets' log density into the targets'. Weights are 1, or about 0."""
    mean, variance = sites.cavities(targets, marginals)
    scale = jnp.sqrt(variance + 1 / sites.precision)
    log_pseudo_mass = norm.logpdf(sites.pseudo_targets, mean, scale)
    weight = targets.spread(targets.weight)
    correction = of_copies(weight, 1 / sites.precision) - weight * log_pseudo_mass
    return (targets.weight * targets.log_mass(mean, variance)).sum() + correction.sum()


def log_evidence(latent: LatentGaussian, targets: Targets, start: Sites) -> tuple[Estimate, Sites]:
    """The approximate log evidence. It is stationary in settled sites, so they are held fixed."""
    held_latent, held_targets, start = jax.lax.stop_gradient((latent, targets, start))
    sites, marginals, status = settle(held_latent, held_targets, start)
    estimate = latent.log_density(sites.pseudo_targets - latent.loc, sites.weighted(held_targets))
    value = estimate.value + log_normalizer(targets, sites, marginals)
    value = with_gradient_of(value, value, (latent, targets))
    return estimate._replace(value=value, status=jnp.maximum(estimate.status, status)), sites
