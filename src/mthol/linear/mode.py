"""The centre of the posterior of ``W``, by ``SVI`` with ``AutoDelta``.

The prior sees ``W`` only through its Gram matrix. That of a single best ``W`` is far too small in
whatever the data leave open, so the prior would collapse it at degree 1 and inflate it above. The
search therefore adds the Gaussian hierarchy's posterior covariance to it, which gives the Gram
matrix of a typical draw. At degree 1 this is a step of variational Bayes in ``Ω``.
"""

from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats, padded_rows
from mthol.distributions import HighOrderMatrixT
from mthol.inference.mode import Mode, find_mode
from mthol.linear.hierarchy import Hierarchy, Solution
from mthol.linear.model import (
    LinearPrior,
    effects_of,
    gram_log_prob,
    linear_model,
    scale_prior,
    typical_size,
)
from mthol.linear.observations import GaussianStatistics
from mthol.linear.two_level import Shrinker, flat

T = TypeVar("T", Floats, Array)
# Gradients are in posterior standard deviations.
_TOLERANCE, ACCEPTED = 1e-6, 1e-3


def unresolved_gram(fit: Hierarchy) -> Floats:
    """What the posterior's spread adds to the mean Gram matrix of ``W``, on its shorter side."""
    (m, q), (basis, s) = fit.local_mean.shape, fit.local
    if q <= m:
        return m * np.eye(q) - flat(basis).T @ flat(fit.resolution() @ basis)
    leaked = (basis.mT @ fit.leak).reshape(m, -1)
    return np.diag(q - s.shape[1] + (1 / (1 + np.asarray(s) ** 2)).sum(1)) + leaked @ leaked.T


def centre_model(
    data: GaussianStatistics, prior: LinearPrior, unresolved: Array, longer: Array | None = None
) -> None:
    """`linear_model`, with the prior taken at the typical Gram matrix. See `gram_log_prob`."""

    def typical(name: str, fn: HighOrderMatrixT, _: None) -> tuple[None, Array]:
        W = numpyro.sample("W_centre", dist.Normal().expand(fn.event_shape).to_event().mask(False))
        numpyro.factor("W_prior", gram_log_prob(fn, W, unresolved, longer))
        return None, W

    handlers.reparam(linear_model, {"W": typical})(
        data, len(data.count), prior._replace(scale=scale_prior())
    )


class Coordinates(NamedTuple):
    """The sites of `centre_model`, from the hierarchy's effects."""

    hierarchy: Hierarchy

    def sites(self, shared: T, local: T, scale: T) -> dict[str, T]:
        p = self.hierarchy.width - 1
        sites = {"grand_intercept": shared[p], "W_centre": local.T, "scale": scale}
        return sites | ({"mu": shared[:p]} if p else {})

    @property
    def size(self) -> int:
        """The length of the vector that `offsets` takes."""
        return self.hierarchy.local_mean.size + self.hierarchy.width + 1

    def offsets(self, z: Array) -> dict[str, Array]:
        """Apply a square root of the hierarchy's posterior covariance."""
        fit, (m, q) = self.hierarchy, self.hierarchy.local_mean.shape
        shared, local = fit.deviations(z[None, m * q : -1], z[: m * q].reshape(m, 1, q))
        return self.sites(
            jnp.asarray(shared[0]), jnp.asarray(local[:, 0]), z[-1] / (2 * m * q) ** 0.5
        )


class Centre(NamedTuple):
    effects: Floats
    mode: Mode


def find_centre(found: Solution, prior: LinearPrior, max_steps: int) -> Centre:
    """Search from the hierarchy's mean, under its sites and with its levels' effects."""
    fit, root, width = found.hierarchy, found.squares.root.copy(), found.hierarchy.width
    if found.crossed is not None:
        root[..., -1:] -= found.crossed.spread(found.standard[width:, None])
    # The sites have their noise in them already.
    prior = prior._replace(mu_scale=1.0, noise_level=1.0, noise_spread=None, level_counts=())
    # A distribution's arrays change order from one process to the next, which defeats JAX's cache.
    prior = prior._replace(scale=1.0, group_scale=1.0)
    (m, q), unresolved = fit.local_mean.shape, unresolved_gram(fit)
    # Tasks without data, whose columns of W stay at 0, let other counts reuse the program.
    count = len(padded_rows(m)) if q < m else m

    def padded(x: Floats) -> Floats:
        return np.pad(x, [(0, count - m)] + [(0, 0)] * (x.ndim - 1))

    # The model's `mu` is in the basis of the population's prior.
    fit = fit._replace(
        shared=found.scales.shared * found.standard[:width],
        root=found.scales.shared[:, None] * found.levels.root,
        local_scale=padded(fit.local_scale),
        local_mean=padded(fit.local_mean),
        local=Shrinker(padded(fit.local.basis), padded(np.asarray(fit.local.values))),
        leak=padded(fit.leak[..., :width]),
    )
    data, coordinates = GaussianStatistics(padded(root), np.zeros(count)), Coordinates(fit)
    args = data, prior._replace(task_loadings=fit.local_scale[:, 0]), unresolved, float(max(m, q))
    scale = np.asarray(1 / typical_size(q, m, cast(float, prior.degree)))
    start = coordinates.sites(fit.shared, fit.local_mean, scale)
    offsets = jax.tree_util.Partial(Coordinates.offsets, coordinates)
    mode = find_mode(
        centre_model,
        args,
        start,
        offsets,
        coordinates.size,
        tolerance=_TOLERANCE,
        max_steps=max_steps,
    )
    mode.values["W_centre"] = W = mode.values["W_centre"][:, :m]
    return Centre(effects_of(mode.values | {"W": W}, prior), mode)
