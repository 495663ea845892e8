"""The choice of a solver from the data."""

from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from jax.sharding import Mesh

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.operator import num_points
from mthol.gp.preconditioners.base import Preconditioner
from mthol.gp.preconditioners.pivoted import PivotedCholesky
from mthol.gp.solvers.base import MEMORY_BUDGET, Keyed, Solver
from mthol.gp.solvers.blocks import Blocks
from mthol.gp.solvers.cholesky import Cholesky
from mthol.gp.solvers.gapped import Gapped
from mthol.gp.solvers.kronecker import Kronecker
from mthol.gp.solvers.pcg import PCG, check_resources
from mthol.gp.solvers.state_space import StateSpace
from mthol.memory import COPIES
from mthol.trees import saved_as, static

# Up to these sizes an exact answer costs only a few times as much as PCG's.
# `python -m benchmarks gp_crossover` measures that.
MOST_DENSE_ROWS = 2000
_MOST_KRONECKER_POINTS = 3000
# A sum of terms costs PCG more than one term does.
_MOST_DENSE_ROWS_OF_A_SUM = 3500
# Below this, compiling a structured solver costs more than it saves.
LEAST_STRUCTURED_ROWS = 500
# An entry of a kernel with its derivative, in operations of a matrix product.
_ENTRY_COST = 3000


def is_affordable(side: int, dtype: np.dtype, budget: float, most: int = MOST_DENSE_ROWS) -> bool:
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
    _preconditioner: Preconditioner = saved_as("preconditioner", default=PivotedCholesky())

    def __post_init__(self) -> None:
        check_resources(self.memory_budget, self.mesh)

    def _exact(self, covariance: Covariance) -> Solver | None:
        """The cheapest exact solver, if any is quick and fits the budget."""
        side, most = len(covariance), MOST_DENSE_ROWS
        if len(covariance.terms) > 1:
            most = _MOST_DENSE_ROWS_OF_A_SUM
        elif covariance.is_kronecker:
            side, most = side // covariance.num_tasks, _MOST_KRONECKER_POINTS
        # A structured solver must beat the factorisation, or else one iterative gradient.
        best: Solver | None = None
        if is_affordable(side, covariance.dtype, self.memory_budget, most):
            best = exact_solver(covariance)
            least_work = float(side) ** 2 * (side + _ENTRY_COST)
        else:
            least_work = float(side) ** 2 * (10 * _ENTRY_COST)
        if side <= LEAST_STRUCTURED_ROWS:
            return best
        room = self.memory_budget / (COPIES * covariance.dtype.itemsize)
        for structured in (Blocks, StateSpace):
            cost = structured.cost(covariance)
            if cost is not None and cost.work < least_work and cost.largest_array < room:
                best = structured().resolve(covariance)
                least_work = cost.work
        return best

    def resolve(self, covariance: Covariance) -> Solver:
        if self.mesh is None and (exact := self._exact(covariance)) is not None:
            return exact
        solver = PCG(self.key, memory_budget=self.memory_budget, mesh=self.mesh)
        return solver.with_preconditioner(self._preconditioner).resolve(covariance)

    def for_prediction(self, covariance: Covariance) -> Solver:
        """One factorisation serves every prediction, so it pays for as long as it fits."""
        solver = self.resolve(covariance)
        if not solver.is_stochastic or self.mesh is not None:
            return solver
        n = len(covariance)
        room = self.memory_budget / covariance.dtype.itemsize
        if gapped := Gapped.of(covariance):
            points = num_points(covariance)
            if gapped.side(points) < n and 2 * (gapped.gaps.size + points) ** 2 <= room:
                return gapped
        return Cholesky() if 2 * n**2 <= room else solver

    def informed_by(self, used: Solver) -> Self:
        return self._replace(_preconditioner=used.preconditioner or self._preconditioner)
