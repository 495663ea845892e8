"""Fixed points of a Laplace approximation to the posterior of the scales."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from mthol.arrays import Floats
from mthol.likelihoods.quadrature import antithetic_points
from mthol.linear.gaussian.solve import Scales
from mthol.linear.map.covariance_draws import (
    TABLE_POINTS,
    CovarianceDraws,
    level_root,
    random_turns,
)
from mthol.linear.scales.evidence import FunctionMode, ScalesMode
from mthol.linear.scales.information import Unknowns
from mthol.linear.scales.layout import Layout

# How many points predictions average over.
_PREDICTION_POINTS = 16


class LaplacePoint(NamedTuple):
    """All that differs between the Gaussians of a mixture."""

    scales: Scales
    #: Multiplies the least squares, for the noise at this point over that at the mode.
    row_factor: float
    #: ``σ_i`` to predict with: each task's, and then a new one's.
    noise: Floats
    #: For the tasks and then each further grouping, a root of a new level's covariance.
    new_roots: list[Floats]
    #: What the population's mean would gain if the sites were matched at these scales.
    population_shift: Floats | float = 0.0


class RootDraws(Protocol):
    def roots(self) -> Iterator[Floats]:
        """For each draw, a square root of the covariance of a level's own effects."""


class ScaleDraws(NamedTuple):
    """Posterior draws for the table of variance components."""

    #: The tasks', and then each further grouping's.
    groupings: list[RootDraws]
    #: The root mean square of ``σ_i``, if there is any noise.
    noise: Floats


def _skewed(deviations: Floats, resolution: Floats | float) -> Floats:
    """From normal deviations of log standard deviations, to those of their posteriors.

    A variance whose effects the data pin down is inverse gamma, so its power -1/3 is about normal.
    One that they hardly see follows its prior near 0, a gamma, whose power 1/3 is (Wilson and
    Hilferty, 1931). The power moves between the two with the effects' resolution.
    """
    power = 2 * (1 - 2 * np.asarray(resolution)) / 3
    # The inverse of Box and Cox's transformation, kept off its pole.
    stretched = np.log1p(np.maximum(power * deviations, -0.8))
    return np.divide(stretched, power, out=deviations.copy(), where=np.abs(power) > 1e-6)


def _deviations(layout: Layout, function: FunctionMode, z: Floats) -> Floats:
    """From standard normal points, to ones with the `Unknowns`' posterior covariance."""
    # The priors' own parameters do not bear on the Gaussians.
    seen = np.delete(np.arange(len(function.curvature.covariance)), layout.hyperparameters)
    covariance = function.curvature.covariance[np.ix_(seen, seen)]
    sd = np.sqrt(covariance.diagonal())
    # An order that the table's own does not change, with the best known first.
    order = np.argsort(np.log(sd).round(4) + 100 * np.isin(seen, layout.shrunk), kind="stable")
    correlation = covariance[np.ix_(order, order)] / np.outer(sd[order], sd[order])
    standard = z[:, : len(seen)] @ np.linalg.cholesky(correlation).T
    deviations = np.zeros((len(z), len(function.curvature.covariance)))
    deviations[:, seen[order]] = standard / standard.std(0) * sd[order]
    return deviations


def _stretch(delta: Floats, resolution: Floats) -> Floats:
    """A root of ``expm(δ)``, with each eigenvalue `_skewed` by the resolution along its vector."""
    values, vectors = np.linalg.eigh(delta)
    along_vectors = (resolution @ vectors * vectors).sum(0)
    return vectors * np.exp(_skewed(values / 2, along_vectors)) @ vectors.T


