"""The default preconditioner's form for a sum of terms.

Terms with few features enter by those, and the others together by randomly pivoted Cholesky. What
that leaves of the covariance is kept within blocks of whole tasks, so a task's own terms are exact.
Tasks too large for a block are cut into pieces, and their own terms then go with the others.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.gp.covariance.operator import Operator
from mthol.gp.covariance.splitting import blocks_of, sort_terms
from mthol.gp.covariance.terms import Points, entries, variances
from mthol.gp.preconditioners.base import Built, Setting
from mthol.linalg import sharding
from mthol.linalg.blockwise import Blockwise, Split
from mthol.linalg.low_rank import nugget_cholesky, nystrom, random_pivots

_LARGEST_PIECE, _LARGEST_RANK = 128, 2048


def packed(task: Array, size: int) -> Array:
    """Blocks of positions, in which no task of up to ``size`` rows is divided.

    In the order of the tasks, a block takes each piece that starts within its stretch of ``size``.
    """
    n, order = len(task), jnp.argsort(task)
    place, first = jnp.arange(n), jnp.searchsorted(task[order], task[order])
    block = (place - (place - first) % size) // size
    slot = place - jnp.searchsorted(block, block)
    return jnp.full((-(-n // size), 2 * size - 1), n).at[block, slot].set(order)


class _Live(NamedTuple):
    """A factor whose draws are 0 in the cells that hold no row."""

    inner: Blockwise
    live: Array

    @property
    def log_det(self) -> Array:
        return self.inner.log_det

    def solve(self, v: Array) -> Array:
        return self.inner.solve(v)

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        return self.live[:, None] * self.inner.sample(key, count, draw)

    def inverse_diagonal(self) -> Array:
        return self.inner.inverse_diagonal()


def factorize_sum(setting: Setting, rank: int | None) -> Built:
    fixed, n, m = setting.operator, len(setting.covariance), setting.covariance.num_tasks
    each, axis, live = n / m, fixed.axis, fixed.cells.live
    size, small = int(np.clip(3 * each, 8, _LARGEST_PIECE)), each <= _LARGEST_PIECE
    members = packed(fixed.cells.task, size)
    members = jnp.where(live[members] > 0, members, len(live))

    def chosen(operator: Operator, index: Array) -> Points:
        X, task = (sharding.take(x, index, axis) for x in operator.rows)
        return X, task

    def split(operator: Operator, pivots: Array | None) -> Split:
        kinds, (X, task) = sort_terms(operator.terms, operator.rows, m, small), operator.rows
        F, L = kinds.columns(operator.rows), jnp.zeros((len(task), 0), operator.dtype)
        if pivots is not None:
            root = nugget_cholesky(entries(kinds.rest, at := chosen(operator, pivots), at))
            L = nystrom(entries(kinds.rest, operator.rows, at), root)

        def block(index: Array) -> Array:
            rows = X[index], task[index]
            return entries(kinds.own + kinds.rest, rows, rows) - L[index] @ L[index].T

        blocks = (blocks_of(block, members, operator.cells.noise),)
        dense, value = live[:, None] * jnp.hstack([F.dense, L]), live[:, None] * F.value
        return Split(blocks, F._replace(dense=dense, value=value))

    pivots = setting.pivots
    if pivots is None and (rest := sort_terms(fixed.terms, fixed.rows, m, small).rest):
        affordable = int(setting.memory_budget / (8 * n * fixed.dtype.itemsize))
        rank = min(n, rank or max(16, min(int(8 * n**0.5), _LARGEST_RANK, affordable)))
        given = variances(rest, fixed.rows), live / fixed.cells.noise, rank, setting.key, axis
        pivots = random_pivots(lambda j: entries(rest, fixed.rows, chosen(fixed, j)), *given)
    P = Blockwise.of(split(fixed, pivots), axis)
    # The probes z have the covariance P, so the derivative of their misfit has the mean 0.
    return Built(_Live(P, live), pivots, lambda now, z, _: P.misfit(split(now, pivots), z))
