"""The Gaussian hierarchical model at given variances."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from mthol.approximate.latent import Marginals
from mthol.arrays import Floats
from mthol.linear.model import GRAND_INTERCEPT_SCALE
from mthol.linear.pooling import PooledVariances
from mthol.linear.problem import Problem, with_intercept
from mthol.linear.two_level import Spread, solve
from mthol.trees import AnyArray


class Variances(NamedTuple):
    """The shared coefficients', the deviations' (input times task), intercepts' and noise."""

    shared: PooledVariances
    inputs: PooledVariances
    tasks: PooledVariances
    intercept: PooledVariances
    noise: PooledVariances


class Hierarchy(NamedTuple):
    """A Gaussian posterior over ``effects = shared_scale * g + local_scale * l``.

    Effects are ``(m, p + 1)``, with the intercept last.
    """

    shared_scale: Floats
    local_scale: Floats
    shared_mean: Floats
    local_mean: Floats
    spread: Spread

    @property
    def effects(self) -> Floats:
        return self.shared_scale * self.shared_mean + self.local_scale * self.local_mean

    def variance(self, task: int, design: Floats) -> Floats:
        """The variance of ``design @ effects[task]``."""
        return self.spread.variance(
            task, design * self.shared_scale, design * self.local_scale[task]
        )

    def row_variances(self, problem: Problem) -> Floats:
        out = np.empty(len(problem.y))
        for i, rows in enumerate(problem.groups):
            out[rows] = self.variance(i, with_intercept(problem.X[rows]))
        return out

    def between_tasks(self) -> Floats:
        """The posterior mean, over the tasks, of the outer product of a task's deviation."""
        deviations = self.local_scale * self.local_mean
        scaled = self.spread.local.basis * self.local_scale[:, None, :]
        resolved = self.spread.resolution() @ scaled
        second = deviations.T @ deviations - np.concatenate(scaled).T @ np.concatenate(resolved)
        second += np.diag((self.local_scale**2).sum(0))
        return second / len(deviations)

    def new_task_variance(self, design: Floats) -> Floats:
        """As `variance` for a task outside the data, which deviates as the others do."""
        between = np.maximum((design @ self.between_tasks() * design).sum(-1), 0.0)
        return between + (self.spread.shared.apply(design * self.shared_scale) ** 2).sum(-1)


def _scales(problem: Problem, variances: Variances) -> tuple[Floats, Floats]:
    local = np.zeros((problem.num_tasks, problem.X.shape[1] + 1))
    if problem.varying.any():
        local[:, :-1][:, problem.varying] = np.outer(
            variances.tasks.scales, variances.inputs.scales
        )
    local[:, -1] = variances.intercept.scales
    # A shared coefficient is never taken to be surer than the weighted mean of the tasks'
    # deviations. Else, if most are plainly 0, pooling would hold the rest there too, with no doubt.
    chance = 1 / (np.where(problem.varying, local[:, :-1], local[:, -1:]) ** -2).sum(0)
    return np.append(np.sqrt(variances.shared.scales**2 + chance), GRAND_INTERCEPT_SCALE), local


class Part(NamedTuple):
    """The posterior of one latent function. ``root`` is its likelihood as least squares.

    That has unit noise, and the layout of `GaussianStatistics`.
    """

    hierarchy: Hierarchy
    variances: Variances
    root: Floats

    @classmethod
    def given(cls, problem: Problem, variances: Variances, root: Floats) -> Self:
        (shared, local), design = _scales(problem, variances), root[..., :-1]
        posterior = solve(design * shared, design * local[:, None, :], root[..., -1])
        return cls(Hierarchy(shared, local, *posterior), variances, root)

    def log_evidence(self) -> float:
        """Without the term that normalises the likelihood."""
        fit, root = self.hierarchy, self.root
        residual = (root[..., :-1] @ fit.effects[..., None])[..., 0] - root[..., -1]
        squares = sum((x**2).sum() for x in (residual, fit.shared_mean, fit.local_mean))
        return -(squares + sum(np.log1p(x.values**2).sum() for x in fit.spread[:2])) / 2


class TwoLevel(NamedTuple):
    """The hierarchy as a `LatentGaussian`, with variances for each latent function."""

    problem: Problem
    variances: Sequence[Variances]

    def condition(self, pseudo_targets: AnyArray, precision: AnyArray) -> Marginals:
        """The result keeps a `Part` for each latent function."""
        problem, shape = self.problem, precision.shape
        y, weight = (np.asarray(x).reshape(len(x), -1).T for x in (pseudo_targets, precision))
        parts = tuple(
            Part.given(problem, variances, problem.summarize(own, problem.weight * w).root)
            for variances, own, w in zip(self.variances, y, weight, strict=True)
        )
        mean = np.stack([problem.means(part.hierarchy.effects) for part in parts], -1)
        variance = np.stack([part.hierarchy.row_variances(problem) for part in parts], -1)
        total = (
            sum(map(Part.log_evidence, parts))
            + (np.log(weight / 2 / np.pi) @ problem.weight).sum() / 2
        )
        return Marginals(mean.reshape(shape), variance.reshape(shape), total, parts)