def _scales(
    layout: Layout, function: FunctionMode, deviation: Floats, turns: list[Floats]
) -> Scales:
    """At this deviation of the unknowns, and at these values of the turns that are none."""
    point, roots = function.point, []
    for grouping, axes, posterior, places, left_out in zip(
        layout.groupings,
        layout.axes(point),
        function.solved.groupings,
        Unknowns.of(layout).entries,
        turns,
        strict=True,
    ):
        delta = grouping.entries.matrix(deviation[places]) + left_out
        roots.append(
            axes.root @ _stretch(delta, grouping.resolved(posterior) / max(grouping.shape))
        )
    moves = _skewed(deviation, function.curvature.resolution)[: layout.size]
    moves = layout.centring(layout.size) @ moves
    return layout.scales(point._replace(theta=point.theta + moves), roots)


def _all_scales(layout: Layout, function: FunctionMode, deviations: Floats) -> list[Scales]:
    """At each of these deviations, of which the second half mirrors the first."""
    rng = np.random.default_rng(0)
    errors = function.curvature.turn_errors
    turns = [[random_turns(x, rng) for x in errors] for _ in range(len(deviations) // 2)]
    turns += [[-x for x in of_groupings] for of_groupings in turns]
    return [_scales(layout, function, *pair) for pair in zip(deviations, turns, strict=True)]


def laplace_points(mode: ScalesMode, function: FunctionMode) -> list[LaplacePoint]:
    layout, at_mode = mode.layout, function.point
    z = antithetic_points(_PREDICTION_POINTS, len(function.curvature.covariance) + 1)
    # The tasks' own noise bears only on what is predicted, and takes an orthogonal column.
    noise_z = z[:, 0]
    deviations = _deviations(layout, function, z[:, 1:])
    all_scales = _all_scales(layout, function, deviations)
    if not mode.preset.rules.averaging:
        noise_z, deviations, all_scales = np.zeros(1), 0 * deviations[:1], [function.solved.scales]
    ratios = np.ones(len(noise_z)) if mode.noise_ratios is None else mode.noise_ratios.at(noise_z)
    points = []
    for scales, deviation, quantile, ratio in zip(
        all_scales, deviations, noise_z, ratios, strict=True
    ):
        log_noise_change = _skewed(deviation, function.curvature.resolution)[layout.noise].sum()
        noise = np.ones(mode.problem.num_tasks + 1)
        if len(layout.noise):
            log_level = at_mode.theta[layout.noise] + log_noise_change
            noise = ratio * np.exp(log_level + at_mode.noise.at(quantile) / 2)
        row_factor = float(1 + mode.learned_share * np.expm1(2 * log_noise_change)) ** -0.5
        new_roots = [
            level_root(factors, moments)
            for factors, moments in zip(scales.groupings, function.solved.groupings, strict=True)
        ]
        shift = function.curvature.population_response @ deviation
        points.append(LaplacePoint(scales, row_factor, noise, new_roots, shift))
    return points


def _noise_over_level(mode: ScalesMode, function: FunctionMode, z: Floats) -> Floats | float:
    """The root mean square of ``σ_i`` over its geometric mean, at standard normal points."""
    scores, offsets = mode.noise_scores, function.point.noise
    if scores is None:
        return 1.0
    counts = mode.problem.per_task(1.0)
    expected_squares = np.exp(offsets.values) * (counts + scores.squares - scores.explained)
    # The delta method, for the logarithm of their sum under errors that sum to 0.
    shares = expected_squares / expected_squares.sum()
    error = np.linalg.norm((shares - 1 / len(shares)) * offsets.errors)
    return np.sqrt(expected_squares.sum() / counts.sum() * np.exp(error * z))


def scale_draws(mode: ScalesMode, function: FunctionMode) -> ScaleDraws:
    layout, curvature = mode.layout, function.curvature
    z = antithetic_points(TABLE_POINTS, 2)
    noise = layout.noise
    deviations = _skewed(z[:, 1:] * curvature.covariance[noise, noise] ** 0.5, mode.learned_share)
    level = np.exp(function.point.theta[noise] + deviations)
    numbers = range(len(layout.groupings))
    return ScaleDraws(
        groupings=[CovarianceDraws.of(layout, function, number) for number in numbers],
        noise=(level * _noise_over_level(mode, function, z[:, :1])).ravel(),
    )
