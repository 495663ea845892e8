"""From the kernel that a user names or writes, to the one that a fit starts with."""

from functools import reduce
from operator import add

import jax
import numpy as np
import scipy.sparse

from mthol import kernels
from mthol.arrays import Floats, Inputs
from mthol.gp.model.terms.kernel_sites import kernel_values
from mthol.kernels import Kernel
from mthol.tables.wild import tamed

#: A kernel, its name, or None for the default.
KernelChoice = str | Kernel | None
_BY_NAME = {
    "rbf": kernels.RBF,
    "matern12": kernels.Matern12,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "linear": kernels.Linear,
}
_DEFAULT = "matern52+linear"
#: A linear term beside another starts with this much longer a lengthscale, and so a small variance.
MINOR_TERM = 2.0


def typical_length(X: Inputs) -> Floats:
    """The rows' root mean square length: one for each input, or one for all if X is sparse."""
    if scipy.sparse.issparse(X):
        return np.asarray(np.sqrt(X.multiply(X).sum() / X.shape[0]) or 1.0)
    return np.full(X.shape[1], np.sqrt((tamed(X) ** 2).sum(1).mean()) or 1.0)


def starting_kernel(choice: KernelChoice, X: Inputs) -> Kernel:
    """The user's kernel, or a named one whose lengthscales suit these inputs."""
    if isinstance(choice, Kernel):
        for name, value in kernel_values(choice).items():
            if np.asarray(value).dtype.kind not in "iuf" or not np.all(np.asarray(value) > 0):
                raise ValueError(
                    f"The kernel's {name} is {value!r}, but every field is learned as a positive "
                    "number. Keep a fixed setting in a class attribute without an annotation."
                )
        return jax.tree.map(lambda leaf: np.asarray(leaf, float), choice)
    if choice is None:
        choice = "linear" if scipy.sparse.issparse(X) else _DEFAULT
    names = [x.strip() for x in choice.lower().split("+")] if isinstance(choice, str) else [""]
    if not set(names) <= set(_BY_NAME):
        raise ValueError(
            f"kernel must be an mthol.kernels.Kernel, names joined by '+' from "
            f"{', '.join(_BY_NAME)}, or a dict of those by term; not {choice!r}."
        )
    factors = {"linear": MINOR_TERM} if len(names) > 1 else {}
    return reduce(add, (_BY_NAME[x](typical_length(X) * factors.get(x, 1.0)) for x in names))


def with_units(kernel: Kernel, spread: Floats, time: int | None) -> Kernel:
    """Tell each `Periodic` its input's ``spread``. Of several inputs, it takes the ``time``."""

    def walk(node: Kernel, columns: list[int]) -> Kernel:
        if isinstance(node, kernels.Restricted):
            inner = [columns[j] for j in node.columns if -len(columns) <= j < len(columns)]
            return node._replace(kernel=walk(node.kernel, inner or columns))
        if isinstance(node, kernels.Periodic):
            place = columns.index(time) if time is not None and time in columns else 0
            node = node._replace(
                _unit=np.asarray(np.nan_to_num(spread[columns[place]], posinf=1.0))
            )
            return node.on([place]) if len(columns) > 1 and time in columns else node
        if isinstance(node, kernels.Sum | kernels.Product):
            return node._replace(left=walk(node.left, columns), right=walk(node.right, columns))
        return node

    return walk(kernel, list(range(len(spread))))
