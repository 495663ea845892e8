"""The prior of one grouping's effects, ``D W``."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from mthol.arrays import Floats, Integers, SiteValues
from mthol.linear.priors import EffectScales, matrix_prior, matrix_shape
from mthol.linear.terms import GroupEffects


class ScaledMatrix(NamedTuple):
    """A draw of the diagonal of ``D``, and of ``W`` with any idle row."""

    scales: Array
    W: Array

    @property
    def effects(self) -> Array:
        """``(effects, levels)``."""
        return self.scales[:, None] * self.W[: len(self.scales)]


def in_level_layout(further: list[ScaledMatrix]) -> Array:
    """The further groupings' effects as one vector."""
    return jnp.concatenate([draw.effects.T.ravel() for draw in further])


class GroupingPrior(NamedTuple):
    """Each level has a slope in each of the ``inputs``, and then an intercept."""

    #: What stands before the names of its sites.
    prefix: str
    inputs: Integers
    num_levels: int
    scales: EffectScales

    @classmethod
    def of(cls, term: GroupEffects) -> Self:
        return cls(term.prefix, term.inputs, term.num_levels, term.scale_prior)

    @property
    def num_effects(self) -> int:
        return len(self.inputs) + 1

    @property
    def shape(self) -> tuple[int, int]:
        """That of ``W``, with any idle row."""
        if self.num_effects == 1:
            return 1, self.num_levels
        return matrix_shape(self.num_effects, self.num_levels)

    def matrix_prior(self, degree: Array) -> dist.Distribution:
        if self.num_effects == 1:
            return dist.Normal().expand(self.shape).to_event(2)
        return matrix_prior(*self.shape, degree)

    def sample_scales(self) -> Array:
        """The diagonal of ``D``, which is also the deterministic site ``effect_scales``."""
        return numpyro.deterministic(f"{self.prefix}effect_scales", self.scales.sample(self.prefix))

    def sample_matrix(self, degree: Array) -> Array:
        return numpyro.sample(f"{self.prefix}W", self.matrix_prior(degree))

    def sample(self, degree: Array) -> ScaledMatrix:
        return ScaledMatrix(self.sample_scales(), self.sample_matrix(degree))

    def effects_at(self, sites: SiteValues) -> Floats:
        """The ``(..., effects, levels)`` effects at these values of the sites."""
        W = sites[f"{self.prefix}W"][..., : self.num_effects, :]
        return sites[f"{self.prefix}effect_scales"][..., None] * W

    def on_all_inputs(self, effects: Array, num_inputs: int) -> Array:
        """With a row of zeros for each input in which the levels have no slopes."""
        rows = jnp.append(self.inputs, num_inputs)
        return jnp.zeros((num_inputs + 1, self.num_levels)).at[rows].set(effects)
