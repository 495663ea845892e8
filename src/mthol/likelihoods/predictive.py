"""Predictions on the targets' scale, for any family. Arrays are ``(draws, rows)``."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.special import ndtr, softmax

from mthol.arrays import Floats, Integers
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.likelihoods.quadrature import normal_points
from mthol.programs import program

# The most values that the work on one block of rows holds.
_CELLS = 4_000_000
# The latent values of each row from which its quantiles are taken.
_QUANTILE_DRAWS = 2048
_LINK_NODES, _SOFTMAX_POINTS = 24, 128
# Standard normal values. Integrating over them moves a quantile by 0.05 deviations at most.
_GRID = np.linspace(-4.5, 4.5, 91)


class Family(Protocol):
    """The part of a `Likelihood` that is needed here."""

    def distribution(self, f: Array, size: Array) -> dist.Distribution: ...

    def mean(self, f: Array, size: Array) -> Array: ...

    def log_prob(self, y: Array, f: Array, size: Array) -> Array: ...

    def log_mass(self, y: Array, mean: Array, variance: Array, size: Array) -> Array: ...


F = TypeVar("F", bound=Family)


def by_rows(function: Callable[..., Array | Floats], *arrays: Floats, cost: int = 1) -> Floats:
    """Call a function on a block of rows at a time, and join its results along their second axis.

    Blocks are padded to a power of 2, so that few are compiled. ``cost`` is how many values the
    function holds for each draw and row.
    """
    num_draws, count = arrays[0].shape[:2]
    most = max(1, _CELLS // (cost * num_draws))
    holds_all = 1 << max(4, (count - 1).bit_length())
    fits_memory = 1 << (most.bit_length() - 1)
    size = min(holds_all, fits_memory)
    blocks = (np.minimum(np.arange(i, i + size), count - 1) for i in range(0, count, size))
    return np.hstack([function(*(x[:, rows] for x in arrays)) for rows in blocks])[:, :count]


@program()
def _means(family: Family, f: Array, size: Array) -> Array:
    return family.mean(f, size)


def means(family: Family, f: Floats, size: Floats) -> Floats:
    return by_rows(partial(_means, family), f, size)


@program()
def _draw(family: Family, key: Array, f: Array, size: Array) -> Array:
    return family.distribution(f, size).sample(key).astype(float)


def draw(family: Family, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
    return by_rows(lambda *x: _draw(family, jax.random.key(rng.integers(2**31)), *x), f, size)


@program()
def _log_masses(
    family: Family, y: Array, size: Array, mean: Array, variance: Array | None = None
) -> Array:
    if variance is not None:
        return family.log_mass(y, mean, variance, size)
    return family.log_prob(y, mean, size)


def log_masses(
    family: Family, y: Floats, mean: Floats, variance: Floats | None, size: Floats
) -> Floats:
    """``log E[p(y | f)]`` for a normal ``f``; without a ``variance``, at ``f = mean``."""
    y = np.broadcast_to(y, size.shape)
    if variance is None:
        return by_rows(partial(_log_masses, family), y, size, mean)
    return by_rows(partial(_log_masses, family), y, size, mean, variance, cost=128)


@program()
def _moments(family: Family, mean: Array, variance: Array, size: Array, ceiling: Array) -> Array:
    """`Likelihood.moments`, by Gauss-Hermite quadrature in each draw."""
    z, weights = np.polynomial.hermite_e.hermegauss(32)
    f = jnp.minimum(mean + z[:, None, None] * jnp.sqrt(variance), ceiling)

    def average(x: Array) -> Array:
        return (weights[:, None] / weights.sum() * x.mean(1)).sum(0)

    means_at_nodes = family.mean(f, size)
    overall_mean = average(means_at_nodes)
    noise = family.distribution(f, size).variance
    return jnp.stack([overall_mean, average((means_at_nodes - overall_mean) ** 2), average(noise)])


def moments(family: Family, latent: Latent, ceiling: Floats | float = np.inf) -> Floats:
    """A latent value above its row's ``ceiling`` counts as that."""
    ceiling = np.broadcast_to(ceiling, (1, *latent.mean.shape[1:]))
    return by_rows(
        partial(_moments, family), latent.mean, latent.variance, latent.size, ceiling, cost=32
    )


