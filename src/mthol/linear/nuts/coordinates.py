"""Coordinates in which the linear model's posterior is close to a standard normal.

Each block of effects is written as its conditional mean plus its conditional spread times a free
variable: the levels' effects, the population's given those, and ``W`` given both. The conditionals
are the Gaussian hierarchy's, moved to the current scales, so that no scale has a funnel. They only
steer the sampler: the density is still that of `linear_model`, with the Jacobian.

``W`` has no scales but its own size, so each row (or each column, if those are fewer) gets an
auxiliary one, with a normalised density given ``W``. That leaves the law of ``W`` as it is.

Below degree 1 the density is infinite at a singular ``W``, and a chain that comes near one needs
ever shorter steps. Where the degree can go so low, the singular values that are too small for the
data to see are raised to a power, which makes the density finite there.

In the noncentred form, ``W`` comes from `reparameterize`, and the population's effects follow it.

``W`` is ``(q, m)``, for ``q`` effects in each of ``m`` tasks. Every effect and scale is in units of
its scale at the mode, so there each prior has a precision of 1. A `Geometry` describes that mode:

- The population's effects are ``shared + root @ ε``, and ``ε`` is standard normal in the posterior.
- The *principal axes* are the directions among a task's effects, in order of what the data say.
- Each task's rows are compressed to a small least squares problem, whose design on those axes has
  the singular values ``s`` and the right singular vectors ``basis``.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats
from mthol.distributions import reparameterize
from mthol.distributions.quantities import fixed_or_sampled
from mthol.distributions.reparam import sample_times
from mthol.linear.model import LinearPrior, ModelFunction, gram_log_prob, joint_model
from mthol.linear.nuts.geometry import Geometry, LevelGeometry, NoiseGeometry
from mthol.linear.observations import Observations
from mthol.linear.priors import typical_size
from mthol.trees import AnyArray

#: What `numpyro.handlers.reparam` takes for a site.
Reparameterizer = Callable[..., tuple[None, Array]]


def _free(name: str, shape: tuple[int, ...]) -> Array:
    """A sample site with a flat density."""
    return numpyro.sample(f"{name}_free", dist.Normal().expand(shape).to_event().mask(False))


def _normal(name: str, precision: AnyArray, shift: AnyArray) -> Array:
    """A free site, moved to the mean ``shift / precision`` and scaled to that precision."""
    numpyro.factor(f"{name}_jacobian", -jnp.log(precision).sum() / 2)
    return _free(name, jnp.shape(precision)) / jnp.sqrt(precision) + shift / precision


def _level_effects(
    levels: LevelGeometry, prior: LinearPrior, num_tasks: int
) -> tuple[Array, Array]:
    """The levels' effects; and ``(m, height)``, what their moves take from the compressed targets.

    ``u`` is the effects over ``levels.scales``, which are those of the mode. ``inside`` has the
    entries of the sparse design of ``u``, in the columns ``level`` and the rows ``place``.
    """
    scales = jnp.repeat(prior.group_scale, np.array(prior.level_counts))
    precision = levels.precision + (levels.scales / scales) ** 2
    u = _normal("levels", precision, (levels.precision + 1) * levels.mean)
    height = levels.to_local.shape[-1]
    products = (u - levels.mean)[levels.level] * levels.inside
    target_moves = jax.ops.segment_sum(products, levels.place, num_tasks * height)
    return u * levels.scales, target_moves.reshape(num_tasks, height)


def _prior_precisions(geometry: Geometry, prior: LinearPrior) -> Array:
    """Of the population's effects. Only the shrunk slopes' moves from 1, with ``mu_scale``."""
    of_slopes = jnp.where(prior.mu_shrunk, prior.mu_scale**-2.0, 1.0)
    return jnp.append(jnp.broadcast_to(of_slopes, len(geometry.shared) - 1), 1.0)


def _population_offsets(geometry: Geometry, prior: LinearPrior, sizes: Array) -> Array:
    """``ε``, given the size of ``W`` on each principal axis.

    Its precision of 1 is a part ``from_prior`` of each effect, which follows that prior, and the
    rest from the data. Tasks that differ more say less of the population, so that rest falls with
    the ``sizes``, by the share of its variance that comes ``from_axes``.
    """
    prior_precisions = _prior_precisions(geometry, prior)
    from_data = jnp.maximum(1 - geometry.from_prior.sum(1), 1e-12)
    widening = 1 + jnp.minimum(geometry.from_axes / from_data[:, None], 1) @ (sizes**2 - 1)
    widening = jnp.maximum(widening, 1e-3 * sizes.min() ** 2)
    precision = geometry.from_prior @ prior_precisions + from_data / widening
    return _normal("shared", precision, ((1 - prior_precisions) * geometry.shared) @ geometry.root)


def _matrix(geometry: Geometry, scaled_estimates: Array, log_sizes: Array) -> Array:
    """``Wᵀ`` on the principal axes: a draw of each task's ridge regression, at these prior sizes.

    ``scaled_estimates`` are the least squares estimates along ``basis``, times ``s``. There is a
    size for each task if they are fewer than the axes, and otherwise for each axis.
    """
    m, q = geometry.local_mean.shape
    basis, s = geometry.local
    free = _free("W", (m, q))
    size = jnp.exp(log_sizes[:, None] if m < q else log_sizes.mean())
    if q <= m:
        # The ridge below has one size. So first each free variable is stretched for its own axis's
        # size, as far as the data leave that entry's variance open, and its mean is moved to match.
        variances = 1 / (1 + geometry.open_share * (size**2 * jnp.exp(-2 * log_sizes) - 1))
        numpyro.factor("W_stretch", jnp.log(variances).sum() / 2)
        standard_mean = geometry.local_mean / size / jnp.sqrt(geometry.open_share + 1e-12)
        free = free * jnp.sqrt(variances) + (variances - 1) * standard_mean
    # The posterior's standard deviation over the prior's, along each of a task's singular vectors.
    narrowing = jax.lax.rsqrt(1 + (size * s) ** 2)
    log_jacobian = q * jnp.broadcast_to(jnp.log(size), (m, 1)).sum() + jnp.log(narrowing).sum()
    numpyro.factor("W_jacobian", log_jacobian)
    ridge_mean = size * s * scaled_estimates * narrowing**2
    along_basis = ridge_mean - (1 - narrowing) * jnp.einsum("mkq,mq->mk", basis, free)
    matrix = size * (free + jnp.einsum("mkq,mk->mq", basis, along_basis))
    mean_squares = (matrix**2).mean(1 if m < q else 0)
    seen_sizes = numpyro.deterministic("W_seen", jnp.log(mean_squares) / 2)
    auxiliary = dist.Normal(seen_sizes, (2 * max(m, q)) ** -0.5)
    numpyro.factor("W_sizes", auxiliary.log_prob(log_sizes).sum())
    return matrix


def uncusped(V: Array, degree: Array, unseen: Floats) -> Array:
    """Map each singular value ``s`` to ``s (s² / (s² + unseen))^((a - 1) / 2)``, with the Jacobian.

    Large ones stay as they are, and small ones go to the power ``a``. The prior's density near a
    singular matrix is flat when ``a`` is 1 over the degree, so ``a`` is the larger of that and 1.
    """
    short = V if len(V) <= V.shape[1] else V.T
    squares, vectors = jnp.linalg.eigh(short @ short.T)
    excess = (1 + degree**-4.0) ** 0.25 - 1
    log_ratios = -excess * jnp.log1p(unseen / squares)
    mapped = squares * jnp.exp(log_ratios)
    i, j = np.triu_indices(len(short), 1)
    along = jnp.log1p(excess * unseen / (squares + unseen)).sum()
    outward = (short.shape[1] - len(short) + 1) / 2 * log_ratios.sum()
    turning = jnp.log((mapped[i] - mapped[j]) / (squares[i] - squares[j])).sum()
    numpyro.factor("W_uncusped", along + outward + turning)
    W = vectors * jnp.exp(log_ratios / 2) @ vectors.T @ short
    return W if len(V) <= V.shape[1] else W.T


def _at_value(
    value: Callable[[dist.Distribution], Array], density: Callable = lambda fn, x: fn.log_prob(x)
) -> Reparameterizer:
    """Give a site the ``value`` of its distribution, and keep its density."""

    def reparameterizer(name: str, fn: dist.Distribution, _: None) -> tuple[None, Array]:
        x = value(fn)
        numpyro.factor(f"{name}_density", density(fn, x))
        return None, x

    return reparameterizer


def _centered(
    geometry: Geometry, prior: LinearPrior, target_moves: Array
) -> tuple[LinearPrior, Array, Array]:
    """The prior with its degree and scale drawn, the population's effects, and ``W``."""
    m, q = geometry.local_mean.shape
    degree = fixed_or_sampled("degree", prior.degree)
    # The reflection makes the sizes' common move one coordinate.
    log_sizes = jnp.dot(geometry.reflection, _free("sizes", (min(m, q),)))
    # At scale 1 an entry of W has its `typical_size`, so the sizes imply the scale 1 / factor.
    # The site is the scale times the factor, which is near 1 whatever the sizes and the degree.
    factor = typical_size(q, m, degree) / jnp.exp(log_sizes.mean())
    scale = numpyro.deterministic("scale", sample_times("W_size", prior.scale, factor))
    axis_sizes = jnp.exp(log_sizes if q <= m else jnp.full(q, log_sizes.mean()))
    epsilon = _population_offsets(geometry, prior, axis_sizes)
    estimates = jnp.asarray(geometry.scaled_estimates)
    if geometry.levels is not None:
        # The conditional means are linear in the targets, from which the levels have taken a part.
        epsilon -= geometry.levels.to_shared @ target_moves.ravel()
        estimates -= (geometry.levels.to_local * target_moves[:, None]).sum(-1)
    # A task's own estimates are what the population's effects leave of its targets.
    on_axes = _matrix(geometry, estimates - geometry.coupling @ epsilon, log_sizes)
    W = jnp.dot(geometry.axes, on_axes.T)
    if geometry.unseen is not None:
        W = uncusped(W, degree, geometry.unseen)
    population = jnp.dot(geometry.root, epsilon) + geometry.shared
    return prior._replace(degree=degree, scale=scale), population, W


