"""The linear model that files of format 1 hold, where it is not a case of the present one.

No fit makes these. They answer to the same interfaces, so that no other code knows of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from mthol.arrays import Floats, SiteValues, batches, with_intercept
from mthol.distributions import HighOrderMatrixT
from mthol.distributions.quantities import Quantity, fixed_or_sampled
from mthol.fitted.unseen import UnseenEffects
from mthol.linear.gaussian.roots import Shrinker
from mthol.linear.map.mixture import GaussianMixture
from mthol.linear.model import GRAND_INTERCEPT_SCALE, LinearPrior
from mthol.linear.nuts.draws import EffectDraws
from mthol.linear.observations import Effects, Observations
from mthol.linear.predictor import linear_predictor
from mthol.linear.terms import LinearTerms
from mthol.rows import Rows
from mthol.trees import AnyArray


class TwoLevelGaussian(NamedTuple):
    """A `Hierarchy` by its moments. Task ``i`` has the effects ``shared + r_i L w_i``.

    With standard normal ``ε`` and ``ε_i``, the shared effects are off their mean by ``root @ ε``,
    and ``w_i`` by ``local.apply(ε_i) - V_i leak[i] ε``, where ``V_iᵀ`` is ``local.basis[i]``.
    """

    shared: Floats
    root: Floats
    #: ``L``.
    loadings: Floats
    #: ``r_i``, as a column.
    local_scale: Floats
    #: The mean of each ``w_i``.
    local_mean: Floats
    local: Shrinker
    leak: Floats

    @property
    def num_cells(self) -> int:
        return self.leak.size + self.local.basis.size

    @property
    def population(self) -> Floats:
        return self.shared

    @property
    def population_root(self) -> Floats:
        return self.root

    def _effects(self, shared: Floats, local: Floats) -> Floats:
        effects = np.repeat(shared[..., None, :], len(self.local_mean) + 1, axis=-2)
        effects[..., :-1, :] += self.local_scale * (local @ self.loadings.T)
        return effects

    @property
    def effects(self) -> Floats:
        return self._effects(self.shared, self.local_mean)

    @property
    def level_effects(self) -> Floats:
        return np.zeros(0)

    def means(self, rows: Rows) -> Floats:
        return linear_predictor(rows, self.effects)

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        m, q = self.local_mean.shape
        local = self.local.apply(rng.normal(size=(m, count, q)))
        shared = rng.normal(size=(count, self.root.shape[1]))
        local -= shared @ self.leak.mT @ self.local.basis
        return self._effects(shared @ self.root.T, local.swapaxes(0, 1)), np.zeros((count, 0))

    def row_variances(self, rows: Rows) -> Floats:
        variances = np.empty(rows.num_rows)
        for tasks, positions in batches(np.maximum(rows.task, -1)):
            design = with_intercept(rows.X[positions])
            sizes = self.local_scale[tasks] * (tasks >= 0)[:, None]
            on_w = design * sizes[:, None] @ self.loadings
            local = self.local.of(tasks)
            on_shared = design @ self.root - on_w @ local.basis.mT @ self.leak[tasks]
            variances[positions] = (local.apply(on_w) ** 2).sum(-1) + (on_shared**2).sum(-1)
        return variances


@dataclass(eq=False)
class OneGaussian(GaussianMixture):
    """A posterior at known scales. The effects that it shows are ``contraction`` times its own."""

    gaussian: TwoLevelGaussian
    contraction: float
    sharpness: float = 1.0

    def solve(self) -> Iterator[TwoLevelGaussian]:
        yield self.gaussian

    def mean(self, rows: Rows) -> Floats:
        return super().mean(rows) / self.contraction

    def effect_draws(self, most: int, seed: int) -> tuple[Floats, Floats]:
        effects, level_effects = super().effect_draws(most, seed)
        return self.effects + self.contraction * (effects - self.effects), level_effects

    def population_draws(self, most: int, seed: int) -> Floats:
        population = self.effects[-1]
        return population + self.contraction * (super().population_draws(most, seed) - population)

    def variation(self, terms: LinearTerms, task_weights: Floats) -> None:
        return None


@dataclass(eq=False)
class DrawsWithUnseenDirections(EffectDraws):
    """Where no training row has a direction, each task has a normal effect that was not drawn.

    Its covariance has the square root ``unseen_scale[task] * unseen_root``.
    """

    unseen_root: Floats
    unseen_scale: Floats

    def unseen_effects(self, function: int, rows: Rows) -> list[UnseenEffects]:
        every_task_as_new = rows.task - rows.task.max() - 1
        design = self.unseen_scale[np.maximum(rows.task, -1), None] * with_intercept(rows.X)
        roots, sizes = self.unseen_root[None], np.ones(self.num_points)
        directions = UnseenEffects(function, every_task_as_new, design, roots, sizes)
        return [*super().unseen_effects(function, rows), directions]


class SeparateIntercepts(NamedTuple):
    """`LinearPrior` where ``W`` has only the slopes, and the intercepts are independent normals.

    ``task_loadings`` may be a matrix, which multiplies ``W`` on the right.
    """

    degree: Quantity
    scale: Quantity
    mu_scale: Quantity
    intercept_scale: Quantity
    noise_level: Quantity
    noise_spread: Quantity | None
    loadings: Floats
    task_loadings: Floats
    mu_factors: Floats

    def _deviations(self, W: AnyArray) -> AnyArray:
        if np.ndim(self.task_loadings) == 2:
            return self.loadings @ W @ self.task_loadings
        return self.loadings @ W * self.task_loadings

    def sample(self, degree: Array, data: Observations, num_tasks: int) -> Effects:
        num_inputs = data.num_inputs
        mu_scale = fixed_or_sampled("mu_scale", self.mu_scale) * self.mu_factors
        scale = fixed_or_sampled("scale", self.scale)
        coef = jnp.zeros((num_inputs, num_tasks))
        if rank := self.loadings.shape[1]:
            prior = HighOrderMatrixT(rank, num_tasks, degree, scale=scale)
            coef += self._deviations(numpyro.sample("W", prior))
        if num_inputs:
            mu = numpyro.sample("mu", dist.Normal(jnp.zeros(num_inputs), mu_scale).to_event(1))
            coef += mu[:, None]
        spread = fixed_or_sampled("intercept_scale", self.intercept_scale)
        center = numpyro.sample("grand_intercept", dist.Normal(0.0, GRAND_INTERCEPT_SCALE))
        of_tasks = dist.Normal(jnp.full(num_tasks, center), spread).to_event(1)
        intercept = numpyro.sample("intercept", of_tasks)
        of_noise = LinearPrior(noise_level=self.noise_level, noise_spread=self.noise_spread)
        noise = of_noise.sample_noise(num_tasks) if data.has_noise else None
        return Effects(coef, intercept, None, noise)

    def effects_at(self, sites: SiteValues) -> Floats:
        intercepts = np.concatenate([sites["intercept"], sites["grand_intercept"][..., None]], -1)
        effects = np.zeros((*intercepts.shape, len(self.loadings) + 1))
        effects[..., -1] = intercepts
        if "mu" in sites:
            effects[..., :-1] = sites["mu"][..., None, :]
        if "W" in sites:
            effects[..., :-1, :-1] += self._deviations(sites["W"]).mT
        return effects
