"""The exact solver for many small tasks, whose coupling is of low rank.

The covariance is ``A = D + F Fᵀ``. ``D`` has the noise and the tasks' own terms, in a block for
each task, and ``F`` has the other terms' features.
"""

from bisect import bisect_right
from dataclasses import KW_ONLY
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from mthol.arrays import Integers, rows_by_task
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.repeats import RepeatedInputs
from mthol.gp.covariance.splitting import Kinds, blocks_of, sort_terms
from mthol.gp.covariance.terms import Points, Shared, entries, variances
from mthol.gp.solvers.base import FactoredSystem, Solver, SolverCost, System
from mthol.linalg.blockwise import BlocksPlusLowRank, Blockwise, Columns
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import Estimate, normal_log_prob, with_gradient_of
from mthol.linalg.sparse import SparseRows
from mthol.memory import COPIES, require_bytes
from mthol.trees import is_known, saved_as

# Each size of block is compiled apart, so the next size is at least this many times smaller.
_SIZE_RATIO = 2
# A size takes all the tasks that remain, if its successor would be no larger than this, or if that
# makes no more than so many entries.
_LEAST_SIZE = 20
_FEW_ENTRIES = 300_000
# New rows are predicted this many at a time.
_BATCH = 16


def _members(task: Integers) -> tuple[Integers, ...]:
    """For each size of block, the rows in each, filled up with the position past the last.

    A block takes the largest task that is left, again and again, while one fits.
    """
    unplaced = sorted(filter(len, rows_by_task(task)), key=len)
    by_size = []
    while unplaced:
        size = len(unplaced[-1])
        is_last = (
            size <= _LEAST_SIZE * _SIZE_RATIO or size * sum(map(len, unplaced)) <= _FEW_ENTRIES
        )
        next_size = 0 if is_last else size / _SIZE_RATIO
        blocks = []
        while unplaced and len(unplaced[-1]) > next_size:
            block = np.full(size, len(task))
            used = 0
            while num_fitting := bisect_right(unplaced, size - used, key=len):
                rows = unplaced.pop(num_fitting - 1)
                block[used : used + len(rows)] = rows
                used += len(rows)
            blocks.append(block)
        by_size.append(np.array(blocks))
    return tuple(by_size)


def _kinds(covariance: Covariance) -> Kinds:
    """The terms, sorted into the tasks' ``own``, those with features, and the ``rest``.

    ``width`` counts the dense features, and ``levels`` the indicators of each further grouping.
    """
    return sort_terms(covariance.terms, covariance.rows, covariance.num_tasks)


def _repeats(covariance: Covariance, kinds: Kinds) -> tuple[RepeatedInputs, ...] | None:
    """Those of the terms that have no features of their own, if all have some."""
    if kinds.rest and not is_known(covariance.X):
        return None
    repeats = [RepeatedInputs.find(term, np.asarray(covariance.X)) for term in kinds.rest]
    return None if None in repeats else tuple(cast(list[RepeatedInputs], repeats))


def _widened(columns: Columns, of_repeats: list[Array]) -> Columns:
    return columns._replace(dense=jnp.hstack([columns.dense, *of_repeats]))


