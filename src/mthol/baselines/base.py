"""What the baselines share: standardised rows in, and a linear function for each task out."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from mthol.estimators import settings
from mthol.estimators.base import Fitted
from mthol.estimators.mapped import MappedEstimator
from mthol.gp.units import TargetUnits
from mthol.linear.fitting import to_problem
from mthol.linear.posterior import Tasks
from mthol.linear.problem import Problem
from mthol.linear.two_level import Floats
from mthol.tables.schema import Rows, Schema

_BACKFITS = 10


class Tuned(NamedTuple):
    """The ``(m, p + 1)`` effects, each task's held-out squared error, and further attributes."""

    effects: Floats
    errors: Floats
    attributes: dict[str, Any]
    trouble: str | None = None


class Baseline(MappedEstimator):
    _coef: Floats
    _intercept: Floats
    _noise: Floats

    def __init__(
        self,
        task_column: Any = None,
        *,
        kernel: Any = None,
        num_components: int | None = 200,
        standardize: bool = True,
    ) -> None:
        self.task_column = task_column
        self.kernel = kernel
        self.num_components = num_components
        self.standardize = standardize

    @abstractmethod
    def _tune(self, problem: Problem) -> Tuned: ...

    def _refuse_known_noise(self, rows: Rows) -> None:
        if rows.row_noise is not None:
            raise ValueError(f"{type(self).__name__} has no use for row_noise. Pass sample_weight.")

    def _fit_linear(self, schema: Schema, rows: Rows, alike: bool) -> Fitted:
        self._refuse_known_noise(rows)
        none = np.zeros(rows.X.shape[1], bool)
        problem, units = to_problem(rows, len(schema.tasks), none, is_classifier(self), alike)
        if not problem.X.shape[1]:
            raise ValueError(f"{type(self).__name__} needs an input that is not constant.")
        with settings.numerics(problem.X.shape[1]):
            effects, errors, attributes, trouble = self._tune(problem)
        # A new task, in the last row, gets the tasks' average.
        coef, intercept = units.effects(np.vstack([effects, effects.mean(0)]))
        noise = units.y_scale * np.sqrt(np.append(errors, errors.mean()))
        attributes |= {"coef_": coef[:-1], "intercept_": intercept[:-1], "_inputs": units.inputs}
        return Fitted(
            attributes | {"_coef": coef, "_intercept": intercept, "_noise": noise}, trouble
        )

    def _log_odds(self, X: Floats, task: Tasks) -> Floats:
        task = np.maximum(task, -1)
        return np.einsum("np,np->n", X, self._coef[task]) + self._intercept[task]

    def _moments(self, X: Floats, task: Tasks) -> tuple[Floats, Floats, Floats]:
        return self._log_odds(X, task), np.zeros(len(task)), self._noise[np.maximum(task, -1)] ** 2


class Centered(NamedTuple):
    """``y = offset[task] + scale[task] * targets``: each task's level and size, partly pooled."""

    targets: Floats
    offset: Floats
    scale: Floats

    @classmethod
    def of(cls, problem: Problem) -> "Centered":
        task, y, m = problem.task, problem.y, problem.num_tasks
        rows = Rows(None, task, y, problem.weight, None, task)
        units = TargetUnits.learn(rows, m, "shared" if problem.binary else "auto")
        scale, count = units.scale[:-1], problem.per_task(np.ones(len(y)))
        weighted = problem.X.T * problem.weight
        solve = np.linalg.solve(weighted @ problem.X + 10 * np.eye(len(weighted)), weighted)
        explained = np.zeros(len(y))
        # A task's level is what a slope common to all the tasks leaves unexplained.
        for _ in range(_BACKFITS):
            left = y - scale[task] * explained
            means = problem.per_task(left) / count
            within = problem.weight @ ((left - means[task]) / scale[task]) ** 2
            error = (within + 1) / max(count.sum() - m + 1, 1) * scale**2 / count
            between = max(np.mean((means - means.mean()) ** 2 - error), 0.0)
            offset = means + error / (between + error) * (means.mean() - means)
            explained = problem.X @ (solve @ ((y - offset[task]) / scale[task]))
        return cls((y - offset[task]) / scale[task], offset, scale)

    def restore(self, effects: Floats, errors: Floats) -> tuple[Floats, Floats]:
        effects = effects * self.scale[:, None]
        effects[:, -1] += self.offset
        return effects, errors * self.scale**2
