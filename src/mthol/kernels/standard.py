"""The usual kernels."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.kernels.base import Chain, Kernel, require_positive
from mthol.linalg.sparse import KernelInputs, SparseRows, as_rows
from mthol.trees import saved_as

# With this few inputs, differences are as quick as a matrix product, and lose no digits.
_FEW_INPUTS = 3


class Scaled(Kernel):
    """A kernel of the inputs divided by ``lengthscale``: a number, or one for each input."""

    lengthscale: ArrayLike | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("lengthscale", self.lengthscale)

    def lengths(self, X: KernelInputs) -> Array:
        """The lengthscales as an array, checked against the inputs."""
        lengths = jnp.asarray(self.lengthscale)
        if isinstance(X, SparseRows) and lengths.size > 1:
            raise ValueError("Sparse inputs take one lengthscale. Rescale their columns instead.")
        if lengths.shape not in ((), (1,), X.shape[1:]):
            raise ValueError(
                f"lengthscale has shape {lengths.shape}, but X has {X.shape[1]} inputs. Give one "
                "number, or one for each input."
            )
        return lengths

    def _products(self, X: KernelInputs, Z: KernelInputs) -> Array:
        """The inner products between the scaled rows."""
        lengths = self.lengths(X)
        if isinstance(X, SparseRows) and isinstance(Z, SparseRows):
            return X.products(Z) / lengths**2
        if isinstance(X, SparseRows) or isinstance(Z, SparseRows):
            raise ValueError("One of X and Z is sparse. Make both sparse, or both dense.")
        return jnp.matmul(X / lengths, (Z / lengths).T, precision="highest")

    def _squares(self, X: KernelInputs) -> Array:
        """The squared norms of the scaled rows."""
        lengths = self.lengths(X)
        return X.squares / lengths**2 if isinstance(X, SparseRows) else ((X / lengths) ** 2).sum(1)


class Linear(Scaled):
    """``x · z / lengthscale²``, with one lengthscale or one for each input."""

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        return self._products(as_rows(X), as_rows(Z))

    def diagonal(self, X: KernelInputs) -> Array:
        return self._squares(as_rows(X))

    def _features(self, X: KernelInputs) -> Array | None:
        X = as_rows(X)
        return None if isinstance(X, SparseRows) else X / self.lengths(X)


class Stationary(Scaled):
    """A function of the squared distance, with unit variance."""

    #: Matérn's ``ν``: 1/2, 3/2, 5/2, or infinite.
    _smoothness: ClassVar[float]

    def _profile(self, squared: Array) -> Array:
        """The kernel at these squared distances (Rasmussen and Williams, 2006, section 4.2.1)."""
        # The square root has no derivative at 0.
        apart = squared > 0
        r = jnp.where(apart, jnp.sqrt(2 * self._smoothness * jnp.where(apart, squared, 1.0)), 0.0)
        terms = [r, r**2 / 3][: round(self._smoothness - 0.5)]
        return sum(terms, 1.0) * jnp.exp(-r)

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        X, Z = as_rows(X), as_rows(Z)
        lengths = self.lengths(X)
        if isinstance(X, SparseRows) or isinstance(Z, SparseRows):
            norms = self._squares(X)[:, None] + self._squares(Z)
            squared = norms - 2 * self._products(X, Z)
        elif X.shape[1] <= _FEW_INPUTS:
            lengths = jnp.broadcast_to(lengths, X.shape[1:])
            squared = jnp.zeros((len(X), len(Z)), X.dtype)
            for j in range(X.shape[1]):
                squared += ((X[:, j, None] - Z[:, j]) / lengths[j]) ** 2
            return self._profile(squared)
        else:
            center = jax.lax.stop_gradient(Z.mean(0))
            x, z = (X - center) / lengths, (Z - center) / lengths
            xx, zz = (x**2).sum(1), (z**2).sum(1)
            # With the norms inside the product, its derivative needs no sums over the block.
            left = jnp.c_[x, xx, jnp.ones_like(xx)]
            right = jnp.c_[-2 * z, jnp.ones_like(zz), zz]
            norms = xx[:, None] + zz
            squared = jnp.matmul(left, right.T, precision="highest")
        if self._smoothness < np.inf:
            # A square root would turn the rounding error between equal rows into a distance.
            squared = jnp.where(squared > 4 * jnp.finfo(squared.dtype).eps * norms, squared, 0.0)
        return self._profile(squared)

    def diagonal(self, X: KernelInputs) -> Array:
        X = as_rows(X)
        return jnp.ones(X.shape[0], jnp.result_type(X.dtype, self.lengths(X)))

    def _chains(self, X: KernelInputs) -> list[Chain] | None:
        if self._smoothness == np.inf or isinstance(X, SparseRows) or X.shape[1] != 1:
            return None
        order = round(self._smoothness + 0.5)
        rate = (2 * self._smoothness) ** 0.5 / self.lengths(X).reshape(())
        # With r = rate dt, the kernel is exp(-r) [1, r, r² / 2] · g, up to its order.
        h = jnp.tile(jnp.array([1.0, 0, 0][:order]), (len(X), 1))
        g = jnp.tile(jnp.array([1.0, 1, 2 / 3][:order]), (len(X), 1))
        speed = rate * (jnp.arange(order) < order - 1)
        return [Chain(column=0, rate=rate, speed=speed, h=h, g=g)]

    def frequencies(self, key: Array, count: int, X: Array) -> Array:
        """``(count, p)`` draws from the spectral density: a normal or a Student t."""
        normal_key, gamma_key = jax.random.split(key)
        draws = jax.random.normal(normal_key, (count, X.shape[1]), X.dtype) / self.lengths(X)
        nu = self._smoothness
        if nu == np.inf:
            return draws
        return draws / jnp.sqrt(jax.random.gamma(gamma_key, nu, (count, 1), X.dtype) / nu)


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


class Periodic(Kernel):
    """``exp(-2 sin²(π (x - z) / period) / lengthscale²)``, of one input.

    On an estimator the period is in the column's own units, and is not learned.

    >>> Periodic(7.0)(jnp.array([[0.0]]), jnp.array([[14.0]])).round(3).item()
    1.0
    """

    period: ArrayLike
    lengthscale: ArrayLike = 1.0
    _: KW_ONLY
    #: How many of the period's units one unit of the input is.
    _unit: ArrayLike = saved_as("unit", default=1.0)

    def __post_init__(self) -> None:
        for name in ("period", "lengthscale"):
            value = getattr(self, name)
            require_positive(name, value)
            if np.size(value) != 1:
                raise ValueError(
                    f"Periodic takes one {name}. For several, add or multiply kernels."
                )

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        X, Z = as_rows(X), as_rows(Z)
        if isinstance(X, SparseRows) or isinstance(Z, SparseRows) or X.shape[1] != 1:
            raise ValueError(
                f"Periodic takes one dense input, but there are {X.shape[1]}. Name its position, "
                "as in Periodic(24.0).on([0])."
            )
        turns = (X - Z.T) * self._unit / self.period
        return jnp.exp(-2 * (jnp.sin(jnp.pi * turns) / self.lengthscale) ** 2)

    def diagonal(self, X: KernelInputs) -> Array:
        return jnp.ones(X.shape[0], as_rows(X).dtype)
