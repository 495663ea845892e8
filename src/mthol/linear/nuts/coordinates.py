"""Coordinates in which the linear model's posterior is close to a standard normal.

The scales come first. Then each block of effects is drawn from its normal conditional at those
scales, by free variables, so that no scale has a funnel: each further grouping's effects, the
population's given those, and the tasks' given both. The conditionals only steer the sampler. The
density is that of `LinearPrior`, with the Jacobian.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro import handlers

from mthol.distributions.quantities import Quantity
from mthol.linear.grouping_prior import GroupingPrior, ScaledMatrix, in_level_layout
from mthol.linear.model import LinearPrior, recorded_effects
from mthol.linear.nuts.compression import LevelRows, TaskRows
from mthol.linear.nuts.free import Given, NormalEvidence, Softplus, correlated_normal
from mthol.linear.nuts.geometry import Geometry
from mthol.linear.nuts.groupings import GroupingGeometry, centered, noncentered
from mthol.linear.observations import Effects, Observations


def _further_effects(
    prior: GroupingPrior, geometry: GroupingGeometry, rows: LevelRows, degree: Array
) -> ScaledMatrix:
    """The population can make up for a shift of all the levels, so the rows say nothing of one.

    An auxiliary ``shift`` stands in for it, with a normal density given the effects.
    """
    if not geometry.is_centered:
        return noncentered(prior, geometry, degree)
    design, targets = map(jnp.asarray, rows)
    pending = centered(prior, geometry, degree, design, jnp.dstack([design, targets]))
    vague = jnp.eye(prior.num_effects)
    name, products = f"{prior.prefix}shift", pending.products
    shift = correlated_normal(name, products[:-1, :-1] + vague, products[:-1, -1])
    draw = pending.draw(jnp.append(-shift, 1.0))

    precision = jnp.einsum("lhj,lhk->jk", design, design) + vague
    residuals = targets - (design * draw.effects.T[:, None]).sum(-1)
    offset = shift - jnp.linalg.solve(precision, jnp.einsum("lhj,lh->j", design, residuals))
    numpyro.deterministic(name, shift)
    numpyro.factor(f"{name}_density", -offset @ precision @ offset / 2)
    return draw


def _task_targets(rows: TaskRows, further: list[ScaledMatrix]) -> Array:
    """What the further groupings' effects leave of the tasks' compressed targets."""
    targets = jnp.asarray(rows.targets)
    if rows.levels is None:
        return targets
    task, frame, places, values = rows.levels
    of_rows = (values * in_level_layout(further)[places]).sum(1, keepdims=True)
    return targets - jax.ops.segment_sum(frame * of_rows, task, len(targets))


class WhitenedPrior(NamedTuple):
    """One latent function's ``prior`` in these coordinates, for `joint_model`."""

    prior: LinearPrior
    geometry: Geometry

    @property
    def degree(self) -> Quantity:
        return self.prior.degree

    def _population(self, precision: Array, gradient: Array) -> tuple[Array, Array]:
        """Its effects, and its sites' moves from the mode, where the likelihood has this shape."""
        prior, mode = self.prior, self.geometry.tasks.population
        of_scales = {"mu_spread": Softplus(), "mu_logs": NormalEvidence()}
        mu_scales = handlers.reparam(prior.sample_mu_scales, of_scales)(len(mode) - 1)
        prior_precision = jnp.append(mu_scales, prior.grand_scale) ** -2.0
        precision += jnp.diag(prior_precision)
        moves = correlated_normal("population", precision, gradient - prior_precision * mode)
        sites = moves + mode
        config = {"mu": Given(sites[:-1]), "grand_intercept": Given(sites[-1])}
        return handlers.reparam(prior.sample_population, config)(mu_scales), moves

    def _task_effects(self, degree: Array, targets: Array, weights: Array) -> Array:
        """``(p + 1, m)``, where each task's rows have ``weights`` times their size at the mode."""
        prior, geometry, rows = self.prior.tasks, self.geometry.groupings[0], self.geometry.tasks
        assert prior is not None
        height = prior.num_effects if geometry.is_centered else 0
        pooled_precision = (weights**2).mean() * self.geometry.pooled_precision

        def gradient(residuals: Array) -> Array:
            weighted = weights[:, None] ** 2 * residuals[:, height:]
            return jnp.tensordot(weighted, rows.shared_design[:, height:], 2)

        if geometry.is_centered:
            columns = jnp.dstack([rows.shared_design[:, :height], targets[:, :height]])
            design = rows.design[:, :height]
            by_task = weights[:, None, None]
            products, draw = centered(prior, geometry, degree, by_task * design, by_task * columns)
            population, moves = self._population(
                pooled_precision + products[:-1, :-1], gradient(targets) + products[:-1, -1]
            )
            deviations = draw(jnp.append(-moves, 1.0)).effects
        else:
            deviations = noncentered(prior, geometry, degree).effects
            residuals = targets - jnp.einsum("mhk,km->mh", rows.design, deviations)
            population, _ = self._population(pooled_precision, gradient(residuals))
        return population[:, None] + prior.on_all_inputs(deviations, len(population) - 1)

    def sample(self, degree: Array, data: Observations, num_tasks: int) -> Effects:
        geometry = self.geometry
        noise, weights = None, jnp.ones(num_tasks)
        if geometry.noise is not None:
            config = {
                "noise_level": Softplus(geometry.noise.level),
                "noise_spread": Softplus(),
                "log_noise": geometry.noise.evidence,
            }
            noise = handlers.reparam(self.prior.sample_noise, config)(num_tasks)
            weights = geometry.noise.weights(noise)
        of_further = zip(self.prior.groupings, geometry.groupings[1:], geometry.levels, strict=True)
        further = [_further_effects(*parts, degree) for parts in of_further]
        of_tasks = self._task_effects(degree, _task_targets(geometry.tasks, further), weights)
        return recorded_effects(of_tasks, further, noise)
