"""The covariance of a level's effects, and draws of it from the Laplace approximation."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats
from mthol.likelihoods.quadrature import antithetic_points
from mthol.linear.gaussian.roots import symmetric_root
from mthol.linear.gaussian.solve import Factors, GroupingPosterior
from mthol.linear.map.spread_quantiles import NORMAL_SCORES, log_quantiles
from mthol.linear.scales.entries import StepEntries
from mthol.linear.scales.evidence import FunctionMode
from mthol.linear.scales.groupings import Relates
from mthol.linear.scales.information import Unknowns
from mthol.linear.scales.layout import Layout
from mthol.terms import TASKS

#: How many draws the variance components have.
TABLE_POINTS = 1024


def random_turns(errors: Floats, rng: np.random.Generator) -> Floats:
    """A symmetric matrix with these standard deviations off its diagonal."""
    upper = np.triu(errors * rng.normal(size=errors.shape), 1)
    return upper + upper.T


def level_root(factors: Factors, posterior: GroupingPosterior) -> Floats:
    """A square root of the covariance of a new level's effects.

    A matrix under the high-order prior has a fixed shape, and so no further column. The known
    levels' mean covariance is taken.
    """
    num_levels, d = posterior.mean.shape
    if d == 1:
        return factors.loadings
    if not factors.relates_levels:
        excess = posterior.mean.T @ posterior.mean - posterior.resolved_effects
        return factors.loadings @ symmetric_root(np.eye(d) + excess / num_levels)
    mixing = factors.mixing
    means = mixing @ posterior.mean
    unresolved = (mixing @ (d * np.eye(num_levels) - posterior.resolved_levels) * mixing).sum()
    by_effect = num_levels * np.eye(d) - posterior.resolved_effects
    squares = means.T @ means + unresolved * by_effect / np.trace(by_effect)
    return factors.loadings @ symmetric_root(squares / num_levels)


class CovarianceDraws(NamedTuple):
    """A draw takes its correlations from ``root expm(δ / 2)``.

    Its standard deviations have their errors by the delta method. Those of that root would have a
    bias of the second order, which can exceed the error of one that is well known.
    """

    root: Floats
    #: From one normal vector, to the `StepEntries` of ``δ`` and to the standard deviations'
    #: normal scores.
    entries: StepEntries
    to_entries: Floats
    to_spreads: Floats
    #: For each standard deviation, the `log_quantiles` of its ratio to the root's.
    quantiles: Floats
    #: The standard deviation of each turn that is not among the entries.
    turn_errors: Floats

    @classmethod
    def of(cls, layout: Layout, function: FunctionMode, number: int) -> Self:
        grouping, posterior = layout.groupings[number], function.solved.groupings[number]
        root = level_root(function.solved.scales.groupings[number], posterior)
        if number == TASKS:
            root = root[layout.terms.effect_varies]
        q, d = root.shape
        num_levels = grouping.term.num_levels
        places = np.append(grouping.places, Unknowns.of(layout).entries[number])
        to_unknowns = np.linalg.cholesky(function.curvature.covariance[np.ix_(places, places)])
        to_spreads, to_entries = np.split(to_unknowns, [q])
        directions = root / np.linalg.norm(root, axis=1, keepdims=True)
        # The population's effect takes one level's freedom.
        freedom = max(num_levels - 1, 1)
        resolved = (directions @ posterior.resolved_effects * directions).sum(1)
        resolution = np.clip(resolved / freedom, 0, 1)
        squares = ((posterior.mean @ directions.T) ** 2).sum(0) / freedom
        entries, errors = StepEntries.diagonal(d), np.zeros((d, d))
        if grouping.relates is Relates.EFFECTS:
            entries, errors = grouping.entries, function.curvature.turn_errors[number]
            of_turns = np.sqrt((directions**2 @ errors**2 * directions**2).sum(1) / 2)
            to_spreads = np.hstack([entries.of_squares(directions) @ to_entries, np.diag(of_turns)])
            to_entries = np.pad(to_entries, ((0, 0), (0, q)))
        elif grouping.relates is Relates.LEVELS:
            variances = layout.axes(function.point)[number].sizes ** 2
            to_spreads = to_spreads - to_spreads.mean(0)
            to_spreads += variances / variances.sum() @ to_entries[: len(variances)]
            # The root is of the known levels, a small sample, and not pooled as ``D`` is. What the
            # rows resolve has a chi-squared's error, and what they leave open has the scales'.
            of_sample = np.sqrt(resolution / (2 * freedom))
            to_spreads *= (of_sample / np.linalg.norm(to_spreads, axis=1) + 1 - resolution)[:, None]
            errors += num_levels**-0.5
            squares = resolution
        if grouping.relates is not Relates.EFFECTS:
            to_entries = np.zeros((d, len(places)))
        sizes = np.linalg.norm(to_spreads, axis=1)
        of_effects = zip(sizes, resolution, squares, strict=True)
        quantiles = np.array([log_quantiles(size, freedom, *x) for size, *x in of_effects])
        return cls(root, entries, to_entries, to_spreads / sizes[:, None], quantiles, errors)

    def roots(self) -> Iterator[Floats]:
        rng = np.random.default_rng(0)
        z = antithetic_points(TABLE_POINTS, self.to_spreads.shape[1])
        pairs = zip(self.to_spreads @ z.T, self.quantiles, strict=True)
        log_factors = np.column_stack([np.interp(x, NORMAL_SCORES, table) for x, table in pairs])
        all_spreads = np.linalg.norm(self.root, axis=1) * np.exp(log_factors)
        for values, spreads in zip(z @ self.to_entries.T, all_spreads, strict=True):
            half = (self.entries.matrix(values) + random_turns(self.turn_errors, rng)) / 2
            # The exponential to the second order, which is never singular.
            root = self.root + (self.root + self.root @ half / 2) @ half
            yield root * (spreads / np.linalg.norm(root, axis=1))[:, None]
