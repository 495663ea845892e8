"""Ways to compute with the covariance of a `MultiTaskGP`."""

from mthol.gp.auto import Auto
from mthol.gp.exact import Cholesky, Kronecker
from mthol.gp.inducing import FITC, PITC, VAR
from mthol.gp.pcg import PCG
from mthol.gp.solver import SolverWarning

__all__ = ["FITC", "PCG", "PITC", "VAR", "Auto", "Cholesky", "Kronecker", "SolverWarning"]
