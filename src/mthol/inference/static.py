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

    #: Each leaf is in one of these two, with None at its place in the other.
    traced: list[jax.Array | None]
    fixed: tuple[Hashable, ...] = field(metadata={"static": True})
    structure: jax.tree_util.PyTreeDef = field(metadata={"static": True})

    @classmethod
    def of(cls, args: PyTree) -> Self:
        leaves, structure = jax.tree.flatten(args)
        numeric = [isinstance(x, jax.Array | np.ndarray | float) for x in leaves]
        pairs = list(zip(leaves, numeric, strict=True))
        traced = [_on_device(x) if is_numeric else None for x, is_numeric in pairs]
        return cls(traced, tuple(None if is_numeric else x for x, is_numeric in pairs), structure)

    def unpack(self) -> PyTree:
        pairs = zip(self.traced, self.fixed, strict=True)
        return self.structure.unflatten(
            [fixed if traced is None else traced for traced, fixed in pairs]
        )
