"""A GP's training rows, and how they are standardised."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from mthol.arrays import Floats, Inputs, Integers, rows_by_task
from mthol.gp.covariance.matrix import find_grid
from mthol.gp.model.common_noise import common_noise_share
from mthol.gp.model.data import GPData
from mthol.gp.model.pilot.timeline import Timeline
from mthol.gp.model.units import TargetUnits
from mthol.gp.solvers.base import MEMORY_BUDGET
from mthol.likelihoods import Likelihood
from mthol.likelihoods.mixtures import Latent
from mthol.linalg.sparse import sparse_rows
from mthol.rows import Rows
from mthol.rules import Rules
from mthol.tables.scaling import Scaling
from mthol.tables.wild import tamed

# The prior spread of a task's mean, on the scale of a link.
_LINK_MEAN_SCALE = 1.5


def _without_outliers(rows: Rows, likelihood: Likelihood) -> Rows:
    """On the latent scale. Heavy tails pull their outliers in, lest those set the units."""
    rows = likelihood.as_latent(rows)
    return rows._replace(y=likelihood.tamed(rows.y, rows.task))


def _log_rates(rows: Rows, likelihood: Likelihood, pooled: Floats) -> tuple[float, float]:
    """The centre of the tasks' log rates, counted from the pooled one, and their spread.

    A new task's mean count is ``exp(centre + spread² / 2)``, so a vague spread would inflate it.
    """
    tasks = [rows.without_inputs().take(positions) for positions in rows_by_task(rows.task)]
    levels = np.array([likelihood.level(task.y, task.weight, task.size) for task in tasks])
    variance = levels.var(ddof=1) * (1 + 1 / len(tasks)) if len(tasks) > 1 else 0.0
    # Tasks without events overstate their rates. The pooled rate bounds a typical one.
    center = min(float(levels.mean() - pooled), 0.0)
    return center, float(np.sqrt(variance + 0.5 / len(tasks)))


def _link_units(rows: Rows, num_tasks: int, likelihood: Likelihood, origin: Floats) -> TargetUnits:
    """They leave the latent values as they are, and hold only the prior of the tasks' means."""
    if likelihood.size_is == "exposure":
        center, spread = _log_rates(rows, likelihood, origin)
    else:
        center = float(np.mean(likelihood.level(rows.y, rows.weight, rows.size) - origin))
        spread = _LINK_MEAN_SCALE
    return TargetUnits(np.append(np.zeros(num_tasks), center), np.ones(num_tasks + 1), 0.0, spread)


