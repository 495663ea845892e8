"""A multi-task GP given its observations.

The tasks' means may have linear effects: ``r = H β + e``, where ``e`` has the covariance ``A`` and
``β`` is standard normal. They are integrated out as in Rasmussen and Williams (2006, section 2.7).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import ArrayLike

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import Points, TermCovariance
from mthol.gp.distribution.checks import check_rows
from mthol.gp.solvers.base import Solver, System
from mthol.gp.solvers.failures import checked
from mthol.gp.solvers.pcg import PCG
from mthol.linalg.cg import Solution
from mthol.linalg.low_rank import nugget_cholesky, square_root
from mthol.linalg.precision import full_precision
from mthol.linalg.sharding import on_their_mesh
from mthol.linalg.sparse import KernelInputs, SparseRows
from mthol.programs import program
from mthol.trees import Node, T, is_known

# The most new rows, or columns of a solve, in one compiled call.
_LARGEST_CHUNK = 1024
# With up to this many observations, a direct solver takes at least `_LEAST_CHUNK` new rows a call.
_FEW_ROWS = 256
_LEAST_CHUNK = 64
# An iterative solve holds about this many arrays of the size of its right-hand sides.
_WORKING_COPIES = 12
# Joint draws at more new rows than this do not form those rows' covariance.
_MOST_DENSE_DRAWS = 2000
# PCG needs noise in every row, so new rows get this share of their variance in a joint draw.
_NUGGET = 1e-6


class Query(NamedTuple):
    """New rows."""

    X: KernelInputs
    task: Array
    #: The covariance's terms, which may add tasks after the observed ones.
    terms: tuple[TermCovariance, ...]
    #: As in `Conditional`, with a row for each of those tasks.
    effects: Array

    @property
    def rows(self) -> Points:
        return self.X, self.task

    def take(self, index: Array) -> "Query":
        return self._replace(X=self.X[index], task=self.task[index])


def in_chunks(function: Callable[..., T], count: int, most: int, least: int = 1) -> T:
    """Call ``function(positions)`` on chunks of one size, and join its results on the last axis."""
    num_chunks = -(-count // most)
    if num_chunks == 1:
        # Few distinct sizes, so that few programs are compiled.
        power_of_two = 1 << (count - 1).bit_length()
        size = min(most, max(least, power_of_two))
    else:
        size = -(-count // num_chunks)
    chunks = np.minimum(np.arange(num_chunks * size), count - 1).reshape(num_chunks, size)
    parts = list(map(function, chunks))
    join = np.concatenate if is_known(parts) else jnp.concatenate
    return jax.tree.map(lambda *leaves: join(leaves, -1)[..., :count], *parts)


@program()
@on_their_mesh
def _prepare(solver: Solver, covariance: Covariance) -> System:
    return solver.system(covariance)


@program()
@on_their_mesh
def _solve(system: System, v: Array) -> Solution:
    return system.solve(v)


class _Weights(NamedTuple):
    """The fields of these names in a `Conditional`."""

    alpha: Array
    beta: Array
    beta_root: Array
    solved_effects: Array


@program()
def _integrate(solved: Array, H: Array) -> _Weights:
    """Integrate the effects out, given ``A⁻¹ [r, H]``."""
    root = jnp.linalg.cholesky(jnp.eye(H.shape[1], dtype=H.dtype) + H.T @ solved[:, 1:])
    beta = cho_solve((root, True), H.T @ solved[:, 0])
    alpha = solved[:, 0] - solved[:, 1:] @ beta
    return _Weights(alpha, beta, root, solved_effects=solved[:, 1:])


@program()
@on_their_mesh
def _condition(
    solver: Solver, covariance: Covariance, r: Array, effects: Array
) -> tuple[System, _Weights, Array]:
    """`_prepare`, `_solve` and `_integrate` as one program; and the solve's status."""
    system = _prepare(solver, covariance)
    H = effects[covariance.task]
    solved = _solve(system, jnp.column_stack([r, H]))
    return system, _integrate(solved.x, H), solved.status


@program("count")
def _normal_draws(covariance: Array, key: Array, count: int) -> Array:
    """``(count, k)`` draws with a zero mean, even if rounding has left the matrix indefinite."""
    root = nugget_cholesky(covariance)
    root = jax.lax.cond(jnp.isfinite(root).all(), lambda: root, lambda: square_root(covariance))
    return jax.random.normal(key, (count, len(root)), root.dtype) @ root.T


