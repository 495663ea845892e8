"""Rows spread over a device mesh. Without an axis, each function is its one-device form."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from mthol.trees import PyTree, T, is_traced

#: The names of the mesh's axes along which the rows are divided, or None on one device.
Axis: TypeAlias = tuple[str, ...] | None


def replicated(x: Array) -> Array:
    """An array that is divided along explicit axes, whole on each device. Any other, unchanged.

    With explicit axes JAX refuses to guess how the result of indexing or factorising is divided.
    """
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return x
    mesh = sharding.mesh if is_traced(x) else x.sharding.mesh  # type: ignore[attr-defined]
    return jax.sharding.reshard(x, NamedSharding(mesh, PartitionSpec()))


def total(x: PyTree, axis: Axis) -> PyTree:
    """The sum of every device's part."""
    return x if axis is None else jax.lax.psum(x, axis)


def gathered(x: Array, axis: Axis) -> Array:
    """Every device's rows, in order."""
    return x if axis is None else jax.lax.all_gather(x, axis, tiled=True)


def first_row(rows_per_device: int, axis: Axis) -> Array | int:
    """The position of this device's first row among all the rows."""
    return 0 if axis is None else jax.lax.axis_index(axis) * rows_per_device


def take(rows: PyTree, index: Array, axis: Axis) -> PyTree:
    """The rows at these positions, whichever device holds them."""
    if axis is None:
        return rows[index]
    local = index - first_row(len(rows), axis)
    is_here = (local >= 0) & (local < len(rows))

    def if_here(leaf: Array) -> Array:
        return jnp.where(is_here.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, 0)

    return total(jax.tree.map(if_here, rows[local]), axis)


def around_ring(visit: Callable[[PyTree], Array], rows: PyTree, local: Array, axis: Axis) -> Array:
    """``local`` plus ``visit(rows)`` for every other device's rows, held one device at a time."""
    size = 1 if axis is None else jax.lax.axis_size(axis)
    if size == 1:
        return local
    to_next_device = [(i, (i + 1) % size) for i in range(size)]

    def step(carry: tuple[Array, PyTree], _: None) -> tuple[tuple[Array, PyTree], None]:
        so_far, visiting = carry
        visiting = jax.lax.ppermute(visiting, axis, to_next_device)
        return (so_far + visit(visiting), visiting), None

    (summed, _), _ = jax.lax.scan(step, (local, rows), length=size - 1)
    return summed


def _mesh_in_use(tree: PyTree) -> AbstractMesh:
    """That of `jax.set_mesh`, or else that of the arrays. It is empty if there is neither."""
    context = jax.sharding.get_abstract_mesh()
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(tree))
    return next((mesh for mesh in (context, *meshes) if not mesh.empty), context)


def on_their_mesh(function: Callable[..., T]) -> Callable[..., T]:
    """Give the arrays that ``function`` creates the explicit mesh of its arguments, if any."""

    @wraps(function)
    def placed(*args: object, **kwargs: object) -> T:
        mesh = _mesh_in_use(args)
        with jax.sharding.use_abstract_mesh(mesh) if mesh.explicit_axes else nullcontext():
            return function(*args, **kwargs)

    return placed


def over_rows(
    function: Callable[[PyTree, PyTree, Axis], PyTree],
    mesh: Mesh | None,
    split: PyTree,
    whole: PyTree,
) -> PyTree:
    """Call ``function(split, whole, axis)``, with the leaves of ``split`` divided among devices.

    It returns a pair in the same way: what is divided, then what is the same on every device.
    """
    if mesh is None:
        return function(split, whole, None)
    # JAX allows one mesh in a program, so any that is in use stands in for the solver's.
    used = _mesh_in_use((split, whole))
    if not used.empty and used.size != mesh.size:
        raise ValueError(
            f"The solver's mesh has {mesh.size} devices, but that of jax.set_mesh or of the "
            f"arrays has {used.size}. Give the solver the same mesh."
        )
    automatic = Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
    chosen = automatic if used.empty else used
    axis = chosen.axis_names
    specs = PartitionSpec(axis), PartitionSpec()
    mapped = jax.shard_map(
        lambda split, whole: function(split, whole, axis),
        mesh=None if used.explicit_axes else chosen,
        in_specs=specs,
        out_specs=specs,
        check_vma=False,
    )
    if used.explicit_axes:
        mapped = on_their_mesh(jax.sharding.auto_axes(mapped, out_sharding=PartitionSpec()))
    return mapped(split, whole)
