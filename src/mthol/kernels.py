"""Covariance functions of the inputs.

Kernels add and multiply, with each other and with numbers. They are pytrees, so ``jax.grad`` and
``jax.jit`` see their hyperparameters.

>>> kernel = RBF(2.0) + 0.5 * Linear()
>>> kernel(jnp.zeros((3, 2)), jnp.ones((4, 2))).shape
(3, 4)
"""

from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.linalg.sparse import Inputs, SparseRows, as_rows
from mthol.trees import Node, is_traced, static

__all__ = ["RBF", "Constant", "Kernel", "Linear", "Matern12", "Matern32", "Matern52"]

# With this few inputs, differences are as quick as a matrix product, and lose no digits.
_FEW_INPUTS = 3


class Kernel(Node):
    """The base class. Declare positive hyperparameters as fields, and write ``__call__``.

    Examples
    --------
    >>> class Periodic(Kernel):
    ...     period: float
    ...     lengthscale: float = 1.0
    ...
    ...     def __call__(self, X, Z):
    ...         waves = jnp.sin(jnp.pi * (X[:, None] - Z) / self.period) / self.lengthscale
    ...         return jnp.exp(-2 * (waves**2).sum(-1))
    >>> Periodic(7.0)(jnp.array([[0.0]]), jnp.array([[14.0]])).round(3).item()
    1.0
    """

    # Makes NumPy leave ``number * kernel`` to this class.
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list | tuple) and name != "columns":
                vars(self)[name] = np.asarray(value, float) if not is_traced(value) else value

    def __call__(self, X: Inputs, Z: Inputs) -> Array:
        """The ``(n, k)`` covariances between the rows of X, ``(n, p)``, and of Z, ``(k, p)``."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, X, Z).")

    def diagonal(self, X: Inputs) -> Array:
        """Each row's variance."""
        return jax.vmap(lambda x: self(x[None], x[None])[0, 0])(X)

    def on(self, columns: Sequence[int]) -> "Kernel":
        """The same kernel, of the inputs at these positions only."""
        return Restricted(self, tuple(int(j) for j in columns))

    def __add__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__, __rmul__ = __add__, __mul__


def _require_positive(name: str, value: ArrayLike | Sequence[float]) -> None:
    if not is_traced(value) and not np.all((np.asarray(value) > 0) & np.isfinite(value)):
        raise ValueError(f"{name} must be finite and above 0, not {value}.")


class Constant(Kernel):
    """The same covariance between all rows. A number stands for this in a sum or a product."""

    variance: ArrayLike = 1.0

    def __post_init__(self) -> None:
        _require_positive("A kernel's constant", self.variance)

    def __call__(self, X: Inputs, Z: Inputs) -> Array:
        return jnp.full((X.shape[0], Z.shape[0]), self.variance * 1.0)

    def diagonal(self, X: Inputs) -> Array:
        return jnp.full(X.shape[0], self.variance * 1.0)


class Scaled(Kernel):
    """A kernel of the inputs divided by ``lengthscale``: a number, or one for each input."""

    lengthscale: ArrayLike | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_positive("lengthscale", self.lengthscale)

    def lengths(self, X: Inputs) -> Array:
        lengths = jnp.asarray(self.lengthscale)
        if isinstance(X, SparseRows) and lengths.size > 1:
            raise ValueError("Sparse inputs take one lengthscale. Rescale their columns instead.")
        if lengths.shape not in ((), (1,), X.shape[1:]):
            raise ValueError(
                f"lengthscale has shape {lengths.shape}, but X has {X.shape[1]} inputs. Give one "
                "number, or one for each input."
            )
        return lengths

    def _products(self, X: Inputs, Z: Inputs) -> Array:
        lengths = self.lengths(X)
        if isinstance(X, SparseRows) and isinstance(Z, SparseRows):
            return X.products(Z) / lengths**2
        if isinstance(X, SparseRows) or isinstance(Z, SparseRows):
            raise ValueError("One of X and Z is sparse. Make both sparse, or both dense.")
        return jnp.matmul(X / lengths, (Z / lengths).T, precision="highest")

    def _squares(self, X: Inputs) -> Array:
        lengths = self.lengths(X)
        return X.squares / lengths**2 if isinstance(X, SparseRows) else ((X / lengths) ** 2).sum(1)


class Linear(Scaled):
    """``x · z / lengthscale²``, with one lengthscale or one for each input."""

    def __call__(self, X: Inputs, Z: Inputs) -> Array:
        return self._products(as_rows(X), as_rows(Z))

    def diagonal(self, X: Inputs) -> Array:
        return self._squares(as_rows(X))