class Conditional(Node):
    """The latent functions given ``y``; from `MultiTaskGP.condition`. All leave out ``loc``."""

    solver: Solver
    #: ``A``, and the same prepared for solves.
    prior: Covariance
    system: System
    #: Task ``t``'s mean is ``effects[t] @ beta``, and ``beta`` is standard normal beforehand.
    effects: Array
    #: ``A⁻¹ (r - H β)``, where ``H`` is ``effects`` at each row's task.
    alpha: Array
    #: The posterior mean of ``β``, and the Cholesky factor of its precision ``I + Hᵀ A⁻¹ H``.
    beta: Array
    beta_root: Array
    #: ``A⁻¹ H``.
    solved_effects: Array

    @classmethod
    @full_precision
    def of(cls, solver: Solver, prior: Covariance, r: Array, effects: Array | None = None) -> Self:
        effects = jnp.zeros((prior.num_tasks, 0), r.dtype) if effects is None else effects
        if effects.shape[1] < _chunk_size(solver, prior):
            system, weights, status = _condition(solver, prior, r, effects)
            weights = weights._replace(alpha=checked(weights.alpha, status))
        else:
            system = _prepare(solver, prior)
            H = effects[prior.task]
            weights = _integrate(_solve_all(solver, prior, system, jnp.column_stack([r, H])), H)
        return cls(solver, prior, system, effects, **weights._asdict())

    def _prior_for(self, query: Query) -> Covariance:
        """The prior, with terms that cover the query's tasks."""
        return self.prior._replace(terms=query.terms)

    def _query(self, X: KernelInputs, task: ArrayLike) -> Query:
        X, task = check_rows(X, task, self.prior.num_tasks, like=self.prior.X)
        return Query(X, task, self.prior.terms, self.effects)

    @program()
    def cross(self, query: Query) -> tuple[Array, Array]:
        """The covariance with the observations, and a factor of what the effects add."""
        cross = self.solver.cross(self._prior_for(query), query.rows)
        unexplained = query.effects[query.task].T - self.solved_effects.T @ cross
        return cross, solve_triangular(self.beta_root, unexplained, lower=True)

    @program("spread")
    @on_their_mesh
    def chunk(self, query: Query, spread: bool) -> tuple[Array, Array, Array]:
        """`moments` in one compiled call, with each row's `Status`."""
        prior = self._prior_for(query)
        mean, remaining = self.solver.moments(self.system, prior, self.alpha, query.rows, spread)
        mean += query.effects[query.task] @ self.beta
        if remaining is None:
            return mean, jnp.zeros_like(mean), jnp.zeros(mean.shape, int)
        variance = jnp.maximum(remaining.x, 0.0)
        if len(self.beta):
            _, factor = self.cross(query)
            variance += (factor**2).sum(0)
        return mean, variance, jnp.broadcast_to(remaining.status, mean.shape)

    @full_precision
    def moments(self, query: Query, spread: bool = True) -> tuple[Array, Array]:
        """`predict` at a `Query`. Without ``spread``, the variances may be left at 0."""
        # With few rows, one program for every request is quicker than the least work for each.
        few = self.solver.is_direct and len(self.prior) <= _FEW_ROWS
        mean, variance, status = in_chunks(
            lambda index: self.chunk(query.take(index), spread or few),
            len(query.task),
            _chunk_size(self.solver, self.prior),
            _LEAST_CHUNK if few else 1,
        )
        return mean, checked(variance, status) if spread else variance

    @full_precision
    def covariance_at(self, query: Query) -> Array:
        """`covariance` at a `Query`."""
        cross, factor = self.cross(query)
        solved = _solve_all(self.solver, self.prior, self.system, cross)
        return self._unexplained(query, cross, solved, factor)

    @program()
    def _unexplained(self, query: Query, cross: Array, solved: Array, factor: Array) -> Array:
        """The prior covariance plus the effects', less ``crossᵀ A⁻¹ cross``."""
        explained = cross.T @ solved
        covariance = self._prior_for(query).entries(query.rows, query.rows) + factor.T @ factor
        covariance -= (explained + explained.T) / 2
        variances = jnp.maximum(jnp.diagonal(covariance), 0.0)
        return jnp.fill_diagonal(covariance, variances, inplace=False)

    @full_precision
    def sample_at(self, query: Query, key: Array, count: int) -> Array:
        """`sample` at a `Query`."""
        k = len(query.task)
        if not count:
            return jnp.zeros((0, k), self.prior.dtype)
        joinable = self.solver.keeps_covariance and not isinstance(query.X, SparseRows)
        if joinable and (self.solver.is_stochastic or k > _MOST_DENSE_DRAWS):
            return self._corrected_prior_draws(query, key, count)
        deviations = _normal_draws(self.covariance_at(query), key, count)
        mean, _ = self.moments(query, spread=False)
        return mean + deviations

    def _corrected_prior_draws(self, query: Query, key: Array, count: int) -> Array:
        """Matheron's rule: draw from the prior at all the rows, less its own prediction."""
        prior = self.prior
        n = len(prior)
        keys = jax.random.split(key, 3)
        solver = self.solver.released() if self.solver.is_stochastic else PCG(keys[0])
        X, task = jax.tree.map(lambda *parts: jnp.concatenate(parts), prior.rows, query.rows)
        nugget = max(_NUGGET, 1000 * float(jnp.finfo(prior.dtype).eps))
        new_noise = nugget * (self._prior_for(query).variances(query.rows) + prior.noise.min())
        row_noise = jnp.concatenate([prior.noise, new_noise])
        joint = Covariance(query.terms, X, task, 0 * query.terms[0].amplitude, row_noise)
        draws = draw(solver, joint, keys[1], count)
        beta = jax.random.normal(keys[2], (len(self.beta), count), prior.dtype)
        solved = _solve_all(self.solver, prior, self.system, draws[:n])
        # This has the covariance I + Hᵀ A⁻¹ H, so the triangular solve makes it standard normal.
        beta_error = beta - self.solved_effects.T @ draws[:n]
        beta_error = solve_triangular(self.beta_root, beta_error, lower=True)
        correction_at = partial(self._correction, query, solved, beta_error)
        correction = in_chunks(correction_at, len(query.task), _chunk_size(self.solver, prior))
        mean, _ = self.moments(query, spread=False)
        return mean + draws[n:].T + correction

    @program()
    @on_their_mesh
    def _correction(self, query: Query, solved: Array, beta_error: Array, index: Array) -> Array:
        """At these new rows: the error in the effects, less the prediction from the drawn rows."""
        cross, factor = self.cross(query.take(index))
        return beta_error.T @ factor - solved.T @ cross

    @program()
    @full_precision
    @on_their_mesh
    def _left_out(self) -> tuple[Array, Array, Array]:
        """Rasmussen and Williams' Eq. (5.12), from the diagonal of ``(A + H Hᵀ)⁻¹``."""
        diagonal = self.system.inverse_diagonal()
        of_effects = solve_triangular(self.beta_root, self.solved_effects.T, lower=True)
        precisions = jnp.maximum(diagonal.x - (of_effects**2).sum(0), 1e-12 * diagonal.x)
        return self.alpha / precisions, 1 / precisions, diagonal.status

    def left_out(self) -> tuple[Array, Array]:
        """Each observation less its prediction from the others, and that error's variance."""
        error, variance, status = self._left_out()
        return error, checked(variance, status)

    def predict(self, X: KernelInputs, task: ArrayLike) -> tuple[Array, Array]:
        """The mean and the variance, without noise, at each new row."""
        mean, variance = self.moments(self._query(X, task))
        return jnp.asarray(mean), jnp.asarray(variance)

    def covariance(self, X: KernelInputs, task: ArrayLike) -> Array:
        """The ``(k, k)`` covariance, without noise, between the new rows."""
        return self.covariance_at(self._query(X, task))

    def sample(self, key: Array, X: KernelInputs, task: ArrayLike, num_draws: int = 1) -> Array:
        """``(num_draws, k)`` joint draws, without noise, at the new rows."""
        return self.sample_at(self._query(X, task), key, num_draws)

    def leave_one_out(self) -> Array:
        """Each observation's log density given the others: exact, or under `PCG` an estimate."""
        error, variance = self.left_out()
        return jax.scipy.stats.norm.logpdf(error, scale=jnp.sqrt(variance))


