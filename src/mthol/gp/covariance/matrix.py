"""The covariance of a multi-task GP's observations, and the structure found in its inputs."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.gp.covariance.terms import Points, Related, TermCovariance, entries, variances
from mthol.linalg import tiles
from mthol.linalg.sparse import KernelInputs, SparseRows
from mthol.trees import Node, is_known

# Beyond this many cells for each observed one, the grid's vectors cost more than its product saves.
_SPARSEST_GRID = 5


class Grid(Node):
    """Inputs that tasks share.

    A task seen twice at one input makes a second point, so that no cell holds two rows.
    """

    #: The first row at each point.
    first: np.ndarray
    #: Each row's point.
    point: np.ndarray


def find_grid(X: KernelInputs, task: ArrayLike, num_tasks: int) -> Grid | None:
    """The grid of points by tasks, if the inputs are known and enough of them are shared."""
    if num_tasks == 1 or isinstance(X, SparseRows) or not is_known(X, task) or not X.shape[1]:
        return None
    task = np.asarray(task)
    n = len(task)
    # Rows are compared by their bytes. Adding 0 turns -0 into 0.
    X = np.ascontiguousarray(np.asarray(X) + 0.0)
    as_bytes = X.view(f"V{X.itemsize * X.shape[1]}").ravel()
    _, distinct = np.unique(as_bytes, return_inverse=True)
    cell = distinct * num_tasks + task
    order = np.argsort(cell, kind="stable")
    # How many earlier rows have the same input and task.
    repeat = np.empty(n, int)
    repeat[order] = np.arange(n) - np.searchsorted(cell[order], cell[order])
    _, first, point = np.unique(repeat * n + distinct, return_index=True, return_inverse=True)
    if len(first) * num_tasks > n * min(_SPARSEST_GRID, num_tasks**0.5):
        return None
    return Grid(first, point)


class Covariance(Node):
    """``A``: a sum of terms, plus the diagonal ``D`` of the rows' noise."""

    terms: tuple[TermCovariance, ...]
    #: ``(n, p)`` inputs, and each row's task.
    X: KernelInputs
    task: Array
    #: ``(m,)``: the noise of each task.
    noise_variance: Array
    #: ``(n,)``: known variances that add to it.
    row_noise: Array | None = None
    #: The inputs that the tasks share. A sum of several terms has none.
    grid: Grid | None = None

    def __len__(self) -> int:
        return len(self.task)

    @property
    def dtype(self) -> np.dtype:
        return self.noise_variance.dtype

    @property
    def num_tasks(self) -> int:
        return len(self.noise_variance)

    @property
    def noise(self) -> Array:
        """The diagonal of ``D``."""
        return self.noise_variance[self.task] + (0.0 if self.row_noise is None else self.row_noise)

    @property
    def is_kronecker(self) -> bool:
        """Whether every task is seen at every point, with the same noise at each."""
        complete = self.grid is not None and len(self.grid.first) * self.num_tasks == len(self)
        return complete and self.row_noise is None

    @property
    def rows(self) -> Points:
        return self.X, self.task

    def at(self, index: Array) -> Points:
        return self.X[index], self.task[index]

    def entries(self, rows: Points, columns: Points) -> Array:
        """The covariance without noise between two sets of ``(inputs, tasks)``."""
        return entries(self.terms, rows, columns)

    def variances(self, rows: Points) -> Array:
        """The variance without noise at each of these rows."""
        return variances(self.terms, rows)

    def dense(self) -> Array:
        """``A`` as an ``(n, n)`` array."""
        eye = jnp.eye(len(self), dtype=bool)
        return tiles.symmetric(self.entries, self.rows) + jnp.where(eye, self.noise, 0.0)


def only_term(terms: tuple[TermCovariance, ...]) -> Related | None:
    """The one related term, unless the covariance is a sum."""
    return terms[0] if len(terms) == 1 and isinstance(terms[0], Related) else None
