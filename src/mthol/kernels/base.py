"""What every kernel provides, and how kernels combine."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.linalg.sparse import KernelInputs, SparseRows, as_rows
from mthol.trees import Node, is_traced, static


def outer_rows(first: Array, second: Array) -> Array:
    """Each row's outer product, flattened."""
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


class Chain(NamedTuple):
    """A covariance ``h[a] @ exp(dt (N - diag(rate))) @ g[b]``, where row ``a`` is ``dt`` later."""

    #: The column of X that is the time, or None if nothing moves.
    column: int | None
    #: Each state's rate of decay, or one for all.
    rate: ArrayLike
    #: Likewise, the entries just above the diagonal of ``N``, which has no others. ``N³ = 0``.
    speed: ArrayLike
    #: ``(n, states)``: reads each row's value from the state.
    h: Array
    #: ``(n, states)``: the covariance of the state with each row's value.
    g: Array

    def times(self, h: Array, g: Array) -> "Chain":
        """The product with the covariance ``h[a] @ g[b]``."""

        def tiled(by_state: ArrayLike) -> Array:
            return jnp.tile(by_state * jnp.ones(self.h.shape[1]), h.shape[1])

        rate, speed = tiled(self.rate), tiled(self.speed)
        return Chain(self.column, rate, speed, outer_rows(h, self.h), outer_rows(g, self.g))


class Kernel(Node):
    """The base class. Declare positive hyperparameters as fields, and write ``__call__``.

    Examples
    --------
    >>> class Cauchy(Kernel):
    ...     lengthscale: float = 1.0
    ...
    ...     def __call__(self, X, Z):
    ...         return 1 / (1 + (((X[:, None] - Z) / self.lengthscale) ** 2).sum(-1))
    >>> Cauchy(2.0)(jnp.array([[0.0]]), jnp.array([[2.0]])).item()
    0.5
    """

    # Makes NumPy leave ``number * kernel`` to this class.
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list | tuple) and name != "columns":
                vars(self)[name] = np.asarray(value, float) if not is_traced(value) else value

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        """The ``(n, k)`` covariances between the rows of X, ``(n, p)``, and of Z, ``(k, p)``."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, X, Z).")

    def diagonal(self, X: KernelInputs) -> Array:
        """Each row's variance."""
        return jax.vmap(lambda x: self(x[None], x[None])[0, 0])(X)

    def _features(self, X: KernelInputs) -> Array | None:
        """``(n, k)`` features whose inner products are the kernel, if there are finitely many."""
        return None

    def _chains(self, X: KernelInputs) -> list[Chain] | None:
        """The kernel as a sum of state-space models, if it is one."""
        features = self._features(X)
        return None if features is None else [Chain(None, 0.0, 0.0, features, features)]

    def on(self, columns: Sequence[int]) -> "Kernel":
        """The same kernel, of the inputs at these positions only."""
        return Restricted(self, tuple(int(j) for j in columns))

    def __add__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Sum(self, other if isinstance(other, Kernel) else Constant(other))

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        return Product(self, other if isinstance(other, Kernel) else Constant(other))

    __radd__ = __add__
    __rmul__ = __mul__


def require_positive(name: str, value: ArrayLike | Sequence[float]) -> None:
    if not is_traced(value) and not np.all((np.asarray(value) > 0) & np.isfinite(value)):
        raise ValueError(f"{name} must be finite and above 0, not {value}.")


class Constant(Kernel):
    """The same covariance between all rows. A number stands for this in a sum or a product."""

    variance: ArrayLike = 1.0

    def __post_init__(self) -> None:
        require_positive("A kernel's constant", self.variance)

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        return jnp.full((X.shape[0], Z.shape[0]), self.variance * 1.0)

    def diagonal(self, X: KernelInputs) -> Array:
        return jnp.full(X.shape[0], self.variance * 1.0)

    def _features(self, X: KernelInputs) -> Array:
        return jnp.sqrt(self.diagonal(X))[:, None]


class Sum(Kernel):
    left: Kernel
    right: Kernel

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        return self.left(X, Z) + self.right(X, Z)

    def diagonal(self, X: KernelInputs) -> Array:
        return self.left.diagonal(X) + self.right.diagonal(X)

    def _features(self, X: KernelInputs) -> Array | None:
        left, right = self.left._features(X), self.right._features(X)
        return None if left is None or right is None else jnp.hstack([left, right])

    def _chains(self, X: KernelInputs) -> list[Chain] | None:
        left, right = self.left._chains(X), self.right._chains(X)
        return None if left is None or right is None else left + right


class Product(Kernel):
    left: Kernel
    right: Kernel

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        return self.left(X, Z) * self.right(X, Z)

    def diagonal(self, X: KernelInputs) -> Array:
        return self.left.diagonal(X) * self.right.diagonal(X)

    def _features(self, X: KernelInputs) -> Array | None:
        left, right = self.left._features(X), self.right._features(X)
        return None if left is None or right is None else outer_rows(left, right)

    def _chains(self, X: KernelInputs) -> list[Chain] | None:
        for first, second in ((self.left, self.right), (self.right, self.left)):
            features, chains = first._features(X), second._chains(X)
            if features is not None and chains is not None:
                return [chain.times(features, features) for chain in chains]
        return None


class Restricted(Kernel):
    """A kernel of the inputs at the positions ``columns``: see `Kernel.on`."""

    kernel: Kernel
    columns: tuple[int, ...] = static()

    def _select(self, X: KernelInputs) -> Array:
        X = as_rows(X)
        if isinstance(X, SparseRows):
            raise ValueError("Kernel.on needs dense inputs. Select the columns of X beforehand.")
        if not all(-X.shape[1] <= j < X.shape[1] for j in self.columns):
            raise ValueError(
                f"The kernel is on columns {self.columns}, but there are {X.shape[1]} inputs. "
                "Positions count from 0."
            )
        return X[:, np.array(self.columns, int)]

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        return self.kernel(self._select(X), self._select(Z))

    def diagonal(self, X: KernelInputs) -> Array:
        return self.kernel.diagonal(self._select(X))

    def _features(self, X: KernelInputs) -> Array | None:
        return self.kernel._features(self._select(X))

    def _chains(self, X: KernelInputs) -> list[Chain] | None:
        chains = self.kernel._chains(self._select(X))
        if chains is None:
            return None
        # A chain's time column counts among the selected ones, and must count among all.
        places = {None: None} | {i: j % X.shape[1] for i, j in enumerate(self.columns)}
        return [chain._replace(column=places[chain.column]) for chain in chains]
