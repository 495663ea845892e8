"""The covariance of a level's effects, and draws of it from the Laplace approximation."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats
from mthol.likelihoods.quadrature import antithetic_points
from mthol.linear.gaussian.solve import Factors, GroupingPosterior
from mthol.linear.scales.covariance import symmetric_root
from mthol.linear.scales.entries import Entries
from mthol.linear.scales.evidence import FunctionMode
from mthol.linear.scales.information import Unknowns
from mthol.linear.scales.layout import Layout, Relates
from mthol.terms import TASKS

#: How many draws the variance components have.
TABLE_POINTS = 1024


def _normalising_power(resolution: Floats | float) -> Floats:
    """The power of a standard deviation whose posterior is about normal.

    A variance whose effects the data pin down is inverse gamma, so its power -1/3 is about normal.
    One that they hardly see follows its prior near 0, a gamma, whose power 1/3 is (Wilson and
    Hilferty, 1931). The power moves between the two with the effects' resolution.
    """
    return 2 * (1 - 2 * np.asarray(resolution)) / 3


def skewed(deviations: Floats, resolution: Floats | float) -> Floats:
    """From normal deviations of log standard deviations, to those of their posteriors."""
    power = _normalising_power(resolution)
    # The inverse of Box and Cox's transformation, kept off its pole.
    stretched = np.log1p(np.maximum(power * deviations, -0.8))
    return np.divide(stretched, power, out=deviations.copy(), where=np.abs(power) > 1e-6)


def random_turns(errors: Floats, rng: np.random.Generator) -> Floats:
    """A symmetric matrix with these standard deviations off its diagonal."""
    upper = np.triu(errors * rng.normal(size=errors.shape), 1)
    return upper + upper.T


def level_root(factors: Factors, posterior: GroupingPosterior) -> Floats:
    """A square root of the covariance of a new level's effects.

    Where the prior relates the levels, it has no such covariance. That of the known ones is taken.
    """
    if not factors.relates_levels:
        return factors.loadings
    num_levels, d = posterior.mean.shape
    mixing = factors.mixing
    means = mixing @ posterior.mean
    unresolved = (mixing @ (d * np.eye(num_levels) - posterior.resolved_levels) * mixing).sum()
    by_effect = num_levels * np.eye(d) - posterior.resolved_effects
    squares = means.T @ means + unresolved * by_effect / np.trace(by_effect)
    return factors.loadings @ symmetric_root(squares / num_levels)


class CovarianceDraws(NamedTuple):
    """A draw takes its correlations from ``root expm(δ / 2)``.

    Its standard deviations are by the delta method. Those of that root would have a bias of the
    second order, which can exceed the error of one that is well known.
    """

    root: Floats
    #: From one standard normal vector, to the `Entries` of ``δ`` and to the log standard deviations.
    entries: Entries
    to_entries: Floats
    to_spreads: Floats
    #: How well the rows determine each effect, from 0 to 1.
    resolution: Floats
    #: The standard deviation of each turn that is not among the entries.
    turn_errors: Floats

    @classmethod
    def of(cls, layout: Layout, function: FunctionMode, number: int) -> Self:
        grouping, posterior = layout.groupings[number], function.solved.groupings[number]
        root = level_root(function.solved.scales.groupings[number], posterior)
        if number == TASKS:
            root = root[layout.terms.effect_varies]
        q, entries = len(root), grouping.entries
        places = np.append(grouping.places, Unknowns.of(layout).entries[number])
        to_unknowns = np.linalg.cholesky(function.curvature.covariance[np.ix_(places, places)])
        to_scales, to_entries = np.split(to_unknowns, [q])
        directions = root / np.linalg.norm(root, axis=1, keepdims=True)
        resolution = (directions @ posterior.resolved_effects * directions).sum(1)
        resolution /= grouping.term.num_levels
        if grouping.relates is Relates.EFFECTS:
            errors = function.curvature.turn_errors[number]
            of_turns = np.sqrt((directions**2 @ errors**2 * directions**2).sum(1) / 2)
            to_spreads = np.hstack([entries.of_squares(directions) @ to_entries, np.diag(of_turns)])
            return cls(
                root, entries, np.pad(to_entries, ((0, 0), (0, q))), to_spreads, resolution, errors
            )
        errors = np.zeros((root.shape[1],) * 2)
        if grouping.relates is Relates.LEVELS:
            variances = layout.axes(function.point)[number].sizes ** 2
            to_scales = to_scales - to_scales.mean(0)
            to_scales += variances / variances.sum() @ to_entries[: len(variances)]
            # The root is of the known levels, a small sample, and not pooled as ``D`` is. What the
            # rows resolve has a chi-squared's error, and what they leave open has the scales'.
            of_scales = np.linalg.norm(to_scales, axis=1)
            of_sample = np.sqrt(resolution / (2 * grouping.term.num_levels))
            to_scales = to_scales * (of_sample / of_scales + 1 - resolution)[:, None]
            errors += grouping.term.num_levels**-0.5
        unchanged = np.zeros((len(errors), len(places)))
        return cls(root, Entries.diagonal(len(errors)), unchanged, to_scales, resolution, errors)

    def roots(self) -> Iterator[Floats]:
        rng = np.random.default_rng(0)
        z = antithetic_points(TABLE_POINTS, self.to_spreads.shape[1])
        # The search finds the logarithm's mode. The Jacobian moves that of the normal power.
        centre = -_normalising_power(self.resolution) * (self.to_spreads**2).sum(1)
        log_factors = skewed(centre + z @ self.to_spreads.T, self.resolution)
        all_spreads = np.linalg.norm(self.root, axis=1) * np.exp(log_factors)
        for values, spreads in zip(z @ self.to_entries.T, all_spreads, strict=True):
            half = (self.entries.matrix(values) + random_turns(self.turn_errors, rng)) / 2
            # The exponential to the second order, which is never singular.
            root = self.root + (self.root + self.root @ half / 2) @ half
            yield root * (spreads / np.linalg.norm(root, axis=1))[:, None]
