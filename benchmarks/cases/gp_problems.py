"""Four real likelihood problems, and their exact values and gradients by SciPy.

GPyTorch's process imports this file, so mthol is imported only in the functions that use it.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

NAMES = ("grid", "gaps", "patients", "power")


class Case(NamedTuple):
    """Rows, and the RBF lengthscales, task covariance and noise variances to evaluate them at."""

    X: np.ndarray
    task: np.ndarray
    y: np.ndarray
    lengthscale: np.ndarray
    B: np.ndarray
    noise: np.ndarray

    def head(self, rows):
        """The first rows, or all of them for None."""
        return self._replace(X=self.X[:rows], task=self.task[:rows], y=self.y[:rows])


def standardized(values, first=None):
    values = np.asarray(values, float)
    return (values - values[:first].mean(0)) / values[:first].std(0)


def sarcos_table(count=2000):
    """Inputs and torques, standardised on the first 2,000; and the cells that `gaps` keeps."""
    from mthol.datasets import load_sarcos

    data = load_sarcos()
    rng = np.random.default_rng(0)
    X = data.X.to_numpy()[::7, 1:]
    Y = data.y.to_numpy().reshape(-1, 7)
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
    Z = case.X / case.lengthscale
    task = case.task
    y = case.y
    n = len(y)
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
    members = np.eye(len(case.B))[task]
    by_lengthscale = 0.0
    by_covariance = 0.0
    for rows in panels:
        inverse = upper[rows] + upper[:, rows].T
        inverse[np.arange(len(rows)), rows] /= 2
        # The gradient in A is (α αᵀ - A⁻¹) / 2.
        weights = (np.outer(alpha[rows], alpha) - inverse) * kernel(rows) / 2
        by_covariance += members[rows].T @ weights @ members
        weights *= case.B[np.ix_(task[rows], task)]
        squares = weights.sum(1) @ Z[rows] ** 2 + weights.sum(0) @ Z**2
        by_lengthscale += squares - 2 * (Z[rows] * (weights @ Z)).sum(0)
    by_noise = case.noise * ((alpha**2 - upper.diagonal()) @ members) / 2
    return value, (by_lengthscale, by_covariance, by_noise)


def compiled(case, make_solver):
    """A function from a seed to mthol's estimate and its gradient, in the blocks of `exact`.

    ``make_solver`` takes a key. Call this, and the function, in float64.
    """
    import jax

    import mthol

    def value(parameters, key):
        log_lengthscale, B, log_noise = parameters
        kernel = mthol.kernels.RBF(jax.numpy.exp(log_lengthscale))
        noise = jax.numpy.exp(log_noise)
        gp = mthol.MultiTaskGP(kernel, case.X, case.task, B, noise, solver=make_solver(key))
        estimate = gp.estimate(case.y)
        return estimate.value, estimate

    parameters = np.log(case.lengthscale), case.B, np.log(case.noise)
    gradient = jax.jit(jax.grad(value, has_aux=True))
    program = gradient.lower(parameters, jax.random.key(0)).compile()

    def evaluate(seed):
        blocks, estimate = jax.device_get(program(parameters, jax.random.key(seed)))
        return estimate, blocks

    return evaluate
