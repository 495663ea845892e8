"""Fixed points of a Laplace approximation to the posterior of the scales."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from mthol.arrays import Floats
from mthol.likelihoods.quadrature import antithetic_points
from mthol.linear.gaussian.solve import Scales
from mthol.linear.map.covariance_draws import CovarianceDraws, level_root, turned
from mthol.linear.scales.evidence import FunctionMode, ScalesMode
from mthol.linear.scales.information import Unknowns
from mthol.linear.scales.layout import Layout, Relates

# How many points predictions average over, and how many the variance components do.
_PREDICTION_POINTS = 16
_TABLE_POINTS = 1024


class LaplacePoint(NamedTuple):
    """All that differs between the Gaussians of a mixture."""

    scales: Scales
    #: Multiplies the least squares, for the noise at this point over that at the mode.
    row_factor: float
    #: ``σ_i`` to predict with: each task's, and then a new one's.
    noise: Floats
    #: For the tasks and then each further grouping, a root of a new level's covariance.
    new_roots: list[Floats]


class RootDraws(Protocol):
    def roots(self) -> Iterator[Floats]:
        """For each draw, a square root of the covariance of a level's own effects."""


class ScaleDraws(NamedTuple):
    """Posterior draws for the table of variance components."""

    #: The tasks', and then each further grouping's.
    groupings: list[RootDraws]
    #: The root mean square of ``σ_i``, if there is any noise.
    noise: Floats


def _normal_deviations(layout: Layout, covariance: Floats, z: Floats) -> Floats:
    """From standard normal points, to ones with this covariance."""
    sd = np.sqrt(covariance.diagonal())
    # An order that the table's own does not change, with the most telling unknowns first.
    is_minor = np.isin(np.arange(len(sd)), np.append(layout.shrunk, layout.hyperparameters))
    order = np.argsort(np.log(sd).round(4) + 100 * is_minor, kind="stable")
    correlation = covariance[np.ix_(order, order)] / np.outer(sd[order], sd[order])
    deviations = z @ np.linalg.cholesky(correlation).T
    return (deviations / deviations.std(0) * sd[order])[:, order.argsort()]


def _deviations(layout: Layout, function: FunctionMode, z: Floats) -> Floats:
    """From standard normal points, to the `Unknowns`' posterior about its mode.

    A variance whose effects the data pin down is inverse gamma, so its power -1/3 is about normal.
    One that they hardly see follows its prior near 0, a gamma, whose power 1/3 is (Wilson and
    Hilferty, 1931). The power moves between the two with the effects' resolution.
    """
    power = 2 * (1 - 2 * function.curvature.resolution) / 3
    deviations = _normal_deviations(layout, function.curvature.covariance, z)
    # The inverse of Box and Cox's transformation, kept off its pole.
    stretched = np.log1p(np.maximum(power * deviations, -0.8))
    deviations = np.divide(stretched, power, out=deviations, where=np.abs(power) > 1e-6)
    # There, the axes' sizes have all that is unknown of the effects' covariance.
    deviations[:, layout.hyperparameters] = 0
    return deviations


def _scales(layout: Layout, function: FunctionMode, deviations: Floats) -> Iterator[Scales]:
    """At each of these deviations, of which the second half mirrors the first."""
    point, at_mode = function.point, layout.axes(function.point)
    places = Unknowns.of(layout).axes
    num_pairs = max(len(deviations) // 2, 1)
    for number, deviation in enumerate(deviations):
        sign, pair = divmod(number, num_pairs)
        rng = np.random.default_rng(pair)
        roots = [
            turned(x.root * np.exp(deviation[at]), (-1) ** sign * errors, rng)
            for x, errors, at in zip(at_mode, function.curvature.turn_errors, places, strict=True)
        ]
        yield layout.scales(point._replace(theta=point.theta + deviation[: layout.size]), roots)


def laplace_points(mode: ScalesMode, function: FunctionMode) -> list[LaplacePoint]:
    layout, at_mode = mode.layout, function.point
    z = antithetic_points(_PREDICTION_POINTS, len(function.curvature.covariance) + 1)
    # The tasks' own noise bears only on what is predicted, and takes an orthogonal column.
    noise_z = z[:, 0]
    deviations = _deviations(layout, function, z[:, 1:])
    all_scales = list(_scales(layout, function, deviations))
    if not mode.preset.rules.averaging:
        noise_z, deviations, all_scales = np.zeros(1), 0 * deviations[:1], [function.solved.scales]
    ratios = np.ones(len(noise_z)) if mode.noise_ratios is None else mode.noise_ratios.at(noise_z)
    points = []
    for scales, deviation, quantile, ratio in zip(
        all_scales, deviations, noise_z, ratios, strict=True
    ):
        log_noise_change = deviation[layout.noise].sum()
        noise = np.ones(mode.problem.num_tasks + 1)
        if len(layout.noise):
            log_level = at_mode.theta[layout.noise] + log_noise_change
            noise = ratio * np.exp(log_level + at_mode.noise.at(quantile) / 2)
        row_factor = float(1 + mode.learned_share * np.expm1(2 * log_noise_change)) ** -0.5
        new_roots = [
            level_root(factors, moments)
            for factors, moments in zip(scales.groupings, function.solved.groupings, strict=True)
        ]
        points.append(LaplacePoint(scales, row_factor, noise, new_roots))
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


def _covariance_draws(
    layout: Layout, function: FunctionMode, number: int, deviations: Floats
) -> CovarianceDraws:
    grouping, solved = layout.groupings[number], function.solved
    root = level_root(solved.scales.groupings[number], solved.groupings[number])
    if not number:
        root = root[layout.terms.effect_varies]
    of_effects = np.exp(deviations[:, grouping.places])
    of_axes = np.exp(deviations[:, Unknowns.of(layout).axes[number]])
    turn_errors = np.zeros((root.shape[1],) * 2)
    if grouping.relates is Relates.EFFECTS:
        return CovarianceDraws(root, of_effects, of_axes, function.curvature.turn_errors[number])
    if grouping.relates is Relates.LEVELS:
        variances = layout.axes(function.point)[number].sizes ** 2
        of_effects *= np.sqrt(of_axes**2 @ variances / variances.sum())[:, None]
        # The levels are a small sample, with its error in every correlation.
        turn_errors += grouping.term.num_levels**-0.5
    return CovarianceDraws(root, of_effects, np.ones((len(deviations), 1)), turn_errors)


def scale_draws(mode: ScalesMode, function: FunctionMode) -> ScaleDraws:
    layout = mode.layout
    z = antithetic_points(_TABLE_POINTS, len(function.curvature.covariance) + 1)
    deviations = _deviations(layout, function, z[:, 1:])
    numbers = range(len(layout.groupings))
    level = np.exp(function.point.theta[layout.noise] + deviations[:, layout.noise])
    return ScaleDraws(
        groupings=[_covariance_draws(layout, function, number, deviations) for number in numbers],
        noise=(level * _noise_over_level(mode, function, z[:, :1])).ravel(),
    )
