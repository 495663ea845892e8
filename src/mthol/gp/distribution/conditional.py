"""A multi-task GP given its observations."""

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
from mthol.linalg.sparse import Inputs, SparseRows
from mthol.programs import program
from mthol.trees import Node, T, is_known

_LEAST_CHUNK, _LARGEST_CHUNK, _FEW_ROWS = 64, 1024, 256
# An iterative solve holds about this many arrays of the size of its right-hand sides.
_WORKING_COPIES = 12
_MOST_DENSE_DRAWS = 2000
# PCG needs noise in every row, so new rows get this share of their variance in a joint draw.
_NUGGET = 1e-6


class Query(NamedTuple):
    """New rows. ``terms`` may add tasks after the observed ones; ``effects`` has a row for each."""

    X: Inputs
    task: Array
    terms: tuple[TermCovariance, ...]
    effects: Array

    @property
    def rows(self) -> Points:
        return self.X, self.task

    def take(self, index: Array) -> "Query":
        return self._replace(X=self.X[index], task=self.task[index])


def in_chunks(function: Callable[..., T], count: int, most: int, least: int = 1) -> T:
    """Call ``function(positions)`` on chunks of one size, and join its results on the last axis."""
    number = -(-count // most)
    # Few distinct sizes, so that few programs are compiled.
    size = min(most, max(least, 1 << (count - 1).bit_length()))
    size = size if number == 1 else -(-count // number)
    chunks = np.minimum(np.arange(number * size), count - 1).reshape(number, size)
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


@program()
def _integrate(solved: Array, H: Array) -> tuple[Array, Array, Array, Array]:
    """From ``A⁻¹ [r, H]``: the last four fields of a `Conditional`."""
    root = jnp.linalg.cholesky(jnp.eye(H.shape[1], dtype=H.dtype) + H.T @ solved[:, 1:])
    beta = cho_solve((root, True), H.T @ solved[:, 0])
    return solved[:, 0] - solved[:, 1:] @ beta, beta, root, solved[:, 1:]


@program()
@on_their_mesh
def _condition(
    solver: Solver, covariance: Covariance, r: Array, effects: Array
) -> tuple[System, tuple[Array, Array, Array, Array], Array]:
    """All three steps, where the columns fit one chunk; and the solve's status."""
    system, H = _prepare(solver, covariance), effects[covariance.task]
    solved = _solve(system, jnp.column_stack([r, H]))
    return system, _integrate(solved.x, H), solved.status


@program("count")
def _normal_draws(covariance: Array, key: Array, count: int) -> Array:
    root = nugget_cholesky(covariance)
    root = jax.lax.cond(jnp.isfinite(root).all(), lambda: root, lambda: square_root(covariance))
    return jax.random.normal(key, (count, len(root)), root.dtype) @ root.T


class Conditional(Node):
    """The latent functions given ``y``; from `MultiTaskGP.condition`. All leave out ``loc``."""

    solver: Solver
    prior: Covariance
    system: System
    #: Task ``t``'s mean is ``effects[t] @ beta``, and ``beta`` is standard normal beforehand.
    effects: Array
    alpha: Array
    beta: Array
    beta_root: Array
    solved_effects: Array

    @classmethod
    @full_precision
    def of(cls, solver: Solver, prior: Covariance, r: Array, effects: Array | None = None) -> Self:
        effects = jnp.zeros((prior.num_tasks, 0), r.dtype) if effects is None else effects
        if effects.shape[1] < _chunk_size(solver, prior):
            system, (alpha, *rest), status = _condition(solver, prior, r, effects)
            return cls(solver, prior, system, effects, checked(alpha, status), *rest)
        system, H = _prepare(solver, prior), effects[prior.task]
        solved = _solve_all(solver, prior, system, jnp.column_stack([r, H]))
        return cls(solver, prior, system, effects, *_integrate(solved, H))

    def _query(self, X: Inputs, task: ArrayLike) -> Query:
        X, task = check_rows(X, task, self.prior.num_tasks, like=self.prior.X)
        return Query(X, task, self.prior.terms, self.effects)

    @program()
    def cross(self, query: Query) -> tuple[Array, Array]:
        """The covariance with the observations, and a factor of what the effects add."""
        cross = self.solver.cross(self.prior._replace(terms=query.terms), query.rows)
        unexplained = query.effects[query.task].T - self.solved_effects.T @ cross
        return cross, solve_triangular(self.beta_root, unexplained, lower=True)

    @program("spread")
    @on_their_mesh
    def chunk(self, query: Query, spread: bool) -> tuple[Array, Array, Array]:
        given = self.system, self.prior._replace(terms=query.terms), self.alpha, query.rows
        mean, left = self.solver.moments(*given, spread)
        mean += query.effects[query.task] @ self.beta
        if left is None:
            return mean, jnp.zeros_like(mean), jnp.zeros(mean.shape, int)
        variance = jnp.maximum(left.x, 0.0)
        if len(self.beta):
            variance += (self.cross(query)[1] ** 2).sum(0)
        return mean, variance, jnp.broadcast_to(left.status, mean.shape)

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
        explained, prior = cross.T @ solved, self.prior._replace(terms=query.terms)
        out = prior.entries(query.rows, query.rows) + factor.T @ factor
        out -= (explained + explained.T) / 2
        return jnp.fill_diagonal(out, jnp.maximum(jnp.diagonal(out), 0.0), inplace=False)

    @full_precision
    def sample_at(self, query: Query, key: Array, count: int) -> Array:
        """`sample` at a `Query`."""
        k = len(query.task)
        if not count:
            return jnp.zeros((0, k), self.prior.dtype)
        joinable = self.solver.keeps_covariance and not isinstance(query.X, SparseRows)
        if joinable and (self.solver.is_stochastic or k > _MOST_DENSE_DRAWS):
            return self._corrected_prior_draws(query, key, count)
        spread = _normal_draws(self.covariance_at(query), key, count)
        return self.moments(query, False)[0] + spread

    def _corrected_prior_draws(self, query: Query, key: Array, count: int) -> Array:
        """Matheron's rule: draw from the prior at all the rows, less its own prediction."""
        prior, n, keys = self.prior, len(self.prior), jax.random.split(key, 3)
        solver = self.solver.released() if self.solver.is_stochastic else PCG(keys[0])
        X, task = jax.tree.map(lambda *parts: jnp.concatenate(parts), prior.rows, query.rows)
        nugget = max(_NUGGET, 1000 * float(jnp.finfo(prior.dtype).eps))
        least = nugget * (
            prior._replace(terms=query.terms).variances(query.rows) + prior.noise.min()
        )
        noise = jnp.concatenate([prior.noise, least])
        joint = Covariance(query.terms, X, task, 0 * query.terms[0].amplitude, noise)
        draws = draw(solver, joint, keys[1], count)
        beta = jax.random.normal(keys[2], (len(self.beta), count), prior.dtype)
        solved = _solve_all(self.solver, prior, self.system, draws[:n])
        moved = beta - self.solved_effects.T @ draws[:n]
        moved = solve_triangular(self.beta_root, moved, lower=True)
        correction = partial(self._correction, query, solved, moved)
        error = in_chunks(correction, len(query.task), _chunk_size(self.solver, prior))
        return self.moments(query, False)[0] + draws[n:].T + error

    @program()
    @on_their_mesh
    def _correction(self, query: Query, solved: Array, moved: Array, index: Array) -> Array:
        cross, factor = self.cross(query.take(index))
        return moved.T @ factor - solved.T @ cross

    @program()
    @full_precision
    @on_their_mesh
    def _left_out(self) -> tuple[Array, Array, Array]:
        found = self.system.inverse_diagonal()
        shared = solve_triangular(self.beta_root, self.solved_effects.T, lower=True)
        precisions = jnp.maximum(found.x - (shared**2).sum(0), 1e-12 * found.x)
        return self.alpha / precisions, 1 / precisions, found.status

    def left_out(self) -> tuple[Array, Array]:
        """Each observation less its prediction from the others, and that error's variance."""
        error, variance, status = self._left_out()
        return error, checked(variance, status)

    def predict(self, X: Inputs, task: ArrayLike) -> tuple[Array, Array]:
        """The mean and the variance, without noise, at each new row."""
        mean, variance = self.moments(self._query(X, task))
        return jnp.asarray(mean), jnp.asarray(variance)

    def covariance(self, X: Inputs, task: ArrayLike) -> Array:
        """The ``(k, k)`` covariance, without noise, between the new rows."""
        return self.covariance_at(self._query(X, task))

    def sample(self, key: Array, X: Inputs, task: ArrayLike, num_draws: int = 1) -> Array:
        """``(num_draws, k)`` joint draws, without noise, at the new rows."""
        return self.sample_at(self._query(X, task), key, num_draws)

    def leave_one_out(self) -> Array:
        """Each observation's log density given the others: exact, or under `PCG` an estimate."""
        error, variance = self.left_out()
        return jax.scipy.stats.norm.logpdf(error, scale=jnp.sqrt(variance))


def _chunk_size(solver: Solver, covariance: Covariance) -> int:
    column = _WORKING_COPIES * len(covariance) * covariance.dtype.itemsize
    return int(max(16, min(_LARGEST_CHUNK, solver.memory_budget // column)))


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
        found = in_chunks(
            lambda j: _draw(solver, covariance, jax.random.fold_in(key, j[0]), len(j)), count, most
        )
    else:
        found = _draw(solver, covariance, key, count)
    return checked(jnp.asarray(found.x), found.status, solver.is_stochastic)
