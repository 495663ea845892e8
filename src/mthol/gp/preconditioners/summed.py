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
from mthol.gp.covariance.splitting import Kinds, blocks_of, sort_terms
from mthol.gp.covariance.terms import Points, TermCovariance, entries, variances
from mthol.gp.preconditioners.base import Built, Setting
from mthol.linalg import sharding
from mthol.linalg.blockwise import BlocksPlusLowRank, Blockwise
from mthol.linalg.low_rank import nugget_cholesky, nystrom, random_pivots

# A task of more rows is cut into pieces.
_LARGEST_PIECE = 128
# The most pivots that are taken by default.
_LARGEST_RANK = 2048


def packed(task: Array, size: int) -> Array:
    """Blocks of positions, in which no task of up to ``size`` rows is divided.

    In the order of the tasks, a block takes each piece that starts within its stretch of ``size``.
    """
    n = len(task)
    order = jnp.argsort(task)
    place = jnp.arange(n)
    task_start = jnp.searchsorted(task[order], task[order])
    piece_start = place - (place - task_start) % size
    block = piece_start // size
    slot = place - jnp.searchsorted(block, block)
    return jnp.full((-(-n // size), 2 * size - 1), n).at[block, slot].set(order)


class _Masked(NamedTuple):
    """A factor whose draws are 0 in the cells that hold no row."""

    inner: Blockwise
    #: As in `Cells`.
    occupied: Array

    @property
    def log_det(self) -> Array:
        return self.inner.log_det

    def solve(self, v: Array) -> Array:
        return self.inner.solve(v)

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        return self.occupied[:, None] * self.inner.sample(key, count, draw)

    def inverse_diagonal(self) -> Array:
        return self.inner.inverse_diagonal()


def _rows_at(operator: Operator, index: Array) -> Points:
    """These cells' inputs and tasks, whichever device holds them."""
    X, task = operator.rows
    return sharding.take(X, index, operator.axis), sharding.take(task, index, operator.axis)


def _choose_pivots(setting: Setting, terms: list[TermCovariance], rank: int | None) -> Array:
    """Cells where the unexplained variance of these terms is large beside the noise."""
    operator = setting.operator
    n = len(setting.covariance)
    affordable = int(setting.memory_budget / (8 * n * operator.dtype.itemsize))
    default_rank = max(16, min(int(8 * n**0.5), _LARGEST_RANK, affordable))
    rank = min(n, rank or default_rank)

    def columns(index: Array) -> Array:
        return entries(terms, operator.rows, _rows_at(operator, index))

    diagonal = variances(terms, operator.rows)
    importance = operator.cells.occupied / operator.cells.noise
    return random_pivots(columns, diagonal, importance, rank, setting.key, operator.axis)


def factorize_sum(setting: Setting, rank: int | None) -> Built:
    """``P`` is blocks plus ``F Fᵀ``: the terms' features, and ``rank`` columns for the others."""
    cells = setting.operator.cells
    occupied = cells.occupied
    m = setting.covariance.num_tasks
    rows_per_task = len(setting.covariance) / m
    members = packed(cells.task, int(np.clip(3 * rows_per_task, 8, _LARGEST_PIECE)))
    members = jnp.where(occupied[members] > 0, members, len(occupied))

    def kinds_of(operator: Operator) -> Kinds:
        return sort_terms(operator.terms, operator.rows, m, blocks=rows_per_task <= _LARGEST_PIECE)

    pivots = setting.pivots
    if pivots is None and (unstructured := kinds_of(setting.operator).rest):
        pivots = _choose_pivots(setting, unstructured, rank)

    def parts_of(operator: Operator) -> BlocksPlusLowRank:
        kinds = kinds_of(operator)
        X, task = operator.rows
        F = kinds.columns(operator.rows)
        L = jnp.zeros((len(task), 0), operator.dtype)
        if pivots is not None:
            chosen = _rows_at(operator, pivots)
            root = nugget_cholesky(entries(kinds.rest, chosen, chosen))
            L = nystrom(entries(kinds.rest, operator.rows, chosen), root)

        def block(index: Array) -> Array:
            rows = X[index], task[index]
            return entries(kinds.own + kinds.rest, rows, rows) - L[index] @ L[index].T

        blocks = (blocks_of(block, members, operator.cells.noise),)
        dense = occupied[:, None] * jnp.hstack([F.dense, L])
        value = occupied[:, None] * F.value
        return BlocksPlusLowRank(blocks, F._replace(dense=dense, value=value))

    P = Blockwise.of(parts_of(setting.operator), setting.operator.axis)

    def control_variate(operator: Operator, probes: Array, solved: Array) -> Array:
        # The probes have the covariance P, so the derivative of their misfit has the mean 0.
        return P.misfit(parts_of(operator), probes)

    return Built(_Masked(P, occupied), pivots, control_variate)
