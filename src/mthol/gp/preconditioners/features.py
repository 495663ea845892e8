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

    L: Array
    Lt: Array
    num_tasks: int = static()

    def project(self, v: Array) -> Array:
        """``L_tᵀ v_t``: ``(cells, k)`` to ``(m, r, k)``."""
        out = self.Lt @ v.reshape(len(self.L), -1)
        return out.reshape(len(out), self.num_tasks, -1).swapaxes(0, 1)

    def expand(self, weights: Array) -> Array:
        """``L_t a_t``: ``(m, r, k)`` to ``(cells, k)``."""
        out = self.L @ weights.swapaxes(0, 1).reshape(len(self.Lt), -1)
        return out.reshape(-1, weights.shape[-1])

    def grams(self, w: Array) -> Array:
        """``L_tᵀ diag(w_t) L_t``."""
        return jax.lax.map(lambda own: (self.Lt * own) @ self.L, w.reshape(-1, self.num_tasks).T)

    def pull_back(self, w: Array, S: Array, v: Array, weights: Array) -> tuple[Array, Array]:
        """``diag(w_t) L_t S_t - v_t a_tᵀ`` summed at each point, and each cell's ``l S_t lᵀ``."""

        def add(out: Array, task: tuple[Array, Array]) -> tuple[Array, Array]:
            mapped = self.L @ task[1]
            return out + task[0][:, None] * mapped, (mapped * self.L).sum(1)

        start = -v.reshape(len(self.L), -1) @ weights.mT.reshape(-1, len(self.Lt))
        out, squares = jax.lax.scan(add, start, (w.reshape(-1, self.num_tasks).T, S))
        return out, squares.T.ravel()


class OwnFeatures(Node):
    """Each cell has its own point. The cells are dealt into equal chunks of one task each."""

    L: Array
    chunks: Array
    owner: Array
    slot: Array
    num_tasks: int = static()

    @classmethod
    def of(cls, L: Array, task: Array, num_tasks: int) -> "OwnFeatures":
        n = len(task)
        size = min(256, max(4, n // (4 * num_tasks)))
        order, counts = jnp.argsort(task), jnp.bincount(task, length=num_tasks)
        padding = -counts % size
        placed = jnp.arange(n) + (jnp.cumsum(padding) - padding)[task[order]]
        slot = jnp.zeros(n, int).at[order].set(placed)
        owner = jnp.zeros(n // size + num_tasks, task.dtype).at[slot // size].set(task)
        empty = jnp.zeros((len(owner) * size, L.shape[1]), L.dtype)
        return cls(L, empty.at[slot].set(L).reshape(len(owner), size, -1), owner, slot, num_tasks)

    @property
    def Lt(self) -> Array:
        return flipped(self.L)

    def _deal(self, v: Array) -> Array:
        count, size, _ = self.chunks.shape
        return (
            jnp.zeros((count * size, v.shape[1]), v.dtype)
            .at[self.slot]
            .set(v)
            .reshape(count, size, -1)
        )

    def _collect(self, dealt: Array) -> Array:
        return dealt.reshape(-1, dealt.shape[-1])[self.slot]

    def project(self, v: Array) -> Array:
        return self._by_task(self._deal(v))

    def _by_task(self, dealt: Array) -> Array:
        def add(out: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, None]:
            task, L, v = chunk
            return out.at[task].add(flipped(L) @ v), None

        zero = jnp.zeros((self.num_tasks, self.L.shape[1], dealt.shape[-1]), dealt.dtype)
        return jax.lax.scan(add, zero, (self.owner, self.chunks, dealt))[0]

    def expand(self, weights: Array) -> Array:
        return self._collect(jax.lax.map(lambda c: c[0] @ weights[c[1]], (self.chunks, self.owner)))

    def grams(self, w: Array) -> Array:
        return self._by_task(self._deal(w[:, None]) * self.chunks)

    def pull_back(self, w: Array, S: Array, v: Array, weights: Array) -> tuple[Array, Array]:
        mapped = self.expand(S)
        outer = self._collect(self._deal(v) @ weights.mT[self.owner])
        return w[:, None] * mapped - outer, (mapped * self.L).sum(1)


Features = SharedFeatures | OwnFeatures


def by_task(operator: Operator, L: Array) -> Features:
    if operator.crossed:
        return SharedFeatures(L, flipped(L), len(operator.B))
    return OwnFeatures.of(L, operator.cells.task, len(operator.B))
