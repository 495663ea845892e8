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
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats, Integers
from mthol.distributions import reparameterize
from mthol.distributions.quantities import fixed_or_sampled
from mthol.distributions.reparam import sample_times
from mthol.linear.evidence import Evidence, Part
from mthol.linear.hierarchy import Solution
from mthol.linear.model import LinearPrior, Model, gram_log_prob, joint_model, typical_size
from mthol.linear.observations import Observations
from mthol.linear.two_level import Shrinker, flat
from mthol.trees import AnyArray

Rule = Callable[..., tuple[None, Array]]


class Levels(NamedTuple):
    """The levels' standardised effects: their means and precisions, and how the rest follow them.

    A change ``δ`` in ``level[k]`` moves the row ``place[k]`` of the least squares, numbered through
    all the tasks, by ``δ * inside[k]``.
    """

    scales: Floats
    mean: Floats
    precision: Floats
    level: Integers
    place: Integers
    inside: Floats
    to_shared: Floats
    to_local: Floats


class Geometry(NamedTuple):
    """The hierarchy's posterior given the levels. ``axes`` are the principal ones of ``W``'s rows.

    The population's standardised effects are ``shared + root @ ε``. Of each ``ε``'s precision,
    ``from_prior`` is their prior's, and of its variance ``from_rows`` is due to each axis. A task's
    least squares estimates in the basis of ``local`` are ``(line - coupling @ ε) / local.values``.
    ``open_share`` is what the data leave of each entry's variance. The sizes that they leave open
    move together, and ``mirror`` makes that one coordinate. ``unseen`` is the square of the
    singular value below which they are raised to a power, if they are.
    """

    shared: Floats
    root: Floats
    from_prior: Floats
    from_rows: Floats
    local: Shrinker
    line: Floats
    coupling: Floats
    axes: Floats
    open_share: Floats
    mirror: Floats
    local_mean: Floats
    levels: Levels | None
    given_matrix: tuple[Floats, Floats, Floats, Floats] | None
    noise_precision: Floats | None
    noise_shift: Floats | None
    unseen: Floats | None


def _noise_terms(evidence: Evidence, part: Part) -> tuple[Floats | None, Floats | None]:
    problem, offsets, noise = evidence.layout.problem, part.point.noise, part.solution.scales.noise
    if not problem.likelihood.has_noise:
        return None, None
    precision = 2 * problem.per_task((noise[problem.task] / problem.sizes(noise)) ** 4)
    return precision, precision * np.log(noise) + 2 * offsets.values / max(
        offsets.spread, 0.05
    ) ** 2


def _levels(found: Solution, root: Floats) -> Levels | None:
    if (crossed := found.crossed) is None:
        return None
    levels, (basis, s), inside = found.levels, found.levels.shared, crossed.inside.tocoo()
    return Levels(
        np.repeat(found.scales.groups, found.squares.counts),
        found.standard[found.hierarchy.width :],
        crossed.diagonal() - 1,
        inside.col,
        inside.row,
        inside.data,
        np.linalg.solve(root, basis.T * (s / (1 + s**2))) @ levels.reader,
        levels.left.mT,
    )


def _mirror(direction: Floats) -> Floats:
    """A reflection that makes this direction an axis, and moves its small entries' axes little."""
    normal = direction / np.linalg.norm(direction)
    normal[normal.argmax()] += 1
    return np.eye(len(normal)) - 2 * np.outer(normal, normal) / (normal @ normal)


