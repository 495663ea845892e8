"""The covariance of a multi-task GP's observations, and the structure found in its inputs."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.kernels import Kernel
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import Inputs, SparseRows
from mthol.trees import AnyArray, Node, is_known

#: Inputs, and each one's task.
Rows = tuple[Inputs, Array]
# Beyond this many cells for each observed one, the grid's vectors cost more than its product saves.
_SPARSEST_GRID = 5
_MOST_ONE_HOT = 256


class Grid(Node):
    """Inputs that tasks share. ``first`` is a row at each point, and ``point`` each row's point.

    A task seen twice at one input makes a second point, so that no cell holds two rows.
    """

    first: np.ndarray
    point: np.ndarray


def find_grid(X: Inputs, task: ArrayLike, num_tasks: int) -> Grid | None:
    """The grid of points by tasks, if the inputs are known and enough of them are shared."""
    if num_tasks == 1 or isinstance(X, SparseRows) or not is_known(X, task) or not X.shape[1]:
        return None
    X, task, n = np.ascontiguousarray(np.asarray(X) + 0.0), np.asarray(task), len(task)
    distinct = np.unique(X.view(f"V{X.itemsize * X.shape[1]}").ravel(), return_inverse=True)[1]
    order = np.argsort(cell := distinct * num_tasks + task, kind="stable")
    repeat = np.empty(n, int)
    repeat[order] = np.arange(n) - np.searchsorted(cell[order], cell[order])
    _, first, point = np.unique(repeat * n + distinct, return_index=True, return_inverse=True)
    if len(first) * num_tasks > n * min(_SPARSEST_GRID, num_tasks**0.5):
        return None
    return Grid(first, point)


class Covariance(Node):
    """``B[task_a, task_b] k(x_a, x_b)``, plus each row's noise on the diagonal."""

    kernel: Kernel
    X: Inputs
    task: Array
    B: Array
    noise_variance: Array
    row_noise: Array | None = None
    grid: Grid | None = None

    def __len__(self) -> int:
        return len(self.task)

    @property
    def dtype(self) -> np.dtype:
        return self.B.dtype

    @property
    def noise(self) -> Array:
        return self.noise_variance[self.task] + (0.0 if self.row_noise is None else self.row_noise)

    @property
    def is_kronecker(self) -> bool:
        """Whether every task is seen at every point, with the same noise at each."""
        complete = self.grid is not None and len(self.grid.first) * len(self.B) == len(self)
        return complete and self.row_noise is None

    @property
    def rows(self) -> Rows:
        return self.X, self.task

    def at(self, index: Array) -> Rows:
        return self.X[index], self.task[index]

    def entries(self, rows: Rows, columns: Rows) -> Array:
        """The covariance without noise between two sets of ``(inputs, tasks)``."""
        return coupled(self.kernel(rows[0], columns[0]), self.B, rows[1], columns[1])

    @full_precision
    def variances(self, rows: Rows) -> Array:
        return self.kernel.diagonal(rows[0]) * jnp.diagonal(self.B)[rows[1]]

    def dense(self) -> Array:
        eye = jnp.eye(len(self), dtype=bool)
        return self.entries(self.rows, self.rows) + jnp.where(eye, self.noise, 0.0)

    def with_means(self, variance: AnyArray | float) -> "WithMeans":
        return WithMeans(**vars(self), mean_variance=jnp.asarray(variance))


class WithMeans(Covariance):
    """With a normal mean in each task, integrated out. Only `Cholesky` can take it."""

    _: KW_ONLY
    mean_variance: Array

    def entries(self, rows: Rows, columns: Rows) -> Array:
        means = jnp.where(rows[1][:, None] == columns[1], self.mean_variance[columns[1]], 0.0)
        return super().entries(rows, columns) + means


def coupled(block: Array, B: Array, first: Array, second: Array) -> Array:
    """Multiply a block of the kernel by the covariance between its rows' and columns' tasks."""
    return block * (B[0, 0] if len(B) == 1 else _pairs(B[first], second))


@jax.custom_jvp
def _pairs(rows: Array, second: Array) -> Array:
    return rows.at[:, second].get(mode="promise_in_bounds", wrap_negative_indices=False)


@_pairs.defjvp
@full_precision
def _pairs_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # In reverse mode a gather becomes a slow scatter, but a one-hot product stays a product.
    (rows, second), m = primals, primals[0].shape[1]
    if m > _MOST_ONE_HOT:
        return _pairs(rows, second), tangents[0][:, second]
    return _pairs(rows, second), tangents[0] @ (jnp.arange(m)[:, None] == second).astype(rows.dtype)
