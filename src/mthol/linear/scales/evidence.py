"""The search for the scales, for each grouping's covariance, and for the degree.

Each step solves the Gaussian hierarchy that has the present covariances, and takes a Newton step
towards those that the high-order prior gives at its posterior.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, SiteValues
from mthol.inference import progress
from mthol.inference.degree import Degree
from mthol.likelihoods.mixtures import Latent
from mthol.linear.gaussian.solve import Solved
from mthol.linear.preset import LinearPreset
from mthol.linear.problem import Problem
from mthol.linear.scales.acceleration import Accelerator
from mthol.linear.scales.degree import DegreeEstimate
from mthol.linear.scales.information import EvidenceScore
from mthol.linear.scales.layout import Layout, Point
from mthol.linear.scales.parameter_errors import ParameterErrors
from mthol.linear.scales.pooling import VarianceScores
from mthol.linear.scales.scoring import Curvature, NewtonStep
from mthol.linear.scales.separation import with_looser_prior
from mthol.linear.scales.targets import PseudoTargets, targets_of
from mthol.linear.scales.weighing import NoiseRatios, noise_sets_weights
from mthol.linear.terms import LinearTerms

# On the largest move of the logarithm of a standard deviation, or of a likelihood's parameter.
_TOLERANCE = 0.005
_ROUGH_TOLERANCE = 0.05
_MOST_STEPS = 500
# Under weights, the noise of a task whose targets are all equal falls for hundreds of steps.
_MOST_ROUGH_STEPS = 40


class FunctionMode(NamedTuple):
    """One latent function, at the mode of its scales."""

    solved: Solved
    point: Point
    curvature: Curvature
    #: The point, as values of the priors' sample sites.
    sites: SiteValues
    evidence: EvidenceScore


class ScalesMode(NamedTuple):
    """Where the search ended."""

    #: The one that was given; or one with a looser prior, if the classes called for that.
    preset: LinearPreset
    layout: Layout
    functions: list[FunctionMode]
    degree: float
    #: If the degree was learned, the posterior standard deviation of its logarithm.
    degree_error: float | None
    #: The likelihood's unconstrained parameters.
    free: SiteValues
    #: What is unknown of them, if there are any.
    parameter_errors: ParameterErrors | None
    #: What the rows say of each task's noise, if the likelihood has any.
    noise_scores: VarianceScores | None
    #: The part of the rows' noise variance that is learned, and not known.
    learned_share: float
    #: Each row's latent value given the others, unless the targets are normal.
    left_out: Latent | None
    pseudo: PseudoTargets
    converged: bool
    #: The largest move that each step proposed.
    moves: Floats
    #: If the tasks were given equal weights, how their noise differs all the same.
    noise_ratios: NoiseRatios | None

    @property
    def problem(self) -> Problem:
        return self.layout.problem

    @property
    def terms(self) -> LinearTerms:
        return self.layout.terms


class _SearchState(NamedTuple):
    """All that the search moves, but for the sites and the likelihood's parameters."""

    points: list[Point]
    degree: DegreeEstimate

    def vector(self) -> Floats:
        """In logarithms of standard deviations, or their like."""
        parts = [np.log([self.degree.value])]
        for point in self.points:
            parts += [point.theta, np.log(point.spreads), point.noise.values / 2]
            parts += [np.array([point.noise.spread / 2])]
            parts += [matrix.ravel() / 2 for matrix in point.log_covariances]
        return np.concatenate(parts)

    def at(self, vector: Floats) -> "_SearchState":
        end = 1

        def next_like(values: Floats) -> Floats:
            nonlocal end
            end += values.size
            return vector[end - values.size : end].reshape(values.shape)

        points = []
        for point in self.points:
            theta = next_like(point.theta)
            spreads = np.exp(next_like(point.spreads))
            offsets = 2 * next_like(point.noise.values)
            # A spread that is learned stays above 0, which stands for one noise.
            spread = max(2 * next_like(np.zeros(())).item(), point.noise.spread / 2)
            noise = point.noise._replace(values=offsets, spread=spread)
            matrices = [2 * next_like(matrix) for matrix in point.log_covariances]
            points.append(Point(theta, matrices, point.frames, spreads, noise))
        return _SearchState(points, self.degree.moved_to(np.exp(vector[0])))


