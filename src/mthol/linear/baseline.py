"""A fitted baseline: a linear function for each task, of the inputs or of a kernel's components."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Inputs, Integers, rows_by_task, with_intercept
from mthol.fitted.fit import Fit, LatentBlock
from mthol.likelihoods.mixtures import Latent
from mthol.linear.kernel_map import KernelMap
from mthol.tables.scaling import Scaling
from mthol.tables.schema import NewRows


def quadratic_forms(covariance: Floats, X: Floats, task: Integers) -> Floats:
    """Each row's variance under its task's covariance of the effects."""
    variances = np.empty(len(task))
    for number, positions in enumerate(rows_by_task(task)):
        design = with_intercept(X[positions])
        variances[positions] = (design @ covariance[number] * design).sum(1)
    return variances


def task_noise(errors: Floats) -> Floats:
    """From each task's held-out squared error: its noise, and then a new task's."""
    # A task of one row has no held-out error of its own.
    errors = np.where(errors > 0, errors, errors.mean())
    return np.sqrt(np.append(errors, errors.mean()))


class TaskFunction(NamedTuple):
    """A task's own kernel map, which has one component, and a slope and an intercept on that."""

    kernel_map: KernelMap
    line: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class BaselineFit(Fit):
    #: These three are in the user's units, and end with a new task's.
    noise: Floats
    coef: Floats | None = None
    intercept: Floats | None = None
    #: If there is one, the coefficients are on its components.
    kernel_map: KernelMap | None = None
    #: Of each task's effects on the scaled inputs, over its noise variance, if the method has one.
    covariance: Floats | None = None
    input_scaling: Scaling | None = None
    #: In place of the coefficients.
    task_functions: list[TaskFunction] | None = None
    #: What the method shows of itself, such as ``penalty_``.
    further_attributes: dict[str, object] = field(default_factory=dict)

    @property
    def input_names(self) -> list[str]:
        return self.schema.input_names if self.kernel_map is None else self.kernel_map.names

    def attributes(self) -> dict[str, object]:
        attributes = super().attributes() | self.further_attributes
        if self.coef is None or self.intercept is None:
            return attributes
        return attributes | {"coef_": self.coef[:-1], "intercept_": self.intercept[:-1]}

    def _means(self, X: Inputs, task: Integers) -> Floats:
        if self.coef is not None and self.intercept is not None:
            return np.einsum("np,np->n", X, self.coef[task]) + self.intercept[task]
        # A new task gets the average of the tasks' own functions.
        shares = np.where(task < 0, 1 / len(self.schema.tasks), 1.0)
        means = np.zeros(len(task))
        for number, (kernel_map, line) in enumerate(self.task_functions or ()):
            rows = np.flatnonzero((task == number) | (task < 0))
            if len(rows):
                means[rows] += shares[rows] * (with_intercept(kernel_map.apply(X[rows])) @ line)
        return means

    def _variances(self, X: Floats, task: Integers) -> Floats:
        """A new task's is that of the known tasks' predictions."""
        variances = np.zeros(len(task))
        if self.covariance is None or not self.likelihood.has_noise:
            return variances
        assert self.input_scaling is not None
        assert self.coef is not None
        assert self.intercept is not None
        is_new = task < 0
        known, scaled = task[~is_new], self.input_scaling.apply(X[~is_new])
        variances[~is_new] = self.noise[known] ** 2 * quadratic_forms(
            self.covariance, scaled, known
        )
        variances[is_new] = (X[is_new] @ self.coef[:-1].T + self.intercept[:-1]).var(1)
        return variances

    def blocks(self, new: NewRows, most: int | None, spread: bool) -> Iterator[LatentBlock]:
        X = new.rows.X if self.kernel_map is None else self.kernel_map.apply(new.rows.X)
        task = np.maximum(new.rows.task, -1)
        mean, variance, noise = self._means(X, task), self._variances(X, task), self.noise[task]
        latent = Latent(mean[None], variance[None], noise[None])
        yield LatentBlock(np.arange(len(task)), np.zeros(1, np.intp), latent)
