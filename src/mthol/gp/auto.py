"""The choice of a solver from the data."""

from dataclasses import KW_ONLY
from typing import Any

from jax.sharding import Mesh

from mthol.gp.covariance import Covariance
from mthol.gp.exact import Cholesky, Kronecker
from mthol.gp.memory import COPIES
from mthol.gp.pcg import PCG, check_resources
from mthol.gp.preconditioners import PivotedCholesky, Preconditioner
from mthol.gp.solver import MEMORY_BUDGET, Solver
from mthol.trees import static

# Up to here an exact answer costs only a few times as much as PCG: benchmarks/gp_crossover.py.
_MOST_DENSE_ROWS = 2000
_MOST_KRONECKER_POINTS = 3000


def is_affordable(side: int, dtype: Any, budget: float, most: int = _MOST_DENSE_ROWS) -> bool:
    """Whether factorising a dense matrix of this side is quick and fits the budget."""
    return side <= most and COPIES * side**2 * dtype.itemsize <= budget


def exact_solver(covariance: Covariance) -> Solver:
    return (Kronecker() if covariance.is_kronecker else Cholesky())._for(covariance)


class Auto(Solver):
    """An exact solver where one is quick and fits the budget, and otherwise `PCG`.

    It takes the ``key``, ``memory_budget`` and ``mesh`` of `PCG`. A mesh always means PCG.
    An estimator with 10,000 distinct rows also tries the `Vecchia` preconditioner.
    """

    key: Any = None
    _: KW_ONLY
    memory_budget: float = static(default=MEMORY_BUDGET)
    mesh: Mesh | None = static(default=None)
    _preconditioner: Preconditioner = PivotedCholesky()

    def __post_init__(self) -> None:
        check_resources(self.memory_budget, self.mesh)

    def _for(self, covariance: Covariance) -> Solver:
        side, most = len(covariance), _MOST_DENSE_ROWS
        if covariance.is_kronecker:
            side, most = side // len(covariance.B), _MOST_KRONECKER_POINTS
        if self.mesh is None and is_affordable(side, covariance.dtype, self.memory_budget, most):
            return exact_solver(covariance)
        solver = PCG(self.key, memory_budget=self.memory_budget, mesh=self.mesh)
        return solver._replace(preconditioner=self._preconditioner)._for(covariance)

    def _to_predict(self, covariance: Covariance) -> Solver:
        """One factorisation serves every prediction, so it pays for as long as it fits."""
        solver, size = self._for(covariance), len(covariance) ** 2 * covariance.dtype.itemsize
        cheap = isinstance(solver, PCG) and self.mesh is None and 2 * size <= self.memory_budget
        return Cholesky() if cheap else solver
