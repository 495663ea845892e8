"""From checked rows to the data and the prior of the GP model."""

from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import scipy.sparse
from scipy.special import logit, ndtri

from mthol import kernels
from mthol.gp.covariance import find_grid
from mthol.gp.model import GPPrior, GPRows, kernel_values
from mthol.gp.solvers.base import MEMORY_BUDGET
from mthol.gp.units import TargetUnits
from mthol.linalg.sparse import as_rows
from mthol.linear.two_level import Floats
from mthol.tables.scaling import Scaling
from mthol.tables.schema import Rows

KERNELS = {
    "rbf": kernels.RBF,
    "matern12": kernels.Matern12,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "linear": kernels.Linear,
}
DEFAULT_KERNEL = "matern52+linear"
_CLASS_MEAN_SCALE = 1.5
# A linear term beside another starts with this much longer a lengthscale, and so a small variance.
_MINOR_TERM = 2.0


def starting_kernel(choice: Any, X: Any) -> kernels.Kernel:
    """The user's kernel, or a named one whose lengthscales suit these inputs."""
    sparse = scipy.sparse.issparse(X)
    if isinstance(choice, kernels.Kernel):
        for name, value in kernel_values(choice).items():
            if np.asarray(value).dtype.kind not in "iuf" or not np.all(np.asarray(value) > 0):
                raise ValueError(
                    f"The kernel's {name} is {value!r}, but every field is learned as a positive "
                    "number. Keep a fixed setting in a class attribute without an annotation."
                )
        return jax.tree.map(lambda leaf: np.asarray(leaf, float), choice)
    if choice is None:
        choice = "linear" if sparse else DEFAULT_KERNEL
    names = (
        [name.strip() for name in choice.lower().split("+")] if isinstance(choice, str) else [""]
    )
    if not set(names) <= set(KERNELS):
        raise ValueError(
            f"kernel must be an mthol.kernels.Kernel, or names joined by '+' from "
            f"{', '.join(KERNELS)}; not {choice!r}."
        )
    if sparse:
        length = np.asarray(np.sqrt(X.multiply(X).sum() / X.shape[0]) or 1.0)
    else:
        length = np.full(X.shape[1], np.sqrt((X**2).sum(1).mean()) or 1.0)
    minor = [name == "linear" and len(names) > 1 for name in names]
    return reduce(
        add, (KERNELS[k](length * _MINOR_TERM**b) for k, b in zip(names, minor, strict=True))
    )


class GPProblem(NamedTuple):
    """The rows in the user's units, and how they are standardised. Classes have a ``link``.

    For classes, ``units`` holds no more than the prior of the tasks' means on the link's scale.
    """

    rows: Rows
    center: Floats | None
    spread: Floats | None
    units: TargetUnits
    link: str | None
    propagate: bool = False

    @classmethod
    def learn(
        cls, rows: Rows, num_tasks: int, standardize: bool, scaling: str, link: str | None
    ) -> Self:
        center = spread = None
        if standardize and not scipy.sparse.issparse(rows.X):
            found = Scaling.learn(rows.X, rows.weight)
            center, spread = found.mean, np.where(found.kept, found.scale, np.inf)
        if link is None:
            return cls(rows, center, spread, TargetUnits.learn(rows, num_tasks, scaling), None)
        rate = (rows.weight @ rows.y + 1) / (rows.weight.sum() + 2)
        offset = np.append(np.zeros(num_tasks), logit(rate) if link == "logit" else ndtri(rate))
        return cls(
            rows,
            center,
            spread,
            TargetUnits(offset, np.ones(num_tasks + 1), 0.0, _CLASS_MEAN_SCALE),
            link,
        )

    @property
    def num_tasks(self) -> int:
        return len(self.units.scale) - 1

    @property
    def new_mean_scale(self) -> float:
        return float(self.units.mean_spread / self.units.scale[-1])

    def inputs(self, X: Any) -> Any:
        """As the kernel sees them. A column that was constant in training is 0."""
        if self.center is not None:
            X = (X - self.center) / self.spread
        return X if X.shape[1] else np.zeros((X.shape[0], 1))

    def plus(self, more: Rows, num_tasks: int) -> Self:
        """With further rows, and units for the tasks that they bring."""
        rows, units, extra = self.rows.plus(more), self.units, num_tasks - self.num_tasks
        if self.link is None:
            return self._replace(rows=rows, units=units.with_tasks(rows, num_tasks))
        offset = np.insert(units.offset, -1, np.zeros(extra))
        return self._replace(
            rows=rows, units=units._replace(offset=offset, scale=np.ones(len(offset)))
        )

    def data(self, memory_budget: float = MEMORY_BUDGET) -> GPRows:
        rows, (offset, scale) = self.rows, self.units.of(self.rows.task)
        X = self.inputs(rows.X)
        X = as_rows(X, memory_budget) if scipy.sparse.issparse(X) else X
        return GPRows(
            X=X,
            task=rows.task,
            y=(rows.y - offset) / scale,
            weight=None if (rows.weight == 1).all() else rows.weight,
            row_noise=None if rows.row_noise is None else rows.row_noise / scale**2,
            link=self.link,
            grid=find_grid(X, rows.task, self.num_tasks),
        )

    def prior(self, kernel: kernels.Kernel, degree: Any = 2.0) -> GPPrior:
        return GPPrior(
            kernel, self.num_tasks, degree, *self.units.mean_prior(), propagate=self.propagate
        )
