"""The kinds of term in a linear model, and the list of them that is one model.

    f = xᵀ mu + Σ_g z_gᵀ D_g W_g[:, level_g],     y ~ likelihood(f, σ_i)

`docs/method.md` gives the reason for each prior.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats, Integers, Mask
from mthol.linear.levels import CONSTANT, LevelLayout
from mthol.linear.priors import EffectScales, PooledScales, degree_prior
from mthol.terms import TASKS, Term
from mthol.trees import static


def _halfway(log_variance_ratios: Floats) -> Floats:
    """The log standard deviations that lie midway between two ways of scaling each input."""
    return log_variance_ratios / 4


class LinearTerm(Term):
    _: KW_ONLY
    #: NumPyro distributions.
    priors: dict[str, Any]
    #: The standard deviations that the search starts from.
    start: dict[str, Floats]

    def starting_values(self) -> dict[str, Floats]:
        return self.start


class Population(LinearTerm):
    """The intercept, and the entries of ``mu`` that the rows determine. Nothing is learned."""

    _: KW_ONLY
    #: The prior standard deviation of the intercept.
    intercept_spread: float
    #: A square root of the slopes' prior covariance, from `flat_prior_root`.
    slopes_root: Floats
    #: The prior mean of all ``p + 1`` effects, unless it is 0.
    centre: Floats | None = None

    def describe_covariance(self) -> str:
        intercept = f"an intercept of standard deviation {self.intercept_spread:.3g}"
        return f"{intercept}; nearly flat slopes, by a g-prior" if len(self.inputs) else intercept


class ShrunkSlopes(LinearTerm):
    """The other entries of ``mu``. Each is normal, with a learned standard deviation ``s_j``.

    The priors "slopes" and "spread" are those of `PooledScales`.
    """

    _: KW_ONLY
    #: Of each input's overall variance over that within tasks; 0 if its slope does not vary.
    log_variance_ratios: Floats

    @property
    def scale_prior(self) -> PooledScales:
        shifts = _halfway(self.log_variance_ratios)
        return PooledScales(self.priors["slopes"], self.priors["spread"], shifts)

    def describe_covariance(self) -> str:
        return "diagonal, with partly pooled variances"


class SmoothCurves(LinearTerm):
    """The entries of ``mu`` that bend one smooth. Their spread has the prior "wiggle"."""

    def describe_covariance(self) -> str:
        return "that of a cubic smoothing spline, with one learned variance"


class GroupEffects(LinearTerm):
    """The effects ``D W`` of a grouping's levels: their slopes in ``inputs``, and their intercepts.

    The priors are those of ``D``: "intercept", and "slopes" and "spread" as in `PooledScales`. With
    an intercept alone, ``W`` is standard normal. Otherwise it has the high-order prior.
    """

    _: KW_ONLY
    num_levels: int = static()
    #: As in `ShrunkSlopes`.
    log_variance_ratios: Floats
    #: As in `LevelLayout`. An input there takes the place and the prior of the intercept.
    last_column: int = static(default=CONSTANT)
    #: Whether the effects are held at 0, because the model has none for these levels.
    is_idle: bool = static(default=False)

    @property
    def num_effects(self) -> int:
        return len(self.inputs) + 1

    @property
    def has_intercept(self) -> bool:
        return self.last_column == CONSTANT

    @property
    def columns(self) -> list[int]:
        """Those of ``[X, 1]`` that multiply a level's effects."""
        return [*self.inputs.tolist(), self.last_column]

    @property
    def slope_inputs(self) -> list[int]:
        return [column for column in self.columns if column != CONSTANT]

    @property
    def prefix(self) -> str:
        """What stands before the names of its sites."""
        return "" if self.grouping == TASKS else f"{self.name}_"

    @property
    def scale_prior(self) -> EffectScales:
        if not len(self.inputs):
            return EffectScales(self.priors["intercept"], None)
        shifts = _halfway(self.log_variance_ratios)
        slopes = PooledScales(self.priors["slopes"], self.priors["spread"], shifts)
        return EffectScales(self.priors["intercept"], slopes)

    def describe_covariance(self) -> str:
        if len(self.inputs):
            effects = "an intercept and slopes" if self.has_intercept else "slopes"
            return f"{effects}, correlated, under HighOrderMatrixT"
        effect = "intercept" if self.has_intercept else "slope"
        return f"an independent {effect} for each of {self.num_levels:,} levels"


