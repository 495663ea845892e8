"""Four real likelihood problems, and their exact values and gradients by SciPy."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

NAMES = ("grid", "gaps", "patients", "power")


class Case(NamedTuple):
    X: Any
    task: Any
    y: Any
    lengthscale: Any
    B: Any
    noise: Any


def standardized(values, first=None):
    values = np.asarray(values, float)
    return (values - values[:first].mean(0)) / values[:first].std(0)


def sarcos_table(count=2000):
    """Inputs and torques, standardised on the first 2,000; and the cells that `gaps` keeps."""
    from mthol.datasets import load_sarcos

    data, rng = load_sarcos(), np.random.default_rng(0)
    X, Y = data.X.to_numpy()[::7, 1:], data.y.to_numpy().reshape(-1, 7)
    rows = rng.permutation(len(X))[:count]
    return standardized(X[rows], 2000), standardized(Y[rows], 2000), rng.random((2000, 7)) > 0.3


def load(name):
    from mthol import datasets

    if name == "power":
        data = datasets.load_uci("PowerPlant")
        parameters = np.ones(4), np.eye(1), np.array([0.05])
        return Case(standardized(data.X), data.task, standardized(data.y), *parameters)
    if name == "patients":
        data = datasets.load_parkinsons()
        X = standardized(data.X.drop(columns=data.task_column))
        parameters = np.full(17, 6.0), 0.3 + 0.7 * np.eye(42), np.full(42, 0.03)
        return Case(X, data.task - 1, standardized(data.y), *parameters)
    X, Y, kept = sarcos_table()
    row, task = np.nonzero(kept | (name == "grid"))
    B = 0.7 * np.corrcoef(Y.T) + 0.3 * np.eye(7)
    return Case(X[row], task, Y[row, task], np.full(21, 7.0), B, np.linspace(0.02, 0.05, 7))


def exact(case):
    """The log likelihood, and its gradient in the log lengthscales, B and the log noise."""
    from scipy.spatial.distance import cdist

    Z, task, y, n = case.X / case.lengthscale, case.task, case.y, len(case.y)
    panels = np.array_split(np.arange(n), 1 + n // 500)

    def kernel(rows):
        return np.exp(-cdist(Z[rows], Z, "sqeuclidean") / 2)

    A = np.empty((n, n))
    for rows in panels:
        A[rows] = kernel(rows) * case.B[np.ix_(task[rows], task)]
    A.flat[:: n + 1] += case.noise[task]
    factor = scipy.linalg.cho_factor(A.T, overwrite_a=True)
    alpha = scipy.linalg.cho_solve(factor, y)
    value = -(y @ alpha + n * np.log(2 * np.pi)) / 2 - np.log(factor[0].diagonal()).sum()
    upper = np.triu(scipy.linalg.lapack.dpotri(factor[0], overwrite_c=True)[0])
    members, lengths, B = np.eye(len(case.B))[task], 0.0, 0.0
    for rows in panels:
        inverse = upper[rows] + upper[:, rows].T
        inverse[np.arange(len(rows)), rows] /= 2
        slope = (np.outer(alpha[rows], alpha) - inverse) * kernel(rows) / 2
        B += members[rows].T @ slope @ members
        slope *= case.B[np.ix_(task[rows], task)]
        lengths += (
            slope.sum(1) @ Z[rows] ** 2 + slope.sum(0) @ Z**2 - 2 * (Z[rows] * (slope @ Z)).sum(0)
        )
    return value, (lengths, B, case.noise * ((alpha**2 - upper.diagonal()) @ members) / 2)
