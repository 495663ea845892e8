"""Pass a model's arguments through ``jit``, so that data of the same shape compile once."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Self

import jax
import numpy as np

from mthol.trees import AnyArray, PyTree


def _on_device(x: AnyArray | float) -> jax.Array:
    if isinstance(x, jax.Array) and not getattr(x, "weak_type", False):
        return x
    return jax.device_put(np.asarray(x))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Arguments:
    """A pytree whose arrays and floats are traced, and whose other leaves (sizes) are static."""

    traced: list[jax.Array | None]
    fixed: tuple[Hashable, ...] = field(metadata={"static": True})
    structure: jax.tree_util.PyTreeDef = field(metadata={"static": True})

    @classmethod
    def of(cls, args: PyTree) -> Self:
        leaves, structure = jax.tree.flatten(args)
        numeric = [isinstance(x, jax.Array | np.ndarray | float) for x in leaves]
        pairs = list(zip(leaves, numeric, strict=True))
        traced = [_on_device(x) if keep else None for x, keep in pairs]
        return cls(traced, tuple(None if keep else x for x, keep in pairs), structure)

    def unpack(self) -> PyTree:
        pairs = zip(self.traced, self.fixed, strict=True)
        return self.structure.unflatten([b if a is None else a for a, b in pairs])
