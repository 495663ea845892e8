"""Preconditioners for `mthol.solvers.PCG`."""

from mthol.gp.preconditioners import (
    FITC,
    PITC,
    SKI,
    BlockJacobi,
    Identity,
    Nystrom,
    PartialSVD,
    PivotedCholesky,
    Regularization,
    Spectral,
    Vecchia,
)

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
