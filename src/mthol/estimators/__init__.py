"""Estimators in the style of scikit-learn, and the one place where input is checked."""

from mthol.estimators.comparison import compare
from mthol.estimators.formula import FormulaClassifier, FormulaRegressor, fit
from mthol.estimators.gp import MultiTaskGPClassifier, MultiTaskGPRegressor
from mthol.estimators.linear import MultiTaskClassifier, MultiTaskRegressor

__all__ = [
    "FormulaClassifier",
    "FormulaRegressor",
    "MultiTaskClassifier",
    "MultiTaskGPClassifier",
    "MultiTaskGPRegressor",
    "MultiTaskRegressor",
    "compare",
    "fit",
]