@program()
def _integrated_means(family: Family, mean: Array, variance: Array, size: Array) -> Array:
    """By Gauss-Hermite quadrature; or for several latent functions, over Sobol's points."""
    if mean.ndim == 2:
        z, weights = np.polynomial.hermite_e.hermegauss(_LINK_NODES)
    else:
        # A power of 2, with at least a pair of points for each function.
        count = max(_SOFTMAX_POINTS, 2 ** (2 * mean.shape[-1]).bit_length())
        z, weights = normal_points(count, mean.shape[-1]), np.ones(count)
    spread = jnp.sqrt(variance)

    def add(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
        point, weight = node
        return total + weight * family.mean(mean + point * spread, size), None

    nodes = jnp.asarray(z), jnp.asarray(weights / weights.sum())
    return jax.lax.scan(add, jnp.zeros_like(family.mean(mean, size)), nodes)[0]


def integrated_means(family: Family, latent: Latent) -> Floats:
    """For each draw and row, the mean of the family's mean under its normal."""
    return by_rows(partial(_integrated_means, family), latent.mean, latent.variance, latent.size)


def _take(family: F, chosen: Integers) -> F:
    """The family with these draws of its learned parameters."""
    return jax.tree.map(lambda x: x[chosen] if np.ndim(x) > 1 else x, family)


def _points(latent: Latent, count: int) -> tuple[Integers, Floats]:
    """The draw that each of ``count`` evenly spread values of the mixture is of, and the values."""
    chosen = spaced(len(latent.mean), count, repeat=True)
    shape = latent.mean.shape[2:]
    z = normal_points(count, max(shape, default=1)).reshape(count, 1, *shape)
    return chosen, latent.mean[chosen] + z * np.sqrt(latent.variance[chosen])


@program()
def _draw_alike(family: Family, f: Array, size: Array) -> Array:
    """Every row gets the same random numbers, so that its result depends on no other row."""
    rows = f.T[..., None], size.T[..., None]
    return jax.lax.map(lambda row: _draw(family, jax.random.key(0), *row), rows)[..., 0].T


def sampled_quantiles(family: Family, latent: Latent, tails: Floats, of_targets: bool) -> Floats:
    """Quantiles of the targets, or of their means."""

    def block(mean: Floats, variance: Floats, size: Floats) -> Floats:
        chosen, f = _points(Latent(mean, variance, size), _QUANTILE_DRAWS)
        predict = _draw_alike if of_targets else _means
        values = predict(_take(family, chosen), f, size[chosen])
        return np.quantile(values, tails, axis=0, method="inverted_cdf")

    cost = max(1, _QUANTILE_DRAWS // len(latent.mean))
    return by_rows(block, latent.mean, latent.variance, latent.size, cost=cost)


def solved_quantiles(
    family: F,
    cdf: Callable[[F, Floats, Floats, Floats], Floats],
    latent: Latent,
    tails: Floats,
    whole: bool,
    start: Floats | None = None,
) -> Floats:
    """Quantiles of the targets, from ``cdf(family, y, f, size)``. ``whole`` is for counts.

    If ``y`` is on the scale of the link, the search needs each row's ``start`` on that scale.
    """
    if len(latent.mean) == 1:
        f = latent.mean + _GRID[:, None] * np.sqrt(latent.variance)
    else:
        _, values = _points(latent, _QUANTILE_DRAWS)
        f = np.quantile(values, ndtr(_GRID), axis=0)
    # Neighbouring nodes take the parameters of draws that are far apart.
    shuffled = np.arange(len(f)) * 34 % len(f)
    chosen = spaced(len(latent.mean), len(f), repeat=True)[shuffled]
    family = _take(family, chosen)
    size = latent.size[chosen]
    weights = softmax(-(_GRID**2) / 2)
    if start is None:
        # From the mean under the median latent value, in steps of about a deviation.
        start, high = means(family, f, size)[[len(f) // 2, 2 * len(f) // 3]]
        width = np.abs(high - start) + (1.0 if whole else size[0])
    else:
        width = np.ones(len(start))

    def below(y: Floats, rows: Integers) -> Floats:
        return weights @ cdf(family, y, f[:, rows], size[:, rows])

    return np.array([_invert(below, tail, start, width, whole) for tail in tails])


def _invert(
    below: Callable[[Floats, Integers], Floats],
    probability: float,
    start: Floats,
    width: Floats,
    whole: bool,
) -> Floats:
    """Each row's least ``y`` with ``below(y, rows) >= probability``, by doubling and bisection."""
    low, high = np.full((2, len(start)), [[-np.inf], [np.inf]])
    trial, reach = start.copy(), width.copy()
    rows = np.flatnonzero(np.isfinite(trial))
    while len(rows):
        y = np.floor(trial[rows]) if whole else trial[rows]
        enough = below(y, rows) >= probability
        high[rows[enough]] = y[enough]
        low[rows[~enough]] = y[~enough]
        a, b = low[rows], high[rows]
        outward = np.where(enough, y - reach[rows], y + reach[rows])
        trial[rows] = np.where(np.isinf(b - a), outward, a / 2 + b / 2)
        reach[rows] *= 2
        resolution = np.maximum(1.0 if whole else 1e-6 * width[rows], 1e-12 * np.abs(y))
        rows = rows[(b - a > resolution) & np.isfinite(trial[rows])]
    return high
