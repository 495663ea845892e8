"""What anyone could predict without a model, as estimators that the check can score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from mthol.arrays import Floats, Labels

#: From a table, a value for each of its rows.
RowValues = Callable[[pd.DataFrame], np.ndarray]


@dataclass(eq=False, repr=False)
class AverageGuess(RegressorMixin, BaseEstimator):
    """Each column's mean for one unit of the rows' ``sizes``: their exposures or trials."""

    sizes: RowValues

    def fit(self, X: pd.DataFrame, y: pd.Series | pd.DataFrame) -> Self:
        targets = pd.DataFrame(y).to_numpy(float)
        self.rates_ = np.nansum(targets, 0) / (self.sizes(X) @ ~np.isnan(targets)).clip(1e-300)
        return self

    def predict(self, X: pd.DataFrame) -> Floats:
        return np.outer(self.sizes(X), self.rates_)


@dataclass(eq=False, repr=False)
class LastValueGuess(AverageGuess):
    """Each task's mean at its last time. One that has none gets the average."""

    tasks: RowValues
    times: RowValues

    def fit(self, X: pd.DataFrame, y: pd.Series | pd.DataFrame) -> Self:
        rates = pd.DataFrame(pd.DataFrame(y).to_numpy(float) / self.sizes(X)[:, None])
        self.last_ = rates.groupby([self.tasks(X), self.times(X)]).mean().groupby(level=0).last()
        return super().fit(X, y)

    def predict(self, X: pd.DataFrame) -> Floats:
        rates = self.last_.reindex(self.tasks(X)).fillna(dict(enumerate(self.rates_)))
        return rates.to_numpy() * self.sizes(X)[:, None]


class CommonestGuess(ClassifierMixin, BaseEstimator):
    """Each column's commonest class, and the classes' shares as their chances."""

    def fit(self, X: pd.DataFrame, y: pd.Series | pd.DataFrame) -> Self:
        labels = pd.DataFrame(y).astype(object)
        shares = labels.apply(pd.Series.value_counts, normalize=True).fillna(0.0)
        self.classes_, self.shares_ = shares.index.to_numpy(), shares.to_numpy().T
        return self

    def predict(self, X: pd.DataFrame) -> Labels:
        return np.tile(self.classes_[self.shares_.argmax(1)], (len(X), 1))

    def predict_proba(self, X: pd.DataFrame) -> Floats:
        return np.tile(self.shares_, (len(X), 1, 1))
