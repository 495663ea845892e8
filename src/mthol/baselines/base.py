"""What the baselines share: standardised rows in, and a linear function for each task out."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils import Tags

from mthol.arrays import Floats
from mthol.estimators.attributes import FittedLinear
from mthol.estimators.base import Estimator
from mthol.gp.model.units import TargetUnits
from mthol.inference.numerics import numerics
from mthol.kernels import Kernel
from mthol.likelihoods import Likelihood
from mthol.linear.baseline import BaselineFit, task_noise
from mthol.linear.kernel_map import with_components
from mthol.linear.problem import Problem
from mthol.rows import Rows
from mthol.tables.schema import Schema

_BACKFITS = 10


class Tuned(NamedTuple):
    """The ``(m, p + 1)`` effects, each task's held-out squared error, and more for the fit."""

    effects: Floats
    errors: Floats
    attributes: dict[str, object]
    trouble: str | None = None
    covariance: Floats | None = None


@dataclass(eq=False, repr=False)
class Baseline(Estimator, FittedLinear):
    _: KW_ONLY
    kernel: str | Kernel | None = None
    num_components: int | None = 200
    standardize: bool = True

    @abstractmethod
    def _tune(self, problem: Problem) -> Tuned: ...

    def _refuse_known_noise(self, rows: Rows) -> None:
        if rows.known_variance is not None:
            raise ValueError(f"{type(self).__name__} has no use for row_noise. Pass sample_weight.")

    def _fit(self, schema: Schema, rows: Rows, likelihood: Likelihood) -> BaselineFit:
        self._refuse_known_noise(rows)
        standardize = bool(self.standardize)
        mapping, rows = with_components(rows, self.kernel, standardize, self.num_components)
        alike = mapping is not None or not standardize
        problem, units = Problem.learn(rows, len(schema.tasks), likelihood, alike)
        if not problem.num_inputs:
            raise ValueError(f"{type(self).__name__} needs an input that is not constant.")
        with numerics(problem.num_inputs):
            effects, errors, attributes, trouble, covariance = self._tune(problem)
        # A new task, in the last row, gets the tasks' average.
        coef, intercept = units.effects(np.vstack([effects, effects.mean(0)]))
        return BaselineFit(
            schema=schema,
            likelihood=likelihood,
            trouble=trouble,
            noise=units.scale * task_noise(errors),
            kernel_map=mapping,
            coef=coef,
            intercept=intercept,
            input_scaling=units.inputs,
            covariance=covariance,
            further_attributes=attributes,
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_class = False
        return tags


class Centered(NamedTuple):
    """``y = offset[task] + scale[task] * targets``: each task's level and size, partly pooled."""

    targets: Floats
    offset: Floats
    scale: Floats

    @classmethod
    def of(cls, problem: Problem) -> "Centered":
        task, y, m = problem.rows.task, problem.rows.y, problem.num_tasks
        units = TargetUnits.learn(
            problem.rows, m, "auto" if problem.likelihood.has_noise else "shared"
        )
        scale, count = units.scale[:-1], problem.per_task(np.ones(len(y)))
        weighted = problem.rows.X.T * problem.rows.weight
        solve = np.linalg.solve(weighted @ problem.rows.X + 10 * np.eye(len(weighted)), weighted)
        explained = np.zeros(len(y))
        # A task's level is what a slope common to all the tasks leaves unexplained.
        for _ in range(_BACKFITS):
            left = y - scale[task] * explained
            means = problem.per_task(left) / count
            within = problem.rows.weight @ ((left - means[task]) / scale[task]) ** 2
            error = (within + 1) / max(count.sum() - m + 1, 1) * scale**2 / count
            between = max(np.mean((means - means.mean()) ** 2 - error), 0.0)
            offset = means + error / (between + error) * (means.mean() - means)
            explained = problem.rows.X @ (solve @ ((y - offset[task]) / scale[task]))
        return cls((y - offset[task]) / scale[task], offset, scale)

    def restore(self, effects: Floats, errors: Floats) -> tuple[Floats, Floats]:
        effects = effects * self.scale[:, None]
        effects[:, -1] += self.offset
        return effects, errors * self.scale**2
