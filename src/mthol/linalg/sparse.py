"""Rows of a SciPy sparse matrix inside compiled code, where only their inner products are seen."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.experimental.sparse import BCOO, BCSR

from mthol.trees import Node, static


class Source:
    """A matrix on the host. With ``keep``, its rows' inner products are computed only once."""

    def __init__(self, matrix: Any, keep: bool) -> None:
        self.matrix = scipy.sparse.csr_array(matrix, dtype=float)
        self.keep = keep
        self._gram: Any = None

    def products(self, other: "Source", mine: Any, theirs: Any) -> Any:
        if other is not self or not self.keep:
            return (self.matrix[mine] @ other.matrix[theirs].T).toarray()
        if self._gram is None:
            self._gram = (self.matrix @ self.matrix.T).toarray()
        return self._gram[mine][:, theirs]


class SparseRows(Node):
    """The rows at ``index`` of a source, with their squared norms."""

    index: Array
    squares: Array
    source: Source = static()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), self.source.matrix.shape[1]

    @property
    def dtype(self) -> Any:
        return self.squares.dtype

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> "SparseRows":
        return jax.tree.map(lambda leaf: leaf[rows], self)

    def products(self, other: "SparseRows") -> Array:
        dtype = self.dtype

        def on_host(mine: Any, theirs: Any) -> Any:
            found = self.source.products(other.source, np.asarray(mine), np.asarray(theirs))
            # The callback's thread may not share the caller's 64-bit flag, so bits go back as such.
            return np.ascontiguousarray(found, dtype).view(np.uint32)

        words = dtype.itemsize // 4
        shape = jax.ShapeDtypeStruct((len(self), len(other) * words), np.uint32)
        bits = jax.pure_callback(on_host, shape, self.index, other.index, vmap_method="sequential")
        bits = bits.reshape(len(self), len(other), words) if words > 1 else bits
        return jax.lax.bitcast_convert_type(bits, dtype)


def as_rows(X: Any, keep_bytes: float = 0) -> Any:
    """Inputs as a float array or as `SparseRows`, whose Gram matrix is kept if it is small."""
    if isinstance(X, BCSR):
        X = X.to_bcoo()
    if isinstance(X, BCOO):
        real = (np.asarray(X.indices) < X.shape).all(1)
        entries = np.asarray(X.data)[real], tuple(np.asarray(X.indices)[real].T)
        X = scipy.sparse.coo_array(entries, X.shape)
    if scipy.sparse.issparse(X):
        source = Source(X, 8 * X.shape[0] ** 2 <= keep_bytes)
        squares = jnp.asarray(source.matrix.multiply(source.matrix).sum(1))
        return SparseRows(jnp.arange(X.shape[0], dtype=np.int32), squares, source)
    if isinstance(X, SparseRows):
        return X
    X = jnp.asarray(X)
    return X if jnp.issubdtype(X.dtype, jnp.floating) else X.astype(float)
