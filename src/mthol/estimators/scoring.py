"""How well any fitted estimator predicts rows that it did not see."""

import inspect
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn import config_context
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from mthol.arrays import Floats
from mthol.estimators import settings
from mthol.estimators.base import Estimator
from mthol.estimators.bayesian import BayesianRegressor
from mthol.likelihoods.gaussian import normal_log_density
from mthol.tables.columns import Table

#: That of the intervals whose coverage is scored.
LEVEL = 0.9


class Scores(NamedTuple):
    """Of each observed target."""

    #: The log predictive density; NaN for a model that has no predictive distribution.
    density: Floats
    #: The squared error, or 1 for a wrong class.
    loss: Floats
    #: 1 if the interval holds the target, and NaN as in ``density``. A classifier has none.
    covered: Floats | None = None
    #: The prediction less the target. A classifier has none.
    excess: Floats | None = None


def final(model: BaseEstimator) -> BaseEstimator:
    """The last step of a pipeline, however nested; any other model itself."""
    return final(model[-1]) if isinstance(model, Pipeline) else model


def _transformed(model: BaseEstimator, X: Table) -> Table:
    """X as the `final` step sees it."""
    if not isinstance(model, Pipeline):
        return X
    return _transformed(model[-1], model[:-1].transform(X) if len(model) > 1 else X)


def _mean_and_std(model: BaseEstimator, X: Table) -> tuple[Floats, Floats]:
    if "return_std" not in inspect.signature(final(model).predict).parameters:
        mean = np.asarray(model.predict(X))
        return mean, np.full(mean.shape, np.nan)
    # With routing on, a pipeline would pass `return_std` only to a step that has requested it.
    with config_context(enable_metadata_routing=False):
        return model.predict(X, return_std=True)


def _of_classes(model: BaseEstimator, X: Table, truth: pd.DataFrame) -> Scores:
    seen = truth.notna().to_numpy()
    y = truth.to_numpy()
    wrong = 1.0 * (np.reshape(model.predict(X), y.shape)[seen] != y[seen])
    if not hasattr(model, "predict_proba"):
        return Scores(np.nan * wrong, wrong)
    proba = np.asarray(model.predict_proba(X))
    if proba.size > y.size:
        is_true_class = y[seen, None] == model.classes_
        chance = (proba.reshape(*y.shape, -1)[seen] * is_true_class).sum(1)
    else:
        # With one number a target, it is the probability of the second of two classes.
        chance = np.where(y[seen] == model.classes_[1], proba[seen], 1 - proba[seen])
    return Scores(np.log(np.maximum(chance, np.finfo(float).eps)), wrong)


def held_out(model: BaseEstimator, X: Table, truth: pd.DataFrame) -> Scores:
    if is_classifier(model):
        return _of_classes(model, X, truth)
    seen = truth.notna().to_numpy()
    last = final(model)

    def observed(values: Floats) -> Floats:
        return np.reshape(values, seen.shape)[seen]

    y = truth.to_numpy()[seen].astype(float)
    mean, std = map(observed, _mean_and_std(model, X))
    lower, upper = mean + ndtri(settings.tails(LEVEL))[:, None] * std
    if isinstance(last, Estimator):
        X = _transformed(model, X)
        density = observed(last.log_predictive_density(X, truth))
    else:
        density = normal_log_density(y, mean, np.where(std > 0, std**2, np.nan))
    if isinstance(last, BayesianRegressor):
        lower, upper = map(observed, last.predict_interval(X, LEVEL))
    covered = np.where(np.isnan(lower), np.nan, (lower <= y) & (y <= upper))
    return Scores(density, (mean - y) ** 2, covered, mean - y)
