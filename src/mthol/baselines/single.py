"""One linear model per task, or one for all the tasks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from operator import itemgetter
from typing import ClassVar

import numpy as np

from mthol.arrays import Floats, rows_by_task
from mthol.baselines.base import Baseline, Tuned
from mthol.baselines.tuning import Hinge, Logistic, Sample, Squares
from mthol.estimators.classifier import Classifier
from mthol.estimators.regressor import Regressor
from mthol.inference.numerics import numerics
from mthol.likelihoods import Likelihood
from mthol.linear.baseline import BaselineFit, TaskFunction, task_noise
from mthol.linear.kernel_map import KernelMap
from mthol.linear.problem import Problem
from mthol.memory import require_bytes
from mthol.rows import Rows
from mthol.tables.scaling import target_scaling
from mthol.tables.schema import Schema


@dataclass(eq=False, repr=False)
class _Separate(Baseline):
    _sample: ClassVar[type[Sample]]
    _: KW_ONLY
    shared_penalty: bool = True
    num_components: int | None = None

    def _fit_samples(self, samples: Sequence[Sample]) -> tuple[list[Floats], Floats]:
        """Each task's effects and its held-out loss, at its best penalty or at the shared one."""
        sizes = np.array([sample.weight.sum() for sample in samples])
        losses = np.array([sample.mean_losses() for sample in samples])
        choices = losses.argmin(1)
        if self.shared_penalty:
            # In the logarithm, so that a task with large units does not choose for the rest.
            total = sizes @ (np.log(losses + 1e-300) if self._sample is Squares else losses)
            choices[:] = total.argmin()
        effects = [sample.fit(choice) for sample, choice in zip(samples, choices, strict=True)]
        return effects, losses[np.arange(len(losses)), choices]

    def _tune(self, problem: Problem) -> Tuned:
        rows = problem.rows
        samples = [
            self._sample(rows.X[positions], rows.y[positions], rows.weight[positions])
            for positions in problem.task_positions
        ]
        effects, errors = self._fit_samples(samples)
        return Tuned(np.array(effects), errors, {})

    def _fit(self, schema: Schema, rows: Rows, likelihood: Likelihood) -> BaselineFit:
        """With a kernel, each task has a map of its own rows, so that none sees another's."""
        if self.kernel is None:
            return super()._fit(schema, rows, likelihood)
        self._refuse_known_noise(rows)
        start = KernelMap.start(self.kernel, rows, bool(self.standardize))
        task_positions = rows_by_task(rows.task, len(schema.tasks))
        maps = [start.on(rows.X[positions], self.num_components) for positions in task_positions]
        mapped = [
            kernel_map.apply(rows.X[positions])
            for kernel_map, positions in zip(maps, task_positions, strict=True)
        ]
        # The penalties suit inputs with a total variance of about 30.
        input_unit = np.sqrt(sum((X**2).sum() for X in mapped) / (30 * len(rows.y))) or 1.0
        center, unit = target_scaling(rows.y, rows.weight) if self._sample is Squares else (0, 1)
        samples = [
            self._sample(
                X / input_unit, (rows.y[positions] - center) / unit, rows.weight[positions]
            )
            for X, positions in zip(mapped, task_positions, strict=True)
        ]
        with numerics(max(map(len, task_positions))):
            effects, errors = self._fit_samples(samples)
        functions = []
        for kernel_map, effect in zip(maps, effects, strict=True):
            slopes, intercept = effect[:-1, None], effect[-1]
            one_component = kernel_map._replace(
                projection=kernel_map.projection @ slopes, offset=kernel_map.offset @ slopes
            )
            line = np.array([unit / input_unit, center + unit * intercept])
            functions.append(TaskFunction(one_component, line))
        noise = unit * task_noise(errors)
        return BaselineFit(
            schema=schema, likelihood=likelihood, noise=noise, task_functions=functions
        )


@dataclass(eq=False, repr=False)
class _Pooled(Baseline):
    _sample: ClassVar[type[Sample]]
    _: KW_ONLY
    task_intercepts: bool = False

    def _tune(self, problem: Problem) -> Tuned:
        rows = problem.rows
        m, p = problem.num_tasks, problem.num_inputs
        if self.task_intercepts:
            require_bytes(
                8.0 * m * (3 * rows.num_rows + 3 * m),
                f"A pooled fit with an intercept for each of {m:,} tasks",
                "Fit fewer tasks, or use task_intercepts=False.",
            )
        trials = []
        # Scaling the tasks' indicators gives their intercepts a penalty of their own.
        sizes = (0.3, 1.0, 3.0, 10.0, 30.0) if self.task_intercepts else (0.0,)
        for size in sizes:
            indicators = size * np.eye(m, m if self.task_intercepts else 0)
            sample = self._sample(np.hstack([rows.X, indicators[rows.task]]), rows.y, rows.weight)
            losses = sample.mean_losses()
            effect = sample.fit(int(losses.argmin()))
            slopes = np.tile(effect[:p], (m, 1))
            intercepts = indicators @ effect[p:-1] + effect[-1]
            trials.append((losses.min(), np.column_stack([slopes, intercepts])))
        loss, effects = min(trials, key=itemgetter(0))
        return Tuned(effects, np.full(m, loss), {})


class SeparateRegressor(_Separate, Regressor):
    """Ridge regression for each task, tuned by leave-one-out; with a kernel, kernel ridge.

    The predictive standard deviation is the task's leave-one-out error.

    Parameters
    ----------
    task_column, kernel, num_components, standardize
        As in `MultiTaskRegressor`. A kernel keeps all its components, and gives no ``coef_``.
    shared_penalty : bool, default True
        Tune one penalty for all the tasks, which is steadier when they are small.
    """

    _sample = Squares


class SeparateClassifier(_Separate, Classifier):
    """Logistic regression for each task, tuned by five-fold log loss; as `SeparateRegressor`."""

    _sample = Logistic


class SeparateSVM(_Separate, Classifier):
    """A support vector machine for each task, with the squared hinge loss; as `SeparateRegressor`.

    Five folds tune its penalty, and the factor that turns its margin into log odds.
    """

    _sample = Hinge


class PooledRegressor(_Pooled, Regressor):
    """One ridge regression for all the tasks, tuned by leave-one-out.

    The predictive standard deviation is the leave-one-out error.

    Parameters
    ----------
    task_column, kernel, num_components, standardize
        As in `MultiTaskRegressor`.
    task_intercepts : bool, default False
        Give each task an intercept, shrunk by a penalty that is tuned too.
    """

    _sample = Squares


class PooledClassifier(_Pooled, Classifier):
    """One logistic regression for all tasks, tuned by five-fold log loss; as `PooledRegressor`."""

    _sample = Logistic
