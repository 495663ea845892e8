"""Average over the scales, by fixed points of a Laplace approximation to their posterior."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.likelihoods.quadrature import antithetic_points
from mthol.linear.evidence import Evidence, Part
from mthol.linear.hierarchy import Scales
from mthol.linear.layout import correlation_root, link_matrix

COMPONENTS = 16
_SPREAD_DRAWS = 1024


class Component(NamedTuple):
    """The scales at one point. ``factor`` multiplies the rows, for the noise that it has.

    ``noise`` is what to predict with, for each task and then a new one. ``new_root`` is a square
    root of the covariance of a new task's deviation.
    """

    scales: Scales
    factor: float
    noise: Floats
    new_root: Floats


def _vectors(evidence: Evidence, part: Part, z: Floats) -> Floats:
    """Turn standard normal points into points of the scales' posterior.

    A variance whose effects the data pin down is inverse gamma, so its power -1/3 is about normal.
    One that they hardly see follows its prior near 0, a gamma, whose power 1/3 is (Wilson and
    Hilferty, 1931). The power moves between the two with the effects' resolution.
    """
    (covariance, resolution), layout, theta = part.curvature, evidence.layout, part.point.theta
    sd, sign, power = np.sqrt(covariance.diagonal()), np.ones(len(theta)), (1 - 2 * resolution) / 3
    sign[layout.links], power[layout.links] = np.where(theta[layout.links] < 0, -1, 1), 0.0
    # An order and signs that the table's own order and signs do not change, the best known first.
    order = np.argsort(
        np.log(sd).round(4) + 10 * np.isin(np.arange(len(sd)), layout.shared), kind="stable"
    )
    unit = (sign * sd)[order]
    root = np.linalg.cholesky(covariance[np.ix_(order, order)] / np.outer(unit, unit))
    away = z @ root.T
    away = (away / away.std(0) * unit)[:, order.argsort()]
    stretched = np.maximum(power * away, -0.8)
    return theta + np.divide(np.log1p(stretched), power, out=away, where=np.abs(power) > 1e-6)


def components(evidence: Evidence, part: Part) -> list[Component]:
    layout, point, found = evidence.layout, part.point, []
    z = antithetic_points(COMPONENTS, layout.size + 1)
    # The tasks' own noise bears only on what is predicted, and takes an orthogonal column.
    ratios = evidence.noise_ratios.at(z[:, 0]) if evidence.noise_ratios else np.ones(len(z))
    for theta, a, ratio in zip(_vectors(evidence, part, z[:, 1:]), z[:, 0], ratios, strict=True):
        scales, shift = (
            layout.scales(point._replace(theta=theta)),
            (theta - point.theta)[layout.noise],
        )
        noise = np.ones(len(scales.tasks) + 1)
        if layout.noisy:
            noise = ratio * np.exp((theta[layout.noise] + point.noise.at(a)) / 2)
        factor = float(1 + evidence.share * np.expm1(shift.sum())) ** -0.5
        size = layout.task_scales(point.noise.at(a))[-1]
        found.append(Component(scales, factor, noise, size * scales.loadings))
    return found


class Spreads(NamedTuple):
    """Posterior draws of the standard deviations of the model's parts, on the standardised scale.

    ``own`` is of the tasks' own effects, the intercept last. Their correlations come from the
    ``links`` between the ``pairs`` of them, as in `mthol.linear.layout`.
    """

    own: Floats
    links: Floats
    pairs: Integers
    groups: Floats
    noise: Floats

    def roots(self, place: Floats) -> Iterator[Floats]:
        """Of each draw's covariance of ``place`` times the own effects."""
        for sd, links in zip(self.own, self.links, strict=True):
            root = place * sd
            yield (
                root @ correlation_root(link_matrix(links, self.pairs, len(sd)))
                if len(links)
                else root
            )


def spreads(evidence: Evidence, part: Part) -> Spreads:
    layout, point, z = (
        evidence.layout,
        part.point,
        antithetic_points(_SPREAD_DRAWS, evidence.layout.size + 1),
    )
    theta, counts = _vectors(evidence, part, z[:, 1:]), layout.problem.per_task(1.0)
    sd = np.exp(theta / 2)
    # The levels are geometric means over the tasks. What is reported are root mean squares.
    scales, noise = part.solution.scales, sd[:, layout.noise]
    own = np.average(scales.tasks**2, weights=part.solution.hierarchy.mean_squares())
    if (scores := evidence.noise) is not None:
        parts = np.exp(point.noise.values) * (counts + scores.squares - scores.explained)
        doubt = np.linalg.norm((parts / parts.sum() - 1 / len(parts)) * point.noise.doubt)
        noise = noise * np.sqrt(parts.sum() / counts.sum() * np.exp(doubt * z[:, :1]))
    links = theta[:, layout.links], layout.pairs
    return Spreads(sd[:, layout.own] * np.sqrt(own), *links, sd[:, layout.groups], noise)
