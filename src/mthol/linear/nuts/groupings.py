"""One grouping's ``D`` and ``W``, in the centred form or in the noncentred one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats
from mthol.distributions import reparameterize
from mthol.distributions.reparam import sample_times
from mthol.linear.grouping_prior import GroupingPrior, ScaledMatrix
from mthol.linear.nuts.conditionals import ConditionalEffects, independent_levels, related_levels
from mthol.linear.nuts.covariance import CovarianceChart, record_covariance
from mthol.linear.nuts.free import Given, NormalEvidence, Softplus


class GroupingGeometry(NamedTuple):
    """What the mode says of one grouping."""

    is_centered: bool
    #: The diagonal of ``D``; and the log of the root mean square of each row of ``W``.
    scales: Floats
    log_row_sizes: Floats
    #: On the slopes' log scales.
    evidence: NormalEvidence
    #: From moves of the log scales, to the part that ``W`` undoes because the rows forbid it.
    held: Floats | None = None
    #: Without one, the centred form steers as if ``W`` were standard normal.
    chart: CovarianceChart | None = None


class PendingEffects(NamedTuple):
    """As `ConditionalEffects`, but the weights give the grouping's draw, and add its density."""

    products: Array
    draw: Callable[[Array], ScaledMatrix]


def _times(factor: Array, name: str, fn: dist.Distribution, _: None) -> tuple[None, Array]:
    return None, sample_times(f"{name}_size", fn, factor)


def noncentered(prior: GroupingPrior, geometry: GroupingGeometry, degree: Array) -> ScaledMatrix:
    """``W`` comes first, and ``D`` makes up for the sizes of its rows."""
    prefix, sample_matrix = prior.prefix, prior.sample_matrix
    if prior.num_effects == 1:
        return prior.sample(degree)
    W = reparameterize(sample_matrix, f"{prefix}W", None)(degree)
    excess = jnp.log((W[: prior.num_effects] ** 2).mean(1)) / 2 - geometry.log_row_sizes
    config = {
        f"{prefix}intercept_scale": partial(_times, jnp.exp(excess[-1])),
        f"{prefix}slope_scale": partial(_times, jnp.exp(excess[:-1].mean())),
        f"{prefix}slope_spread": Softplus(),
        f"{prefix}slope_logs": geometry.evidence.moved(-excess[:-1]),
    }
    return ScaledMatrix(handlers.reparam(prior.sample_scales, config)(), W)


def _conditional(
    prior: GroupingPrior,
    geometry: GroupingGeometry,
    degree: Array,
    scales: Array,
    design: Array,
    columns: Array,
) -> tuple[Array | None, ConditionalEffects]:
    """A root of the covariance on the shorter side of ``W``, and the effects given that."""
    prefix, (d, m) = prior.prefix, prior.shape
    # An idle row has a design of zeros.
    of_matrix = design * scales @ jnp.eye(prior.num_effects, d)
    if geometry.chart is None or geometry.held is None:
        return None, independent_levels(prefix, of_matrix, columns)
    root, log_det = geometry.chart.sample(prefix, degree)
    log_factors = jnp.dot(geometry.held, jnp.log(geometry.scales / scales))
    if d > m:
        # A covariance between the levels can make up only for the scales' common move.
        log_factors = jnp.full(m, log_factors.mean())
    root *= jnp.exp(log_factors)[:, None]
    numpyro.factor(f"{prefix}W_jacobian", max(d, m) * (log_det + log_factors.sum()))
    if d < m:
        return root, independent_levels(prefix, design @ (scales[:, None] * root), columns)
    triangle = jnp.linalg.qr(root.T, mode="r").T
    mixing = triangle * jnp.sign(triangle.diagonal())
    return mixing, related_levels(prefix, of_matrix, columns, mixing)


def centered(
    prior: GroupingPrior, geometry: GroupingGeometry, degree: Array, design: Array, columns: Array
) -> PendingEffects:
    """Given each level's ``design`` for its effects, and the ``columns`` of its targets."""
    prefix, (d, m) = prior.prefix, prior.shape
    config = {f"{prefix}slope_spread": Softplus(), f"{prefix}slope_logs": geometry.evidence}
    scales = handlers.reparam(prior.sample_scales, config)()
    root, conditional = _conditional(prior, geometry, degree, scales, design, columns)

    def draw(weights: Array) -> ScaledMatrix:
        W = conditional.standardized(weights).T
        if root is not None:
            record_covariance(prefix, root, W if d < m else W.T)
            W = root @ W if d < m else W @ root.T
        at_value = handlers.reparam(prior.sample_matrix, {f"{prefix}W": Given(W)})
        return ScaledMatrix(scales, at_value(degree))

    return PendingEffects(conditional.products, draw)