class TaskNoise(LinearTerm):
    """``σ_i``. The prior "level" is of its geometric mean, and "spread" of that of its logs."""

    _: KW_ONLY
    #: Whether a task's noise sets its weight. With None, the fit finds out.
    sets_weights: bool | None = static()
    #: Whether the rows' known variances are all the noise, so that this is held near 0.
    is_negligible: bool = static()
    #: Whether all the tasks have the same, in their intervals too.
    is_common: bool = static(default=False)

    def describe_covariance(self) -> str:
        if self.is_negligible:
            return "negligible beside the known variances"
        return "one variance" if self.is_common else "one variance for each task"


@dataclass(frozen=True, eq=False)
class LinearTerms:
    """One model. An input is in at most one of ``population``, ``shrunk`` and the ``smooths``."""

    population: Population
    shrunk: ShrunkSlopes
    tasks: GroupEffects
    #: The further ones.
    groupings: list[GroupEffects]
    #: None for a likelihood without noise.
    noise: TaskNoise | None
    smooths: Sequence[SmoothCurves] = ()
    #: How many inputs are in none of those, because only groupings have slopes in them.
    num_unshared: int = 0
    #: That of a degree that is learned.
    degree_prior: dist.Distribution = field(default_factory=degree_prior)

    def listed(self) -> list[Term]:
        """Those that add anything."""
        shrunk = [self.shrunk] if len(self.shrunk.inputs) else []
        noise = [] if self.noise is None else [self.noise]
        groupings = [term for term in self.all_groupings if not term.is_idle]
        return [self.population, *shrunk, *self.smooths, *groupings, *noise]

    @property
    def num_inputs(self) -> int:
        return len(self.population.inputs) + len(self.scaled_inputs) + self.num_unshared

    @property
    def scaled_inputs(self) -> Integers:
        """Those whose slopes in the population have a learned variance: shrunk, or a smooth's."""
        return np.concatenate([self.shrunk.inputs, *(smooth.inputs for smooth in self.smooths)])

    @property
    def is_shrunk(self) -> Mask:
        """For each input, whether it is in ``shrunk``."""
        return np.isin(np.arange(self.num_inputs), self.shrunk.inputs)

    def varies_in(self, grouping: GroupEffects) -> Mask:
        """For each input and then the intercept, whether its effect differs between the levels."""
        varies = np.zeros(self.num_inputs + 1, bool)
        varies[grouping.columns] = True
        return varies

    @property
    def effect_varies(self) -> Mask:
        """`varies_in` the tasks."""
        return self.varies_in(self.tasks)

    @property
    def level_counts(self) -> tuple[int, ...]:
        return tuple(grouping.num_levels for grouping in self.groupings)

    @property
    def level_layout(self) -> LevelLayout:
        inputs = tuple(tuple(grouping.inputs.tolist()) for grouping in self.groupings)
        return LevelLayout(self.level_counts, inputs, tuple(x.last_column for x in self.groupings))

    @property
    def all_groupings(self) -> list[GroupEffects]:
        """The tasks, and then the further ones."""
        return [self.tasks, *self.groupings]

    @cached_property
    def basis(self) -> Floats | None:
        """``B`` such that the population's effects are ``B`` times independent normals.

        Those of the flat slopes are standard. It is None if it would be the identity.
        """
        flat = self.population.inputs
        if not len(flat) and not self.num_unshared:
            return None
        basis = np.diag(np.isin(np.arange(self.num_inputs + 1), self.scaled_inputs)).astype(float)
        basis[-1, -1] = 1.0
        basis[np.ix_(flat, flat)] = self.population.slopes_root
        return basis
