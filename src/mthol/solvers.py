"""Ways to compute with the covariance of a `MultiTaskGP`."""

from mthol.gp.solvers.auto import Auto
from mthol.gp.solvers.cholesky import Cholesky
from mthol.gp.solvers.failures import SolverWarning
from mthol.gp.solvers.inducing import FITC, PITC, VAR
from mthol.gp.solvers.kronecker import Kronecker
from mthol.gp.solvers.pcg import PCG

__all__ = ["FITC", "PCG", "PITC", "VAR", "Auto", "Cholesky", "Kronecker", "SolverWarning"]
