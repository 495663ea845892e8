"""Vecchia's approximation, in which each row depends only on a few of the rows before it.

Its inverse is ``P⁻¹ = Gᵀ G``, where row ``i`` of ``G`` whitens row ``i`` given its neighbours. It
is good where low rank is poor: when the lengthscales are short beside the spread of the inputs.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.preconditioners.base import Built, OnRows, Preconditioner, Setting
from mthol.linalg.sparse import SparseRows
from mthol.trees import as_dtype, static

_BATCH = 128


def _in_batches(function: Callable[[Array], Array], rows: Array, fill: int) -> Array:
    # A separate last batch would be a second batched LAPACK call, and two can deadlock jaxlib.
    padding = [(0, -len(rows) % _BATCH)] + [(0, 0)] * (rows.ndim - 1)
    batches = jnp.pad(rows, padding, constant_values=fill).reshape(-1, _BATCH, *rows.shape[1:])
    found = jax.lax.map(jax.checkpoint(function), batches)
    return found.reshape(-1, *found.shape[2:])[: len(rows)]


def find_neighbors(covariance: Covariance, count: int, key: Array) -> Array:
    """In a random order: each row's most correlated earlier rows, then itself. ``n`` is no row."""
    rough, n = as_dtype(covariance, np.float32), len(covariance)
    order = jax.random.permutation(key, n)
    everyone = rough.at(order)
    unit = jax.lax.rsqrt(rough.variances(everyone) + rough.noise[order])

    def nearest(turns: Array) -> Array:
        strength = jnp.abs(rough.entries(rough.at(order[turns]), everyone)) * unit
        strength = jnp.where(jnp.arange(n) < turns[:, None], strength, -1.0)
        best, index = jax.lax.top_k(strength.astype(np.float32), min(count, n))
        return jnp.where(best < 0, n, order[index])

    return jnp.column_stack([_in_batches(nearest, jnp.arange(n), 0), order])


def _block(covariance: Covariance, members: Array) -> Array:
    own, real = covariance.at(members), members < len(covariance)
    noise = covariance.noise_variance[own[1]]
    noise += 0.0 if covariance.row_noise is None else covariance.row_noise[members]
    # A missing neighbour is one of endless noise. Masking its entries would take thrice as long.
    noise = jnp.where(real, noise, jnp.finfo(noise.dtype).max ** 0.5)
    return covariance.entries(own, own) + np.eye(len(members), dtype=noise.dtype) * noise


def _whitening(covariance: Covariance, members: Array) -> Array:
    """One row of ``G``, on the columns ``members``."""
    block = _block(covariance, members)
    last = jax.scipy.linalg.solve(block, jnp.zeros_like(block[0]).at[-1].set(1), assume_a="pos")
    return last * jax.lax.rsqrt(last[-1])


def explained_nearby(covariance: Covariance, cross: Array, count: int) -> Array:
    """For each column of ``cross``, the variance that its most correlated rows explain."""
    unit = jax.lax.rsqrt(covariance.variances(covariance.rows) + covariance.noise)
    strength = (jnp.abs(cross.T) * unit).astype(np.float32)
    members = jax.lax.top_k(strength, min(count, len(cross)))[1]

    def one(own: tuple[Array, Array]) -> Array:
        return own[1] @ jax.scipy.linalg.solve(_block(covariance, own[0]), own[1], assume_a="pos")

    return jax.lax.map(one, (members, jnp.take_along_axis(cross.T, members, 1)))


def _at(v: Array, members: Array) -> Array:
    return v.at[members].get(mode="fill", fill_value=0)


def misfit(covariance: Covariance, neighbors: Array, v: Array) -> Array:
    """``log det P + trace(vᵀ P⁻¹ v)``, with its derivative."""

    def one(members: Array) -> Array:
        row = _whitening(covariance, members)
        return ((row @ _at(v, members)) ** 2).sum() - 2 * jnp.log(row[-1])

    return _in_batches(jax.vmap(one), neighbors, len(covariance)).sum()


class SparseInverse(NamedTuple):
    """``P``, held as the entries of ``G`` at the columns ``neighbors``."""

    neighbors: Array
    G: Array

    @classmethod
    def of(cls, covariance: Covariance, neighbors: Array) -> Self:
        rows = jax.vmap(lambda members: _whitening(covariance, members))
        return cls(neighbors, _in_batches(rows, neighbors, len(covariance)))

    @property
    def log_det(self) -> Array:
        return -2 * jnp.log(self.G[:, -1]).sum()

    def solve(self, v: Array) -> Array:
        columns = self.neighbors.T, self.G.T[..., None]

        def forward(out: Array, column: tuple[Array, ...]) -> tuple[Array, None]:
            return out + column[1] * _at(v, column[0]), None

        def backward(out: Array, column: tuple[Array, ...]) -> tuple[Array, None]:
            return out.at[column[0]].add(column[1] * white, mode="drop"), None

        white = jax.lax.scan(forward, jnp.zeros_like(v), columns)[0]
        return jax.lax.scan(backward, jnp.zeros_like(v), columns)[0]

    def inverse_diagonal(self) -> Array:
        return jnp.zeros_like(self.G[:, 0]).at[self.neighbors].add(self.G**2, mode="drop")

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        """Columns whose covariance is ``P``, from ``draw(key, shape)`` of unit variance."""

        def next_row(out: Array, row: tuple[Array, ...]) -> tuple[Array, None]:
            members, g, white = row
            return out.at[members[-1]].set((white - g @ _at(out, members)) / g[-1]), None

        white = draw(key, (len(self.G), count))
        return jax.lax.scan(next_row, jnp.zeros_like(white), (self.neighbors, self.G, white))[0]


class Vecchia(Preconditioner):
    """Each row given its ``num_neighbors`` most correlated earlier rows, in a random order.

    It suits short lengthscales, and also cuts the noise of the gradient.
    """

    num_neighbors: int = static(default=48)

    def factorize(self, setting: Setting) -> Built:
        covariance, placement = jax.lax.stop_gradient(setting.covariance), setting.placement
        if isinstance(covariance.X, SparseRows):
            raise ValueError("Vecchia needs dense inputs. Use the default, PivotedCholesky.")
        if (neighbors := setting.pivots) is None:
            neighbors = find_neighbors(covariance, self.num_neighbors, setting.key)
        P = OnRows(SparseInverse.of(covariance, neighbors), placement)
        # The probes z have the covariance P, so the derivative of their misfit has the mean 0.
        live = partial(misfit, setting.covariance, neighbors)
        return Built(P, neighbors, lambda _, z, __: live(placement.gather(z)))
