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

LEVEL = 0.9


class Scores(NamedTuple):
    """Of each observed target. A classifier has no intervals, and so no ``covered``.

    ``density`` and ``covered`` are NaN for a model that has no predictive distribution.
    """

    density: Floats
    loss: Floats
    covered: Floats | None = None


def final(model: BaseEstimator) -> BaseEstimator:
    return final(model[-1]) if isinstance(model, Pipeline) else model


def _transformed(model: BaseEstimator, X: Table) -> Table:
    """X as the `final` step sees it."""
    if not isinstance(model, Pipeline):
        return X
    return _transformed(model[-1], model[:-1].transform(X) if len(model) > 1 else X)


def _mean_and_std(model: BaseEstimator, X: Table) -> tuple[Floats, Floats]:
    if "return_std" not in inspect.signature(final(model).predict).parameters:
        return (mean := np.asarray(model.predict(X))), np.full(mean.shape, np.nan)
    # With routing on, a pipeline would pass `return_std` only to a step that has requested it.
    with config_context(enable_metadata_routing=False):
        return model.predict(X, return_std=True)


def _of_classes(model: BaseEstimator, X: Table, truth: pd.DataFrame) -> Scores:
    seen, y = truth.notna().to_numpy(), truth.to_numpy()
    wrong = 1.0 * (np.reshape(model.predict(X), y.shape)[seen] != y[seen])
    if not hasattr(model, "predict_proba"):
        return Scores(np.nan * wrong, wrong)
    if (proba := np.asarray(model.predict_proba(X))).size > y.size:
        chance = (proba.reshape(*y.shape, -1)[seen] * (y[seen, None] == model.classes_)).sum(1)
    else:
        chance = np.where(y[seen] == model.classes_[1], proba[seen], 1 - proba[seen])
    return Scores(np.log(np.maximum(chance, np.finfo(float).eps)), wrong)


def held_out(model: BaseEstimator, X: Table, truth: pd.DataFrame) -> Scores:
    """The loss is the squared error, or 1 for a wrong class."""
    if is_classifier(model):
        return _of_classes(model, X, truth)
    seen, last = truth.notna().to_numpy(), final(model)

    def observed(values: Floats) -> Floats:
        return np.reshape(values, seen.shape)[seen]

    y, (mean, std) = truth.to_numpy()[seen].astype(float), map(observed, _mean_and_std(model, X))
    lower, upper = mean + ndtri(settings.tails(LEVEL))[:, None] * std
    if isinstance(last, Estimator):
        density = observed(last.log_predictive_density(X := _transformed(model, X), truth))
    else:
        density = normal_log_density(y, mean, np.where(std > 0, std**2, np.nan))
    if isinstance(last, BayesianRegressor):
        lower, upper = map(observed, last.predict_interval(X, LEVEL))
    covered = np.where(np.isnan(lower), np.nan, (lower <= y) & (y <= upper))
    return Scores(density, (mean - y) ** 2, covered)