def _population_after_matrix(
    geometry: Geometry, prior: LinearPrior, W: Array, target_moves: Array
) -> Array:
    """The population's effects, given a ``W`` that was drawn first.

    Their likelihood is diagonal in ``basis``, with these ``precisions``, and their prior is taken
    as diagonal there too. At the mode, the precision ``precisions + 1`` and the mean ``shared``
    give the shift, from which the moves of ``W`` and of the targets take their cross-products.
    """
    assert geometry.given_matrix is not None
    basis, precisions, with_matrix, with_targets = geometry.given_matrix
    matrix_moves = (W.T @ geometry.axes - geometry.local_mean).ravel()
    shift = basis.T @ geometry.shared * (precisions + 1) - with_matrix @ matrix_moves
    if geometry.levels is not None:
        shift -= with_targets @ target_moves.ravel()
    precision = precisions + _prior_precisions(geometry, prior) @ basis**2
    return jnp.dot(basis, _normal("shared", precision, shift))


def _log_noise(noise: NoiseGeometry, fn: dist.Distribution) -> Array:
    """Each ``log σ_i``, from its prior ``fn`` times the normal that stands for its likelihood."""
    prior_of_each = fn.base_dist
    prior_precision = prior_of_each.scale**-2.0
    shift = noise.shift + prior_precision * prior_of_each.loc
    return _normal("log_noise", noise.precision + prior_precision, shift)


