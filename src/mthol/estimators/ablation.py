"""An estimator with some of its statistical rules switched off, for the benchmarks."""

from typing import TypeVar

from sklearn.base import clone

from mthol.estimators.bayesian import BayesianEstimator
from mthol.rules import Rules

EstimatorT = TypeVar("EstimatorT", bound=BayesianEstimator)


def without(model: EstimatorT, *rules: str) -> EstimatorT:
    """An unfitted copy, in which these fields of `mthol.rules.Rules` are off."""
    for name in rules:
        if name not in Rules._fields:
            raise ValueError(f"There is no rule {name!r}. Choose from: {', '.join(Rules._fields)}.")
    ablated = clone(model)
    ablated._rules = model._rules._replace(**dict.fromkeys(rules, False))
    return ablated