class Blocks(Solver):
    """Exact, where each term is a task's own or has few features.

    Those are the linear and constant kernels, `Same`, and any shared term whose inputs repeat.
    The time is that of each task alone, plus the rows times the square of the features.
    """

    is_direct = True
    _: KW_ONLY
    _members: tuple[Integers, ...] | None = saved_as("members", default=None)
    _repeats: tuple[RepeatedInputs, ...] = saved_as("repeats", default=())

    @staticmethod
    def cost(covariance: Covariance) -> SolverCost | None:
        """Its operations, and the numbers in its largest array; None if it cannot apply."""
        if isinstance(covariance.X, SparseRows) or not is_known(covariance.task):
            return None
        kinds = _kinds(covariance)
        if (repeats := _repeats(covariance, kinds)) is None:
            return None
        n = len(covariance)
        width = kinds.width + sum(
            len(x.first) * cast(Shared, term).loadings.shape[1]
            for x, term in zip(repeats, kinds.rest, strict=True)
        )
        sizes = np.bincount(covariance.task).astype(float)
        rank = width + sum(kinds.levels)
        return SolverCost(
            work=6 * (sizes**3).sum() + 4 * n * width**2 + rank**3,
            largest_array=max((sizes**2).sum(), n * width, rank**2),
        )

    def resolve(self, covariance: Covariance) -> Solver:
        if self._members is not None and not is_known(covariance.task):
            return self
        cost = self.cost(covariance)
        if cost is None:
            raise ValueError(
                "The Blocks solver needs dense inputs, a concrete task, and terms that are each a "
                "task's own or have few features. Use solvers.Auto."
            )
        size = COPIES * cost.largest_array * covariance.dtype.itemsize
        require_bytes(size, "The Blocks solver", "Use solvers.Auto or solvers.PCG.")
        repeats = _repeats(covariance, _kinds(covariance))
        return self._replace(_members=_members(np.asarray(covariance.task)), _repeats=repeats)

    def _parts(self, covariance: Covariance, noise: Array) -> BlocksPlusLowRank:
        """The tasks' own terms and this noise as blocks, and the other terms' features."""
        kinds = _kinds(covariance)

        def block(index: Array) -> Array:
            return entries(kinds.own, covariance.at(index), covariance.at(index))

        blocks = tuple(blocks_of(block, jnp.asarray(x), noise) for x in self._members or ())
        repeated = zip(self._repeats, kinds.rest, strict=True)
        of_repeats = [x.features(term, covariance.rows) for x, term in repeated]
        return BlocksPlusLowRank(blocks, _widened(kinds.columns(covariance.rows), of_repeats))

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        """The log density of the residuals ``r`` under ``Normal(0, A)``."""
        parts = self._parts(covariance, covariance.noise)
        # The factors carry no derivative. The surrogate has the density's, through `parts`, and
        # costs less than to differentiate the factorisation.
        matrix = Blockwise.of(parts)
        quadratic = matrix.quadratic(jax.lax.stop_gradient(r)[:, None])[0]
        value = normal_log_prob(quadratic, matrix.log_det, len(r))
        surrogate = -matrix.misfit(parts, r[:, None]) / 2
        return Estimate.direct(with_gradient_of(value, surrogate, (covariance, r)))

    def system(self, covariance: Covariance) -> FactoredSystem:
        return FactoredSystem(Blockwise.of(self._parts(covariance, covariance.noise)))

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        normal = partial(jax.random.normal, dtype=covariance.dtype)
        return Solution.direct(self.system(covariance).matrix.sample(key, count, normal))

    def signal(self, covariance: Covariance, v: Array) -> Array:
        return self._parts(covariance, jnp.zeros_like(covariance.noise)).times(v)

    def moments(
        self, system: System, covariance: Covariance, alpha: Array, rows: Points, spread: bool
    ) -> tuple[Array, Solution | None]:
        """A new row meets the others only through the features and its own task's block.

        With ``A = D + F Fᵀ``, its features ``f``, and its own terms' covariances ``c`` with the
        rows, its variance is the prior's less ``fᵀf + cᵀ D⁻¹ c``, plus ``gᵀ (I + Fᵀ D⁻¹ F)⁻¹ g``,
        where ``g = f - Fᵀ D⁻¹ c``.
        """
        matrix = cast(Blockwise, cast(FactoredSystem, system).matrix)
        F = matrix.parts.F
        kinds = _kinds(covariance)
        X, task = rows
        repeated = zip(self._repeats, kinds.rest, strict=True)
        of_repeats = [x.features_at(term, covariance.rows, rows) for x, term in repeated]
        features = _widened(kinds.columns(rows), of_repeats)
        # For each size of block, the block that holds each task. Padding counts as one more task.
        padded_task = jnp.append(covariance.task, covariance.num_tasks)
        blocks_of_tasks = []
        for part in matrix.inverse:
            number = jnp.arange(len(part.rows))[:, None]
            empty = jnp.zeros(covariance.num_tasks + 1, int)
            blocks_of_tasks.append(empty.at[padded_task[part.rows]].set(number))

        def own_terms(i: Array) -> tuple[Array, Array, Array]:
            """New row ``i``'s ``cᵀ alpha``, ``cᵀ D⁻¹ c`` and ``g``."""
            row_X, row_task = X[i[None]], task[i[None]]
            one = jnp.ones((1, 1), alpha.dtype)
            mean, explained = 0 * one, 0 * one
            g = features.take(i[None]).transposed_times(one)
            for part, block_of_task in zip(matrix.inverse, blocks_of_tasks, strict=True):
                # In a block without the row's task, its covariances are all 0.
                block = block_of_task[row_task[0]]
                members = part.rows[block]
                c = entries(kinds.own, covariance.at(members), (row_X, row_task))
                c = jnp.where((members < len(alpha))[:, None], c, 0.0)
                solved = part.blocks[block] @ c
                mean += alpha[members] @ c
                explained += c.T @ solved
                g -= F.take(members).transposed_times(solved)
            return mean[0, 0], explained[0, 0], g[:, 0]

        mean, explained, g = jax.lax.map(own_terms, jnp.arange(len(task)), batch_size=_BATCH)
        mean += features.times(F.transposed_times(alpha[:, None]))[:, 0]
        if not spread:
            return mean, None
        prior = variances(covariance.terms, rows)
        unspanned = prior - (features.dense**2).sum(1) - (features.value**2).sum(1)
        shared = (solve_triangular(matrix.core, g.T, lower=True) ** 2).sum(0)
        return mean, Solution.direct(unspanned - explained + shared)
