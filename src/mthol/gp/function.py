"""One task's posterior as a pure JAX function of the inputs."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.gp.posterior import FittedGP
from mthol.gp.prediction import Posterior, Query
from mthol.gp.problem import GPProblem
from mthol.linalg.low_rank import nugget_cholesky
from mthol.linalg.precision import full_precision
from mthol.trees import Node


class PosteriorFunction(Node):
    """Call it on ``(k, inputs)`` values in their own units, for the mean and the variance.

    It is a pytree, and works under ``jit``, ``grad`` and ``vmap``. The first three fields have a
    leading axis over the hyperparameters' draws. A query has one row, which stands for all.
    """

    posteriors: Posterior
    queries: Query
    locs: Array
    center: Array
    spread: Array
    scale: Array
    offset: Array

    @classmethod
    def of(cls, problem: GPProblem, fitted: FittedGP, task: int) -> Self:
        rows, p = problem.rows, problem.rows.X.shape[1]
        if not isinstance(rows.X, np.ndarray) or not p:
            raise ValueError("posterior_function needs a model of dense inputs. Use predict.")
        X = problem.inputs(rows.X[:1], None if rows.levels is None else 0 * rows.levels[:1] - 1)
        each = list(fitted.queries(X, np.array([task]), fitted.chosen(), False))
        if each[0][0].solver.is_stochastic:
            raise ValueError(
                "PCG's iterations have no derivative in the inputs. Fit with "
                "solver=solvers.Cholesky(), or with solvers.VAR() for many rows."
            )
        posteriors, queries, locs = jax.tree.map(
            lambda *leaves: jax.device_put(np.stack(leaves)), *each
        )
        offset, scale = problem.units.of(np.array(task))
        units = (np.zeros(p), np.ones(p)) if problem.center is None else problem[1:3]
        rest = *units, scale, problem.origin + offset
        return cls(posteriors, queries, locs, *map(jnp.asarray, rest))

    def _query(self, query: Query, X: ArrayLike) -> Query:
        if not jax.enable_x64.value:
            raise RuntimeError(
                "The posterior needs 64-bit numbers. Call numpyro.enable_x64() first, or work "
                "inside `with jax.enable_x64(True):`."
            )
        if jnp.ndim(X) != 2 or jnp.shape(X)[1] != len(self.center):
            raise ValueError(
                f"X must have shape (k, {len(self.center)}), with the columns of input_names_, "
                f"not {jnp.shape(X)}. For one point, use x[None]."
            )
        inputs = (jnp.asarray(X) - self.center) / self.spread
        query = query.take(jnp.zeros(len(inputs), int))
        return query._replace(X=jnp.asarray(query.X).at[:, : len(self.center)].set(inputs))

    @full_precision
    def __call__(self, X: ArrayLike) -> tuple[Array, Array]:
        def one(draw: tuple[Posterior, Query]) -> tuple[Array, Array]:
            return draw[0].chunk(self._query(draw[1], X), True)[:2]

        means, variances = jax.lax.map(one, (self.posteriors, self.queries))
        means += self.locs
        variance = variances.mean(0) + means.var(0)
        return self.offset + self.scale * means.mean(0), self.scale**2 * variance

    @full_precision
    def sample(self, key: Array, X: ArrayLike, num_draws: int = 1) -> Array:
        """``(num_draws, k)`` joint draws. At one key they are smooth in X."""

        def one(draw: tuple[Posterior, Query]) -> tuple[Array, Array]:
            posterior, query = draw[0], self._query(draw[1], X)
            cross, factor = posterior.cross(query)
            prior = posterior.prior._replace(terms=query.terms).entries(query.rows, query.rows)
            left = prior + factor.T @ factor - cross.T @ posterior.system.solve(cross).x
            mean = posterior.chunk(query, False)[0]
            # The rounding error of a difference is set by the matrix that it came from.
            return mean, nugget_cholesky(left, 1000 * jnp.trace(prior))

        means, roots = jax.lax.map(one, (self.posteriors, self.queries))
        first, second = jax.random.split(key)
        chosen = jax.random.randint(first, (num_draws,), 0, len(means))
        each = (means + self.locs)[:, None] + jax.random.normal(
            second, (num_draws, means.shape[1])
        ) @ roots.mT
        return self.offset + self.scale * each[chosen, jnp.arange(num_draws)]