def _chunk_size(solver: Solver, covariance: Covariance) -> int:
    """How many columns can be solved at once within the memory budget."""
    column_bytes = _WORKING_COPIES * len(covariance) * covariance.dtype.itemsize
    return int(max(16, min(_LARGEST_CHUNK, solver.memory_budget // column_bytes)))


def _solve_all(solver: Solver, covariance: Covariance, system: System, v: Array) -> Array:
    most = _chunk_size(solver, covariance)
    solved = in_chunks(lambda j: _solve(system, v[:, j]), v.shape[1], most)
    return checked(solved.x, solved.status)


@program("count")
@full_precision
@on_their_mesh
def _draw(solver: Solver, covariance: Covariance, key: Array, count: int) -> Solution:
    return solver.sample(covariance, key, count)


def draw(solver: Solver, covariance: Covariance, key: Array, count: int) -> Array:
    """``(n, count)`` draws of the observations, with a zero mean."""
    if not count:
        return jnp.zeros((len(covariance), 0), covariance.dtype)
    if solver.is_stochastic:
        most = max(1, _chunk_size(solver, covariance) // 16)
        draws = in_chunks(
            lambda j: _draw(solver, covariance, jax.random.fold_in(key, j[0]), len(j)), count, most
        )
    else:
        draws = _draw(solver, covariance, key, count)
    return checked(jnp.asarray(draws.x), draws.status, solver.is_stochastic)
