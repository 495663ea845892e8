"""The exact solver for many small tasks, whose coupling is of low rank."""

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
from mthol.gp.covariance.splitting import Kinds, blocks_of, sort_terms
from mthol.gp.covariance.terms import Points, entries, variances
from mthol.gp.solvers.base import Solver, System
from mthol.linalg.blockwise import Blockwise, Split
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import LOG_2PI, Estimate, with_gradient_of
from mthol.linalg.sparse import SparseRows
from mthol.memory import COPIES, require_bytes
from mthol.trees import Node, is_known, saved_as

# Each size of block is compiled apart. The next is this much smaller, and none is below the least.
_SIZE_RATIO, _LEAST_SIZE = 2, 20
_BATCH = 16


def _members(task: Integers) -> tuple[Integers, ...]:
    """For each size of block, the rows in each, filled up with the position past the last.

    A block takes the largest task that is left, again and again, while one fits.
    """
    left, found = sorted(filter(len, rows_by_task(task)), key=len), []
    while left:
        size, blocks = len(left[-1]), []
        least = size / _SIZE_RATIO if size > _LEAST_SIZE * _SIZE_RATIO else 0
        while left and len(left[-1]) > least:
            block, used = np.full(size, len(task)), 0
            while fitting := bisect_right(left, size - used, key=len):
                rows = left.pop(fitting - 1)
                block[used : (used := used + len(rows))] = rows
            blocks.append(block)
        found.append(np.array(blocks))
    return tuple(found)


def _kinds(covariance: Covariance) -> Kinds:
    return sort_terms(covariance.terms, covariance.rows, covariance.num_tasks)


class _Factorized(Node):
    matrix: Blockwise

    @property
    def log_det(self) -> Array:
        return self.matrix.log_det

    def solve(self, v: Array) -> Solution:
        return Solution.direct(self.matrix.solve(v))

    def remaining(self, cross: Array, prior: Array) -> Solution:
        return Solution.direct(prior - self.matrix.quadratic(cross))

    def inverse_diagonal(self) -> Solution:
        return Solution.direct(self.matrix.inverse_diagonal())


class Blocks(Solver):
    """Exact, where each term is a task's own or has few features: linear, constant or `Same`.

    The time is that of each task alone, plus the rows times the square of the features.
    """

    is_direct = True
    _: KW_ONLY
    _members: tuple[Integers, ...] | None = saved_as("members", default=None)

    @staticmethod
    def cost(covariance: Covariance) -> tuple[float, float] | None:
        """Roughly, its operations and the numbers in its largest array; None if it cannot apply."""
        if isinstance(covariance.X, SparseRows) or not is_known(covariance.task):
            return None
        if (kinds := _kinds(covariance)).rest:
            return None
        sizes, side = np.bincount(covariance.task).astype(float), kinds.width + sum(kinds.levels)
        work = 6 * (sizes**3).sum() + 4 * len(covariance) * kinds.width**2 + side**3
        return work, max((sizes**2).sum(), len(covariance) * kinds.width, side**2)

    def resolve(self, covariance: Covariance) -> Solver:
        if self._members is not None and not is_known(covariance.task):
            return self
        if (cost := self.cost(covariance)) is None:
            raise ValueError(
                "The Blocks solver needs dense inputs, a concrete task, and terms that are each a "
                "task's own or have few features. Use solvers.Auto."
            )
        size = COPIES * cost[1] * covariance.dtype.itemsize
        require_bytes(size, "The Blocks solver", "Use solvers.Auto or solvers.PCG.")
        return self._replace(_members=_members(np.asarray(covariance.task)))

    def _split(self, covariance: Covariance, noise: Array) -> Split:
        kinds = _kinds(covariance)

        def block(index: Array) -> Array:
            return entries(kinds.own, covariance.at(index), covariance.at(index))

        blocks = tuple(blocks_of(block, jnp.asarray(x), noise) for x in self._members or ())
        return Split(blocks, kinds.columns(covariance.rows))

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        matrix = Blockwise.of(live := self._split(covariance, covariance.noise))
        fit = matrix.quadratic(jax.lax.stop_gradient(r)[:, None])[0]
        value = -(fit + matrix.log_det + len(r) * LOG_2PI) / 2
        surrogate = -matrix.misfit(live, r[:, None]) / 2
        return Estimate.direct(with_gradient_of(value, surrogate, (covariance, r)))

    def system(self, covariance: Covariance) -> _Factorized:
        return _Factorized(Blockwise.of(self._split(covariance, covariance.noise)))

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        normal = partial(jax.random.normal, dtype=covariance.dtype)
        return Solution.direct(self.system(covariance).matrix.sample(key, count, normal))

    def signal(self, covariance: Covariance, v: Array) -> Array:
        return self._split(covariance, jnp.zeros_like(covariance.noise)).times(v)

    def moments(
        self, system: System, covariance: Covariance, alpha: Array, rows: Points, spread: bool
    ) -> tuple[Array, Solution | None]:
        """A new row meets the others only through the features and its own task's block."""
        matrix, kinds = cast(_Factorized, system).matrix, _kinds(covariance)
        F, new = matrix.split.F, kinds.columns(rows)
        tasks, homes = jnp.append(covariance.task, covariance.num_tasks), []
        for part in matrix.inverse:
            number = jnp.arange(len(part.rows))[:, None]
            homes.append(jnp.zeros(covariance.num_tasks + 1, int).at[tasks[part.rows]].set(number))

        def one(i: Array) -> tuple[Array, Array, Array]:
            row, one = (rows[0][i[None]], rows[1][i[None]]), jnp.ones((1, 1), alpha.dtype)
            mean, explained, left = 0 * one, 0 * one, new.take(i[None]).transposed_times(one)
            for part, home in zip(matrix.inverse, homes, strict=True):
                # In a block without the row's task, its covariances are all 0.
                block = home[row[1][0]]
                members = part.rows[block]
                cross = entries(kinds.own, covariance.at(members), row)
                cross = jnp.where((members < len(alpha))[:, None], cross, 0.0)
                solved = part.blocks[block] @ cross
                mean, explained = mean + alpha[members] @ cross, explained + cross.T @ solved
                left -= F.take(members).transposed_times(solved)
            return mean[0, 0], explained[0, 0], left[:, 0]

        mean, explained, left = jax.lax.map(one, jnp.arange(len(rows[1])), batch_size=_BATCH)
        mean += new.times(F.transposed_times(alpha[:, None]))[:, 0]
        if not spread:
            return mean, None
        unspanned = (
            variances(covariance.terms, rows) - (new.dense**2).sum(1) - (new.value**2).sum(1)
        )
        shared = (solve_triangular(matrix.core, left.T, lower=True) ** 2).sum(0)
        return mean, Solution.direct(unspanned - explained + shared)
