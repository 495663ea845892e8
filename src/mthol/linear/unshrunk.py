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

    @classmethod
    def of(cls, solved: Solved) -> "Unshrunk":
        return cls(solved.hierarchy.population, solved.hierarchy.population_root)

    def draws(self, count: int, seed: int) -> Floats:
        normal = np.random.default_rng(seed).normal(size=(count, self.root.shape[1]))
        return self.mean + normal @ self.root.T


def unshrunk_solutions(mode: ScalesMode) -> list[Solved] | None:
    """Each latent function's, at the same scales; None if not needed, or not determined."""
    preset, problem = mode.preset, mode.problem
    to_estimate = preset.is_flat | mode.terms.is_shrunk
    if preset.always_shrinks or not len(mode.terms.shrunk.inputs):
        return None
    if not Room.of(problem).can_estimate(to_estimate):
        return None
    basis = preset._replace(is_flat=to_estimate).terms(problem).basis
    solutions = []
    for solved in (function.solved for function in mode.functions):
        squares = solved.squares._replace(basis=basis)
        shared = np.where(np.append(to_estimate, False), 1.0, solved.scales.shared)
        solutions.append(Solved(squares, solved.scales._replace(shared=shared)))
    return solutions
