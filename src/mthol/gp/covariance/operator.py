"""The covariance as an operator on *cells*, which is how the iterative solver sees it.

With shared inputs, the cells are the grid of points by tasks, and a product is one with the kernel
between the points and one with the task covariance. Otherwise each row is a cell. Vectors are 0 in
the cells that hold no row: the gaps, and the padding that makes the devices' shares equal.
"""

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
from mthol.linalg.cg import MatVec
from mthol.linalg.sharding import Axis
from mthol.linalg.sparse import KernelInputs
from mthol.trees import Node, PyTree, as_dtype, static


class Cells(NamedTuple):
    """What is divided among devices."""

    #: The inputs: one row for each point.
    points: KernelInputs
    #: Each cell's task.
    task: Array
    #: The diagonal of ``D``; 1 in an empty cell.
    noise: Array
    #: 1 in a cell that holds a row, and otherwise 0.
    occupied: Array


def _padded(v: Array, extra: int, mode: str = "constant", **options: float) -> Array:
    return jnp.pad(v, [(0, extra)] + [(0, 0)] * (v.ndim - 1), mode, **options)


class Placement(Node):
    """Where the rows lie among the cells."""

    #: Each row's cell; None if the rows are the first cells, and so stay on their devices.
    cell: Array | None
    num_rows: int = static()
    num_cells: int = static()

    def scatter(self, v: Array, fill: float = 0) -> Array:
        """From rows to cells, with ``fill`` in the empty ones."""
        if self.cell is None:
            return _padded(v, self.num_cells - self.num_rows, constant_values=fill)
        empty = jnp.full((self.num_cells, *v.shape[1:]), fill, v.dtype)
        return empty.at[self.cell].set(v, unique_indices=True)

    def gather(self, v: Array) -> Array:
        """From cells to rows."""
        return v[: self.num_rows] if self.cell is None else v[self.cell]


def is_crossed(covariance: Covariance) -> bool:
    """Whether there is a cell for every task at every point."""
    return covariance.grid is not None or covariance.num_tasks == 1


def num_points(covariance: Covariance) -> int:
    return len(covariance) if covariance.grid is None else len(covariance.grid.first)


def lay_out(covariance: Covariance, devices: int = 1) -> tuple[Cells, Placement]:
    """The cells, padded so that each device gets as many points, and the rows' places in them."""
    grid = covariance.grid
    n, m = len(covariance), covariance.num_tasks
    padding = -num_points(covariance) % devices
    points = covariance.X if grid is None else covariance.X[grid.first]
    points = jax.tree.map(lambda leaf: _padded(leaf, padding, mode="edge"), points)
    if grid is None:
        placement = Placement(None, n, len(points))
        task = _padded(covariance.task, padding)
    else:
        placement = Placement(grid.point * m + covariance.task, n, len(points) * m)
        task = jnp.tile(jnp.arange(m), len(points))
    occupied = placement.scatter(jnp.ones(n, covariance.dtype))
    return Cells(points, task, placement.scatter(covariance.noise, 1), occupied), placement


