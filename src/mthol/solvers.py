"""Ways to compute with the covariance of a `MultiTaskGP`."""

from mthol.gp.solvers.auto import Auto
from mthol.gp.solvers.blocks import Blocks
from mthol.gp.solvers.cholesky import Cholesky
from mthol.gp.solvers.failures import SolverWarning
from mthol.gp.solvers.inducing import FITC, PITC, VAR
from mthol.gp.solvers.kronecker import Kronecker
from mthol.gp.solvers.pcg import PCG
from mthol.gp.solvers.state_space import StateSpace

__all__ = [
    "FITC",
    "PCG",
    "PITC",
    "VAR",
    "Auto",
    "Blocks",
    "Cholesky",
    "Kronecker",
    "SolverWarning",
    "StateSpace",
]
