"""A fitted baseline: a linear function for each task, of the inputs or of a kernel's components."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers, batches
from mthol.inference.fit import Block, Fit
from mthol.likelihoods.mixtures import Latent
from mthol.linear.kernel_map import KernelMap
from mthol.linear.problem import with_intercept
from mthol.tables.scaling import Scaling
from mthol.tables.schema import New


def quadratic_forms(covariance: Floats, X: Floats, task: Integers) -> Floats:
    """Each row's variance under its task's covariance of the effects."""
    out = np.empty(len(task))
    for tasks, rows in batches(task):
        for i, own in zip(tasks, rows, strict=True):
            design = with_intercept(X[own])
            out[own] = (design @ covariance[i] * design).sum(1)
    return out


def task_noise(errors: Floats) -> Floats:
    """From each task's held-out squared error: its noise, and then a new task's."""
    # A task of one row has no held-out error of its own.
    errors = np.where(errors > 0, errors, errors.mean())
    return np.sqrt(np.append(errors, errors.mean()))


class Own(NamedTuple):
    """A task's own kernel map, which has one component, and a slope and an intercept on that."""

    map: KernelMap
    line: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class BaselineFit(Fit):
    """``coef``, ``intercept`` and ``noise`` are in the user's units, and end with a new task's.

    With ``own``, each task has that in place of coefficients. ``covariance`` is that of each task's
    effects on the ``inputs``, over its noise variance. ``shown`` has the method's own attributes.
    """

    kind = "baseline"
    noise: Floats
    map: KernelMap | None = None
    coef: Floats | None = None
    intercept: Floats | None = None
    inputs: Scaling | None = None
    covariance: Floats | None = None
    own: list[Own] | None = None
    shown: dict[str, object] = field(default_factory=dict)

    @property
    def input_names(self) -> list[str]:
        return self.schema.input_names if self.map is None else self.map.names

    def attributes(self) -> dict[str, object]:
        lines = {"coef_": self.coef, "intercept_": self.intercept}
        return (
            super().attributes()
            | self.shown
            | {k: x[:-1] for k, x in lines.items() if x is not None}
        )

    def blocks(self, new: New, most: int | None, spread: bool) -> Iterator[Block]:
        X, task = new[:2]
        X, task = X if self.map is None else self.map.apply(X), np.maximum(task, -1)
        (mean, variance), noise, unknown = np.zeros((2, len(task))), self.noise[task], task < 0
        # A new task gets the average of the tasks' own functions.
        for i, (found, line) in enumerate(self.own or ()):
            if len(rows := np.flatnonzero((task == i) | unknown)):
                share = np.where(unknown[rows], 1 / len(self.schema.tasks), 1.0)
                mean[rows] += share * (with_intercept(found.apply(X[rows])) @ line)
        if self.coef is not None and self.intercept is not None:
            mean = np.einsum("np,np->n", X, self.coef[task]) + self.intercept[task]
            if (
                self.covariance is not None
                and self.inputs is not None
                and self.likelihood.has_noise
            ):
                variance = noise**2 * quadratic_forms(self.covariance, self.inputs.apply(X), task)
                variance[unknown] = (X[unknown] @ self.coef[:-1].T + self.intercept[:-1]).var(1)
        yield (
            np.arange(len(task)),
            np.zeros(1, int),
            Latent(mean[None], variance[None], noise[None]),
        )
