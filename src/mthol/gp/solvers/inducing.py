"""Approximations through inducing rows ``U``, which replace ``K`` by ``Q = K_XU K_UU⁻¹ K_UX``."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import Points
from mthol.gp.preconditioners import low_rank
from mthol.gp.preconditioners.low_rank import default_rank, inducing_factor, residual_diagonal
from mthol.gp.solvers.base import FactoredSystem, Keyed, Solver
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import Estimate, normal_log_prob
from mthol.linalg.low_rank import random_pivots
from mthol.linalg.woodbury import Woodbury
from mthol.trees import is_traced, require_counts, static


class Inducing(Keyed):
    """The matrix of the `Nystrom` preconditioner, or of a relative, in place of the covariance."""

    is_approximate = True
    keeps_covariance = False
    suits_sums = False
    _: KW_ONLY
    num_inducing: int | None = static(default=None)
    rows: Array | np.ndarray | None = None

    def __post_init__(self) -> None:
        require_counts(self, num_inducing=1, block_size=1)

    def resolve(self, covariance: Covariance) -> Solver:
        n = len(covariance)
        if self.rows is None:
            return self._replace(key=self._key)
        if is_traced(self.rows):
            return self
        rows = np.asarray(self.rows)
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < n:
            raise ValueError(f"rows must be a list of positions from 0 to {n - 1}.")
        return self._replace(rows=rows)

    def fixed(self, covariance: Covariance) -> Self:
        if self.rows is not None:
            return self

        def columns(index: Array) -> Array:
            return covariance.entries(covariance.rows, covariance.at(index))

        rank = default_rank(self.num_inducing, len(covariance))
        diagonal = covariance.variances(covariance.rows)
        importance = 1 + 0 * diagonal
        return self._replace(rows=random_pivots(columns, diagonal, importance, rank, self._key))

    def _index(self, n: int) -> Array:
        """The positions of the inducing rows."""
        if self.rows is not None:
            return jnp.asarray(self.rows)
        return jax.random.permutation(self._key, n)[: default_rank(self.num_inducing, n)]

    def _form(self) -> low_rank.Nystrom:
        """The preconditioner whose matrix this is."""
        return low_rank.Nystrom()

    def _matrix(self, covariance: Covariance) -> Woodbury:
        return self._form().through(covariance, self._index(len(covariance)))

    def _penalty(self, covariance: Covariance, L: Array) -> Array | float:
        """What is added to ``rᵀ A⁻¹ r`` in the density, where ``Q = L Lᵀ``."""
        return 0.0

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        matrix = self._matrix(covariance)
        quadratic = matrix.quadratic(r[:, None])[0] + self._penalty(covariance, matrix.factor)
        return Estimate.direct(normal_log_prob(quadratic, matrix.log_det, len(r)))

    def system(self, covariance: Covariance) -> FactoredSystem:
        return FactoredSystem(self._matrix(covariance))

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        normal = partial(jax.random.normal, dtype=covariance.dtype)
        return Solution.direct(self._matrix(covariance).sample(key, count, normal))

    def signal(self, covariance: Covariance, v: Array) -> Array:
        L = inducing_factor(covariance, self._index(len(covariance)))
        return L @ (v.T @ L).T + self._form().residual(covariance, L) @ v

    def cross(self, covariance: Covariance, rows: Points) -> Array:
        index = self._index(len(covariance))
        return inducing_factor(covariance, index) @ inducing_factor(covariance, index, rows).T


class VAR(Inducing):
    """Titsias' variational approximation. Its ``log_prob`` is a lower bound on the exact one.

    Parameters
    ----------
    key : PRNG key or int
        For the choice of the inducing rows. An estimator supplies one if it is left out, and
        chooses them by randomly pivoted Cholesky.
    num_inducing : int, default 4 √n
        Over all the tasks together.
    rows : array of int, optional
        The positions of the inducing rows, in place of a random choice.
    """

    def _penalty(self, covariance: Covariance, L: Array) -> Array:
        """``trace(D⁻¹ (K - Q))`` (Titsias, 2009)."""
        return (residual_diagonal(covariance, L).values / covariance.noise).sum()


class FITC(Inducing):
    """The covariance ``Q + diag(K - Q)``, with the arguments of `VAR`."""

    def _form(self) -> low_rank.Nystrom:
        return low_rank.FITC()


class PITC(Inducing):
    """The covariance ``Q + blockdiag(K - Q)``, with the arguments of `VAR`.

    The blocks are runs of ``block_size`` rows (by default ``num_inducing``), sorted by task.
    """

    _: KW_ONLY
    block_size: int | None = static(default=None)

    def _form(self) -> low_rank.Nystrom:
        return low_rank.PITC(block_size=self.block_size)
