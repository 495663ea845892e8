"""Shape checks shared by the matrix distributions."""

from numbers import Integral

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mthol.distributions.spectral import as_float


def matrix_location(loc: ArrayLike, num_rows: int, num_cols: int) -> Array:
    """Broadcast a location to ``(..., num_rows, num_cols)``."""
    for name, size in (("num_rows", num_rows), ("num_cols", num_cols)):
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {size!r}.")
    loc = as_float(loc)
    shape = (*loc.shape[:-2], num_rows, num_cols)
    try:
        return jnp.broadcast_to(loc, shape)
    except ValueError:
        raise ValueError(
            f"loc has shape {loc.shape}, which does not broadcast to {shape[-2:]}. For one mean "
            f"per row, shared by the columns, pass shape ({num_rows}, 1)."
        ) from None


def centered(value: ArrayLike, loc: Array) -> Array:
    """Subtract the location from a value that must have the same matrix shape."""
    value = as_float(value)
    if value.shape[-2:] != loc.shape[-2:]:
        raise ValueError(
            f"Expected matrices of shape {loc.shape[-2:]}, with one column per task, but the "
            f"value has shape {value.shape}."
        )
    return value - loc
