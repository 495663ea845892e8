"""Vecchia's approximation, in which each row depends only on a few of the rows before it.

Its inverse is ``P⁻¹ = Gᵀ G``, where row ``i`` of ``G`` whitens row ``i`` given its neighbours. It
is good where low rank is poor: when the lengthscales are short beside the spread of the inputs.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.operator import Operator
from mthol.gp.preconditioners.base import Built, OnRows, Preconditioner, Setting
from mthol.linalg.sparse import SparseRows
from mthol.trees import as_dtype, static

# Rows are worked on this many at a time, which bounds the memory.
_BATCH = 128


def _in_batches(function: Callable[[Array], Array], rows: Array, fill: int) -> Array:
    """Apply it to batches of rows, of which the last is padded with ``fill``."""
    # A separate last batch would be a second batched LAPACK call, and two can deadlock jaxlib.
    padding = [(0, -len(rows) % _BATCH)] + [(0, 0)] * (rows.ndim - 1)
    batches = jnp.pad(rows, padding, constant_values=fill).reshape(-1, _BATCH, *rows.shape[1:])
    results = jax.lax.map(jax.checkpoint(function), batches)
    return results.reshape(-1, *results.shape[2:])[: len(rows)]


def find_neighbors(covariance: Covariance, count: int, key: Array) -> Array:
    """In a random order: each row's most correlated earlier rows, then itself. ``n`` is no row."""
    n = len(covariance)
    rough = as_dtype(covariance, np.float32)
    order = jax.random.permutation(key, n)
    ordered_rows = rough.at(order)
    inverse_std = jax.lax.rsqrt(rough.variances(ordered_rows) + rough.noise[order])

    def nearest(places: Array) -> Array:
        strength = jnp.abs(rough.entries(rough.at(order[places]), ordered_rows)) * inverse_std
        strength = jnp.where(jnp.arange(n) < places[:, None], strength, -1.0)
        best, index = jax.lax.top_k(strength.astype(np.float32), min(count, n))
        return jnp.where(best < 0, n, order[index])

    return jnp.column_stack([_in_batches(nearest, jnp.arange(n), 0), order])


def _block(covariance: Covariance, members: Array) -> Array:
    """The covariance of these rows, with their noise."""
    X, task = covariance.at(members)
    is_row = members < len(covariance)
    noise = covariance.noise_variance[task]
    noise += 0.0 if covariance.row_noise is None else covariance.row_noise[members]
    # A missing neighbour is one of endless noise. Masking its entries would take thrice as long.
    noise = jnp.where(is_row, noise, jnp.finfo(noise.dtype).max ** 0.5)
    signal = covariance.entries((X, task), (X, task))
    return signal + np.eye(len(members), dtype=noise.dtype) * noise


def _whitening(covariance: Covariance, members: Array) -> Array:
    """One row of ``G``, on the columns ``members``.

    It is the last column of their covariance's inverse, over the root of that column's last entry.
    """
    block = _block(covariance, members)
    last = jax.scipy.linalg.solve(block, jnp.zeros_like(block[0]).at[-1].set(1), assume_a="pos")
    return last * jax.lax.rsqrt(last[-1])


def explained_nearby(covariance: Covariance, cross: Array, count: int) -> Array:
    """For each column of ``cross``, the variance that its most correlated rows explain."""
    inverse_std = jax.lax.rsqrt(covariance.variances(covariance.rows) + covariance.noise)
    strength = (jnp.abs(cross.T) * inverse_std).astype(np.float32)
    _, neighbors = jax.lax.top_k(strength, min(count, len(cross)))

    def explained(new_row: tuple[Array, Array]) -> Array:
        members, k = new_row
        return k @ jax.scipy.linalg.solve(_block(covariance, members), k, assume_a="pos")

    return jax.lax.map(explained, (neighbors, jnp.take_along_axis(cross.T, neighbors, 1)))


def _at(v: Array, members: Array) -> Array:
    return v.at[members].get(mode="fill", fill_value=0)


def misfit(covariance: Covariance, neighbors: Array, v: Array) -> Array:
    """``log det P + trace(vᵀ P⁻¹ v)``, with its derivative."""

    def of_row(members: Array) -> Array:
        row = _whitening(covariance, members)
        return ((row @ _at(v, members)) ** 2).sum() - 2 * jnp.log(row[-1])

    return _in_batches(jax.vmap(of_row), neighbors, len(covariance)).sum()


class SparseInverse(NamedTuple):
    """``P``, held as the sparse factor of ``P⁻¹ = Gᵀ G``."""

    #: ``(n, count + 1)``, from `find_neighbors`.
    neighbors: Array
    #: The entries of each row of ``G`` at those columns.
    G: Array

    @classmethod
    def of(cls, covariance: Covariance, neighbors: Array) -> Self:
        rows = jax.vmap(lambda members: _whitening(covariance, members))
        return cls(neighbors, _in_batches(rows, neighbors, len(covariance)))

    @property
    def log_det(self) -> Array:
        return -2 * jnp.log(self.G[:, -1]).sum()

    def solve(self, v: Array) -> Array:
        # One neighbour of every row at a time, so that no array is larger than ``v``.
        slots = self.neighbors.T, self.G.T[..., None]

        def times_G(total: Array, slot: tuple[Array, ...]) -> tuple[Array, None]:
            neighbor, g = slot
            return total + g * _at(v, neighbor), None

        def times_G_transposed(total: Array, slot: tuple[Array, ...]) -> tuple[Array, None]:
            neighbor, g = slot
            return total.at[neighbor].add(g * white, mode="drop"), None

        white, _ = jax.lax.scan(times_G, jnp.zeros_like(v), slots)
        solved, _ = jax.lax.scan(times_G_transposed, jnp.zeros_like(v), slots)
        return solved

    def inverse_diagonal(self) -> Array:
        return jnp.zeros_like(self.G[:, 0]).at[self.neighbors].add(self.G**2, mode="drop")

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        """Columns whose covariance is ``P``, from ``draw(key, shape)`` of unit variance."""

        def next_row(draws: Array, row: tuple[Array, ...]) -> tuple[Array, None]:
            members, g, white = row
            return draws.at[members[-1]].set((white - g @ _at(draws, members)) / g[-1]), None

        white = draw(key, (len(self.G), count))
        # G⁻¹ white, by forward substitution.
        draws, _ = jax.lax.scan(next_row, jnp.zeros_like(white), (self.neighbors, self.G, white))
        return draws


class Vecchia(Preconditioner):
    """Each row given its ``num_neighbors`` most correlated earlier rows, in a random order.

    It suits short lengthscales, and also cuts the noise of the gradient.
    """

    num_neighbors: int = static(default=48)

    def factorize(self, setting: Setting) -> Built:
        covariance = jax.lax.stop_gradient(setting.covariance)
        if isinstance(covariance.X, SparseRows):
            raise ValueError("Vecchia needs dense inputs. Use the default, PivotedCholesky.")
        neighbors = setting.pivots
        if neighbors is None:
            neighbors = find_neighbors(covariance, self.num_neighbors, setting.key)
        P = OnRows(SparseInverse.of(covariance, neighbors), setting.placement)

        def control_variate(operator: Operator, probes: Array, solved: Array) -> Array:
            # The probes have the covariance P, so the derivative of their misfit has the mean 0.
            return misfit(setting.covariance, neighbors, setting.placement.gather(probes))

        return Built(P, neighbors, control_variate)
