"""A shared term whose inputs repeat, such as the times of a panel, has a feature for each value.

Those are Nyström's features through every distinct input. So they are exact among the observed
rows, and between those and new ones.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.arrays import Integers
from mthol.gp.covariance.terms import Points, Shared, TermCovariance
from mthol.kernels import Constant, Kernel, Product, Restricted, Sum
from mthol.kernels.base import outer_rows
from mthol.linalg.low_rank import nystrom

# Of the mean variance, so that a smooth kernel can be factorised.
_NUGGET = 1e-11


def _seen(kernel: Kernel, columns: Integers) -> set[int]:
    """Those of the columns on which the kernel may depend."""
    match kernel:
        case Restricted():
            return _seen(kernel.kernel, columns[list(kernel.columns)])
        case Sum() | Product():
            return _seen(kernel.left, columns) | _seen(kernel.right, columns)
        case Constant():
            return set()
    return set(columns.tolist())


class RepeatedInputs(NamedTuple):
    #: The first row at each distinct input.
    first: Integers
    #: The number of each row's input.
    point: Integers

    @classmethod
    def find(cls, term: TermCovariance, X: np.ndarray) -> Self | None:
        """None unless the term is shared, and an input comes twice on average."""
        if not isinstance(term, Shared):
            return None
        inputs = X[:, sorted(_seen(term.kernel, np.arange(X.shape[1])))]
        _, first, point = np.unique(inputs, axis=0, return_index=True, return_inverse=True)
        return cls(first, point.ravel()) if 2 * len(first) <= len(X) else None

    def _root(self, term: TermCovariance, observed: Points) -> Array:
        inputs = observed[0][self.first]
        block = term.kernel(inputs, inputs)
        nugget = max(_NUGGET, 10 * len(block) * float(jnp.finfo(block.dtype).eps))
        diagonal = nugget * jnp.diagonal(block).mean() * jnp.eye(len(block), dtype=block.dtype)
        return jnp.linalg.cholesky(block + diagonal)

    def features(self, term: TermCovariance, observed: Points) -> Array:
        return outer_rows(term.root(observed[1]), self._root(term, observed)[self.point])

    def features_at(self, term: TermCovariance, observed: Points, rows: Points) -> Array:
        X, task = rows
        cross = term.kernel(X, observed[0][self.first])
        return outer_rows(term.root(task), nystrom(cross, self._root(term, observed)))
