"""The plain Gaussian hierarchical model, with its variances fitted by the evidence.

It is ridge regression with every penalty learned. The high-order model takes its scales, its
noise, its start and its Gaussians from here. Normal targets are fitted exactly, and
the others by expectation propagation.
"""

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
from mthol.linear import scoring
from mthol.linear.hierarchy import LinearLatent, Scales, Solution, Squares
from mthol.linear.layout import Layout, Point
from mthol.linear.pooling import Scores
from mthol.linear.problem import Problem
from mthol.linear.separation import with_looser_prior
from mthol.linear.weighing import NoiseRatios, Weighing, choose_weighing
from mthol.programs import program

_TOLERANCE, _ROUGH_TOLERANCE, _SITE_TOLERANCE = 0.01, 0.1, 0.01
# Under weights, the noise of a task whose targets are all equal falls for hundreds of steps.
_MAX_STEPS, _MAX_ROUGH_STEPS = 500, 60
# The sites go at most this share of the way to their match, since the variances move with them.
_DAMPING = 0.6


class Part(NamedTuple):
    """One latent function: the posterior at the scales' mode, that mode, and its curvature."""

    solution: Solution
    point: Point
    curvature: scoring.Curvature


class Evidence(NamedTuple):
    """A fitted hierarchy for each latent function, and the likelihood's unconstrained parameters.

    ``share`` is the part of the rows' variance that the learned noise makes up. ``left_out`` is
    each row's latent value given the others, unless the targets are normal, and ``pseudo`` has the
    rows' normal pseudo-targets and their precisions. If the tasks were given equal weights,
    ``noise_ratios`` says how their noise differs all the same.
    """

    layout: Layout
    parts: list[Part]
    free: dict[str, Floats]
    noise: Scores | None
    share: float
    left_out: Latent | None
    pseudo: tuple[Floats, Floats]
    converged: bool
    steps: int
    noise_ratios: NoiseRatios | None
    sharpness: float = 1.0


class _Exact:
    """Normal targets, which are their own sites."""

    settled, left_out = True, None

    def __init__(self, problem: Problem) -> None:
        self.problem, self.free = problem, dict[str, Floats]()
        self.summarized = problem.row_noise is None and not problem.level_counts

    def condition(self, scales: list[Scales]) -> list[Solution]:
        problem, noise = self.problem, scales[0].noise
        if self.summarized:
            squares = Squares(problem.statistics.root / noise[:, None, None], problem.basis)
        else:
            squares = Squares.of(problem, problem.y, problem.weight / problem.sizes(noise) ** 2)
        self.pseudo: tuple[Floats, Floats] = problem.y, np.ones(len(problem.y))
        self.found = Solution(squares, scales[0])
        return [self.found]

    def advance(self) -> Scores:
        """The scores of each task's noise."""
        problem, found, fit = self.problem, self.found, self.found.hierarchy
        if self.summarized:
            count = problem.statistics.count
            used = fit.variance(np.arange(len(count)), found.squares.root[..., :-1]).sum(1)
            left = np.maximum(count - used, 0.0)
            return Scores((found.residual**2).sum(-1), left, left**2 / count / 2)
        own, total = found.scales.noise[problem.task] ** 2, problem.sizes(found.scales.noise) ** 2
        left = own / total * np.maximum(1 - fit.row_variances(problem.design) / total, 0.0)
        squares = own * ((problem.y - fit.means(problem.design)) / total) ** 2
        return Scores(*map(problem.per_task, (squares, left, left**2 / 2)))


@program()
def _first(targets: Targets, free: dict[str, Array]) -> Sites:
    return Sites.first(targets._replace(likelihood=targets.likelihood.at_free(free)))