def _whitened(model: ModelFunction, geometry: Geometry, *args: object) -> tuple[Array, ...] | None:
    """Run a model, whose last argument is its prior, in these coordinates."""
    prior = cast(LinearPrior, args[-1])
    prior = prior._replace(mu_scale=fixed_or_sampled("mu_scale", prior.mu_scale))
    config: dict[str, Reparameterizer] = {}
    target_moves = jnp.zeros(())
    if geometry.levels is not None:
        prior = prior._replace(group_scale=fixed_or_sampled("group_scale", prior.group_scale))
        effects, target_moves = _level_effects(geometry.levels, prior, len(geometry.local_mean))
        config["level_effect"] = _at_value(lambda _: effects)
    is_centered = geometry.given_matrix is None
    if is_centered:
        prior, centered_population, centered_matrix = _centered(geometry, prior, target_moves)
        config["W"] = _at_value(lambda _: centered_matrix, gram_log_prob)

    @cache
    def population() -> Array:
        if is_centered:
            return centered_population
        W = next(site["value"] for name, site in sites.items() if name.split("/")[-1] == "W")
        return _population_after_matrix(geometry, prior, W, target_moves)

    config["mu"] = _at_value(lambda _: population()[:-1] * prior.mu_factors)
    config["grand_intercept"] = _at_value(lambda _: prior.grand_scale * population()[-1])
    if geometry.noise is not None:
        config["log_noise"] = _at_value(partial(_log_noise, geometry.noise))
    with handlers.trace() as sites, handlers.reparam(config=config):
        return (model if is_centered else reparameterize(model))(*args[:-1], prior)


def whitened_model(
    degree: Array | None,
    data: Observations,
    num_tasks: int,
    priors: list[LinearPrior],
    geometries: list[Geometry],
) -> None:
    """`joint_model` in these coordinates, with a geometry for each latent function."""

    def rewrite(model: ModelFunction, function: int) -> ModelFunction:
        return partial(_whitened, model, geometries[function])

    joint_model(degree, data, num_tasks, priors, rewrite)
