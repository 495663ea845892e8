"""Preconditioners for `mthol.solvers.PCG`."""

from mthol.gp.preconditioners.inner import SKI, Regularization
from mthol.gp.preconditioners.low_rank import (
    FITC,
    PITC,
    BlockJacobi,
    Identity,
    Nystrom,
    PartialSVD,
    Spectral,
)
from mthol.gp.preconditioners.pivoted import PivotedCholesky
from mthol.gp.preconditioners.vecchia import Vecchia

__all__ = [
    "FITC",
    "PITC",
    "SKI",
    "BlockJacobi",
    "Identity",
    "Nystrom",
    "PartialSVD",
    "PivotedCholesky",
    "Regularization",
    "Spectral",
    "Vecchia",
]