@program()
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

    def __init__(self, problem: Problem) -> None:
        self.problem, self.count, self.free = problem, len(problem.y), problem.likelihood.start()
        self.sweep: Sweep | None = None

    def condition(self, scales: list[Scales]) -> list[Solution]:
        problem, n, index = self.problem, self.count, padded_rows(self.count)
        self.noise = scales[0].noise
        rows, size = index % n, problem.sizes(self.noise)
        weight = problem.weight[rows] * (index < n)
        y, weight, sizes = jax.device_put((problem.y[rows], weight, size[rows]))
        targets = Targets(problem.likelihood, y, weight, sizes, problem.origin)
        if self.sweep is None:
            self.sweep = Sweep.start(_first(targets, self.free), _DAMPING)
        self.sweep = jax.device_get(self.sweep)
        self.settled = not self.sweep.size > _SITE_TOLERANCE
        own = Sites(*(x[:n] for x in self.sweep.sites))
        self.pseudo = np.asarray(own.pseudo_targets), np.asarray(own.precision)
        found = LinearLatent(problem, scales).condition(*self.pseudo)
        padded = Marginals(found.mean[rows], found.variance[rows], found.log_evidence)
        self.next = jax.device_get(_sweep(targets, self.free, self.sweep, padded))
        mean, variance = (x[None, :n] for x in self.next[1])
        self.left_out = Latent(problem.origin + mean, variance, size[None])
        return list(found.kept)

    def advance(self) -> Scores | None:
        """Take the next sites and parameters, and give the scores of each task's noise."""
        self.sweep, _, self.free, scores = self.next
        if scores is None:
            return None
        # As for normal targets, the score in the log noise is the squares less what is explained.
        problem, (_, variance, size, _) = self.problem, self.left_out
        own = self.noise[problem.task] ** 2
        left = own / (size[0] ** 2 + variance[0])
        squares = np.maximum(problem.per_task(left + scores[: self.count] * own / size[0] ** 2), 0)
        return Scores(squares, problem.per_task(left), problem.per_task(left**2 / 2))


def _own_share(problem: Problem, noise: Floats) -> float:
    if problem.row_noise is None:
        return 1.0
    return float(
        np.average((noise[problem.task] / problem.sizes(noise)) ** 2, None, problem.weight)
    )


def fit_evidence(problem: Problem, among_slopes: bool = True) -> Evidence:
    """Update the posterior, the sites and the scales until none of them moves.

    Each slope is correlated with the intercept. With ``among_slopes``, those that a rough fit finds
    to be well known are then correlated with each other too. That rough fit also shows how far
    the tasks' noise may set their weights.
    """
    layout = Layout(problem)
    rows = _Exact(problem) if problem.likelihood.is_conjugate else _Propagated(problem)
    points = [layout.start()] * max(problem.likelihood.shape, default=1)
    rough, weighing = True, None
    for step in range(1, _MAX_STEPS + 1):
        found, free = rows.condition([layout.scales(point) for point in points]), rows.free
        noise, share = rows.advance(), _own_share(problem, found[0].scales.noise)
        moved = [
            scoring.step(layout, *each, noise, share) for each in zip(points, found, strict=True)
        ]
        moves = [point.move for point, _ in moved]
        moves += [np.ravel(rows.free[name] - free[name]) for name in free]
        largest = np.abs(np.concatenate(moves)).max()
        converged = bool(largest < _TOLERANCE) and rows.settled
        progress.advance("fitting the scales")
        if (converged and not rough) or step == _MAX_STEPS:
            break
        points = [point for point, _ in moved]
        if not rough or (largest >= _ROUGH_TOLERANCE and step < _MAX_ROUGH_STEPS):
            continue
        rough = False
        weighing = choose_weighing(problem, found[0])
        if weighing is Weighing.NOTHING:
            points = [Point(point.theta, point.spreads, point.noise.equal()) for point in points]
        resolution = np.mean([curvature.resolution for _, curvature in moved], axis=0)
        linked = among_slopes and layout.well_known(resolution)
        before, layout = layout, Layout(problem, linked, weighing is Weighing.ROWS_AND_DEVIATIONS)
        points = [layout.carried(point, before) for point in points]
    if (looser := with_looser_prior(problem, found)) is not None:
        return fit_evidence(looser, among_slopes)
    parts = [Part(*each) for each in zip(found, points, (x for _, x in moved), strict=True)]
    converged &= all(x.converged for x in found)
    sites, ratios = (rows.left_out, rows.pseudo), None
    if weighing is Weighing.NOTHING and noise is not None:
        ratios = NoiseRatios.learn(noise, problem.per_task(1.0))
    return Evidence(layout, parts, free, noise, share, *sites, converged, step, ratios)


def settled_at(before: Evidence, theta: Floats) -> Evidence:
    """The posterior of one latent function at other scales, from the sites of a fit ``before``."""
    rows, [part] = _Propagated(before.layout.problem), before.parts
    point, (y, precision) = part.point._replace(theta=theta), before.pseudo
    padded = padded_rows(len(y)) % len(y)
    rows.sweep = Sweep.start(
        Sites(*jax.device_put((precision[padded], (precision * y)[padded]))), _DAMPING
    )
    for _ in range(_MAX_STEPS):
        [found] = rows.condition([before.layout.scales(point)])
        if rows.settled:
            break
        rows.advance()
    parts = [Part(found, point, part.curvature)]
    return before._replace(
        parts=parts, left_out=rows.left_out, pseudo=rows.pseudo, converged=rows.settled
    )
