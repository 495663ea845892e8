"""Fixed points of a Laplace approximation to the posterior of the scales."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers, Mask
from mthol.likelihoods.quadrature import antithetic_points
from mthol.linear.gaussian.solve import Scales
from mthol.linear.scales.evidence import FunctionMode, ScalesMode
from mthol.linear.scales.layout import Layout, correlation_root, link_matrix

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
    #: A square root of the covariance of a new task's deviation.
    new_task_root: Floats


class ScaleDraws(NamedTuple):
    """Posterior draws of the terms' standard deviations, along a first axis."""

    #: Of the effects that differ between the tasks, with the intercept last.
    tasks: Floats
    #: Their correlations, as the links of `Layout` between these ``(2, links)`` pairs of them.
    links: Floats
    pairs: Integers
    #: ``τ_g``.
    groups: Floats
    #: The root mean square of ``σ_i``, in one column or none.
    noise: Floats

    def task_roots(self, effect_varies: Mask) -> Iterator[Floats]:
        """For each draw, a square root of the covariance of all of a task's effects."""
        for spreads, links in zip(self.tasks, self.links, strict=True):
            root = np.zeros((len(effect_varies), len(spreads)))
            root[effect_varies] = np.diag(spreads)
            if len(links):
                root = root @ correlation_root(link_matrix(links, self.pairs, len(spreads)))
            yield root


def _normal_deviations(layout: Layout, function: FunctionMode, z: Floats) -> Floats:
    """From standard normal points, to ones with the Laplace approximation's covariance."""
    covariance = function.curvature.covariance
    sd = np.sqrt(covariance.diagonal())
    # An order and signs that the table's own order and signs do not change, the best known first.
    sign = np.ones(len(sd))
    sign[layout.links] = np.where(function.point.theta[layout.links] < 0, -1, 1)
    is_shrunk_slope = np.isin(np.arange(len(sd)), layout.shared)
    order = np.argsort(np.log(sd).round(4) + 10 * is_shrunk_slope, kind="stable")
    unit = (sign * sd)[order]
    correlation = covariance[np.ix_(order, order)] / np.outer(unit, unit)
    deviations = z @ np.linalg.cholesky(correlation).T
    return (deviations / deviations.std(0) * unit)[:, order.argsort()]


def _posterior_thetas(layout: Layout, function: FunctionMode, z: Floats) -> Floats:
    """From standard normal points, to points of the posterior of the `Layout`'s vector.

    A variance whose effects the data pin down is inverse gamma, so its power -1/3 is about normal.
    One that they hardly see follows its prior near 0, a gamma, whose power 1/3 is (Wilson and
    Hilferty, 1931). The power moves between the two with the effects' resolution.
    """
    power = (1 - 2 * function.curvature.resolution) / 3
    power[layout.links] = 0.0
    deviations = _normal_deviations(layout, function, z)
    # The inverse of Box and Cox's transformation, kept off its pole.
    stretched = np.log1p(np.maximum(power * deviations, -0.8))
    skewed = np.divide(stretched, power, out=deviations, where=np.abs(power) > 1e-6)
    return function.point.theta + skewed


def laplace_points(mode: ScalesMode, function: FunctionMode) -> list[LaplacePoint]:
    layout, at_mode = mode.layout, function.point
    z = antithetic_points(_PREDICTION_POINTS, layout.size + 1)
    # The tasks' own noise bears only on what is predicted, and takes an orthogonal column.
    noise_z = z[:, 0]
    thetas = _posterior_thetas(layout, function, z[:, 1:])
    if not mode.preset.rules.averaging:
        noise_z, thetas = np.zeros(1), at_mode.theta[None]
    ratios = np.ones(len(thetas)) if mode.noise_ratios is None else mode.noise_ratios.at(noise_z)
    points = []
    for theta, quantile, ratio in zip(thetas, noise_z, ratios, strict=True):
        scales = layout.scales(at_mode._replace(theta=theta))
        noise_offsets = at_mode.noise.at(quantile)
        noise = np.ones(mode.problem.num_tasks + 1)
        if layout.noisy:
            noise = ratio * np.exp((theta[layout.noise] + noise_offsets) / 2)
        log_noise_change = (theta - at_mode.theta)[layout.noise].sum()
        row_factor = float(1 + mode.learned_share * np.expm1(log_noise_change)) ** -0.5
        new_task_size = layout.task_scales(noise_offsets)[-1]
        points.append(LaplacePoint(scales, row_factor, noise, new_task_size * scales.loadings))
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
    """The search's scales are geometric means over the tasks. These are root mean squares."""
    layout, solved = mode.layout, function.solved
    z = antithetic_points(_TABLE_POINTS, layout.size + 1)
    thetas = _posterior_thetas(layout, function, z[:, 1:])
    sd = np.exp(thetas / 2)
    task_mean_square = np.average(solved.scales.tasks**2, weights=solved.hierarchy.mean_squares())
    return ScaleDraws(
        tasks=sd[:, layout.deviations] * np.sqrt(task_mean_square),
        links=thetas[:, layout.links],
        pairs=layout.pairs,
        groups=sd[:, layout.groups],
        noise=sd[:, layout.noise] * _noise_over_level(mode, function, z[:, :1]),
    )
