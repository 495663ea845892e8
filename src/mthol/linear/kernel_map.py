"""The empirical kernel map of Zhang and Yeung's section 2.5, with PCA.

A row becomes its kernel with each training row. The principal components of that are scaled so
that their inner products are the kernel's, and ridge regression on all of them is kernel ridge.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn.utils.extmath import randomized_svd, row_norms, safe_sparse_dot

from mthol.arrays import Floats, Inputs, rows_by_task
from mthol.inference.numerics import numerics
from mthol.kernels import Kernel
from mthol.linalg.sparse import as_rows
from mthol.memory import require_memory
from mthol.rows import Rows
from mthol.tables.scaling import Scaling
from mthol.trees import require_count

# Lengthscales are tried at these multiples of the rows' spread, on at most this many rows a task.
_WIDTHS, _MOST_TUNING_ROWS = 2.0 ** np.arange(-4, 3.1, 0.5), 250
_PENALTIES = np.logspace(2, -6, 17)
_BLOCK_CELLS = 5_000_000


def _squared_distances(X: Inputs, Z: Inputs) -> Floats:
    products = safe_sparse_dot(X, Z.T, dense_output=True)
    return np.maximum(row_norms(X, True)[:, None] + row_norms(Z, True) - 2 * products, 0.0)


def _centered(K: Floats) -> Floats:
    K = K - K.mean(0)
    K -= K.mean(1, keepdims=True)
    return K


def _left_out_errors(K: Floats, y: Floats) -> Floats:
    """Kernel ridge's mean squared leave-one-out error at each penalty, with a free intercept."""
    values, vectors = np.linalg.eigh(_centered(K))
    kept = _PENALTIES / (np.maximum(values, 0)[:, None] + _PENALTIES)
    residual = vectors @ (kept * (vectors.T @ (y - y.mean()))[:, None])
    return ((residual / (vectors**2 @ kept - 1 / len(y))) ** 2).mean(0)


def _tuned_lengthscale(X: Inputs, rows: Rows) -> float:
    """The RBF lengthscale at which each task's kernel ridge has the least leave-one-out error."""
    rng = np.random.default_rng(0)
    some = X[rng.permutation(X.shape[0])[:500]]
    lengths = _WIDTHS * (np.sqrt(_squared_distances(some, some).mean() / 2) or 1.0)
    groups = [rng.permutation(g)[:_MOST_TUNING_ROWS] for g in rows_by_task(rows.task, 0)]
    groups = [g for g in groups if len(g) > 2 and np.ptp(rows.y[g])]
    if not groups:
        return float(np.median(lengths))
    total = np.zeros((len(lengths), len(_PENALTIES)))
    for group in groups:
        squares = _squared_distances(X[group], X[group])
        errors = [_left_out_errors(np.exp(-squares / (2 * s**2)), rows.y[group]) for s in lengths]
        total += len(group) * np.log(np.array(errors) + 1e-300)
    return float(lengths[total.min(1).argmin()])


class KernelMap(NamedTuple):
    """``kernel`` is "linear", an RBF's lengthscale, or a `Kernel`, of the inputs after ``scaling``.

    A row's components are its kernel with ``basis``, times ``projection``, less ``offset``.
    """

    scaling: Scaling | None
    kernel: str | float | Kernel
    basis: Inputs | None
    projection: Floats
    offset: Floats

    @classmethod
    def start(cls, kernel: str | Kernel, rows: Rows, standardize: bool) -> Self:
        """The kernel, tuned to the rows, with no components yet."""
        dense = not scipy.sparse.issparse(rows.X)
        scaling = Scaling.learn(rows.X, rows.weight, alike=not standardize) if dense else None
        if isinstance(kernel, Kernel):
            scaling = scaling if standardize else None
        elif not isinstance(kernel, str) or kernel not in ("linear", "rbf"):
            raise ValueError(
                f"kernel must be None, 'linear', 'rbf' or an mthol.kernels.Kernel, not {kernel!r}."
            )
        empty = cls(scaling, kernel, None, np.zeros((0, 0)), np.zeros(0))
        if kernel == "rbf":
            return empty._replace(kernel=_tuned_lengthscale(empty._inputs(rows.X), rows))
        return empty

    def _inputs(self, X: Inputs) -> Inputs:
        X = X if self.scaling is None else self.scaling.apply(X)
        return X if X.shape[1] else np.zeros((X.shape[0], 1))

    def _between(self, X: Inputs, Z: Inputs) -> Floats:
        if isinstance(self.kernel, float):
            return np.exp(_squared_distances(X, Z) / (-2 * self.kernel**2))
        if isinstance(self.kernel, str):
            return np.asarray(safe_sparse_dot(X, Z.T, dense_output=True))
        with numerics(Z.shape[0]):
            block = np.asarray(self.kernel(as_rows(X), as_rows(Z)), float)
        if not np.isfinite(block).all():
            raise ValueError("The kernel gave NaN or infinity. Check its formula at these inputs.")
        return block

    def on(self, X: Inputs, num_components: int | None) -> Self:
        """With the rows of X as the basis, and at most this many components; None is all."""
        basis = self._inputs(X)
        n = X.shape[0]
        remedy = "Use a GP estimator, or no kernel."
        require_memory(n, float, "The kernel map", remedy, on_device=False)
        K = self._between(basis, basis)
        means = K.mean(0)
        rounding_error = 1e-14 * n * np.abs(K).max()
        K = _centered(K)
        count = n if num_components is None else require_count("num_components", num_components)
        if n > max(1000, 5 * count):
            vectors, values, _ = randomized_svd(
                K, count, n_oversamples=40, n_iter=4, random_state=0
            )
        else:
            values, vectors = scipy.linalg.eigh(K, driver="evd")
            values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
        kept = values > rounding_error
        projection = vectors[:, kept] / np.sqrt(values[kept])
        projection -= projection.mean(0)
        return self._replace(basis=basis, projection=projection, offset=means @ projection)

    @property
    def names(self) -> list[str]:
        return [f"component_{j + 1}" for j in range(len(self.offset))]

    def apply(self, X: Inputs) -> Floats:
        """The components of each row."""
        X = self._inputs(X)
        size = max(1, _BLOCK_CELLS // len(self.projection))
        blocks = (X[i : i + size] for i in range(0, X.shape[0], size))
        projected = [self._between(block, self.basis) @ self.projection for block in blocks]
        return np.vstack(projected) - self.offset


def with_components(
    rows: Rows, kernel: str | Kernel | None, standardize: bool, num_components: int | None
) -> tuple[KernelMap | None, Rows]:
    """The map, and the rows with its components as their inputs; without a kernel, as they are."""
    if kernel is None:
        return None, rows
    mapping = KernelMap.start(kernel, rows, standardize).on(rows.X, num_components)
    return mapping, rows._replace(X=mapping.apply(rows.X))
