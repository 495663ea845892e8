"""The plain Gaussian hierarchical model, with its scales at the mode of their posterior.

It is ridge regression with every penalty learned. The high-order model takes its scales, its
noise, its start and its Gaussians from here.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, SiteValues
from mthol.inference import progress
from mthol.likelihoods.mixtures import Latent
from mthol.linear.gaussian.solve import Solved
from mthol.linear.preset import LinearPreset
from mthol.linear.problem import Problem
from mthol.linear.scales import scoring
from mthol.linear.scales.layout import Layout, Point
from mthol.linear.scales.pooling import VarianceScores
from mthol.linear.scales.separation import with_looser_prior
from mthol.linear.scales.targets import NormalTargets, PropagatedTargets, PseudoTargets
from mthol.linear.scales.weighing import NoiseRatios, Weighing, choose_weighing
from mthol.linear.terms import LinearTerms

# On the largest move of a log variance, a link or a parameter of the likelihood.
_TOLERANCE = 0.01
_ROUGH_TOLERANCE = 0.1
_MOST_STEPS = 500
# Under weights, the noise of a task whose targets are all equal falls for hundreds of steps.
_MOST_ROUGH_STEPS = 60


class FunctionMode(NamedTuple):
    """One latent function, at the mode of its scales."""

    solved: Solved
    point: Point
    curvature: scoring.Curvature


class ScalesMode(NamedTuple):
    """Where the search for the scales ended."""

    #: The one that was given; or one with a looser prior, if the classes called for that.
    preset: LinearPreset
    layout: Layout
    functions: list[FunctionMode]
    #: The likelihood's unconstrained parameters.
    free: SiteValues
    #: What the rows say of each task's noise, if the likelihood has any.
    noise_scores: VarianceScores | None
    #: The part of the rows' noise variance that is learned, and not known.
    learned_share: float
    #: Each row's latent value given the others, unless the targets are normal.
    left_out: Latent | None
    pseudo: PseudoTargets
    converged: bool
    steps: int
    #: If the tasks were given equal weights, how their noise differs all the same.
    noise_ratios: NoiseRatios | None
    #: The factor on the log odds that `calibrate` finds.
    sharpness: float = 1.0

    @property
    def problem(self) -> Problem:
        return self.layout.problem

    @property
    def terms(self) -> LinearTerms:
        return self.layout.terms


def _learned_share(problem: Problem, noise: Floats) -> float:
    if problem.rows.known_variance is None:
        return 1.0
    shares = (noise[problem.rows.task] / problem.sizes(noise)) ** 2
    return float(np.average(shares, weights=problem.rows.weight))


def _refined(
    layout: Layout, functions: list[FunctionMode], weighing: Weighing, link_slopes: bool
) -> tuple[Layout, list[Point]]:
    """The layout after the rough fit, and each function's next point in it."""
    points = [function.point for function in functions]
    if weighing is Weighing.NOTHING:
        points = [Point(point.theta, point.spreads, point.noise.equal()) for point in points]
    resolution = np.mean([function.curvature.resolution for function in functions], axis=0)
    linked = link_slopes and layout.well_known(resolution)
    noisy_tasks_deviate = weighing is Weighing.ROWS_AND_DEVIATIONS
    refined = Layout(layout.problem, layout.terms, layout.rules, linked, noisy_tasks_deviate)
    return refined, [refined.carried(point, layout) for point in points]


def fit_scales(problem: Problem, preset: LinearPreset, link_slopes: bool = True) -> ScalesMode:
    """Update the posterior, the sites and the scales until none of them moves.

    Each slope is correlated with the intercept. With ``link_slopes``, those that a rough fit finds
    to be well known are then correlated with each other too. That rough fit also shows how far
    the tasks' noise may set their weights.
    """
    terms = preset.terms(problem)
    layout = Layout(problem, terms, preset.rules)
    kind = NormalTargets if problem.likelihood.is_conjugate else PropagatedTargets
    targets = kind(problem, terms.basis)
    points = [layout.start()] * problem.num_functions
    # It is chosen when the rough fit ends.
    weighing = None
    for step in range(1, _MOST_STEPS + 1):
        solutions = targets.condition([layout.scales(point) for point in points])
        free = targets.free
        noise_scores = targets.advance()
        learned_share = _learned_share(problem, solutions[0].scales.noise)
        proposed = [
            FunctionMode(solved, *scoring.step(layout, point, solved, noise_scores, learned_share))
            for point, solved in zip(points, solutions, strict=True)
        ]
        moves = [function.point.move for function in proposed]
        moves += [np.ravel(targets.free[name] - free[name]) for name in free]
        largest_move = np.abs(np.concatenate(moves)).max()
        converged = bool(largest_move < _TOLERANCE) and targets.has_settled
        progress.advance("fitting the scales")
        if (converged and weighing is not None) or step == _MOST_STEPS:
            break
        points = [function.point for function in proposed]
        is_roughly_done = not largest_move >= _ROUGH_TOLERANCE or step >= _MOST_ROUGH_STEPS
        if weighing is None and is_roughly_done:
            weighing = choose_weighing(problem, terms.noise, solutions[0])
            layout, points = _refined(layout, proposed, weighing, link_slopes)

    looser = with_looser_prior(preset, problem.likelihood, solutions)
    if looser is not None:
        return fit_scales(problem, looser, link_slopes)
    noise_ratios = None
    if weighing is Weighing.NOTHING and noise_scores is not None:
        noise_ratios = NoiseRatios.learn(noise_scores, problem.per_task(1.0))
    # The last step was not taken, so that each point is the one that was solved at.
    functions = [x._replace(point=point) for x, point in zip(proposed, points, strict=True)]
    return ScalesMode(
        preset=preset,
        layout=layout,
        functions=functions,
        free=free,
        noise_scores=noise_scores,
        learned_share=learned_share,
        left_out=targets.left_out,
        pseudo=targets.pseudo,
        converged=converged and all(solved.converged for solved in solutions),
        steps=step,
        noise_ratios=noise_ratios,
    )


def settled_at(before: ScalesMode, theta: Floats) -> ScalesMode:
    """The posterior of one latent function at other scales, from the sites of a fit ``before``."""
    [function] = before.functions
    point = function.point._replace(theta=theta)
    targets = PropagatedTargets(before.problem, before.terms.basis, before.pseudo)
    for _ in range(_MOST_STEPS):
        [solved] = targets.condition([before.layout.scales(point)])
        if targets.has_settled:
            break
        targets.advance()
    return before._replace(
        functions=[FunctionMode(solved, point, function.curvature)],
        left_out=targets.left_out,
        pseudo=targets.pseudo,
        converged=targets.has_settled,
    )
