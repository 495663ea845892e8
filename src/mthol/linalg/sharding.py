"""Rows spread over a device mesh. Without an axis, each function is its one-device form."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AxisType, Mesh, PartitionSpec

Axis: TypeAlias = str | None
ROWS = "rows"


def row_mesh(mesh: Mesh) -> Mesh:
    """All the devices of a mesh along one axis."""
    return Mesh(mesh.devices.ravel(), (ROWS,), axis_types=(AxisType.Auto,))


def total(x: Any, axis: Axis) -> Any:
    """The sum of every device's part."""
    return x if axis is None else jax.lax.psum(x, axis)


def gathered(x: Array, axis: Axis) -> Array:
    """Every device's rows, in order."""
    return x if axis is None else jax.lax.all_gather(x, axis, tiled=True)


def first_row(rows_each: int, axis: Axis) -> Any:
    """The position of this device's first row among all the rows."""
    return 0 if axis is None else jax.lax.axis_index(axis) * rows_each


def take(rows: Any, index: Array, axis: Axis) -> Any:
    """The rows at these positions, whichever device holds them."""
    if axis is None:
        return rows[index]
    local = index - first_row(len(rows), axis)
    mine = (local >= 0) & (local < len(rows))

    def own(leaf: Array) -> Array:
        return jnp.where(mine.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, 0)

    return total(jax.tree.map(own, rows[local]), axis)


def around_ring(visit: Callable[[Any], Array], rows: Any, own: Array, axis: Axis) -> Array:
    """``own`` plus ``visit(rows)`` for every other device's rows, held one device at a time."""
    if axis is None or (size := jax.lax.axis_size(axis)) == 1:
        return own

    def step(carry: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], None]:
        visiting = jax.lax.ppermute(carry[1], axis, [(i, (i + 1) % size) for i in range(size)])
        return (carry[0] + visit(visiting), visiting), None

    return jax.lax.scan(step, (own, rows), length=size - 1)[0][0]


def over_rows(
    function: Callable[[Any, Any], Any], mesh: Mesh | None, split: Any, whole: Any
) -> Any:
    """Call ``function(split, whole)``, with the leaves of ``split`` divided among the devices.

    It returns a pair in the same way: what is divided, then what is the same on every device.
    """
    if mesh is None:
        return function(split, whole)
    specs = PartitionSpec(ROWS), PartitionSpec()
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
    return mapped(split, whole)
