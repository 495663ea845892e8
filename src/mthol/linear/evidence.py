"""The plain Gaussian hierarchical model, with its variances fitted by the evidence.

It is ridge regression with every penalty learned. The high-order model takes its scales, its
noise, its start and its Gaussian approximation from here. Normal targets are fitted exactly, and
the others by expectation propagation.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from mthol.approximate import parameters
from mthol.approximate.latent import Marginals, Targets
from mthol.approximate.propagation import Sites, Sweep
from mthol.arrays import Floats, padded_rows
from mthol.inference import progress
from mthol.likelihoods.mixtures import Latent
from mthol.linear.hierarchy import Hierarchy, Part, TwoLevel, Variances
from mthol.linear.pooling import PooledVariances
from mthol.linear.problem import Problem

_TOLERANCE, _SITE_TOLERANCE = 2e-3, 0.05
_MAX_STEPS = 1000
# The sites go at most this share of the way to their match, since the variances move with them.
_DAMPING = 0.6


class Evidence(NamedTuple):
    """A fitted hierarchy for each latent function, and the likelihood's unconstrained parameters.

    ``left_out`` is each row's latent value given the others, if there are ``sites``.
    """

    parts: list[Part]
    free: dict[str, Floats]
    sites: Sites | None
    left_out: Latent | None
    converged: bool
    steps: int
    sharpness: float = 1.0


def _start(problem: Problem) -> Variances:
    p, m, d = problem.X.shape[1], problem.num_tasks, int(problem.varying.sum())
    noisy = problem.likelihood.has_noise
    # Dividing by the inputs puts the prior on the size of the whole linear predictor.
    each = 2.5 / max(p, 1) ** 0.5
    slope = float(np.log(0.5 / max(p, 1)))
    return Variances(
        shared=PooledVariances(slope, np.zeros(p), each),
        inputs=PooledVariances(slope - 1, np.zeros(d), each),
        tasks=PooledVariances(0.0, np.zeros(m if d else 0), 1.0),
        intercept=PooledVariances(-1.0, np.zeros(1), 1.0 if noisy else 2.5),
        noise=PooledVariances(-1.0, np.zeros(m * noisy), 1.0),
    )


def _scale_step(problem: Problem, variances: Variances, fit: Hierarchy) -> Variances:
    """A step in every variance but the noise."""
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
    return Variances(shared, inputs, tasks, intercept, variances.noise)


class _Exact:
    """Normal targets, which are their own sites."""

    settled, sites, left_out = True, None, None

    def __init__(self, problem: Problem) -> None:
        self.problem, self.free = problem, dict[str, Floats]()

    def condition(self, variances: list[Variances]) -> list[Part]:
        problem, noise = self.problem, variances[0].noise.scales
        if problem.row_noise is None:
            root = problem.statistics.root / noise[:, None, None]
        else:
            root = problem.summarize(problem.y, problem.weight / problem.sizes(noise) ** 2).root
        self.part = Part.given(problem, variances[0], root)
        return [self.part]

    def advance(self, noise: PooledVariances, learn: bool) -> PooledVariances:
        problem, (fit, _, root) = self.problem, self.part
        if problem.row_noise is None:
            design = root[..., :-1]
            residual = (design @ fit.effects[..., None])[..., 0] - root[..., -1]
            used = [fit.variance(i, rows).sum() for i, rows in enumerate(design)]
            left = np.maximum(problem.statistics.count - used, 0.0)
            return noise.step((residual**2).sum(-1), left, left**2 / problem.statistics.count / 2)
        own, total = noise.scales[problem.task] ** 2, problem.sizes(noise.scales) ** 2
        left = own / total * np.maximum(1 - fit.row_variances(problem) / total, 0.0)
        squares = own * ((problem.y - problem.means(fit.effects)) / total) ** 2
        return noise.step(*map(problem.per_task, (squares, left, left**2 / 2)))


@jax.jit
def _first(targets: Targets, free: dict[str, Array]) -> Sites:
    return Sites.first(targets._replace(likelihood=targets.likelihood.at_free(free)))


@jax.jit
def _sweep(
    targets: Targets, free: dict[str, Array], sweep: Sweep, found: Marginals
) -> tuple[Sweep, tuple[Array, Array], dict[str, Array], Array | None]:
    """The next sites; the present cavities; the next parameters; the noise's scores."""
    fixed = targets._replace(likelihood=targets.likelihood.at_free(free))
    cavities = sweep.sites.cavities(fixed, found)
    scores = parameters.size_scores(fixed, *cavities) if fixed.likelihood.has_noise else None
    moved = sweep.advance(fixed, found, _DAMPING)
    return moved, cavities, parameters.improved(targets, free, *cavities), scores