class Operator(Node):
    """One device's cells of the covariance ``A``. Only one term has a `kernel` and a `B`."""

    terms: tuple[TermCovariance, ...]
    cells: Cells
    #: Whether there is a cell for every task at every point.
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
        """The cells' inputs and tasks, if each cell has a point to itself."""
        return self.cells.points, self.cells.task

    def total(self, x: PyTree) -> PyTree:
        """The sum over the devices."""
        return sharding.total(x, self.axis)

    @property
    def num_devices(self) -> int:
        return self.total(1)

    def by_point(self, v: Array) -> Array:
        """View ``(cells, ...)`` as ``(points, cells at a point, ...)``."""
        return v.reshape(len(self.cells.points), -1, *v.shape[1:])

    @property
    def amplitude(self) -> Array:
        """Each cell's task variance; 0 in an empty one."""
        return jnp.diagonal(self.B)[self.cells.task] * self.cells.occupied

    @property
    def variances(self) -> Array:
        """The diagonal, without the noise."""
        if not self._is_kronecker:
            return variances(self.terms, self.rows) * self.cells.occupied
        amplitude = self.by_point(self.amplitude)
        return (amplitude * self.kernel.diagonal(self.cells.points)[:, None]).ravel()

    @property
    def _is_kronecker(self) -> bool:
        """Whether the signal is ``K ⊗ B``. Then ``B`` acts on the vectors, and not in `_matrix`."""
        return self.crossed and len(self.terms[0].amplitude) > 1

    def _matrix(self) -> tuple[tiles.EntryFunction, KernelInputs | Points]:
        """The entries and the rows of the large matrix: ``K``, or else the whole signal."""
        if self._is_kronecker:
            return self.kernel, self.cells.points
        return partial(entries, self.terms), self.rows

    def _wide(self, v: Array, times_B: bool) -> Array:
        """``v`` with one row for each row of `_matrix`."""
        if self._is_kronecker and times_B:
            v = jnp.einsum("st,utk->usk", self.B, self.by_point(v))
        return v.reshape(len(self.cells.points), -1)

    def kernel_product(self, memory_budget: float) -> MatVec:
        """The product with `_matrix`, in this operator's precision and the vector's type."""
        block, rows = self._matrix()
        dtype = self.dtype
        room = memory_budget / (len(self.cells.points) ** 2 * dtype.itemsize)
        if self.axis is None and room >= 1:
            times = tiles.stored(block, rows, room)
        else:
            times = partial(tiles.symmetric_product, block, rows, axis=self.axis)
        return lambda v: times(v.astype(dtype)).astype(v.dtype)

    def matvec(self, times: MatVec, v: Array) -> Array:
        """``A v``, where ``times`` is a `kernel_product`."""
        signal = times(self._wide(v, times_B=True)).reshape(v.shape)
        return self.cells.occupied[:, None] * signal + self.cells.noise[:, None] * v

    def single_precision_error(self) -> Array:
        """A typical entry's rounding error in float32 over the noise, measured on a tile."""
        step = max(1, len(self.cells.points) // 128)

        def tile(operator: Operator) -> Array:
            block, rows = operator._matrix()
            rows = jax.tree.map(lambda leaf: leaf[::step], rows)
            return block(rows, rows)

        exact = tile(self)
        rounded = tile(as_dtype(self, np.float32))
        relative_error = jnp.sqrt(((rounded - exact) ** 2).mean()) / jnp.diagonal(exact).mean()
        signal_to_noise = self.variances / self.cells.noise
        mean_square = self.total((signal_to_noise**2).sum()) / self.total(self.cells.occupied.sum())
        typical_ratio = jnp.sqrt(mean_square)
        mean_error = self.total(relative_error) / self.num_devices
        return (mean_error + np.finfo(np.float32).eps) * typical_ratio

    def signal(self, v: Array) -> Array:
        """The product without the noise, which can be differentiated."""
        block, rows = self._matrix()
        wide = self._wide(v, times_B=True)

        def visit(other: tuple[KernelInputs | Points, Array]) -> Array:
            return tiles.product(block, rows, *other)

        product = sharding.around_ring(visit, (rows, wide), visit((rows, wide)), self.axis)
        return self.cells.occupied[:, None] * product.reshape(v.shape)

    @property
    def mixing(self) -> Array:
        """``B`` where it acts on the vectors, and otherwise a constant."""
        return self.B if self._is_kronecker else jnp.zeros((), self.dtype)

    def mixing_gradient(self, u: Array, v: Array, times: MatVec) -> Array:
        """The gradient of ``trace(uᵀ A v)`` in `mixing`, which `bilinear` leaves out."""
        if not self._is_kronecker:
            return self.mixing
        Kv = self.by_point(times(self._wide(v, times_B=False)).reshape(v.shape))
        return jnp.einsum("usk,utk->st", self.by_point(u), Kv)

    def bilinear(self, u: Array, v: Array) -> Array:
        """This device's part of ``trace(uᵀ A v)`` without the noise, for its derivative."""
        held = self
        if self._is_kronecker:
            held = self._replace(terms=(Related(self.kernel, jax.lax.stop_gradient(self.B)),))
        block, rows = held._matrix()
        return tiles.bilinear(
            block, rows, self._wide(u, times_B=False), held._wide(v, times_B=True), self.axis
        )
