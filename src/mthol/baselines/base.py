"""What the baselines share: standardised rows in, and a linear function for each task out."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils import Tags

from mthol.arrays import Floats, Integers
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

# The rounds in which `Centered` estimates the tasks' levels and their common slopes in turn.
_BACKFITS = 10


class Tuned(NamedTuple):
    """What a baseline learns, on the standardised scale."""

    #: ``(m, p + 1)``: each task's coefficients, and then its intercept.
    effects: Floats
    #: Each task's held-out mean squared error.
    errors: Floats
    #: Further attributes of the fitted estimator, by name.
    attributes: dict[str, object]
    #: Why the fit did not converge, if it did not.
    trouble: str | None = None
    #: ``(m, p + 1, p + 1)``: that of each task's effects, as a multiple of its noise variance.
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
            tuned = self._tune(problem)
        # A new task, in the last row, gets the tasks' average.
        coef, intercept = units.effects(np.vstack([tuned.effects, tuned.effects.mean(0)]))
        return BaselineFit(
            schema=schema,
            likelihood=likelihood,
            trouble=tuned.trouble,
            noise=units.scale * task_noise(tuned.errors),
            kernel_map=mapping,
            coef=coef,
            intercept=intercept,
            input_scaling=units.inputs,
            covariance=tuned.covariance,
            further_attributes=tuned.attributes,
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
        """A task's level is what slopes common to all the tasks leave unexplained."""
        rows, num_tasks = problem.rows, problem.num_tasks
        X, task, y = rows.X, rows.task, rows.y
        target_scaling = "auto" if problem.likelihood.has_noise else "shared"
        scale = TargetUnits.learn(rows, num_tasks, target_scaling).scale[:-1]
        count = problem.per_task(np.ones(len(y)))
        weighted = X.T * rows.weight
        # It takes targets to their ridge coefficients.
        ridge_map = np.linalg.solve(weighted @ X + 10 * np.eye(len(weighted)), weighted)
        explained = np.zeros(len(y))
        for _ in range(_BACKFITS):
            residuals = y - scale[task] * explained
            means = problem.per_task(residuals) / count
            squares_within = rows.weight @ ((residuals - means[task]) / scale[task]) ** 2
            within = (squares_within + 1) / max(count.sum() - num_tasks + 1, 1)
            # Each mean is shrunk by its sampling variance's share in its whole variance.
            sampling = within * scale**2 / count
            between = max(np.mean((means - means.mean()) ** 2 - sampling), 0.0)
            offset = means + sampling / (between + sampling) * (means.mean() - means)
            explained = X @ (ridge_map @ ((y - offset[task]) / scale[task]))
        return cls((y - offset[task]) / scale[task], offset, scale)

    def restore_predictions(self, predictions: Floats, task: Integers) -> Floats:
        """Predictions of the ``targets``, in the units of y."""
        return self.offset[task] + self.scale[task] * predictions

    def restore(self, effects: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """Effects on the ``targets`` and their squared errors, in the units of y."""
        effects = effects * self.scale[:, None]
        effects[:, -1] += self.offset
        return effects, errors * self.scale**2
