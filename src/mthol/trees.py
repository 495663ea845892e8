"""A base class whose subclasses are frozen dataclasses and JAX pytrees."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

#: Any nest of arrays that JAX can flatten. Python's types cannot express it.
PyTree: TypeAlias = Any
#: A NumPy or a JAX array.
AnyArray: TypeAlias = jax.Array | np.ndarray
T = TypeVar("T")


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """A field that JAX does not trace: a size, a flag or a function."""
    return dataclasses.field(default=default, metadata={"static": True})


def saved_as(name: str, *, default: Any = dataclasses.MISSING) -> Any:
    """A private field of a public object, with the name that it has in a saved model."""
    return dataclasses.field(default=default, metadata={"saved_as": name})


def is_traced(*trees: object) -> bool:
    """Whether any value is unknown until a compiled program runs, or carries a derivative."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_known(*trees: object) -> bool:
    """Whether this process can read every value now."""
    remote = any(
        not getattr(x, "is_fully_addressable", True)
        for x in jax.tree.leaves(trees)
        if not is_traced(x)
    )
    return not remote and not is_traced(trees)


def as_dtype(tree: T, dtype: DTypeLike) -> T:
    """Give every float in a pytree one type."""

    def convert(leaf: ArrayLike) -> jax.Array:
        return jnp.asarray(
            leaf, dtype if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else None
        )

    return jax.tree.map(convert, tree)


def require_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def require_counts(node: object, **least: int) -> None:
    """`require_count` for each of these fields that the node has, unless it is None."""
    for name, value in vars(node).items():
        if name in least and value is not None:
            require_count(name, value, least[name])


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static, saved_as))
class Node:
    """Declare the fields as annotations. ``__post_init__`` runs only when a caller builds one."""

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False)(cls))  # type: ignore[arg-type]
        untraced = [f.name for f in fields if f.metadata.get("static")]
        traced = [f.name for f in fields if f.name not in untraced]

        def flatten(node: Node) -> tuple[list[object], tuple[object, ...]]:
            if stray := set(vars(node)) - {*untraced, *traced}:
                raise TypeError(
                    f"{cls.__name__} must declare its attributes as annotated fields, such as "
                    f"'{min(stray)}: float', and define no __init__."
                )
            return [getattr(node, k) for k in traced], tuple(getattr(node, k) for k in untraced)

        def unflatten(constants: tuple[object, ...], leaves: Iterable[object]) -> Node:
            node = object.__new__(cls)
            vars(node).update(zip([*untraced, *traced], [*constants, *leaves], strict=True))
            return node

        def with_names(node: Node) -> tuple[list[tuple[object, object]], tuple[object, ...]]:
            leaves, constants = flatten(node)
            return list(zip(map(jax.tree_util.GetAttrKey, traced), leaves, strict=True)), constants

        jax.tree_util.register_pytree_with_keys(cls, with_names, unflatten, flatten)

    def _replace(self, **changes: object) -> Self:
        node = object.__new__(type(self))
        vars(node).update(vars(self), **changes)
        return node
