"""Kernels for grouped data. A field whose name starts with an underscore is never learned."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mthol.kernels.base import Chain, Kernel
from mthol.kernels.standard import Scaled
from mthol.linalg.low_rank import nystrom
from mthol.linalg.sparse import KernelInputs
from mthol.trees import AnyArray, require_count, saved_as, static

# Of the anchors' mean variance. It keeps the features smooth where the anchors are redundant.
_NUGGET = 1e-7


class Same(Kernel):
    """1 between rows whose inputs at the position ``column`` are equal, and otherwise 0.

    If the observed rows hold whole numbers from 0 to ``levels - 1`` there, say so: the solvers then
    treat the term as one of low rank.

    >>> X = jnp.array([[0.0], [1.0], [0.0]])
    >>> Same(0, levels=2)(X, X[:1]).ravel().tolist()
    [1.0, 0.0, 1.0]
    """

    column: int = static()
    levels: int | None = static(default=None)

    def __post_init__(self) -> None:
        require_count("column", self.column, 0)
        if self.levels is not None:
            require_count("levels", self.levels)

    def codes(self, X: KernelInputs) -> Array:
        if self.column >= X.shape[1]:
            raise ValueError(f"Same is on column {self.column}, but there are {X.shape[1]} inputs.")
        return jnp.asarray(X)[:, self.column]

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        return (self.codes(X)[:, None] == self.codes(Z)).astype(X.dtype)

    def diagonal(self, X: KernelInputs) -> Array:
        return jnp.ones(len(X), X.dtype)

    def _features(self, X: KernelInputs) -> Array | None:
        if self.levels is None:
            return None
        return (self.codes(X)[:, None] == jnp.arange(self.levels)).astype(X.dtype)


class Finite(Kernel):
    """A kernel that is defined by its features."""

    def _features(self, X: KernelInputs) -> Array:
        raise NotImplementedError

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        return jnp.matmul(self._features(X), self._features(Z).T, precision="highest")

    def diagonal(self, X: KernelInputs) -> Array:
        return (self._features(X) ** 2).sum(1)


class Lines(Finite):
    """An intercept and slopes, of the sizes ``level`` and ``slope``.

    Before that scaling, their covariance is ``_rootᵀ _root``, or else the identity.
    """

    level: ArrayLike
    slope: ArrayLike
    _root: AnyArray | None = saved_as("root", default=None)

    def _features(self, X: KernelInputs) -> Array:
        scaled = jnp.column_stack([jnp.full(len(X), self.level), jnp.asarray(X) * self.slope])
        return (
            scaled if self._root is None else jnp.matmul(scaled, self._root.T, precision="highest")
        )


class Affine(Finite):
    """A line whose intercept and slopes are ``_root`` times a standard normal vector."""

    _root: AnyArray = saved_as("root")

    def _features(self, X: KernelInputs) -> Array:
        return self._root[0] + jnp.matmul(jnp.asarray(X), self._root[1:], precision="highest")


class Spanned(Finite):
    """What a kernel's values at the ``_anchors`` explain of it: Nyström's approximation."""

    kernel: Kernel
    _anchors: AnyArray = saved_as("anchors")

    @property
    def num_anchors(self) -> int:
        return len(self._anchors)

    def _features(self, X: KernelInputs) -> Array:
        block = self.kernel(self._anchors, self._anchors)
        block += _NUGGET * jnp.diagonal(block).mean() * jnp.eye(len(block), dtype=block.dtype)
        return nystrom(self.kernel(X, self._anchors), jnp.linalg.cholesky(block))


class Drift(Kernel):
    """A function of one input that is 0 up to ``_start``. From there its slope is a random walk.

    This is the integrated Wiener process, whose state is its value and its derivative.
    """

    _start: ArrayLike = saved_as("start")

    def _since(self, X: KernelInputs) -> Array:
        return jnp.maximum(jnp.asarray(X) - self._start, 0.0)

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        s, t = self._since(X), self._since(Z).T
        return jnp.minimum(s, t) ** 2 * (3 * jnp.maximum(s, t) - jnp.minimum(s, t)) / 6

    def diagonal(self, X: KernelInputs) -> Array:
        return self._since(X)[:, 0] ** 3 / 3

    def _chains(self, X: KernelInputs) -> list[Chain]:
        s = self._since(X)
        first_state = jnp.array([1.0, 0.0])
        h = jnp.ones_like(s) * first_state
        g = jnp.hstack([s**3 / 3, s**2 / 2])
        return [Chain(column=0, rate=0.0, speed=first_state, h=h, g=g)]


class DampedDrift(Scaled):
    """A function of one input that is 0 at ``_start``, and whose slope is a Matérn 1/2 process.

    Over less than ``lengthscale`` it keeps its slope. Over more, its variance grows only linearly.
    """

    _start: ArrayLike = saved_as("start", default=0.0)

    def _since(self, X: KernelInputs) -> Array:
        return jnp.asarray(X) - self._start

    def _half_variance(self, lag: Array) -> Array:
        """That of its change over this lag."""
        length = jnp.reshape(jnp.asarray(self.lengthscale), ())
        return length * (jnp.abs(lag) + length * jnp.expm1(-jnp.abs(lag) / length))

    def __call__(self, X: KernelInputs, Z: KernelInputs) -> Array:
        s, t = self._since(X), self._since(Z).T
        return self._half_variance(s) + self._half_variance(t) - self._half_variance(s - t)

    def diagonal(self, X: KernelInputs) -> Array:
        return 2 * self._half_variance(self._since(X)[:, 0])

    def _chains(self, X: KernelInputs) -> list[Chain]:
        """The covariance with a later row is a constant and a decay. Each is a sum of products."""
        s, length = self._since(X), jnp.reshape(jnp.asarray(self.lengthscale), ())
        one, half_variance = jnp.ones_like(s), self._half_variance(s)
        # The half variance of a lag is length (lag - length + length exp(-lag / length)).
        h = jnp.hstack([one, half_variance - length * s, one])
        g = jnp.hstack([half_variance + length * (s + length), one, -(length**2) * one])
        return [Chain(column=0, rate=jnp.array([0, 0, 1]) / length, speed=0.0, h=h, g=g)]
