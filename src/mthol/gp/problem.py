"""From checked rows to the data and the prior of the GP model."""

from functools import reduce
from operator import add
from typing import NamedTuple, Self

import jax
import numpy as np
import scipy.sparse

from mthol import kernels
from mthol.arrays import Floats, Inputs, Integers, rows_by_task
from mthol.gp.covariance import find_grid
from mthol.gp.model import GPPrior, GPRows, kernel_values
from mthol.gp.solvers.base import MEMORY_BUDGET
from mthol.gp.units import TargetUnits
from mthol.likelihoods import Likelihood
from mthol.likelihoods.mixtures import Latent
from mthol.linalg.sparse import sparse_rows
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
# The prior spread of a task's mean, on the scale of a link.
_LINK_MEAN_SCALE = 1.5
# A linear term beside another starts with this much longer a lengthscale, and so a small variance.
_MINOR_TERM = 2.0


def starting_kernel(choice: str | kernels.Kernel | None, X: Inputs) -> kernels.Kernel:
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


def _tamed(rows: Rows, likelihood: Likelihood) -> Rows:
    return rows._replace(y=likelihood.tamed(rows.y, rows.task))


def _log_rates(rows: Rows, likelihood: Likelihood, pooled: Floats) -> tuple[float, float]:
    """The centre of the tasks' log rates, counted from the pooled one, and their spread.

    A new task's mean count is ``exp(centre + spread² / 2)``, so a vague spread would inflate it.
    """
    groups = rows_by_task(rows.task)
    given = rows.y, rows.weight, rows.sizes
    levels = np.array([likelihood.level(*(x[own] for x in given)) for own in groups])
    variance = levels.var(ddof=1) * (1 + 1 / len(groups)) if len(groups) > 1 else 0.0
    # Tasks without events overstate their rates. The pooled rate bounds a typical one.
    return min(float(levels.mean() - pooled), 0.0), float(np.sqrt(variance + 0.5 / len(groups)))


class GPProblem(NamedTuple):
    """The rows in the user's units, and how they are standardised.

    For a likelihood without noise, latent values count from ``origin``, and ``units`` holds no more
    than the prior of the tasks' means.
    """

    rows: Rows
    center: Floats | None
    spread: Floats | None
    units: TargetUnits
    likelihood: Likelihood
    origin: Floats | float = 0.0
    propagate: bool = False

    @classmethod
    def learn(
        cls, rows: Rows, num_tasks: int, standardize: bool, scaling: str, likelihood: Likelihood
    ) -> Self:
        center = spread = None
        if standardize and not scipy.sparse.issparse(rows.X):
            found = Scaling.learn(rows.X, rows.weight)
            center, spread = found.mean, np.where(found.kept, found.scale, np.inf)
        if likelihood.has_noise:
            units = TargetUnits.learn(_tamed(rows, likelihood), num_tasks, scaling)
            return cls(rows, center, spread, units, likelihood)
        origin = likelihood.origin(*(given := (rows.y, rows.weight, rows.sizes)))
        level, apart = float(np.mean(likelihood.level(*given) - origin)), _LINK_MEAN_SCALE
        if likelihood.size_is == "exposure":
            level, apart = _log_rates(rows, likelihood, origin)
        units = TargetUnits(
            np.append(np.zeros(num_tasks), level), np.ones(num_tasks + 1), 0.0, apart
        )
        return cls(rows, center, spread, units, likelihood, origin)

    def latent(self, standardized: Floats, task: Integers) -> Floats:
        """``(draws, rows, ...)`` latent values as the likelihood sees them."""
        offset, scale = (
            x.reshape(-1, *(1 for _ in self.likelihood.shape)) for x in self.units.of(task)
        )
        return self.origin + offset + scale * standardized

    def in_units(self, found: Latent, task: Integers) -> Latent:
        scale = self.units.of(task)[1]
        variance = scale.reshape(-1, *(1 for _ in self.likelihood.shape)) ** 2 * found.variance
        return Latent(self.latent(found.mean, task), variance, scale * found.size)

    def sized(self, found: Latent, rows: Rows) -> Latent:
        """The same at rows that have their own sizes, or a known part of their noise."""
        found, known = (
            self.in_units(found, rows.task),
            0 if rows.row_noise is None else rows.row_noise,
        )
        size = np.sqrt(found.size**2 + known) if self.likelihood.has_noise else rows.sizes
        return found._replace(size=np.broadcast_to(size, found.size.shape))

    @property
    def num_tasks(self) -> int:
        return len(self.units.scale) - 1

    @property
    def new_mean_scale(self) -> float:
        return float(self.units.mean_spread / self.units.scale[-1])

    def inputs(self, X: Inputs) -> Inputs:
        """As the kernel sees them. A column that was constant in training is 0."""
        if self.center is not None:
            X = (X - self.center) / self.spread
        return X if X.shape[1] else np.zeros((X.shape[0], 1))

    def plus(self, more: Rows, num_tasks: int) -> Self:
        """With further rows, and units for the tasks that they bring."""
        rows, units, extra = self.rows.plus(more), self.units, num_tasks - self.num_tasks
        if self.likelihood.has_noise:
            units = units.with_tasks(_tamed(rows, self.likelihood), num_tasks)
            return self._replace(rows=rows, units=units)
        offset = np.insert(units.offset, -1, np.zeros(extra))
        return self._replace(
            rows=rows, units=units._replace(offset=offset, scale=np.ones(len(offset)))
        )

    def data(self, memory_budget: float = MEMORY_BUDGET) -> GPRows:
        rows, (offset, scale) = self.rows, self.units.of(self.rows.task)
        X = self.inputs(rows.X)
        X = sparse_rows(X, memory_budget) if scipy.sparse.issparse(X) else X
        return GPRows(
            X=X,
            task=rows.task,
            y=(rows.y - offset) / scale,
            weight=None if (rows.weight == 1).all() else rows.weight,
            row_noise=None if rows.row_noise is None else rows.row_noise / scale**2,
            size=rows.size,
            likelihood=self.likelihood,
            origin=np.asarray(self.origin),
            grid=find_grid(X, rows.task, self.num_tasks),
        )

    def prior(self, kernel: kernels.Kernel, degree: float = 2.0) -> GPPrior:
        return GPPrior(
            kernel, self.num_tasks, degree, *self.units.mean_prior(), propagate=self.propagate
        )
