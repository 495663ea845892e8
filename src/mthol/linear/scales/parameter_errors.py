"""What a likelihood's learned parameters leave unknown, such as cut points, and how effects follow.

A change in the parameters ``φ`` shifts the rows' sites by ``Δ dφ``. With ``K`` the posterior
covariance of the latent values, those then move by ``K Δ dφ``, and the information on ``φ`` is that
at known latent values less ``Δᵀ K Δ``.
"""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, SiteValues
from mthol.linear.gaussian.least_squares import LeastSquares
from mthol.linear.gaussian.solve import Solved
from mthol.linear.problem import Problem

# Where the evidence is flat, a parameter is still known this well by its prior.
_LEAST_PRECISION = 0.25


class SiteResponse(NamedTuple):
    """Derivatives in the unconstrained parameters, each along a last axis."""

    #: ``Δ``, for one copy of each row.
    shifts: Floats
    #: Minus the Hessian of the log posterior, at fixed cavities.
    curvature: Floats
    #: Each site's precision, and its cavity's variance.
    precision: Floats
    cavity_variance: Floats


class ParameterErrors(NamedTuple):
    """A normal approximation, in terms of one standard normal vector."""

    #: The unconstrained parameters at the mode, in the order of the rows of ``root``.
    free: SiteValues
    root: Floats
    #: ``(p + 1, parameters)``: what that vector adds to the population's effects.
    of_population: Floats

    @classmethod
    def of(cls, problem: Problem, solved: Solved, free: SiteValues, sites: SiteResponse) -> Self:
        rows, scales = problem.rows, solved.scales._replace(centre=None)
        weight, basis = rows.weight * sites.precision, solved.squares.basis
        moves = [
            Solved(LeastSquares.of(problem, basis, y, weight, scales), scales).hierarchy
            for y in sites.shifts.T / sites.precision
        ]
        weighted = sites.shifts.T * rows.weight
        # A cavity has its row's own latent value integrated out already.
        own_variance = 1 / (1 / sites.cavity_variance + sites.precision)
        information = sites.curvature + weighted * own_variance @ sites.shifts
        information -= weighted @ np.transpose([move.means(rows) for move in moves])
        values, vectors = np.linalg.eigh((information + information.T) / 2)
        root = vectors / np.sqrt(np.maximum(values, _LEAST_PRECISION))
        return cls(free, root, np.transpose([move.population for move in moves]) @ root)

    def normals(self, count: int) -> Floats:
        """The same ``(count, parameters)`` draws at every call, so that they go together."""
        return np.random.default_rng(1).normal(size=(count, len(self.root)))

    def free_draws(self, count: int) -> SiteValues:
        ends = np.cumsum([values.size for values in self.free.values()])
        parts = np.split(self.normals(count) @ self.root.T, ends[:-1], axis=1)
        pairs = zip(self.free.items(), parts, strict=True)
        return {name: mode + part.reshape(count, *mode.shape) for (name, mode), part in pairs}
