"""Penalised softmax and cumulative-logit models, fitted to each group of rows alone."""

import numpy as np
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression


def _softmax(X, y, count, penalty, new):
    """A row of each class at the mean input, with a small weight, keeps every class possible."""
    weight = np.r_[np.ones(len(y)), np.full(count, 0.3)]
    X = np.vstack([X, np.tile(X.mean(0), (count, 1))])
    y = np.r_[y, np.arange(count)]
    return LogisticRegression(max_iter=500).fit(X, y, weight / penalty).predict_proba(new)


def _cumulative(X, y, count, penalty, new):
    def chances(z, X):
        cuts = np.r_[-np.inf, z[0] + np.r_[0, np.exp(z[1 : count - 1]).cumsum()], np.inf]
        return np.diff(special.expit(cuts - (X @ z[count - 1 :])[:, None])).clip(1e-12)

    def loss(z):
        fit = np.log(chances(z, X)[np.arange(len(y)), y]).sum()
        fit += 0.3 * np.log(chances(z, X.mean(0, keepdims=True))).sum()
        return penalty * z[count - 1 :] @ z[count - 1 :] / 2 - fit

    return chances(optimize.minimize(loss, np.zeros(count - 1 + X.shape[1]), tol=1e-3).x, new)


def least_log_loss(X, y, group, train, ordered):
    """The test loss of a model for each group, with the form and the penalty that do best there."""
    count = y.max() + 1
    losses = []
    for form in (_softmax, _cumulative) if ordered else (_softmax,):
        for penalty in (0.1, 1.0, 10.0, 100.0):
            chance = np.ones((len(y), count))
            for label in np.unique(group[~train]):
                members = group == label
                seen = members & train
                chance[members] = form(X[seen], y[seen], count, penalty, X[members])
            losses.append(-np.log(chance[np.arange(len(y)), y])[~train].mean())
    return min(losses)
