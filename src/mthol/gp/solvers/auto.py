"""The choice of a solver from the data."""

from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from jax.sharding import Mesh

from mthol.gp.covariance import Covariance
from mthol.gp.preconditioners.base import Preconditioner
from mthol.gp.preconditioners.pivoted import PivotedCholesky
from mthol.gp.solvers.base import MEMORY_BUDGET, Keyed, Solver
from mthol.gp.solvers.cholesky import Cholesky
from mthol.gp.solvers.kronecker import Kronecker
from mthol.gp.solvers.pcg import PCG, check_resources
from mthol.memory import COPIES
from mthol.trees import static

# Up to these sizes an exact answer costs only a few times as much as PCG's.
# benchmarks/gp_crossover.py measures that.
_MOST_DENSE_ROWS = 2000
_MOST_KRONECKER_POINTS = 3000


def is_affordable(side: int, dtype: np.dtype, budget: float, most: int = _MOST_DENSE_ROWS) -> bool:
    """Whether factorising a dense matrix of this side is quick and fits the budget."""
    return side <= most and COPIES * side**2 * dtype.itemsize <= budget


def exact_solver(covariance: Covariance) -> Solver:
    return (Kronecker() if covariance.is_kronecker else Cholesky()).resolve(covariance)


class Auto(Keyed):
    """An exact solver where one is quick and fits the budget, and otherwise `PCG`.

    It takes the ``key``, ``memory_budget`` and ``mesh`` of `PCG`. A mesh always means PCG.
    An estimator with 10,000 distinct rows also tries the `Vecchia` preconditioner.
    """

    is_automatic = True
    _: KW_ONLY
    memory_budget: float = static(default=MEMORY_BUDGET)
    mesh: Mesh | None = static(default=None)
    _preconditioner: Preconditioner = PivotedCholesky()

    def __post_init__(self) -> None:
        check_resources(self.memory_budget, self.mesh)

    def resolve(self, covariance: Covariance) -> Solver:
        side, most = len(covariance), _MOST_DENSE_ROWS
        if covariance.is_kronecker:
            side, most = side // len(covariance.B), _MOST_KRONECKER_POINTS
        if self.mesh is None and is_affordable(side, covariance.dtype, self.memory_budget, most):
            return exact_solver(covariance)
        solver = PCG(self.key, memory_budget=self.memory_budget, mesh=self.mesh)
        return solver.with_preconditioner(self._preconditioner).resolve(covariance)

    def for_prediction(self, covariance: Covariance) -> Solver:
        """One factorisation serves every prediction, so it pays for as long as it fits."""
        solver, size = self.resolve(covariance), len(covariance) ** 2 * covariance.dtype.itemsize
        cheap = solver.is_stochastic and self.mesh is None and 2 * size <= self.memory_budget
        return Cholesky() if cheap else solver

    def informed_by(self, used: Solver) -> Self:
        return self._replace(_preconditioner=used.preconditioner or self._preconditioner)
