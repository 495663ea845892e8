"""A multi-task GP by NumPy and SciPy alone, for the tests to compare with."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import Covariance, multivariate_normal

import mthol


class Case(NamedTuple):
    X: Any
    task: Any
    lengthscale: Any
    B: Any
    noise: Any
    y: Any = None
    row_noise: Any = None

    def signal(self, a=None, b=None):
        (X, s), (Z, t) = a or self[:2], b or self[:2]
        squared = cdist(X / self.lengthscale, Z / self.lengthscale, "sqeuclidean")
        return np.exp(-squared / 2) * self.B[np.ix_(s, t)]

    @property
    def noises(self):
        return self.noise[self.task] + (0 if self.row_noise is None else self.row_noise)

    @property
    def matrix(self):
        return self.signal() + np.diag(self.noises)

    def log_density(self):
        root = np.linalg.cholesky(self.matrix)
        return multivariate_normal(cov=Covariance.from_cholesky(root)).logpdf(self.y)

    def gradient(self):
        """In the lengthscale, B, the noise and y, from Rasmussen and Williams' Eq. (5.9)."""
        inverse, tasks = np.linalg.inv(self.matrix), np.eye(len(self.B))[self.task]
        alpha = inverse @ self.y
        G = (np.outer(alpha, alpha) - inverse) / 2
        weighted, K = G * self.signal(), self._replace(B=np.ones_like(self.B)).signal()
        spreads = np.array([(weighted * np.subtract.outer(x, x) ** 2).sum() for x in self.X.T])
        return spreads / self.lengthscale**3, tasks.T @ (G * K) @ tasks, np.diag(G) @ tasks, -alpha

    def posterior(self, X, task):
        cross = self.signal(None, (X, task))
        weights = np.linalg.solve(self.matrix, cross)
        return weights.T @ self.y, self.signal((X, task), (X, task)) - cross.T @ weights

    def gp(self, solver=None):
        kernel = mthol.kernels.RBF(self.lengthscale)
        options = {"solver": solver, "row_noise": self.row_noise}
        return mthol.MultiTaskGP(kernel, self.X, self.task, self.B, self.noise, **options)

    def value_and_gradient(self, solver=None):
        def value(lengthscale, B, noise, y):
            found = self._replace(lengthscale=lengthscale, B=B, noise=noise).gp(solver).estimate(y)
            return found.value, found

        both = jax.jit(jax.value_and_grad(value, (0, 1, 2, 3), has_aux=True))
        (_, found), gradient = both(self.lengthscale, self.B, self.noise, self.y)
        return found, gradient


def case(layout="distinct", n=120, m=3, p=2, seed=0, noise=0.1):
    """``layout`` is "distinct", "grid" or "gaps"; the last has about 3/4 of the n rows."""
    rng = np.random.default_rng(seed)
    X, task = rng.normal(size=(n, p)), rng.permutation(n) % m
    if layout != "distinct":
        cells = rng.permutation(n)[: n if layout == "grid" else 3 * n // 4]
        X, task = X[cells // m], cells % m
    W = rng.normal(size=(m + 1, m))
    B = 0.5 + W.T @ W / len(W)
    made = Case(
        X, task, rng.uniform(0.8, 1.5, p) * (p / 2) ** 0.5, B, noise * rng.uniform(0.5, 2, m)
    )
    return made._replace(y=np.linalg.cholesky(made.matrix) @ rng.normal(size=len(task)))


def relative_error(found, expected):
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)