class _Propagated:
    """Any other targets. The rows are padded with some of no weight, to reuse compiled code."""

    def __init__(self, problem: Problem, before: Evidence | None) -> None:
        self.problem, self.count = problem, len(problem.y)
        self.free = problem.likelihood.start() if before is None else before.free
        self.sweep = Sweep.start(before.sites, _DAMPING) if before and before.sites else None

    def condition(self, variances: list[Variances]) -> list[Part]:
        problem, n, index = self.problem, self.count, padded_rows(self.count)
        rows, size = index % n, problem.sizes(variances[0].noise.scales)
        weight = problem.weight[rows] * (index < n)
        y, weight, sizes = jax.device_put((problem.y[rows], weight, size[rows]))
        targets = Targets(problem.likelihood, y, weight, sizes, problem.origin)
        if self.sweep is None:
            self.sweep = Sweep.start(_first(targets, self.free), _DAMPING)
        self.sweep = jax.device_get(self.sweep)
        self.sites, self.settled = self.sweep.sites, not self.sweep.size > _SITE_TOLERANCE
        own = Sites(*(x[:n] for x in self.sites))
        found = TwoLevel(problem, variances).condition(own.pseudo_targets, own.precision)
        padded = Marginals(found.mean[rows], found.variance[rows], found.log_evidence)
        self.next = jax.device_get(_sweep(targets, self.free, self.sweep, padded))
        mean, variance = (x[None, :n] for x in self.next[1])
        self.left_out = Latent(problem.origin + mean, variance, size[None])
        return list(found.kept)

    def advance(self, noise: PooledVariances, learn: bool) -> PooledVariances:
        self.sweep, _, free, scores = self.next
        self.free = free if learn else self.free
        if scores is None:
            return noise
        # As for normal targets, the score in the log noise is the squares less what is explained.
        problem, (_, variance, size, _) = self.problem, self.left_out
        own = noise.scales[problem.task] ** 2
        left = own / (size[0] ** 2 + variance[0])
        squares = np.maximum(problem.per_task(left + scores[: self.count] * own / size[0] ** 2), 0)
        return noise.step(squares, problem.per_task(left), problem.per_task(left**2 / 2))


def iterate(
    problem: Problem, variances: list[Variances], before: Evidence | None = None
) -> Evidence:
    """Update the posterior, the sites and the variances until none of them moves.

    With the sites and the parameters of a fit ``before``, the variances are held as they are given.
    """
    rows = _Exact(problem) if problem.likelihood.is_conjugate else _Propagated(problem, before)
    state: Floats | float = np.inf
    for step in range(1, _MAX_STEPS + 1):
        parts = rows.condition(variances)
        moments = [np.ravel(x) for x in rows.free.values()]
        for fit, scales, _ in parts:
            moments += [v.log for v in scales] + [fit.shared_mean, fit.local_mean.ravel()]
        previous, state = state, np.concatenate(moments)
        converged = bool(np.abs(state - previous).max() < _TOLERANCE) and rows.settled
        progress.advance("fitting the scales")
        if converged or step == _MAX_STEPS:
            break
        noise = rows.advance(variances[0].noise, learn=before is None)
        if before is None:
            variances = [_scale_step(problem, v._replace(noise=noise), fit) for fit, v, _ in parts]
    return Evidence(parts, rows.free, rows.sites, rows.left_out, converged, step)


def fit_evidence(problem: Problem) -> Evidence:
    return iterate(problem, [_start(problem)] * max(problem.likelihood.shape, default=1))
