"""One linear model per task, or one for all the tasks."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from mthol.baselines.tuning import Sample
from mthol.estimators import settings
from mthol.estimators.base import Fitted, TableClassifier, TableEstimator, TableRegressor
from mthol.estimators.linear_fit import standardize
from mthol.estimators.schema import Rows, Schema
from mthol.inference.gaussian import Floats
from mthol.inference.posterior import Tasks
from mthol.inference.problem import Problem


class _Baseline(TableEstimator):
    _binary: ClassVar[bool]
    _coef: Floats
    _intercept: Floats
    _noise: Floats

    @abstractmethod
    def _tune(self, problem: Problem) -> tuple[Floats, Floats]:
        """The ``(m, p + 1)`` effects, and each task's held-out loss."""

    def _fit(self, schema: Schema, rows: Rows) -> Fitted:
        if rows.row_noise is not None:
            raise ValueError(f"{type(self).__name__} has no use for row_noise. Pass sample_weight.")
        none = np.zeros(rows.X.shape[1], bool)
        problem, units = standardize(rows, len(schema.tasks), none, self._binary)
        if not problem.X.shape[1]:
            raise ValueError(f"{type(self).__name__} needs an input that is not constant.")
        with settings.numerics(problem.X.shape[1]):
            effects, losses = self._tune(problem)
        # A new task, in the last row, gets the tasks' average.
        coef, intercept = units.effects(np.vstack([effects, effects.mean(0)]))
        noise = units.y_scale * np.sqrt(np.append(losses, losses.mean()))
        attributes = {"coef_": coef[:-1], "intercept_": intercept[:-1]}
        return Fitted(attributes | {"_coef": coef, "_intercept": intercept, "_noise": noise})

    def _log_odds(self, X: Floats, task: Tasks) -> Floats:
        task = np.maximum(task, -1)
        return (X * self._coef[task]).sum(-1) + self._intercept[task]

    def _moments(self, X: Floats, task: Tasks) -> tuple[Floats, Floats, Floats]:
        return self._log_odds(X, task), np.zeros(len(X)), self._noise[np.maximum(task, -1)] ** 2


class _Separate(_Baseline):
    def __init__(self, task_column: Any = None, *, shared_penalty: bool = True) -> None:
        self.task_column = task_column
        self.shared_penalty = shared_penalty

    def _tune(self, problem: Problem) -> tuple[Floats, Floats]:
        samples = [
            Sample(problem.X[rows], problem.y[rows], problem.weight[rows], problem.binary)
            for rows in problem.groups
        ]
        sizes = np.array([sample.weight.sum() for sample in samples])
        losses = np.array([np.average(s.losses(), 0, s.weight) for s in samples])
        choices = losses.argmin(1)
        if self.shared_penalty:
            # In the logarithm, so that a task with large units does not choose for the rest.
            total = sizes @ (losses if problem.binary else np.log(losses + 1e-300))
            choices[:] = total.argmin()
        effects = [sample.fit(choice) for sample, choice in zip(samples, choices, strict=True)]
        return np.array(effects), losses[np.arange(len(losses)), choices]


class _Pooled(_Baseline):
    def __init__(self, task_column: Any = None, *, task_intercepts: bool = False) -> None:
        self.task_column = task_column
        self.task_intercepts = task_intercepts

    def _tune(self, problem: Problem) -> tuple[Floats, Floats]:
        m, p = problem.num_tasks, problem.X.shape[1]
        trials = []
        # Scaling the tasks' indicators gives their intercepts a penalty of their own.
        for size in (0.3, 1.0, 3.0, 10.0, 30.0) if self.task_intercepts else (0.0,):
            indicators = size * np.eye(m, m if size else 0)
            X = np.hstack([problem.X, indicators[problem.task]])
            sample = Sample(X, problem.y, problem.weight, problem.binary)
            losses = np.average(sample.losses(), 0, problem.weight)
            effect = sample.fit(int(losses.argmin()))
            intercepts = indicators @ effect[p:-1] + effect[-1]
            trials.append(
                (losses.min(), np.column_stack([np.tile(effect[:p], (m, 1)), intercepts]))
            )
        loss, effects = min(trials, key=lambda trial: trial[0])
        return effects, np.full(m, loss)


class SeparateRegressor(_Separate, TableRegressor):
    """Ridge regression for each task, tuned by leave-one-out.

    The predictive standard deviation is the task's leave-one-out error.

    Parameters
    ----------
    task_column : column name or position, optional
    shared_penalty : bool, default True
        Tune one penalty for all the tasks, which is steadier when they are small.
    """

    _binary = False


class SeparateClassifier(_Separate, TableClassifier):
    """Logistic regression for each task, tuned by five-fold log loss; as `SeparateRegressor`."""

    _binary = True


class PooledRegressor(_Pooled, TableRegressor):
    """One ridge regression for all the tasks, tuned by leave-one-out.

    The predictive standard deviation is the leave-one-out error.

    Parameters
    ----------
    task_column : column name or position, optional
    task_intercepts : bool, default False
        Give each task an intercept, shrunk by a penalty that is tuned too.
    """

    _binary = False


class PooledClassifier(_Pooled, TableClassifier):
    """One logistic regression for all tasks, tuned by five-fold log loss; as `PooledRegressor`."""

    _binary = True
