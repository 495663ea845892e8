"""The covariance as an operator on *cells*, which is how the iterative solver sees it.

With shared inputs, the cells are the grid of points by tasks, and a product is one with the kernel
between the points and one with the task covariance. Otherwise each row is a cell. Vectors are 0 in
the cells that hold no row: the gaps, and the padding that makes the devices' shares equal.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.gp.covariance.matrix import Covariance, only_term
from mthol.gp.covariance.terms import Points, Related, TermCovariance, entries, variances
from mthol.kernels import Kernel
from mthol.linalg import sharding, tiles
from mthol.linalg.sharding import Axis
from mthol.linalg.sparse import Inputs
from mthol.trees import Node, PyTree, as_dtype, static


class Cells(NamedTuple):
    """What is divided among devices: the points, and each cell's task, noise and occupancy."""

    points: Inputs
    task: Array
    noise: Array
    live: Array


def _padded(v: Array, extra: int, mode: str = "constant", **options: float) -> Array:
    return jnp.pad(v, [(0, extra)] + [(0, 0)] * (v.ndim - 1), mode, **options)


class Placement(Node):
    """Each row's cell, of ``size``; None if the ``rows`` come first, and stay on their devices."""

    cell: Array | None
    rows: int = static()
    size: int = static()

    def scatter(self, v: Array, fill: float = 0) -> Array:
        if self.cell is None:
            return _padded(v, self.size - self.rows, constant_values=fill)
        empty = jnp.full((self.size, *v.shape[1:]), fill, v.dtype)
        return empty.at[self.cell].set(v, unique_indices=True)

    def gather(self, v: Array) -> Array:
        return v[: self.rows] if self.cell is None else v[self.cell]


def is_crossed(covariance: Covariance) -> bool:
    """Whether there is a cell for every task at every point."""
    return covariance.grid is not None or covariance.num_tasks == 1


def num_points(covariance: Covariance) -> int:
    return len(covariance) if covariance.grid is None else len(covariance.grid.first)


def lay_out(covariance: Covariance, devices: int = 1) -> tuple[Cells, Placement]:
    grid, n, m = covariance.grid, len(covariance), covariance.num_tasks
    padding = -num_points(covariance) % devices
    points = covariance.X if grid is None else covariance.X[grid.first]
    points = jax.tree.map(lambda leaf: _padded(leaf, padding, mode="edge"), points)
    if grid is None:
        placement, task = Placement(None, n, len(points)), _padded(covariance.task, padding)
    else:
        placement = Placement(grid.point * m + covariance.task, n, len(points) * m)
        task = jnp.tile(jnp.arange(m), len(points))
    live = placement.scatter(jnp.ones(n, covariance.dtype))
    return Cells(points, task, placement.scatter(covariance.noise, 1), live), placement