def _given_matrix(found: Solution, axes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The population's likelihood in its eigenbasis, and its products with ``W`` and the rows."""
    values, basis = np.linalg.eigh(flat(design := found.levels.design).T @ flat(design))
    coupling = np.hstack(list((design @ basis).mT @ found.local_design @ axes))
    return basis, np.maximum(values, 0), coupling, flat(design @ basis).T


def measure(evidence: Evidence, part: Part, centered: bool, low_degree: bool) -> Geometry:
    found, levels = part.solution, part.solution.levels
    (basis, s), mean = map(np.asarray, levels.local), found.standard[: found.hierarchy.width]
    root = levels.root @ np.linalg.eigh(levels.root[:-1].T @ levels.root[:-1])[1]
    axes = np.linalg.eigh(levels.local.explained())[1]
    coupling, turned = levels.left.mT @ levels.design @ root, basis @ axes
    leaked = turned.mT @ ((s / (1 + s**2))[..., None] * coupling)
    line = (
        levels.left.mT @ found.residual[..., None]
        + s[..., None] * basis @ found.local_mean[..., None]
    )[..., 0]
    open_share = 1 - ((s**2 / (1 + s**2))[..., None] * turned**2).sum(1)
    return Geometry(
        mean,
        root,
        root.T**2,
        (leaked**2).sum(0).T,
        Shrinker(turned, s),
        line,
        coupling,
        axes,
        open_share.clip(0, 1),
        _mirror(open_share.mean(int(len(s) < len(axes))) + 0.01),
        found.local_mean @ axes,
        _levels(found, root),
        None if centered else _given_matrix(found, axes),
        *_noise_terms(evidence, part),
        np.asarray(open_share.mean()) if low_degree else None,
    )


def _free(name: str, shape: tuple[int, ...]) -> Array:
    return numpyro.sample(f"{name}_free", dist.Normal().expand(shape).to_event().mask(False))


def _normal(name: str, precision: AnyArray, shift: AnyArray) -> Array:
    numpyro.factor(f"{name}_jacobian", -jnp.log(precision).sum() / 2)
    return _free(name, jnp.shape(precision)) / jnp.sqrt(precision) + shift / precision


def _level_effects(own: Levels, prior: LinearPrior, num_tasks: int) -> tuple[Array, Array]:
    """The levels' effects, and how far they move each task's rows of the least squares."""
    scales = jnp.repeat(prior.group_scale, np.array(prior.level_counts))
    u = _normal(
        "levels", own.precision + (own.scales / scales) ** 2, (own.precision + 1) * own.mean
    )
    terms, height = (u - own.mean)[own.level] * own.inside, own.to_local.shape[-1]
    moved = jax.ops.segment_sum(terms, own.place, num_tasks * height)
    return u * own.scales, moved.reshape(num_tasks, height)


def _ties(g: Geometry, prior: LinearPrior) -> Array:
    """The prior precisions of the population's standardised effects."""
    slopes = jnp.where(prior.mu_shrunk, prior.mu_scale**-2.0, 1.0)
    return jnp.append(jnp.broadcast_to(slopes, len(g.shared) - 1), 1.0)


def _shared(g: Geometry, prior: LinearPrior, sizes: Array) -> Array:
    """``ε``, given the sizes of the axes."""
    tie, rest = _ties(g, prior), jnp.maximum(1 - g.from_prior.sum(1), 1e-12)
    widening = 1 + jnp.minimum(g.from_rows / rest[:, None], 1) @ (sizes**2 - 1)
    precision = g.from_prior @ tie + rest / jnp.maximum(widening, 1e-3 * sizes.min() ** 2)
    return _normal("shared", precision, ((1 - tie) * g.shared) @ g.root)


def _matrix(g: Geometry, line: Array, log_sizes: Array) -> Array:
    """``Wᵀ``, on the principal axes."""
    (m, q), s, free = g.local_mean.shape, g.local.values, _free("W", g.local_mean.shape)
    size = jnp.exp(log_sizes[:, None] if m < q else log_sizes.mean())
    if q <= m:
        # The axes are stretched before the data's constraints are applied, so those still hold.
        squares = 1 / (1 + g.open_share * (size**2 * jnp.exp(-2 * log_sizes) - 1))
        numpyro.factor("W_stretch", jnp.log(squares).sum() / 2)
        pull = g.local_mean / size / jnp.sqrt(g.open_share + 1e-12)
        free = free * jnp.sqrt(squares) + (squares - 1) * pull
    kept = jax.lax.rsqrt(1 + (size * s) ** 2)
    numpyro.factor(
        "W_jacobian", q * jnp.broadcast_to(jnp.log(size), (m, 1)).sum() + jnp.log(kept).sum()
    )
    along = size * s * line * kept**2 - (1 - kept) * jnp.einsum("mkq,mq->mk", g.local.basis, free)
    V = size * (free + jnp.einsum("mkq,mk->mq", g.local.basis, along))
    seen = numpyro.deterministic("W_seen", jnp.log((V**2).mean(1 if m < q else 0)) / 2)
    numpyro.factor("W_sizes", dist.Normal(seen, (2 * max(m, q)) ** -0.5).log_prob(log_sizes).sum())
    return V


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


def _given(
    value: Callable[[dist.Distribution], Array], density: Callable = lambda fn, x: fn.log_prob(x)
) -> Rule:
    """The rule that gives a site this value, and keeps its density."""

    def rule(name: str, fn: dist.Distribution, _: None) -> tuple[None, Array]:
        numpyro.factor(f"{name}_density", density(fn, found := value(fn)))
        return None, found

    return rule


def _centered(g: Geometry, prior: LinearPrior, moved: Array) -> tuple[LinearPrior, Array, Array]:
    """The prior with its degree and scale drawn, the population's effects, and ``W``."""
    (m, q), degree = g.local_mean.shape, fixed_or_sampled("degree", prior.degree)
    log_sizes = jnp.dot(g.mirror, _free("sizes", (min(m, q),)))
    # The sampler moves the scale only as far as it is off what the sizes and the degree imply.
    factor = typical_size(q, m, degree) / jnp.exp(log_sizes.mean())
    scale = numpyro.deterministic("scale", sample_times("W_size", prior.scale, factor))
    epsilon = _shared(g, prior, jnp.exp(log_sizes if q <= m else jnp.full(q, log_sizes.mean())))
    line = jnp.asarray(g.line)
    if g.levels is not None:
        epsilon -= g.levels.to_shared @ moved.ravel()
        line -= (g.levels.to_local * moved[:, None]).sum(-1)
    W = jnp.dot(g.axes, _matrix(g, line - g.coupling @ epsilon, log_sizes).T)
    if g.unseen is not None:
        W = uncusped(W, degree, g.unseen)
    return prior._replace(degree=degree, scale=scale), jnp.dot(g.root, epsilon) + g.shared, W


def _after_matrix(g: Geometry, prior: LinearPrior, W: Array, moved: Array) -> Array:
    """The population's effects, given a ``W`` that was drawn first."""
    assert g.given_matrix is not None
    basis, values, coupling, design = g.given_matrix
    shift = basis.T @ g.shared * (values + 1) - coupling @ (W.T @ g.axes - g.local_mean).ravel()
    shift -= 0 if g.levels is None else design @ moved.ravel()
    return jnp.dot(basis, _normal("shared", values + _ties(g, prior) @ basis**2, shift))


def _whitened(model: Model, g: Geometry, *args: object) -> tuple[Array, ...] | None:
    """Run a model whose last argument is its prior."""
    prior, rules, moved = cast(LinearPrior, args[-1]), dict[str, Rule](), jnp.zeros(())
    prior = prior._replace(mu_scale=fixed_or_sampled("mu_scale", prior.mu_scale))
    if g.levels is not None:
        prior = prior._replace(group_scale=fixed_or_sampled("group_scale", prior.group_scale))
        levels, moved = _level_effects(g.levels, prior, len(g.line))
        rules["level_effect"] = _given(lambda _: levels)
    if g.given_matrix is None:
        prior, centred, W = _centered(g, prior, moved)
        rules["W"] = _given(lambda _: W, gram_log_prob)

    @cache
    def shared() -> Array:
        if g.given_matrix is None:
            return centred
        W = next(site["value"] for name, site in sites.items() if name.split("/")[-1] == "W")
        return _after_matrix(g, prior, W, moved)

    def noise(fn: dist.Distribution) -> Array:
        tie = fn.base_dist.scale**-2.0
        return _normal("log_noise", g.noise_precision + tie, g.noise_shift + tie * fn.base_dist.loc)

    rules["mu"] = _given(lambda _: shared()[:-1] * prior.mu_factors)
    rules["grand_intercept"] = _given(lambda _: prior.grand_scale * shared()[-1])
    with handlers.trace() as sites, handlers.reparam(config=rules | {"log_noise": _given(noise)}):
        return (model if g.given_matrix is None else reparameterize(model))(*args[:-1], prior)


def whitened_model(
    degree: Array | None,
    data: Observations,
    num_tasks: int,
    priors: list[LinearPrior],
    geometries: list[Geometry],
) -> None:
    """`joint_model` in these coordinates, with a geometry for each latent function."""
    joint_model(degree, data, num_tasks, priors, lambda x, k: partial(_whitened, x, geometries[k]))
