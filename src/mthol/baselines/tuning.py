"""Ridge and logistic regression along a grid of penalties, with the held-out loss at each."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

from mthol.inference.degree import folds_within_tasks
from mthol.inference.gaussian import Floats

RIDGE_PENALTIES = np.logspace(5, -4, 37)
LOGISTIC_PENALTIES = np.logspace(3, -3, 13)


class Sample(NamedTuple):
    """Rows for one linear model."""

    X: Floats
    y: Floats
    weight: Floats
    binary: bool

    def losses(self) -> Floats:
        """Each row's held-out loss at each penalty: squared error by leave-one-out, or log loss."""
        if self.binary:
            return self._log_losses()
        if len(self.y) < 3:
            return np.ones((len(self.y), len(RIDGE_PENALTIES)))
        search = RidgeCV(RIDGE_PENALTIES, store_cv_results=True).fit(self.X, self.y, self.weight)
        return search.cv_results_ / self.weight[:, None]

    def _log_losses(self) -> Floats:
        losses = np.zeros((len(self.y), len(LOGISTIC_PENALTIES)))
        fold = folds_within_tasks(self.y.astype(np.intp), 5, np.random.default_rng(0))
        for number in np.unique(fold):
            test, train = fold == number, fold != number
            if len(np.unique(self.y[train])) < 2:
                continue
            model = _logistic()
            for j, penalty in enumerate(LOGISTIC_PENALTIES):
                model.set_params(C=1 / penalty).fit(
                    self.X[train], self.y[train], self.weight[train]
                )
                margin = (2 * self.y[test] - 1) * model.decision_function(self.X[test])
                losses[test, j] = np.logaddexp(0, -margin)
        return losses

    def fit(self, choice: int) -> Floats:
        """The coefficients, then the intercept, at one penalty of the grid."""
        if not self.binary:
            model = Ridge(RIDGE_PENALTIES[choice])
        elif len(np.unique(self.y)) == 2:
            model = _logistic().set_params(C=1 / LOGISTIC_PENALTIES[choice])
        else:
            share = (self.weight @ self.y + 1) / (self.weight.sum() + 2)
            return np.append(np.zeros(self.X.shape[1]), logit(share))
        model.fit(self.X, self.y, self.weight)
        return np.append(model.coef_, model.intercept_)


def _logistic() -> LogisticRegression:
    return LogisticRegression(solver="newton-cholesky", warm_start=True, max_iter=200)
