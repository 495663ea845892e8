"""The population's effects for a table, where slopes that could be estimated are shrunk."""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats
from mthol.linear.flat_prior import Room
from mthol.linear.gaussian.solve import Solved
from mthol.linear.scales.evidence import ScalesMode


class Unshrunk(NamedTuple):
    """The population's effects under a flat prior: normal, with the covariance ``root rootᵀ``."""

    mean: Floats
    root: Floats

    def draws(self, count: int, seed: int) -> Floats:
        normal = np.random.default_rng(seed).normal(size=(count, self.root.shape[1]))
        return self.mean + normal @ self.root.T


def unshrunk_effects(mode: ScalesMode) -> list[Unshrunk] | None:
    """Each latent function's, at the same scales; None if not needed, or not determined."""
    preset, problem = mode.preset, mode.problem
    every_input = np.ones_like(preset.is_flat)
    if preset.always_shrinks or preset.is_flat.all():
        return None
    if not Room.of(problem).can_estimate(every_input):
        return None
    basis = preset._replace(is_flat=every_input).terms(problem).basis
    flat_scales = np.append(every_input, mode.terms.population.intercept_spread)
    effects = []
    for solved in (function.solved for function in mode.functions):
        squares = solved.squares._replace(basis=basis)
        hierarchy = Solved(squares, solved.scales._replace(shared=flat_scales)).hierarchy
        effects.append(Unshrunk(hierarchy.population, hierarchy.population_root))
    return effects