def _learned_share(problem: Problem, noise: Floats) -> float:
    if problem.rows.known_variance is None:
        return 1.0
    shares = (problem.rows.learned_noise(noise[problem.rows.task]) / problem.sizes(noise)) ** 2
    return float(np.average(shares, weights=problem.rows.weight))


def fit_scales(
    problem: Problem, preset: LinearPreset, degree: Degree, max_steps: int = _MOST_STEPS
) -> ScalesMode:
    """Update the posterior, the sites and the scales until none of them moves.

    The degree is learned unless it is one number. A rough fit shows whether the tasks' noise may
    set their weights.
    """
    terms = preset.terms(problem)
    layout = Layout(problem, terms, preset.rules)
    targets = targets_of(problem, terms, preset.rules)
    has_matrix = any(grouping.side for grouping in layout.groupings)
    first_degree = DegreeEstimate.start(degree, terms.degree_prior, has_matrix)
    state = _SearchState([layout.start()] * problem.num_functions, first_degree)
    accelerator = Accelerator()
    moves: list[float] = []
    # It is chosen when the rough fit ends.
    weighs_by_noise = None
    while True:
        solutions = targets.condition([layout.scales(point) for point in state.points])
        free = targets.free
        noise_scores = targets.advance()
        share = _learned_share(problem, solutions[0].scales.noise)
        steps = [
            NewtonStep(layout, point, state.degree.value, solved, noise_scores, share)
            for point, solved in zip(state.points, solutions, strict=True)
        ]
        proposed = _SearchState([step.next_point() for step in steps], state.degree.next(steps))
        move = proposed.vector() - state.vector()
        of_likelihood = [np.ravel(targets.free[name] - free[name]) / 2 for name in free]
        moves.append(np.abs(np.concatenate([move, *of_likelihood])).max())
        converged = bool(moves[-1] < _TOLERANCE) and targets.has_settled
        progress.advance("fitting the scales")
        if (converged and weighs_by_noise is not None) or len(moves) >= min(max_steps, _MOST_STEPS):
            break
        state = proposed.at(accelerator.next(state.vector(), move))
        is_roughly_done = not moves[-1] >= _ROUGH_TOLERANCE or len(moves) >= _MOST_ROUGH_STEPS
        if weighs_by_noise is None and is_roughly_done:
            weighs_by_noise = noise_sets_weights(problem, terms.noise, solutions[0])
            if not weighs_by_noise:
                points = [point._replace(noise=point.noise.equal()) for point in state.points]
                state = state._replace(points=points)
                accelerator = Accelerator()
        # With many effects, two steps' posteriors would be most of the memory.
        del solutions, steps

    looser = with_looser_prior(preset, problem.likelihood, solutions)
    if looser is not None:
        return fit_scales(problem, looser, degree, max_steps)
    noise_ratios = None
    if not weighs_by_noise and noise_scores is not None and terms.noise is not None:
        spread_prior = terms.noise.priors["spread"]
        noise_ratios = NoiseRatios.learn(noise_scores, problem.per_task(1.0), spread_prior)
    # The last step was not taken, so that each point is the one that was solved at.
    functions = [
        FunctionMode(
            solved,
            step.point,
            step.curvature(targets.small_levels),
            layout.sites(step.point),
            step.evidence,
        )
        for solved, step in zip(solutions, steps, strict=True)
    ]
    return ScalesMode(
        preset=preset,
        layout=layout,
        functions=functions,
        degree=state.degree.value,
        degree_error=proposed.degree.error,
        free=free,
        parameter_errors=targets.parameter_errors(solutions[0]),
        noise_scores=noise_scores,
        learned_share=share,
        left_out=targets.left_out,
        pseudo=targets.pseudo,
        converged=converged and all(solved.converged for solved in solutions),
        moves=np.array(moves),
        noise_ratios=noise_ratios,
    )
