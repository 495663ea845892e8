"""Rows of a SciPy sparse matrix inside compiled code, where only their inner products are seen."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.experimental.sparse import BCOO, BCSR
from jax.typing import ArrayLike, DTypeLike

from mthol.linalg.sharding import replicated
from mthol.trees import Node, is_known, static

# Rows are made dense this many at a time.
_PANEL = 64
# Stored entries are visited in runs of this length.
_RUN = 1024


class _Packed(NamedTuple):
    """A CSR matrix without its empty columns."""

    #: The position of each row's first entry, and then the number of entries.
    starts: np.ndarray
    #: The columns that hold an entry.
    used: np.ndarray
    #: Each entry's column, as a position in ``used``, and its value.
    columns: np.ndarray
    values: np.ndarray

    def fold(self, index: Array, add: Callable[..., Array], total: Array) -> Array:
        """``total = add(total, rows, columns, values)`` for runs of the entries of these rows."""
        starts = jnp.asarray(self.starts)
        columns = jnp.asarray(self.columns)
        values = jnp.asarray(self.values, total.dtype)
        stops = starts[index + 1]
        # Where each row ends, when the chosen rows' entries are laid end to end.
        ends = jnp.cumsum(stops - starts[index])

        def visit(number: Array, total: Array) -> Array:
            place = number * _RUN + jnp.arange(_RUN)
            row = jnp.searchsorted(ends[:-1], place, side="right")
            entry = stops[row] - ends[row] + place
            return add(total, row, columns[entry], jnp.where(place < ends[-1], values[entry], 0))

        num_runs = -(-ends[-1] // _RUN)
        return jax.lax.fori_loop(0, num_runs, visit, total)


class HostMatrix:
    """A matrix on the host. With ``keep``, its rows' inner products are computed only once."""

    def __init__(self, matrix: scipy.sparse.sparray, keep: bool) -> None:
        self.matrix = scipy.sparse.csr_array(matrix, dtype=float)
        self.keep = keep

    @cached_property
    def _packed(self) -> _Packed:
        used, columns = np.unique(self.matrix.indices, return_inverse=True)
        return _Packed(self.matrix.indptr, used, columns.astype(np.int32), self.matrix.data)

    def products(
        self, other: "HostMatrix", rows: Array, other_rows: Array, dtype: DTypeLike
    ) -> Array:
        """The inner products of ``rows`` with the other matrix's ``other_rows``, on the device."""
        left, right = self._packed, other._packed
        if not (len(left.used) and len(right.used) and len(rows) and len(other_rows)):
            return jnp.zeros((len(rows), len(other_rows)), dtype)
        size = min(_PANEL, len(other_rows))
        width = len(right.used)
        shared = np.isin(left.used, right.used)
        # A column that the other matrix lacks points at a row of zeros, past the end of its own.
        place = jnp.asarray(np.where(shared, np.searchsorted(right.used, left.used), width))

        def panel(index: Array) -> Array:
            def scatter(dense: Array, row: Array, column: Array, value: Array) -> Array:
                return dense.at[column, row].add(value)

            def multiply(total: Array, row: Array, column: Array, value: Array) -> Array:
                return total.at[row].add(value[:, None] * dense[place[column]])

            dense = right.fold(index, scatter, jnp.zeros((width + 1, size), dtype))
            return left.fold(rows, multiply, jnp.zeros((len(rows), size), dtype))

        padded = jnp.pad(other_rows, (0, -len(other_rows) % size))
        panels = jax.lax.map(panel, padded.reshape(-1, size))
        return panels.swapaxes(0, 1).reshape(len(rows), -1)[:, : len(other_rows)]


class SparseRows(Node):
    """Some rows of a sparse matrix."""

    #: Their positions in ``source``.
    index: Array | np.ndarray
    #: Their squared norms.
    squares: Array | np.ndarray
    source: HostMatrix = static()
    #: Their inner products with all of the source's rows, if the source keeps them.
    gram: Array | None = None

    def __post_init__(self) -> None:
        if self.source.keep:
            matrix = self.source.matrix
            vars(self)["gram"] = (matrix[self.index] @ matrix.T).toarray()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), self.source.matrix.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.squares.dtype

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Array | np.ndarray | slice) -> "SparseRows":
        return jax.tree.map(lambda leaf: leaf[rows], self)

    def products(self, other: "SparseRows") -> Array:
        """``X Zᵀ``, where ``X`` is these rows and ``Z`` the others."""
        if self.gram is not None and other.source is self.source:
            return jax.lax.stop_gradient(self.gram)[:, other.index]
        if is_known(self.index, other.index):
            left, right = (x.source.matrix[np.asarray(x.index)] for x in (self, other))
            return jnp.asarray((left @ right.T).toarray(), self.dtype)
        rows, other_rows = jnp.asarray(self.index), jnp.asarray(other.index)
        return self.source.products(other.source, rows, other_rows, self.dtype)


KernelInputs: TypeAlias = Array | np.ndarray | SparseRows


def as_floats(values: ArrayLike) -> Array:
    x = replicated(jnp.asarray(values))
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def sparse_rows(X: scipy.sparse.sparray, keep_bytes: float) -> SparseRows:
    """All the rows of ``X``. Their Gram matrix is kept if it takes at most ``keep_bytes``."""
    source = HostMatrix(X, 8 * X.shape[0] ** 2 <= keep_bytes)
    squares = source.matrix.multiply(source.matrix).sum(1)
    index = np.arange(X.shape[0], dtype=np.int32)
    return jax.tree.map(jnp.asarray, SparseRows(index, squares, source))


def on_host(X: np.ndarray | scipy.sparse.sparray) -> KernelInputs:
    """Checked inputs, whose rows can be picked without compiling if they are dense."""
    return sparse_rows(X, 0) if scipy.sparse.issparse(X) else X


def as_rows(
    X: ArrayLike | SparseRows | BCOO | BCSR | scipy.sparse.sparray, keep_bytes: float = 0
) -> Array | SparseRows:
    """Inputs as a float array or as `SparseRows`, whose Gram matrix is kept if it is small."""
    if isinstance(X, BCSR):
        X = X.to_bcoo()
    if isinstance(X, BCOO):
        # BCOO pads its entries with indices that are out of bounds.
        is_entry = (np.asarray(X.indices) < X.shape).all(1)
        coordinates = tuple(np.asarray(X.indices)[is_entry].T)
        X = scipy.sparse.coo_array((np.asarray(X.data)[is_entry], coordinates), X.shape)
    if scipy.sparse.issparse(X):
        return sparse_rows(X, keep_bytes)
    return X if isinstance(X, SparseRows) else as_floats(X)
