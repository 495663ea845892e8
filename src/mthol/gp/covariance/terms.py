"""The terms of a covariance. Each is ``B[task_a, task_b] kernel(x_a, x_b)``, for one kind of B."""

from collections.abc import Iterable
from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
from jax import Array

from mthol.kernels.base import Chain, Kernel, outer_rows
from mthol.linalg.low_rank import nugget_cholesky
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import KernelInputs
from mthol.trees import Node

#: Inputs, and each one's task.
Points = tuple[KernelInputs, Array]
# With more tasks, a product with their indicators costs more than a scatter.
_MOST_ONE_HOT = 256


class TermCovariance(Node):
    """A subclass holds ``B`` in a form of its own."""

    kernel: Kernel

    @property
    def amplitude(self) -> Array:
        """The diagonal of ``B``."""
        raise NotImplementedError

    def coupling(self, first: Array, second: Array) -> Array:
        """``B`` between two lists of tasks."""
        raise NotImplementedError

    def root(self, task: Array) -> Array:
        """These rows of a square root of ``B``."""
        raise NotImplementedError

    def inputs(self, rows: Points) -> KernelInputs:
        """What the kernel sees of these rows."""
        X, _ = rows
        return X

    def entries(self, rows: Points, columns: Points) -> Array:
        _, row_task = rows
        _, column_task = columns
        block = self.kernel(self.inputs(rows), self.inputs(columns))
        return block * self.coupling(row_task, column_task)

    def variances(self, rows: Points) -> Array:
        _, task = rows
        return self.kernel.diagonal(self.inputs(rows)) * self.amplitude[task]

    def features(self, rows: Points, num_known: int) -> Array | None:
        """Features whose inner products are the term among the first ``num_known`` tasks.

        None, if there are infinitely many.
        """
        _, task = rows
        of_kernel = self.kernel._features(self.inputs(rows))
        return None if of_kernel is None else outer_rows(self.root(task)[:, :num_known], of_kernel)

    def chains(self, rows: Points) -> list[Chain] | None:
        """The term as a sum of state-space models, if it is one."""
        X, task = rows
        chains = self.kernel._chains(X)
        if chains is None:
            return None
        root = self.root(task)
        return [chain.times(root, root) for chain in chains]


class Related(TermCovariance):
    """``B`` is a whole matrix."""

    #: ``(m, m)``.
    B: Array

    @property
    def amplitude(self) -> Array:
        return jnp.diagonal(self.B)

    def coupling(self, first: Array, second: Array) -> Array:
        return self.B[0, 0] if len(self.B) == 1 else _take_columns(self.B[first], second)

    def root(self, task: Array) -> Array:
        return nugget_cholesky(self.B)[task]


class Shared(TermCovariance):
    """``B = variance loadings loadingsᵀ``: each task mixes the same few functions."""

    #: One number.
    variance: Array
    #: ``(m, functions)``.
    loadings: Array

    @property
    def amplitude(self) -> Array:
        return self.variance * (self.loadings**2).sum(1)

    def coupling(self, first: Array, second: Array) -> Array:
        left, right = self.variance * self.loadings[first], self.loadings[second].T
        return left * right if len(right) == 1 else jnp.matmul(left, right, precision="highest")

    def root(self, task: Array) -> Array:
        return jnp.sqrt(self.variance) * self.loadings[task]


class Own(TermCovariance):
    """``B = diag(variance)``: each task has a function to itself."""

    #: ``(m,)``.
    variance: Array
    #: Each task's row multiplies its Matérn lengthscales.
    stretch: Array | None = None

    @property
    def amplitude(self) -> Array:
        return self.variance

    def coupling(self, first: Array, second: Array) -> Array:
        return jnp.where(first[:, None] == second, self.variance[first][:, None], 0.0)

    def root(self, task: Array) -> Array:
        indicators = task[:, None] == jnp.arange(len(self.variance))
        return indicators * jnp.sqrt(self.variance)

    def inputs(self, rows: Points) -> KernelInputs:
        X, task = rows
        return X if self.stretch is None else jnp.asarray(X) / self.stretch[task]

    def chains(self, rows: Points) -> list[Chain] | None:
        chains = super().chains(rows)
        stretch = self.stretch
        if chains is None or stretch is None:
            return chains

        def slowed(chain: Chain) -> Chain:
            column = min(chain.column or 0, stretch.shape[1] - 1)
            states_per_task = chain.h.shape[1] // len(stretch)
            by_state = stretch[:, column].repeat(states_per_task)
            return chain._replace(rate=chain.rate / by_state, speed=chain.speed / by_state)

        return list(map(slowed, chains))


def entries(terms: Iterable[TermCovariance], rows: Points, columns: Points) -> Array:
    """The covariance of the terms' sum between two sets of rows."""
    parts = [term.entries(rows, columns) for term in terms]
    if parts:
        return reduce(add, parts)
    X, row_task = rows
    _, column_task = columns
    return jnp.zeros((len(row_task), len(column_task)), X.dtype)


@full_precision
def variances(terms: Iterable[TermCovariance], rows: Points) -> Array:
    """The variance of the terms' sum at each row."""
    X, task = rows
    return sum((term.variances(rows) for term in terms), jnp.zeros(len(task), X.dtype))


@jax.custom_jvp
def _take_columns(matrix: Array, index: Array) -> Array:
    return matrix.at[:, index].get(mode="promise_in_bounds", wrap_negative_indices=False)


@_take_columns.defjvp
@full_precision
def _take_columns_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    matrix, index = primals
    d_matrix, _ = tangents
    columns = _take_columns(matrix, index)
    m = matrix.shape[1]
    if m > _MOST_ONE_HOT:
        return columns, d_matrix[:, index]
    # In reverse mode a gather becomes a slow scatter, but a one-hot product stays a product.
    one_hot = (jnp.arange(m)[:, None] == index).astype(matrix.dtype)
    return columns, d_matrix @ one_hot
