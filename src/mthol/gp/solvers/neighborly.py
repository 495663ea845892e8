"""Vecchia's approximation as a likelihood."""

from jax import Array

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.preconditioners.vecchia import misfit
from mthol.gp.solvers.base import Solver
from mthol.linalg.estimate import LOG_2PI, Estimate


class Neighborly(Solver):
    """Each row given its ``neighbors``. Its mode is a cheap start for the exact likelihood's."""

    is_approximate = True
    keeps_covariance = False
    #: From `find_neighbors`.
    neighbors: Array

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        total = misfit(covariance, self.neighbors, r[:, None])
        return Estimate.direct(-(total + len(r) * LOG_2PI) / 2)