class GPProblem(NamedTuple):
    #: In the user's units.
    rows: Rows
    #: Of the inputs, if they are standardised. A constant input has an infinite spread.
    center: Floats | None
    spread: Floats | None
    units: TargetUnits
    likelihood: Likelihood
    #: What the latent values count from, under a link.
    origin: Floats | float = 0.0
    #: As in `GPData`.
    may_propagate: bool = False
    #: How far the tasks have one scale, and one noise for their weights: from 0 to 1.
    common_noise: float = 0.0
    timeline: Timeline | None = None

    @classmethod
    def learn(
        cls,
        rows: Rows,
        num_tasks: int,
        standardize: bool,
        target_scaling: str,
        likelihood: Likelihood,
        timeline: Timeline | None = None,
        rules: Rules = Rules(),  # noqa: B008
    ) -> Self:
        center = spread = None
        if standardize and not scipy.sparse.issparse(rows.X):
            scaling = Scaling.learn(tamed(rows.X), rows.weight)
            center = scaling.mean
            spread = np.where(scaling.kept, scaling.scale, np.inf)
        if not likelihood.has_noise:
            origin = likelihood.origin(rows.y, rows.weight, rows.size)
            units = _link_units(rows, num_tasks, likelihood, origin)
            return cls(rows, center, spread, units, likelihood, origin, timeline=timeline)
        latent = _without_outliers(rows, likelihood)
        by_steps = timeline is not None and rules.step_units
        roughness = timeline.roughness(latent, num_tasks) if timeline and by_steps else 1.0
        units = TargetUnits.learn(latent, num_tasks, target_scaling, 1.0, roughness)
        common = 0.0
        if likelihood.is_conjugate:
            common = common_noise_share(latent, units, may_be_skewed=likelihood.is_additive)
        if common:
            units = TargetUnits.learn(latent, num_tasks, target_scaling, 1 - common, roughness)
        return cls(rows, center, spread, units, likelihood, common_noise=common, timeline=timeline)

    @property
    def num_tasks(self) -> int:
        return len(self.units.scale) - 1

    def plus(self, more: Rows, num_tasks: int) -> Self:
        """With further rows, and units for the tasks that they bring."""
        rows = self.rows.plus(more)
        if self.likelihood.has_noise:
            units = self.units.with_tasks(_without_outliers(rows, self.likelihood), num_tasks)
        else:
            offset = np.insert(self.units.offset, -1, np.zeros(num_tasks - self.num_tasks))
            units = self.units._replace(offset=offset, scale=np.ones(len(offset)))
        return self._replace(rows=rows, units=units)

    # To the standardised scale.

    @property
    def input_spreads(self) -> Floats:
        """What each column of `inputs` was divided by."""
        if self.spread is None or not len(self.spread):
            return np.ones(max(self.rows.X.shape[1], 1))
        return self.spread

    def inputs(self, X: Inputs) -> Inputs:
        """As the kernels see them. They need a column, so a table of no inputs gets one of 0."""
        if self.center is not None:
            X = (X - self.center) / self.spread
        return X if X.shape[1] else np.zeros((X.shape[0], 1))

    def with_model_inputs(self, rows: Rows) -> Rows:
        """Their X becomes the `inputs`, and then the levels of the further groupings."""
        X = self.inputs(rows.X)
        return rows._replace(X=np.column_stack([X, rows.levels]) if rows.levels.shape[1] else X)

    def data(self, memory_budget: float = MEMORY_BUDGET) -> GPData:
        rows = self.with_model_inputs(self.likelihood.as_latent(self.rows))
        offset, scale = self.units.of(rows.task)
        rows = rows._replace(y=(rows.y - offset) / scale)
        if rows.known_variance is not None:
            rows = rows._replace(known_variance=rows.known_variance / scale**2)
        if scipy.sparse.issparse(rows.X):
            rows = rows._replace(X=sparse_rows(rows.X, memory_budget))
        return GPData(
            rows=rows,
            likelihood=self.likelihood,
            origin=np.asarray(self.origin),
            is_weighted=bool((rows.weight != 1).any()),
            may_propagate=self.may_propagate,
            grid=find_grid(rows.X, rows.task, self.num_tasks),
        )

    # And back.

    @property
    def task_scales(self) -> Floats:
        """Each task's unit in those of ``y``. In logarithms, that is at its typical level."""
        scale, offset = self.units.scale[:-1], self.units.offset[:-1]
        return scale * np.exp(offset) if self.likelihood.is_in_logs else scale

    def _by_row(self, values: Floats) -> Floats:
        return values.reshape(-1, *(1 for _ in self.likelihood.shape))

    def latent(self, standardized: Floats, task: Integers) -> Floats:
        """``(draws, rows, ...)`` latent values as the likelihood sees them."""
        offset, scale = map(self._by_row, self.units.of(task))
        return self.origin + offset + scale * standardized

    def in_units(self, latent: Latent, task: Integers) -> Latent:
        _, scale = self.units.of(task)
        variance = self._by_row(scale) ** 2 * latent.variance
        return Latent(self.latent(latent.mean, task), variance, scale * latent.size)

    def for_likelihood(self, latent: Latent, rows: Rows) -> Latent:
        """`in_units`, with the rows' exposures or trials, or the known part of their noise."""
        return self.likelihood.sized(self.in_units(latent, rows.task), rows)
