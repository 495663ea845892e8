"""From checked rows to the data and the prior of the GP model."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from mthol.arrays import Floats, Inputs, Integers, rows_by_task
from mthol.gp.covariance import find_grid
from mthol.gp.model import GPRows
from mthol.gp.noise import needs_common_noise
from mthol.gp.prior import GPPrior
from mthol.gp.solvers.base import MEMORY_BUDGET
from mthol.gp.units import TargetUnits
from mthol.kernels import Kernel
from mthol.likelihoods import Likelihood
from mthol.likelihoods.mixtures import Latent
from mthol.linalg.sparse import sparse_rows
from mthol.tables.scaling import Scaling
from mthol.tables.schema import Rows
from mthol.tables.wild import tamed

# The prior spread of a task's mean, on the scale of a link.
_LINK_MEAN_SCALE = 1.5


def _robust(rows: Rows, likelihood: Likelihood) -> Rows:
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
    #: Whether the tasks have one scale, and one noise for their weights.
    common_noise: bool = False

    @classmethod
    def learn(
        cls, rows: Rows, num_tasks: int, standardize: bool, scaling: str, likelihood: Likelihood
    ) -> Self:
        center = spread = None
        if standardize and not scipy.sparse.issparse(rows.X):
            found = Scaling.learn(tamed(rows.X), rows.weight)
            center, spread = found.mean, np.where(found.kept, found.scale, np.inf)
        if likelihood.has_noise:
            units = TargetUnits.learn(_robust(rows, likelihood), num_tasks, scaling)
            common_noise = likelihood.is_conjugate and needs_common_noise(rows, units)
            if common_noise:
                units = TargetUnits.learn(rows, num_tasks, "shared")
            return cls(rows, center, spread, units, likelihood, common_noise=common_noise)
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

    def inputs(self, X: Inputs, levels: Integers | None = None) -> Inputs:
        """As the kernels see them, then any ``levels``. A column constant in training is 0."""
        if self.center is not None:
            X = (X - self.center) / self.spread
        X = X if X.shape[1] else np.zeros((X.shape[0], 1))
        return X if levels is None else np.column_stack([X, levels])

    def plus(self, more: Rows, num_tasks: int) -> Self:
        """With further rows, and units for the tasks that they bring."""
        rows, units, extra = self.rows.plus(more), self.units, num_tasks - self.num_tasks
        if self.likelihood.has_noise:
            units = units.with_tasks(_robust(rows, self.likelihood), num_tasks)
            return self._replace(rows=rows, units=units)
        offset = np.insert(units.offset, -1, np.zeros(extra))
        return self._replace(
            rows=rows, units=units._replace(offset=offset, scale=np.ones(len(offset)))
        )

    def data(self, memory_budget: float = MEMORY_BUDGET) -> GPRows:
        rows, (offset, scale) = self.rows, self.units.of(self.rows.task)
        X = self.inputs(rows.X, rows.levels)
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

    def centered(self, prior: GPPrior) -> GPPrior:
        """The prior, for these tasks' units."""
        offset, scale = self.units[:2]
        mean, spread = self.units.mean_prior()
        if not prior.means:
            mean = ((offset[-1] - offset) / scale)[:-1]
        loadings = None if prior.loadings is None else prior.loadings[-1] * scale[-1] / scale
        return prior._replace(
            num_tasks=self.num_tasks, mean=mean, mean_scale=spread, loadings=loadings
        )

    def prior(self, kernel: Kernel | None) -> GPPrior:
        return self.centered(
            GPPrior(
                kernel, self.num_tasks, propagate=self.propagate, common_noise=self.common_noise
            )
        )
