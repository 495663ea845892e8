"""Products, task by task, with the ``(points, r)`` features ``L`` of a low-rank kernel.

``L_t`` is the rows of ``L`` at task ``t``'s cells. Each result is this device's part.
"""

import jax
import jax.numpy as jnp
from jax import Array

from mthol.gp.covariance.operator import Operator
from mthol.linalg.tiles import flipped
from mthol.trees import Node, static


class SharedFeatures(Node):
    """Every task has a cell at every point."""

    #: ``L``, and its transpose in memory.
    L: Array
    Lt: Array
    num_tasks: int = static()

    def project(self, v: Array) -> Array:
        """``L_tᵀ v_t``: ``(cells, k)`` to ``(m, r, k)``."""
        projected = self.Lt @ v.reshape(len(self.L), -1)
        return projected.reshape(len(projected), self.num_tasks, -1).swapaxes(0, 1)

    def expand(self, weights: Array) -> Array:
        """``L_t a_t``, for the weights ``a``: ``(m, r, k)`` to ``(cells, k)``."""
        by_point = self.L @ weights.swapaxes(0, 1).reshape(len(self.Lt), -1)
        return by_point.reshape(-1, weights.shape[-1])

    def grams(self, w: Array) -> Array:
        """``L_tᵀ diag(w_t) L_t``."""
        return jax.lax.map(lambda w_t: (self.Lt * w_t) @ self.L, w.reshape(-1, self.num_tasks).T)

    def pull_back(self, w: Array, S: Array, v: Array, weights: Array) -> tuple[Array, Array]:
        """``diag(w_t) L_t S_t - v_t a_tᵀ`` summed at each point, and each cell's ``l S_t lᵀ``."""

        def add(total: Array, task: tuple[Array, Array]) -> tuple[Array, Array]:
            w_t, S_t = task
            LS = self.L @ S_t
            return total + w_t[:, None] * LS, (LS * self.L).sum(1)

        start = -v.reshape(len(self.L), -1) @ weights.mT.reshape(-1, len(self.Lt))
        total, squares = jax.lax.scan(add, start, (w.reshape(-1, self.num_tasks).T, S))
        return total, squares.T.ravel()


class ChunkedFeatures(Node):
    """Each cell has a point to itself. The cells are dealt into equal chunks of one task each.

    The methods are those of `SharedFeatures`.
    """

    L: Array
    #: ``(chunks, size, r)``: the rows of ``L``, and zeros to fill each task's last chunk.
    chunks: Array
    #: Each chunk's task.
    chunk_task: Array
    #: Each cell's position among the rows of all the chunks.
    slot: Array
    num_tasks: int = static()

    @classmethod
    def of(cls, L: Array, task: Array, num_tasks: int) -> "ChunkedFeatures":
        n = len(task)
        size = min(256, max(4, n // (4 * num_tasks)))
        num_chunks = n // size + num_tasks
        order = jnp.argsort(task)
        padding = -jnp.bincount(task, length=num_tasks) % size
        placed = jnp.arange(n) + (jnp.cumsum(padding) - padding)[task[order]]
        slot = jnp.zeros(n, int).at[order].set(placed)
        chunk_task = jnp.zeros(num_chunks, task.dtype).at[slot // size].set(task)
        return cls(L, _dealt(L, slot, num_chunks, size), chunk_task, slot, num_tasks)

    @property
    def Lt(self) -> Array:
        return flipped(self.L)

    def _deal(self, v: Array) -> Array:
        num_chunks, size, _ = self.chunks.shape
        return _dealt(v, self.slot, num_chunks, size)

    def _collect(self, dealt: Array) -> Array:
        """From chunks back to cells."""
        return dealt.reshape(-1, dealt.shape[-1])[self.slot]

    def project(self, v: Array) -> Array:
        return self._project_dealt(self._deal(v))

    def _project_dealt(self, dealt: Array) -> Array:
        def add(totals: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
            task, L, v = chunk
            return totals.at[task].add(flipped(L) @ v), None

        zero = jnp.zeros((self.num_tasks, self.L.shape[1], dealt.shape[-1]), dealt.dtype)
        totals, _ = jax.lax.scan(add, zero, (self.chunk_task, self.chunks, dealt))
        return totals

    def expand(self, weights: Array) -> Array:
        def of_chunk(chunk: tuple[Array, Array]) -> Array:
            L, task = chunk
            return L @ weights[task]

        return self._collect(jax.lax.map(of_chunk, (self.chunks, self.chunk_task)))

    def grams(self, w: Array) -> Array:
        return self._project_dealt(self._deal(w[:, None]) * self.chunks)

    def pull_back(self, w: Array, S: Array, v: Array, weights: Array) -> tuple[Array, Array]:
        LS = self.expand(S)
        outer = self._collect(self._deal(v) @ weights.mT[self.chunk_task])
        return w[:, None] * LS - outer, (LS * self.L).sum(1)


def _dealt(v: Array, slot: Array, num_chunks: int, size: int) -> Array:
    """``(cells, k)`` to ``(num_chunks, size, k)``, with zeros in the slots that no cell has."""
    empty = jnp.zeros((num_chunks * size, v.shape[1]), v.dtype)
    return empty.at[slot].set(v).reshape(num_chunks, size, -1)


Features = SharedFeatures | ChunkedFeatures


def by_task(operator: Operator, L: Array) -> Features:
    if operator.crossed:
        return SharedFeatures(L, flipped(L), len(operator.B))
    return ChunkedFeatures.of(L, operator.cells.task, len(operator.B))
