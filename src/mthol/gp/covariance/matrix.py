"""The covariance of a multi-task GP's observations, and the structure found in its inputs."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.gp.covariance.terms import Points, Related, TermCovariance, entries, variances
from mthol.linalg.sparse import Inputs, SparseRows
from mthol.trees import Node, is_known

# Beyond this many cells for each observed one, the grid's vectors cost more than its product saves.
_SPARSEST_GRID = 5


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
    """A sum of terms, plus each row's noise on the diagonal. A sum of several has no ``grid``."""

    terms: tuple[TermCovariance, ...]
    X: Inputs
    task: Array
    noise_variance: Array
    row_noise: Array | None = None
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
        return variances(self.terms, rows)

    def dense(self) -> Array:
        eye = jnp.eye(len(self), dtype=bool)
        return self.entries(self.rows, self.rows) + jnp.where(eye, self.noise, 0.0)


def only_term(terms: tuple[TermCovariance, ...]) -> Related | None:
    """The one related term, unless the covariance is a sum."""
    return terms[0] if len(terms) == 1 and isinstance(terms[0], Related) else None
