"""One task's posterior as a pure JAX function of the inputs."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.gp.distribution.conditional import Conditional, Query
from mthol.gp.model.fitted.posterior import GPPosterior
from mthol.gp.model.problem import GPProblem
from mthol.linalg.low_rank import nugget_cholesky
from mthol.linalg.precision import full_precision
from mthol.rows import Rows
from mthol.trees import Node, static


class PosteriorFunction(Node):
    """Call it on ``(k, inputs)`` values in their own units, for the mean and the variance.

    It is a pytree, and works under ``jit``, ``grad`` and ``vmap``.
    """

    #: These three have a leading axis over the points of the hyperparameters. A query has one
    #: row, whose task and levels stand for those of all rows.
    conditionals: Conditional
    queries: Query
    locs: Array
    #: What standardises the inputs.
    center: Array
    spread: Array
    #: What takes the task's latent values to the user's units.
    scale: Array
    offset: Array
    #: Whether those are logarithms of the function.
    in_logs: bool = static()

    @classmethod
    def of(cls, problem: GPProblem, posterior: GPPosterior, task: int) -> Self:
        X = problem.rows.X
        if not isinstance(X, np.ndarray) or not X.shape[1]:
            raise ValueError("posterior_function needs a model of dense inputs. Use predict.")
        new_levels = np.full_like(problem.rows.levels[:1], -1)
        row = problem.with_model_inputs(Rows.of(X[:1], np.array([task]), levels=new_levels))
        by_point = list(posterior.queries(row, posterior.points(), joint=False))
        conditionals, queries, locs = jax.tree.map(
            lambda *leaves: jax.device_put(np.stack(leaves)), *by_point
        )
        if conditionals.solver.is_stochastic:
            raise ValueError(
                "PCG's iterations have no derivative in the inputs. Fit with "
                "solver=solvers.Cholesky(), or with solvers.VAR() for many rows."
            )
        offset, scale = problem.units.of(np.array(task))
        return cls(
            conditionals=conditionals,
            queries=queries,
            locs=locs,
            center=jnp.asarray(np.zeros(X.shape[1]) if problem.center is None else problem.center),
            spread=jnp.asarray(problem.input_spreads),
            scale=jnp.asarray(scale),
            offset=jnp.asarray(problem.origin + offset),
            in_logs=problem.likelihood.is_in_logs,
        )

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
        def moments(point: tuple[Conditional, Query]) -> tuple[Array, Array]:
            conditional, query = point
            mean, variance, _ = conditional.chunk(self._query(query, X), True)
            return mean, variance

        means, variances = jax.lax.map(moments, (self.conditionals, self.queries))
        means += self.locs
        mean = self.offset + self.scale * means.mean(0)
        variance = self.scale**2 * (variances.mean(0) + means.var(0))
        if not self.in_logs:
            return mean, variance
        mean = jnp.exp(mean + variance / 2)
        return mean, mean**2 * jnp.expm1(variance)

    @full_precision
    def sample(self, key: Array, X: ArrayLike, num_draws: int = 1) -> Array:
        """``(num_draws, k)`` joint draws. At one key they are smooth in X."""

        def mean_and_root(point: tuple[Conditional, Query]) -> tuple[Array, Array]:
            conditional, query = point[0], self._query(point[1], X)
            cross, of_means = conditional.cross(query)
            prior = conditional.prior._replace(terms=query.terms).entries(query.rows, query.rows)
            covariance = prior + of_means.T @ of_means - cross.T @ conditional.system.solve(cross).x
            mean, _, _ = conditional.chunk(query, False)
            # The rounding error of a difference is set by the matrix that it came from.
            return mean, nugget_cholesky(covariance, 1000 * jnp.trace(prior))

        means, roots = jax.lax.map(mean_and_root, (self.conditionals, self.queries))
        point_key, normal_key = jax.random.split(key)
        points = jax.random.randint(point_key, (num_draws,), 0, len(means))
        normals = jax.random.normal(normal_key, (num_draws, means.shape[1]))
        at_every_point = (means + self.locs)[:, None] + normals @ roots.mT
        draws = self.offset + self.scale * at_every_point[points, jnp.arange(num_draws)]
        return jnp.exp(draws) if self.in_logs else draws
