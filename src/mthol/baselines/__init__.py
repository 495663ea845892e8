"""Separate and pooled linear models, tuned, with the interface of the multi-task estimators."""

from mthol.baselines.linear import (
    PooledClassifier,
    PooledRegressor,
    SeparateClassifier,
    SeparateRegressor,
)

__all__ = ["PooledClassifier", "PooledRegressor", "SeparateClassifier", "SeparateRegressor"]
