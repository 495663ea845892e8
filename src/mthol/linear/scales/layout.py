"""Where the search keeps each scale, and how those make the Gaussian hierarchy's `Scales`.

One vector has the logarithms of the shrunk slopes' standard deviations, of each grouping's ``D``,
of the typical scales that these are pooled about, and of the noise. A grouping under the high-order
prior also has a covariance matrix, on the shorter side of its ``W``.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers, SiteValues
from mthol.inference.static import Arguments
from mthol.linear.gaussian.solve import Scales
from mthol.linear.priors import PooledScales
from mthol.linear.problem import Problem
from mthol.linear.scales import derivatives
from mthol.linear.scales.groupings import Axes, GroupingLayout, Relates, arrangement
from mthol.linear.scales.pooling import NoiseOffsets
from mthol.linear.terms import GroupEffects, LinearTerms
from mthol.rules import Rules


class Point(NamedTuple):
    """The state of the search, for one latent function."""

    theta: Floats
    #: The logarithm of each grouping's covariance matrix, which is empty if it relates nothing.
    #: One between the effects includes ``D``, and one between the levels its geometric mean.
    log_covariances: list[Floats]
    #: The eigenvectors of each one's Gram matrix, at the last step.
    frames: list[Floats]
    #: The spread of each `Pool`.
    spreads: Floats
    noise: NoiseOffsets


class Pool(NamedTuple):
    """Where several `PooledScales` are in the vector."""

    name: str
    prior: PooledScales
    typical: int
    members: Integers

    def next_spread(self, spread: float, theta: Floats, covariance: Floats) -> float:
        """Given the members' posterior mode, and the vector's covariance."""
        members, typical, shifts = self.members, self.typical, self.prior.shifts
        offsets = theta[members] - theta[typical] - shifts
        variances = covariance[members, members] - 2 * covariance[members, typical]
        variances += covariance[typical, typical]
        # What all else says of each offset is a normal of this precision, and precision times mean.
        precisions = np.maximum(1 / variances - 1 / (spread**2 + shifts**2), 0)
        pulls = offsets / variances
        on_grid = np.exp(2 * derivatives.LOG_GRID)[:, None] + shifts**2
        evidence = pulls**2 / (precisions + 1 / on_grid) - np.log1p(precisions * on_grid)
        log_prior = derivatives.tabulated(self.prior.spread)
        return derivatives.table_mode(log_prior + evidence.sum(1) / 2)[0]


class Layout:
    """``shrunk`` and ``noise`` are their places in the vector, which is ``size`` long."""

    def __init__(self, problem: Problem, terms: LinearTerms, rules: Rules) -> None:
        self.problem = problem
        self.terms = terms
        self.rules = rules
        self.pools: list[Pool] = []
        self._sites: dict[str, int | slice] = {}
        # Each entry's start, and what it adds to its site.
        self._start: list[float] = []
        self._shifts: list[float] = []

        shrunk = terms.shrunk.scale_prior if len(terms.shrunk.inputs) else None
        self.shrunk = self._add_pooled("mu", shrunk, terms.shrunk.start["slopes"])
        of_smooths = [
            self._add(f"{term.name}_scale", term.start["wiggle"]).repeat(len(term.inputs))
            for term in terms.smooths
        ]
        #: The place of the standard deviation of each of `LinearTerms.scaled_inputs`.
        self.of_slopes = np.concatenate([self.shrunk, *of_smooths])
        self.groupings = list(map(self._add_grouping, terms.all_groupings))
        self.noise = np.zeros(0, np.intp)
        if terms.noise is not None:
            self.noise = self._add("noise_level", terms.noise.start["level"])
        self.size = len(self._start)
        priors = derivatives.ScalePriors(
            shrunk,
            {f"{term.name}_scale": term.priors["wiggle"] for term in terms.smooths},
            {term.prefix: term.scale_prior for term in terms.all_groupings},
            None if terms.noise is None else terms.noise.priors["level"],
        )
        self._prior_arguments = Arguments.of((priors, self._sites))

    def _add(self, site: str, start: Floats, shift: float = 0.0) -> Integers:
        places = len(self._start) + np.arange(start.size)
        first = int(places[0])
        self._sites[site] = slice(first, first + start.size) if start.ndim else first
        self._start.extend(np.log(start).ravel())
        self._shifts.extend([shift] * start.size)
        return places

    def _add_pooled(self, name: str, prior: PooledScales | None, start: Floats) -> Integers:
        if prior is None:
            return np.zeros(0, np.intp)
        if len(start) == 1:
            return self._add(f"{name}_scale", start[0], prior.shifts[0])
        [typical] = self._add(f"{name}_scale", np.exp(np.mean(np.log(start) - prior.shifts)))
        members = self._add(f"{name}_logs", start)
        self.pools.append(Pool(name, prior, typical, members))
        return members

    def _add_grouping(self, term: GroupEffects) -> GroupingLayout:
        slopes = self._add_pooled(
            f"{term.prefix}slope", term.scale_prior.slopes, term.start["slopes"]
        )
        intercept = self._add(f"{term.prefix}intercept_scale", term.start["intercept"])
        places = np.append(slopes, intercept)
        if term.num_effects == 1 or not self.rules.high_order_prior:
            return GroupingLayout(
                term, places, Relates.NOTHING, (term.num_effects, term.num_levels)
            )
        return GroupingLayout(term, places, *arrangement(term, self.problem))

    @property
    def hyperparameters(self) -> Integers:
        """The places that only the priors see, and not the Gaussian hierarchy."""
        typical = np.array([pool.typical for pool in self.pools], np.intp)
        of_matrices = [x.places for x in self.groupings if x.relates is Relates.EFFECTS]
        return np.concatenate([typical, *of_matrices])

    def centring(self, size: int) -> Floats:
        """A projection of ``size`` unknowns, the vector first, that takes out the means that are
        in the covariances between levels.
        """
        projection = np.eye(size)
        for grouping in self.groupings:
            if grouping.relates is Relates.LEVELS:
                projection[np.ix_(grouping.places, grouping.places)] -= 1 / len(grouping.places)
        return projection

    def start(self) -> Point:
        """At the terms' own starts, with no correlations and one noise."""
        theta = np.array(self._start)
        offsets = NoiseOffsets.start(self.problem.num_tasks * len(self.noise))
        noise = self.terms.noise
        is_weighed = noise is not None and noise.sets_weights is not False and not noise.is_common
        return Point(
            theta=theta,
            log_covariances=[np.diag(2 * np.log(x.units(theta))) for x in self.groupings],
            frames=[np.eye(grouping.side) for grouping in self.groupings],
            spreads=np.array([float(pool.prior.spread.scale) for pool in self.pools]),
            noise=offsets if self.rules.own_noise and is_weighed else offsets.equal(),
        )

    def axes(self, point: Point) -> list[Axes]:
        parts = zip(self.groupings, point.log_covariances, point.frames, strict=True)
        return [grouping.axes(point.theta, matrix, frame) for grouping, matrix, frame in parts]

    def scales(self, point: Point, roots: list[Floats] | None = None) -> Scales:
        """At this point; or at its vector, with these in place of the roots of its `Axes`."""
        roots = roots or [axes.root for axes in self.axes(point)]
        pairs = zip(self.groupings, roots, strict=True)
        tasks, *further = (grouping.factors(point.theta, x) for grouping, x in pairs)
        loadings = np.zeros((self.terms.num_inputs + 1, tasks.loadings.shape[1]))
        loadings[self.terms.effect_varies] = tasks.loadings
        slopes = np.ones(self.terms.num_inputs)
        slopes[self.terms.scaled_inputs] = np.exp(point.theta[self.of_slopes])
        return Scales(
            shared=np.append(slopes, self.terms.population.intercept_spread),
            groupings=[tasks._replace(loadings=loadings), *further],
            noise=np.exp(point.theta[self.noise] + point.noise.values / 2),
            centre=self.terms.population.centre,
        )

    def _spread_sites(self, point: Point) -> dict[str, float]:
        return {f"{x.name}_spread": y for x, y in zip(self.pools, point.spreads, strict=True)}

    def sites(self, point: Point) -> SiteValues:
        """The values of the priors' sample sites."""
        free = point.theta - self._shifts
        sites = {
            name: free[place] if isinstance(place, slice) else np.exp(free[place])
            for name, place in self._sites.items()
        }
        return sites | {name: np.asarray(x) for name, x in self._spread_sites(point).items()}

    def prior(self, point: Point) -> derivatives.Derivatives:
        """Of the log prior of the vector."""
        log_spreads = {name: np.log(x) for name, x in self._spread_sites(point).items()}
        return derivatives.of_scales(self._prior_arguments, point.theta - self._shifts, log_spreads)
