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
from mthol.linear.gaussian.hierarchy import Hierarchy
from mthol.linear.gaussian.solve import Solved
from mthol.linear.gaussian.two_level import Shrinker, stacked
from mthol.linear.model import LinearPrior, gram_log_prob, linear_model, scale_prior
from mthol.linear.observations import GaussianStatistics
from mthol.linear.priors import typical_size

FloatsT = TypeVar("FloatsT", Floats, Array)
#: The largest gradient, in posterior standard deviations, of a search that counts as converged.
ACCEPTED_GRADIENT = 1e-3
_TOLERANCE = 1e-6


def unresolved_gram(hierarchy: Hierarchy) -> Floats:
    """What the posterior's spread adds to the mean Gram matrix of ``W``, on its shorter side."""
    m, q = hierarchy.local_mean.shape
    basis, values = hierarchy.local
    if q <= m:
        return m * np.eye(q) - stacked(basis).T @ stacked(hierarchy.resolution() @ basis)
    # A direction in which a task has no rows keeps its prior variance of 1.
    conditional = q - values.shape[1] + (1 / (1 + np.asarray(values) ** 2)).sum(1)
    leaked = (basis.mT @ hierarchy.leak).reshape(m, -1)
    return np.diag(conditional) + leaked @ leaked.T


def centre_model(
    data: GaussianStatistics, prior: LinearPrior, unresolved: Array, longer: Array | None = None
) -> None:
    """`linear_model`, with the prior taken at the typical Gram matrix. See `gram_log_prob`."""

    def at_typical_gram(name: str, fn: HighOrderMatrixT, _: None) -> tuple[None, Array]:
        W = numpyro.sample("W_centre", dist.Normal().expand(fn.event_shape).to_event().mask(False))
        numpyro.factor("W_prior", gram_log_prob(fn, W, unresolved, longer))
        return None, W

    model = handlers.reparam(linear_model, {"W": at_typical_gram})
    model(data, len(data.count), prior._replace(scale=scale_prior()))


class _Coordinates(NamedTuple):
    """The sites of `centre_model`, in which the hierarchy's posterior is standard normal."""

    hierarchy: Hierarchy

    def sites(self, shared: FloatsT, local: FloatsT, scale: FloatsT) -> dict[str, FloatsT]:
        p = self.hierarchy.width - 1
        sites = {"grand_intercept": shared[p], "W_centre": local.T, "scale": scale}
        return sites | ({"mu": shared[:p]} if p else {})

    @property
    def size(self) -> int:
        """The length of the vector that `offsets` takes."""
        return self.hierarchy.local_mean.size + self.hierarchy.width + 1

    def offsets(self, z: Array) -> dict[str, Array]:
        """Apply a square root of the hierarchy's posterior covariance."""
        m, q = self.hierarchy.local_mean.shape
        shared, local = self.hierarchy.deviations(z[None, m * q : -1], z[: m * q].reshape(m, 1, q))
        log_scale = z[-1] / (2 * m * q) ** 0.5
        return self.sites(jnp.asarray(shared[0]), jnp.asarray(local[:, 0]), log_scale)


def _padded(values: Floats, num_tasks: int) -> Floats:
    """With zeros for further tasks, along the first axis."""
    return np.pad(values, [(0, num_tasks - len(values))] + [(0, 0)] * (values.ndim - 1))


def _given_levels(solved: Solved, num_tasks: int) -> tuple[GaussianStatistics, Hierarchy]:
    """The least squares and their posterior with the levels' effects fixed, padded to these tasks.

    The population's effects are in the basis of their prior, as the model's ``mu`` is.
    """
    hierarchy, width = solved.hierarchy, solved.hierarchy.width
    root = solved.squares.root.copy()
    if solved.crossed is not None:
        root[..., -1:] -= solved.crossed.as_targets(solved.standard[width:, None])
    local = Shrinker(*(_padded(np.asarray(part), num_tasks) for part in hierarchy.local))
    hierarchy = hierarchy._replace(
        shared=solved.scales.shared * solved.standard[:width],
        root=solved.scales.shared[:, None] * solved.two_level.root,
        local_scale=_padded(hierarchy.local_scale, num_tasks),
        local_mean=_padded(hierarchy.local_mean, num_tasks),
        local=local,
        leak=_padded(hierarchy.leak[..., :width], num_tasks),
    )
    return GaussianStatistics(_padded(root, num_tasks), np.zeros(num_tasks)), hierarchy


def find_centre(solved: Solved, prior: LinearPrior, max_steps: int) -> tuple[Floats, Mode]:
    """The effects there, and the record of the search, which starts at the hierarchy's mean."""
    m, q = solved.local_mean.shape
    # Tasks without data, whose columns of W stay at 0, let other counts reuse the program.
    data, hierarchy = _given_levels(solved, len(padded_rows(m)) if q < m else m)
    # The least squares have their noise in them already.
    prior = prior._replace(mu_scale=1.0, noise_level=1.0, noise_spread=None, level_counts=())
    # A distribution's arrays change order from one process to the next, which defeats JAX's cache.
    prior = prior._replace(scale=1.0, group_scale=1.0)
    padded_prior = prior._replace(task_loadings=hierarchy.local_scale[:, 0])
    coordinates = _Coordinates(hierarchy)
    scale = np.asarray(1 / typical_size(q, m, cast(float, prior.degree)))
    mode = find_mode(
        centre_model,
        (data, padded_prior, unresolved_gram(solved.hierarchy), float(max(m, q))),
        coordinates.sites(hierarchy.shared, hierarchy.local_mean, scale),
        jax.tree_util.Partial(_Coordinates.offsets, coordinates),
        coordinates.size,
        tolerance=_TOLERANCE,
        max_steps=max_steps,
    )
    mode.values["W_centre"] = mode.values["W_centre"][:, :m]
    return prior.effects_at(mode.values | {"W": mode.values["W_centre"]}), mode
