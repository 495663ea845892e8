"""The plain Gaussian hierarchical model, with its variances fitted by the evidence.

It is ridge regression with every penalty learned. The high-order model takes its scales, its
noise, its start and its Gaussian approximation from here.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mthol.inference import progress
from mthol.inference.logistic import Sites
from mthol.linear.model import GRAND_INTERCEPT_SCALE
from mthol.linear.pooling import PooledVariances
from mthol.linear.problem import Problem, with_intercept
from mthol.linear.two_level import Floats, Spread, solve

_TOLERANCE = 2e-3
_MAX_STEPS = 1000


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

    @classmethod
    def given(cls, root: Floats, shared_scale: Floats, local_scale: Floats) -> "Hierarchy":
        """Condition on a likelihood in the layout of `GaussianStatistics`, with unit noise."""
        design, y = root[..., :-1], root[..., -1]
        posterior = solve(design * shared_scale, design * local_scale[:, None, :], y)
        return cls(shared_scale, local_scale, *posterior)

    @property
    def effects(self) -> Floats:
        return self.shared_scale * self.shared_mean + self.local_scale * self.local_mean

    def variance(self, task: int, design: Floats) -> Floats:
        """The variance of ``design @ effects[task]``."""
        return self.spread.variance(
            task, design * self.shared_scale, design * self.local_scale[task]
        )

    def between_tasks(self) -> Floats:
        """The posterior mean, over the tasks, of the outer product of a task's deviation."""
        deviations = self.local_scale * self.local_mean
        scaled = self.spread.local.basis * self.local_scale[:, None, :]
        resolved = self.spread.resolution() @ scaled
        second = deviations.T @ deviations - np.vstack(scaled).T @ np.vstack(resolved)
        second += np.diag((self.local_scale**2).sum(0))
        return second / len(deviations)

    def new_task_variance(self, design: Floats) -> Floats:
        """As `variance` for a task outside the data, which deviates as the others do."""
        between = np.maximum((design @ self.between_tasks() * design).sum(-1), 0.0)
        return between + (self.spread.shared.apply(design * self.shared_scale) ** 2).sum(-1)


class Evidence(NamedTuple):
    """The fitted hierarchy. ``sharpness`` multiplies the log odds that it predicts."""

    hierarchy: Hierarchy
    variances: Variances
    sites: Sites | None
    converged: bool
    steps: int
    sharpness: float = 1.0


def _start(problem: Problem) -> Variances:
    p, m, d = problem.X.shape[1], problem.num_tasks, int(problem.varying.sum())
    bound = 2.5 if problem.binary else 1.0
    # Dividing by the inputs puts the prior on the size of the whole linear predictor.
    each = 2.5 / max(p, 1) ** 0.5
    slope = float(np.log(0.5 / max(p, 1)))
    return Variances(
        shared=PooledVariances(slope, np.zeros(p), each),
        inputs=PooledVariances(slope - 1, np.zeros(d), each),
        tasks=PooledVariances(0.0, np.zeros(m if d else 0), 1.0),
        intercept=PooledVariances(-1.0, np.zeros(1), bound),
        noise=PooledVariances(-1.0, np.zeros(0 if problem.binary else m), 1.0),
    )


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


def _row_variances(problem: Problem, fit: Hierarchy) -> Floats:
    out = np.empty(len(problem.y))
    for i, rows in enumerate(problem.groups):
        out[rows] = fit.variance(i, with_intercept(problem.X[rows]))
    return out


def quadratic(problem: Problem, variances: Variances, sites: Sites | None) -> Floats:
    """The likelihood as least squares with unit noise."""
    if sites is not None:
        working = sites.shift / sites.precision
        return problem.summarize(working, problem.weight * sites.precision).root
    noise = variances.noise.scales
    if problem.row_noise is None:
        return problem.statistics.root / noise[:, None, None]
    total = noise[problem.task] ** 2 + problem.row_noise
    return problem.summarize(problem.y, problem.weight / total).root


def _noise_step(
    problem: Problem, noise: PooledVariances, fit: Hierarchy, root: Floats
) -> PooledVariances:
    if problem.binary:
        return noise
    if problem.row_noise is None:
        design = root[..., :-1]
        residual = (design @ fit.effects[..., None])[..., 0] - root[..., -1]
        used = [fit.variance(i, rows).sum() for i, rows in enumerate(design)]
        left = np.maximum(problem.statistics.count - used, 0.0)
        return noise.step((residual**2).sum(-1), left, left**2 / problem.statistics.count / 2)
    own = noise.scales[problem.task] ** 2
    total = own + problem.row_noise
    left = own / total * np.maximum(1 - _row_variances(problem, fit) / total, 0.0)
    squares = own * ((problem.y - problem.means(fit.effects)) / total) ** 2
    return noise.step(*map(problem.per_task, (squares, left, left**2 / 2)))


def _step(problem: Problem, variances: Variances, fit: Hierarchy, root: Floats) -> Variances:
    share = (variances.shared.scales / fit.shared_scale[:-1]) ** 2
    explained = share * fit.spread.shared.explained[:-1]
    shared = variances.shared.step(share * fit.shared_mean[:-1] ** 2, explained, explained**2 / 2)
    basis, resolution = fit.spread.local.basis, fit.spread.resolution()
    explained = np.maximum(((resolution @ basis) * basis).sum(1), 0.0)
    local = np.stack([fit.local_mean**2, explained, explained**2 / 2])
    slopes = local[..., :-1][..., problem.varying]
    inputs = variances.inputs.step(*slopes.sum(1))
    resolution = resolution @ basis[..., :-1] @ basis[..., :-1].mT
    # The inputs carry the level of the deviations, so the tasks' scales are only relative.
    tasks = variances.tasks.step(
        slopes[0].sum(1), slopes[1].sum(1), (resolution * resolution.mT).sum((1, 2)) / 2
    )
    tasks = replace(tasks, level=0.0, offsets=tasks.offsets - tasks.offsets.sum() / len(slopes[0]))
    intercept = variances.intercept.step(*local[..., -1:].sum(1))
    noise = _noise_step(problem, variances.noise, fit, root)
    return Variances(shared, inputs, tasks, intercept, noise)


def cavities(problem: Problem, fit: Hierarchy, sites: Sites) -> tuple[Floats, Floats]:
    """The mean and variance of each row's log odds, given all the other rows."""
    return sites.cavity(problem.weight, problem.means(fit.effects), _row_variances(problem, fit))


def iterate(problem: Problem, variances: Variances, sites: Sites | None, learn: bool) -> Evidence:
    """Update the posterior, the sites and (if ``learn``) the variances until none of them moves."""
    state: Floats | float = np.inf
    for step in range(1, _MAX_STEPS + 1):
        root = quadratic(problem, variances, sites)
        fit = Hierarchy.given(root, *_scales(problem, variances))
        moments = [v.log for v in variances] + [fit.shared_mean, fit.local_mean.ravel()]
        previous, state = state, np.concatenate(moments)
        converged = bool(np.abs(state - previous).max() < _TOLERANCE)
        progress.advance("fitting the scales")
        if converged or step == _MAX_STEPS:
            break
        if learn:
            variances = _step(problem, variances, fit, root)
        if sites is not None:
            sites = sites.step(problem.y, *cavities(problem, fit, sites))
    return Evidence(fit, variances, sites, converged, step)


def fit_evidence(problem: Problem) -> Evidence:
    """Fit the hierarchy: exactly for real targets, by expectation propagation for two classes."""
    sites = Sites.start(problem.y) if problem.binary else None
    return iterate(problem, _start(problem), sites, learn=True)
