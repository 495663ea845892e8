"""Estimators in the style of scikit-learn, and the one place where input is checked."""

from mthol.estimators.comparison import compare
from mthol.estimators.gp import MultiTaskGPClassifier, MultiTaskGPRegressor
from mthol.estimators.linear import MultiTaskClassifier, MultiTaskRegressor

__all__ = [
    "MultiTaskClassifier",
    "MultiTaskGPClassifier",
    "MultiTaskGPRegressor",
    "MultiTaskRegressor",
    "compare",
]
