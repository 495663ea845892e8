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
from mthol.linalg.sparse import Inputs
from mthol.trees import Node

#: Inputs, and each one's task.
Points = tuple[Inputs, Array]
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

    def inputs(self, rows: Points) -> Inputs:
        return rows[0]

    def entries(self, rows: Points, columns: Points) -> Array:
        block = self.kernel(self.inputs(rows), self.inputs(columns))
        return block * self.coupling(rows[1], columns[1])

    def variances(self, rows: Points) -> Array:
        return self.kernel.diagonal(self.inputs(rows)) * self.amplitude[rows[1]]

    def features(self, rows: Points, known: int) -> Array | None:
        """Features whose inner products are the term among the first ``known`` tasks, if finite."""
        found = self.kernel._features(self.inputs(rows))
        return None if found is None else outer_rows(self.root(rows[1])[:, :known], found)

    def chains(self, rows: Points) -> list[Chain] | None:
        """The term as a sum of state-space models, if it is one."""
        if (found := self.kernel._chains(rows[0])) is None:
            return None
        root = self.root(rows[1])
        return [chain.times(root, root) for chain in found]


class Related(TermCovariance):
    """``B`` is a whole matrix."""

    B: Array

    @property
    def amplitude(self) -> Array:
        return jnp.diagonal(self.B)

    def coupling(self, first: Array, second: Array) -> Array:
        return self.B[0, 0] if len(self.B) == 1 else _pairs(self.B[first], second)

    def root(self, task: Array) -> Array:
        return nugget_cholesky(self.B)[task]


class Shared(TermCovariance):
    """``B = variance loadings loadingsᵀ``: each task mixes the same few functions."""

    variance: Array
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
    """``B = diag(variance)``. A task's row of ``stretch`` multiplies its Matérn lengthscales."""

    variance: Array
    stretch: Array | None = None

    @property
    def amplitude(self) -> Array:
        return self.variance

    def coupling(self, first: Array, second: Array) -> Array:
        return jnp.where(first[:, None] == second, self.variance[first][:, None], 0.0)

    def root(self, task: Array) -> Array:
        alone = task[:, None] == jnp.arange(len(self.variance))
        return alone * jnp.sqrt(self.variance)

    def inputs(self, rows: Points) -> Inputs:
        return rows[0] if self.stretch is None else jnp.asarray(rows[0]) / self.stretch[rows[1]]

    def chains(self, rows: Points) -> list[Chain] | None:
        if (found := super().chains(rows)) is None or (stretch := self.stretch) is None:
            return found

        def slowed(chain: Chain) -> Chain:
            column = min(chain.column or 0, stretch.shape[1] - 1)
            each = stretch[:, column].repeat(chain.h.shape[1] // len(stretch))
            return chain._replace(rate=chain.rate / each, speed=chain.speed / each)

        return list(map(slowed, found))


def entries(terms: Iterable[TermCovariance], rows: Points, columns: Points) -> Array:
    """The covariance of the terms' sum between two sets of rows."""
    parts = [term.entries(rows, columns) for term in terms]
    return (
        reduce(add, parts) if parts else jnp.zeros((len(rows[1]), len(columns[1])), rows[0].dtype)
    )


@full_precision
def variances(terms: Iterable[TermCovariance], rows: Points) -> Array:
    return sum((term.variances(rows) for term in terms), jnp.zeros(len(rows[1]), rows[0].dtype))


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
