"""One linear model along a grid of penalties, with the held-out loss at each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy.optimize
from scipy.special import logit
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.svm import LinearSVC

from mthol.arrays import Floats
from mthol.inference.degree import folds_within_tasks


def log_loss(margins: Floats) -> Floats:
    return np.logaddexp(0, -margins)


def sharpness(margins: Floats, weight: Floats) -> float:
    """The factor that best turns held-out margins into log odds, under a weak prior."""

    def loss(log_factor: float) -> float:
        return float(weight @ log_loss(np.exp(log_factor) * margins) + (log_factor - 1) ** 2 / 8)

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-6, 8)).x))


@dataclass
class Sample(ABC):
    """Rows for one linear model."""

    X: Floats
    y: Floats
    weight: Floats

    def __post_init__(self) -> None:
        self._num_inputs = self.X.shape[1]
        if not self._num_inputs:
            # scikit-learn refuses a table with no columns.
            self.X = np.zeros((len(self.y), 1))

    @abstractmethod
    def losses(self) -> Floats:
        """Each row's held-out loss at each penalty."""

    @abstractmethod
    def fit(self, choice: int) -> Floats:
        """The coefficients, then the intercept, at one penalty of the grid."""

    def mean_losses(self) -> Floats:
        """The mean held-out loss at each penalty."""
        return np.average(self.losses(), axis=0, weights=self.weight)

    def _effects(self, model: BaseEstimator) -> Floats:
        model.fit(self.X, self.y, self.weight)
        return np.append(np.ravel(model.coef_)[: self._num_inputs], model.intercept_)


class Squares(Sample):
    """Ridge regression, by its leave-one-out squared error."""

    penalties = np.logspace(5, -4, 37)

    def losses(self) -> Floats:
        if len(self.y) < 3:
            return np.ones((len(self.y), len(self.penalties)))
        search = RidgeCV(self.penalties, store_cv_results=True).fit(self.X, self.y, self.weight)
        return search.cv_results_ / self.weight[:, None]

    def fit(self, choice: int) -> Floats:
        return self._effects(Ridge(self.penalties[choice]))


def _penalized(model: BaseEstimator, penalty: float) -> BaseEstimator:
    """From scikit-learn 1.10, logistic regression takes ``alpha`` in place of ``C``."""
    if hasattr(model, "alpha"):
        return model.set_params(alpha=penalty)
    return model.set_params(C=1 / penalty)


class Logistic(Sample):
    """Logistic regression, by its log loss in five folds."""

    penalties: ClassVar[Floats] = np.logspace(3, -3, 13)

    def _model(self) -> BaseEstimator:
        return LogisticRegression(solver="newton-cholesky", warm_start=True, max_iter=200)

    def _factor(self, margins: Floats) -> float:
        """What turns the model's decision function into log odds."""
        return 1.0

    @cached_property
    def _margins(self) -> Floats:
        """``(penalties, rows)`` held-out decision values, positive where the class is right."""
        margins = np.zeros((len(self.penalties), len(self.y)))
        fold = folds_within_tasks(self.y.astype(np.intp), 5, np.random.default_rng(0))
        for number in np.unique(fold):
            test, train = fold == number, fold != number
            if len(np.unique(self.y[train])) < 2:
                continue
            model = self._model()
            X, y, weight = self.X[train], self.y[train], self.weight[train]
            for j, penalty in enumerate(self.penalties):
                _penalized(model, penalty).fit(X, y, weight)
                margins[j, test] = (2 * self.y[test] - 1) * model.decision_function(self.X[test])
        return margins

    def losses(self) -> Floats:
        return np.column_stack(
            [log_loss(self._factor(margins) * margins) for margins in self._margins]
        )

    def fit(self, choice: int) -> Floats:
        if len(np.unique(self.y)) < 2:
            # One class alone gets Laplace's rule of succession.
            share = (self.weight @ self.y + 1) / (self.weight.sum() + 2)
            return np.append(np.zeros(self._num_inputs), logit(share))
        model = _penalized(self._model(), self.penalties[choice])
        return self._factor(self._margins[choice]) * self._effects(model)


class Hinge(Logistic):
    """A support vector machine, by the log loss of its rescaled margins."""

    penalties = np.logspace(3.5, -0.5, 7)

    def _model(self) -> BaseEstimator:
        return LinearSVC(dual=False, tol=1e-3, intercept_scaling=5)

    def _factor(self, margins: Floats) -> float:
        return sharpness(margins, self.weight)