class Stationary(Scaled):
    """A function of the squared distance, with unit variance."""

    _smoothness: ClassVar[float]

    def _profile(self, squared: Array) -> Array:
        apart = squared > 0
        r = jnp.where(apart, jnp.sqrt(2 * self._smoothness * jnp.where(apart, squared, 1.0)), 0.0)
        terms = [r, r**2 / 3][: round(self._smoothness - 0.5)]
        return sum(terms, 1.0) * jnp.exp(-r)

    def __call__(self, X: Inputs, Z: Inputs) -> Array:
        X, Z = as_rows(X), as_rows(Z)
        lengths = self.lengths(X)
        if isinstance(X, SparseRows) or isinstance(Z, SparseRows):
            size = self._squares(X)[:, None] + self._squares(Z)
            squared = size - 2 * self._products(X, Z)
        elif X.shape[1] <= _FEW_INPUTS:
            lengths = jnp.broadcast_to(lengths, X.shape[1:])
            gaps = ((X[:, j, None] - Z[:, j]) / lengths[j] for j in range(X.shape[1]))
            return self._profile(sum((g**2 for g in gaps), jnp.zeros((len(X), len(Z)), X.dtype)))
        else:
            center = jax.lax.stop_gradient(Z.mean(0))
            x, z = (X - center) / lengths, (Z - center) / lengths
            a, b = (x**2).sum(1), (z**2).sum(1)
            # With the norms inside the product, its derivative needs no sums over the block.
            left, right = jnp.c_[x, a, jnp.ones_like(a)], jnp.c_[-2 * z, jnp.ones_like(b), b]
            size, squared = a[:, None] + b, jnp.matmul(left, right.T, precision="highest")
        if self._smoothness < np.inf:
            # A square root would turn the rounding error between equal rows into a distance.
            squared = jnp.where(squared > 4 * jnp.finfo(squared.dtype).eps * size, squared, 0.0)
        return self._profile(squared)

    def diagonal(self, X: Inputs) -> Array:
        X = as_rows(X)
        return jnp.ones(X.shape[0], jnp.result_type(X.dtype, self.lengths(X)))

    def frequencies(self, key: Array, count: int, X: Array) -> Array:
        """``(count, p)`` draws from the spectral density: a normal or a Student t."""
        first, second = jax.random.split(key)
        draws = jax.random.normal(first, (count, X.shape[1]), X.dtype) / self.lengths(X)
        if (nu := self._smoothness) == np.inf:
            return draws
        return draws / jnp.sqrt(jax.random.gamma(second, nu, (count, 1), X.dtype) / nu)


class RBF(Stationary):
    """``exp(-r² / 2)``, where ``r`` is the distance in lengthscales: one, or one for each input."""

    _smoothness = np.inf

    def _profile(self, squared: Array) -> Array:
        return jnp.exp(-squared / 2)


class Matern12(Stationary):
    """``exp(-r)``, with ``r`` as in `RBF`: continuous functions with no derivative."""

    _smoothness = 0.5


class Matern32(Stationary):
    """``(1 + √3 r) exp(-√3 r)``, with ``r`` as in `RBF`: functions with one derivative."""

    _smoothness = 1.5


class Matern52(Stationary):
    """``(1 + √5 r + 5 r² / 3) exp(-√5 r)``, with ``r`` as in `RBF`: two derivatives."""

    _smoothness = 2.5


class Sum(Kernel):
    left: Kernel
    right: Kernel

    def __call__(self, X: Inputs, Z: Inputs) -> Array:
        return self.left(X, Z) + self.right(X, Z)

    def diagonal(self, X: Inputs) -> Array:
        return self.left.diagonal(X) + self.right.diagonal(X)


class Product(Kernel):
    left: Kernel
    right: Kernel

    def __call__(self, X: Inputs, Z: Inputs) -> Array:
        return self.left(X, Z) * self.right(X, Z)

    def diagonal(self, X: Inputs) -> Array:
        return self.left.diagonal(X) * self.right.diagonal(X)


class Restricted(Kernel):
    kernel: Kernel
    columns: tuple[int, ...] = static()

    def _select(self, X: Inputs) -> Array:
        if isinstance(X := as_rows(X), SparseRows):
            raise ValueError("Kernel.on needs dense inputs. Select the columns of X beforehand.")
        if not all(-X.shape[1] <= j < X.shape[1] for j in self.columns):
            raise ValueError(
                f"The kernel is on columns {self.columns}, but there are {X.shape[1]} inputs. "
                "Positions count from 0."
            )
        return X[:, np.array(self.columns, int)]

    def __call__(self, X: Inputs, Z: Inputs) -> Array:
        return self.kernel(self._select(X), self._select(Z))

    def diagonal(self, X: Inputs) -> Array:
        return self.kernel.diagonal(self._select(X))
