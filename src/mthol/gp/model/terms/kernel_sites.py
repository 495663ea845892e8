"""Read a kernel: the names of its hyperparameters, and the inputs that each part of it sees."""

from collections import Counter
from collections.abc import Iterator

import jax
import numpy as np
from jax import Array

from mthol import kernels
from mthol.arrays import Integers
from mthol.gp.model.terms.log_normals import Hyperparameters, LogNormals, spread_within
from mthol.kernels import Kernel
from mthol.kernels.standard import Scaled

# The model's other hyperparameters. A kernel's field with such a name gets a number after it.
_RESERVED = (
    *("W", "degree", "mean", "task_covariance", "shared_scale", "scale", "own_scale", "noise"),
    *("noise_spread", "mean_factor", "loading_scale"),
)


def _leaf_names(kernel: Kernel) -> list[str | None]:
    """None for a leaf that is not learned. A second ``lengthscale`` is ``lengthscale_2``."""
    seen = Counter(_RESERVED)
    names = []
    for path, _ in jax.tree.leaves_with_path(kernel):
        name = next(key.name for key in reversed(path) if hasattr(key, "name"))
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return [None if name.startswith("_") else name for name in names]


def kernel_values(kernel: Kernel) -> dict[str, Array]:
    """A kernel's hyperparameters by name."""
    pairs = zip(_leaf_names(kernel), jax.tree.leaves(kernel), strict=True)
    return {name: leaf for name, leaf in pairs if name}


def kernel_from(template: Kernel, sites: Hyperparameters, prefix: str) -> Kernel:
    """The template with the values of the sites whose names start with ``prefix``."""
    leaves, structure = jax.tree.flatten(template)
    pairs = zip(_leaf_names(template), leaves, strict=True)
    values = [sites[prefix + name] if name else leaf for name, leaf in pairs]
    return jax.tree.unflatten(structure, values)


def kernel_priors(kernel: Kernel) -> dict[str, LogNormals]:
    """Priors that are centred on the kernel's own values."""
    return {
        name: LogNormals(np.asarray(value), within=spread_within(np.size(value)))
        for name, value in kernel_values(kernel).items()
    }


def _factors(kernel: Kernel, columns: Integers) -> Iterator[tuple[Kernel, Integers]]:
    """Each kernel that holds no other, with those of the ``columns`` that it sees."""
    inner = [field for field in vars(kernel).values() if isinstance(field, Kernel)]
    if isinstance(kernel, kernels.Restricted):
        columns = columns[list(kernel.columns)]
    if not inner:
        yield kernel, columns
    for part in inner:
        yield from _factors(part, columns)


def kernel_inputs(kernel: Kernel, num_columns: int) -> Integers:
    """The columns on which the kernel depends, leaving out what only compares levels."""
    is_seen = np.zeros(num_columns, bool)
    for factor, columns in _factors(kernel, np.arange(num_columns)):
        is_seen[columns] |= not isinstance(factor, kernels.Constant | kernels.Same)
    return np.flatnonzero(is_seen)


def lengthscale_inputs(kernel: Kernel, num_inputs: int) -> dict[str, Integers]:
    """For each hyperparameter that is a length along some of the inputs: their positions."""
    every_input = np.arange(num_inputs)
    by_leaf = {
        id(factor.lengthscale): columns
        for factor, columns in _factors(kernel, every_input)
        if isinstance(factor, Scaled)
    }
    inputs = {}
    for name, value in kernel_values(kernel).items():
        if id(value) in by_leaf:
            inputs[name] = by_leaf[id(value)]
        elif name.startswith("lengthscale") and np.shape(value) == (num_inputs,):
            inputs[name] = every_input
    return inputs


def describe_kernel(kernel: Kernel) -> str:
    """Its form, without its values."""
    match kernel:
        case kernels.Sum():
            return f"{describe_kernel(kernel.left)} + {describe_kernel(kernel.right)}"
        case kernels.Product():
            factors = map(describe_kernel, (kernel.left, kernel.right))
            return " * ".join(f"({text})" if " + " in text else text for text in factors)
        case kernels.Restricted():
            return describe_kernel(kernel.kernel)
        case kernels.Spanned():
            return f"{describe_kernel(kernel.kernel)} spanned by {kernel.num_anchors} rows"
    return type(kernel).__name__