class Operator(Node):
    """One device's cells of the covariance ``A``. Only one term has a `kernel` and a `B`."""

    terms: tuple[TermCovariance, ...]
    cells: Cells
    crossed: bool = static()
    axis: Axis = static(default=None)

    @property
    def kernel(self) -> Kernel:
        return cast(Related, only_term(self.terms)).kernel

    @property
    def B(self) -> Array:
        return cast(Related, only_term(self.terms)).B

    @property
    def dtype(self) -> np.dtype:
        return self.cells.noise.dtype

    @property
    def rows(self) -> Points:
        """Where each cell has a point of its own."""
        return self.cells.points, self.cells.task

    def total(self, x: PyTree) -> PyTree:
        return sharding.total(x, self.axis)

    def by_point(self, v: Array) -> Array:
        """View ``(cells, ...)`` as ``(points, cells at a point, ...)``."""
        return v.reshape(len(self.cells.points), -1, *v.shape[1:])

    @property
    def amplitude(self) -> Array:
        """Each cell's task variance; 0 in an empty one."""
        return jnp.diagonal(self.B)[self.cells.task] * self.cells.live

    @property
    def variances(self) -> Array:
        """The diagonal, without the noise."""
        if not self._is_mixed:
            return variances(self.terms, self.rows) * self.cells.live
        return (
            self.by_point(self.amplitude) * self.kernel.diagonal(self.cells.points)[:, None]
        ).ravel()

    @property
    def _is_mixed(self) -> bool:
        """Whether ``B`` acts on the vectors, and is not part of `_matrix`."""
        return self.crossed and len(self.terms[0].amplitude) > 1

    def _matrix(self) -> tuple[tiles.Entries, Inputs | Points]:
        if self._is_mixed:
            return self.kernel, self.cells.points
        return partial(entries, self.terms), self.rows

    def _wide(self, v: Array, mix: bool) -> Array:
        """One row for each row of `_matrix`; with ``mix``, times the task covariance."""
        if self._is_mixed and mix:
            v = jnp.einsum("st,utk->usk", self.B, self.by_point(v))
        return v.reshape(len(self.cells.points), -1)

    def kernel_product(self, memory_budget: float) -> Callable[[Array], Array]:
        """The product with `_matrix`, in this operator's precision and the vector's type."""
        (block, rows), dtype = self._matrix(), self.dtype
        room = memory_budget / (len(self.cells.points) ** 2 * dtype.itemsize)
        if self.axis is None and room >= 1:
            times = tiles.stored(block, rows, room)
        else:
            times = partial(tiles.symmetric_product, block, rows, axis=self.axis)
        return lambda v: times(v.astype(dtype)).astype(v.dtype)

    def matvec(self, times: Callable[[Array], Array], v: Array) -> Array:
        """``A v``, where ``times`` is a `kernel_product`."""
        signal = times(self._wide(v, True)).reshape(v.shape)
        return self.cells.live[:, None] * signal + self.cells.noise[:, None] * v

    def single_precision_error(self) -> Array:
        """A typical entry's rounding error in float32 over the noise, measured on a tile."""

        def tile(operator: Operator) -> Array:
            (block, rows), step = operator._matrix(), max(1, len(self.cells.points) // 128)
            rows = jax.tree.map(lambda leaf: leaf[::step], rows)
            return block(rows, rows)

        exact, rounded = tile(self), tile(as_dtype(self, np.float32))
        error = jnp.sqrt(((rounded - exact) ** 2).mean()) / jnp.diagonal(exact).mean()
        signal = self.variances / self.cells.noise
        size = jnp.sqrt(self.total((signal**2).sum()) / self.total(self.cells.live.sum()))
        return (self.total(error) / self.total(1) + np.finfo(np.float32).eps) * size

    def signal(self, v: Array) -> Array:
        """The product without the noise, which can be differentiated."""
        (block, rows), wide = self._matrix(), self._wide(v, True)

        def visit(other: tuple[Inputs | Points, Array]) -> Array:
            return tiles.product(block, rows, *other)

        out = sharding.around_ring(visit, (rows, wide), visit((rows, wide)), self.axis)
        return self.cells.live[:, None] * out.reshape(v.shape)

    @property
    def mixing(self) -> Array:
        """``B`` where it acts on the vectors, and otherwise a constant."""
        return self.B if self._is_mixed else jnp.zeros((), self.dtype)

    def task_slope(self, u: Array, v: Array, times: Callable[[Array], Array]) -> Array:
        """The derivative in `mixing`, which `bilinear` leaves out."""
        if not self._is_mixed:
            return self.mixing
        smoothed = self.by_point(times(self._wide(v, False)).reshape(v.shape))
        return jnp.einsum("usk,utk->st", self.by_point(u), smoothed)

    def bilinear(self, u: Array, v: Array) -> Array:
        """This device's part of ``trace(uᵀ A v)`` without the noise, for its derivative."""
        fixed = self
        if self._is_mixed:
            fixed = self._replace(terms=(Related(self.kernel, jax.lax.stop_gradient(self.B)),))
        return tiles.bilinear(
            *fixed._matrix(), self._wide(u, False), fixed._wide(v, True), self.axis
        )
