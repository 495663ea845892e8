"""The methods to compare with, each tuned on its training rows. They read the same tables."""

from mthol.baselines.mtgp import MTGPClassifier, MTGPRegressor
from mthol.baselines.published import MTHOLClassifier, MTHOLRegressor
from mthol.baselines.single import (
    PooledClassifier,
    PooledRegressor,
    SeparateClassifier,
    SeparateRegressor,
    SeparateSVM,
)
from mthol.baselines.trace_norm import MTFLClassifier, MTFLRegressor, MTRLClassifier, MTRLRegressor

__all__ = [
    "MTFLClassifier",
    "MTFLRegressor",
    "MTGPClassifier",
    "MTGPRegressor",
    "MTHOLClassifier",
    "MTHOLRegressor",
    "MTRLClassifier",
    "MTRLRegressor",
    "PooledClassifier",
    "PooledRegressor",
    "SeparateClassifier",
    "SeparateRegressor",
    "SeparateSVM",
]
