"""The scales of the Gaussian hierarchy as one vector, and its prior.

The vector holds the log variances of the population's shrunk slopes, of the tasks' deviations, of
the further groupings and of the noise; and then the *links* ``K``, which give the deviations the
correlations of ``expm(K)``. Any ``K`` is valid, none is singular, the inputs' order plays no part,
and for two effects it is Fisher's z (Archakov and Hansen, 2021).

`docs/method.md` derives each constant here, and `docs/results.md` gives its gain.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy.special import exprel

from mthol.arrays import Floats, Integers, Mask
from mthol.linear.gaussian.solve import Scales
from mthol.linear.problem import Problem
from mthol.linear.scales.pooling import NoiseOffsets, half_cauchy, learned_spread
from mthol.linear.terms import LinearTerms
from mthol.rules import Rules

#: The scales of the half-normal priors on the spreads: shared variances, slopes', and links.
SPREAD_SCALES = (0.35, 1.0, 0.5)
#: How many effects of unit size the prior on the shared coefficients' variance is worth.
PRIOR_EFFECTS = 2.0
#: The power of its noise by which a task's deviations grow.
NOISE_POWER = 0.5
# A step's time grows with the fourth power of the effects, and its memory with links times rows.
_MOST_LINKED, _MOST_LINK_CELLS = 32, 30_000_000


class Point(NamedTuple):
    """The state of the search: the vector, the three spreads, and each task's noise.

    ``move`` is the step that was last proposed, of which the share ``damping`` was taken.
    """

    theta: Floats
    spreads: Floats
    noise: NoiseOffsets
    move: Floats | float = 0.0
    damping: float = 1.0

    @property
    def values(self) -> Floats:
        return np.concatenate([self.theta, self.spreads, self.noise.values, [self.noise.spread]])

    def towards(self, wanted: "Point") -> "Point":
        """Go part of the way. A move that turns back on the last calls for shorter steps."""
        move = wanted.values - self.values
        turn = np.sum(move * self.move) / max(np.sum(np.square(self.move)), 1e-300)
        damping = float(np.clip(self.damping / max(1 - turn, 0.7), 0.05, 1.0))
        mixed = jax.tree.map(lambda old, new: old + damping * (new - old), self[:3], wanted[:3])
        return Point(mixed[0], mixed[1], mixed[2], move, damping)


class _PooledVariances(NamedTuple):
    """Log variances that are partly pooled: each is normal about their weighted mean."""

    members: Integers
    weight: Floats
    share: Floats
    level: float
    offsets: Floats


def link_matrix(links: Floats, pairs: Integers, size: int) -> Floats:
    """``K``, from its entries at the rows and columns in ``pairs``."""
    K = np.zeros((size, size))
    K[*pairs] = links
    return K + K.T


def _spectrum(K: Floats) -> tuple[Floats, Floats, Floats]:
    """The eigenvalues and vectors of ``K``, and the diagonal of ``expm(K)``."""
    values, vectors = np.linalg.eigh(K)
    return values, vectors, vectors**2 @ np.exp(values)


def correlation_root(K: Floats) -> Floats:
    values, vectors, diagonal = _spectrum(K)
    return vectors * np.exp(values / 2) @ vectors.T / np.sqrt(diagonal)[:, None]


class Layout:
    """Where each scale is in the vector.

    Each slope is linked with the intercept, and the ``linked`` ones with each other. With
    ``noisy_tasks_deviate``, a task's deviations grow with its noise.
    """

    def __init__(
        self,
        problem: Problem,
        terms: LinearTerms,
        rules: Rules,
        linked: Mask | bool = False,
        noisy_tasks_deviate: bool = True,
    ) -> None:
        self.noise_power = NOISE_POWER * (noisy_tasks_deviate and rules.deviations_follow_noise)
        self.problem, self.terms, self.rules = problem, terms, rules
        self.noisy = terms.noise is not None
        self.columns = terms.effect_varies
        self.spread_scales = SPREAD_SCALES if rules.input_variances else (0.01, 0.01, 0.5)
        p, q = problem.num_inputs, int(self.columns.sum())
        rows = problem.num_tasks * min(np.bincount(problem.rows.task).max(), p + 2)
        each, (first, second) = np.append(np.full(q - 1, linked), True), np.tril_indices(q, -1)
        for kept in (each[first] & each[second] | (first == q - 1), first == q - 1, first < 0):
            if rules.correlations and q <= _MOST_LINKED and kept.sum() * rows <= _MOST_LINK_CELLS:
                break
        self.pairs = np.array([first[kept], second[kept]])
        ends = np.cumsum(
            [len(terms.shrunk.inputs), q, len(terms.groupings), self.noisy, kept.sum()]
        )
        self.size = int(ends[-1])
        blocks = np.split(np.arange(self.size), ends[:-1])
        self.shared, self.deviations, self.groups, self.noise, self.links = blocks
        self.typical_slope = float(terms.shrunk.priors["typical"].scale)

    def start(self) -> Point:
        """At the terms' own starts, with no correlations and one noise."""
        terms, theta = self.terms, np.zeros(self.size)
        of_tasks = np.append(terms.tasks.start["slopes"], terms.tasks.start["intercept"])
        theta[self.shared] = 2 * np.log(terms.shrunk.start["slopes"])
        theta[self.deviations] = 2 * np.log(of_tasks)
        theta[self.groups] = 2 * np.log([term.start["intercept"] for term in terms.groupings])
        if terms.noise is not None:
            theta[self.noise] = 2 * np.log(terms.noise.start["level"])
        spreads = np.array(self.spread_scales) / [1, 1, len(self.deviations) ** 0.5]
        offsets = NoiseOffsets.start(self.problem.num_tasks * self.noisy)
        return Point(theta, spreads, offsets if self.rules.own_noise else offsets.equal())

    def well_known(self, resolution: Floats) -> Mask:
        """The most slopes whose correlations with each other the data can show.

        Between slopes of resolution ``r``, a correlation has the information of ``m r²`` tasks that
        are seen exactly. A matrix of ``k`` slopes needs at least ``k`` such tasks.
        """
        of_slopes = resolution[self.deviations[:-1]]
        if not (self.rules.slope_correlations and self.rules.selected_correlations):
            return np.full(len(of_slopes), self.rules.slope_correlations)
        best = np.sort(of_slopes)[::-1]
        enough = self.problem.num_tasks * best**2 >= np.arange(1, len(of_slopes) + 1)
        return of_slopes >= best[enough].min(initial=np.inf) * (1 - 1e-6)

    def carried(self, point: Point, before: "Layout") -> Point:
        """A point of a layout with fewer links."""
        K = before.link_matrix(point.theta)
        theta = np.append(np.delete(point.theta, before.links), K[*self.pairs])
        return Point(theta, point.spreads, point.noise)

    def link_matrix(self, theta: Floats) -> Floats:
        return link_matrix(theta[self.links], self.pairs, len(self.deviations))

    def correlation_root(self, theta: Floats) -> Floats:
        return correlation_root(self.link_matrix(theta))

    def link_derivatives(self, theta: Floats, inverse: Floats) -> Floats:
        """Of the correlations in each link, whitened by their root's ``inverse``."""
        values, vectors, diagonal = _spectrum(self.link_matrix(theta))
        outer = vectors[self.pairs[0], :, None] * vectors[self.pairs[1], None, :]
        divided = np.exp(values) * exprel(values[:, None] - values)
        change = vectors @ ((outer + outer.mT) * divided) @ vectors.T
        stretch = np.diagonal(change, axis1=1, axis2=2) / diagonal / 2
        change -= (stretch[:, None] + stretch[..., None]) * (vectors * np.exp(values) @ vectors.T)
        whitener = inverse / np.sqrt(diagonal)
        return whitener @ change @ whitener.T

    def task_scales(self, noise_offsets: Floats) -> Floats:
        if not self.noisy:
            return np.ones(self.problem.num_tasks)
        return np.exp(self.noise_power * noise_offsets / 2)

    def scales(self, point: Point) -> Scales:
        sd, loadings = np.exp(point.theta / 2), np.zeros((len(self.columns), len(self.deviations)))
        loadings[self.columns] = sd[self.deviations, None] * self.correlation_root(point.theta)
        slopes = np.ones(self.terms.num_inputs)
        slopes[self.terms.shrunk.inputs] = sd[self.shared]
        return Scales(
            np.append(slopes, self.terms.population.intercept_spread),
            loadings,
            self.task_scales(point.noise.values),
            sd[self.groups],
            sd[self.noise] * np.exp(point.noise.values / 2),
        )

    def _family(self, number: int, theta: Floats, spreads: Floats) -> _PooledVariances | None:
        """The shared variances (0) or the slopes' (1).

        An input's natural unit may be its overall spread or that within tasks, so its variance is
        expected halfway between the two, give or take as much.
        """
        members = self.deviations[:-1] if number else self.shared
        half = (self.terms.tasks if number else self.terms.shrunk).log_variance_ratios / 2
        if not len(members):
            return None
        weight, away = 1 / (spreads[number] ** 2 + half**2), theta[members] - half
        share = weight / weight.sum()
        return _PooledVariances(members, weight, share, share @ away, away - share @ away)

    def shared_unit(self, point: Point) -> float:
        """The scale of the prior on the shared coefficients' size, over that size at the point."""
        family = self._family(0, point.theta, point.spreads)
        return float(self.typical_slope * np.exp(-family.level / 2)) if family else 1.0

    def prior(self, point: Point) -> tuple[Floats, Floats]:
        """The log prior's gradient and curvature."""
        theta, gradient, curvature = point.theta, np.zeros(self.size), np.zeros((self.size,) * 2)
        alone = np.concatenate([self.deviations[-1:], self.groups, self.noise])
        priors = [self.terms.tasks.priors["intercept"]]
        priors += [term.priors["intercept"] for term in self.terms.groupings]
        priors += [self.terms.noise.priors["level"]] if self.terms.noise else []
        scale = np.array([float(prior.scale) for prior in priors])
        gradient[alone], curvature[alone, alone] = half_cauchy(theta[alone], scale)
        for number in (0, 1):
            if (family := self._family(number, theta, point.spreads)) is None:
                continue
            members, weight, share, level, offsets = family
            if number:
                ends = np.array(
                    [self.terms.tasks.priors["slopes"].low, self.terms.tasks.priors["slopes"].high]
                )
                first, second = np.mean(half_cauchy(level, ends), axis=1)
            else:
                effects = PRIOR_EFFECTS if self.rules.shrinkage_floor else 0.01
                second = effects / 2 * self.typical_slope**2 * np.exp(-level)
                first = second - effects / 2
            gradient[members] = first * share - weight * offsets
            block = np.diag(weight) + np.outer(share, second * share - weight)
            curvature[np.ix_(members, members)] = block
        curvature[self.links, self.links] = point.spreads[2] ** -2
        gradient[self.links] = -theta[self.links] / point.spreads[2] ** 2
        return gradient, curvature

    def learned_spreads(self, theta: Floats, before: Floats, covariance: Floats) -> Floats:
        spreads = before.copy()
        for k in (0, 1):
            if (family := self._family(k, theta, before)) is not None:
                members, weight, share, _, offsets = family
                block, part = covariance[np.ix_(members, members)], before[k] ** 2 * weight
                variance = block.diagonal() - 2 * block @ share + share @ block @ share
                freedom = part @ (1 - share - weight * variance)
                spreads[k] = learned_spread(
                    part**2 @ offsets**2, freedom - 1, self.spread_scales[k]
                )
        if len(links := self.links):
            freedom = len(links) - covariance[links, links].sum() / before[2] ** 2
            # The eigenvalues of K grow with the root of the effects.
            scale = SPREAD_SCALES[2] / (len(self.deviations) - 1) ** 0.5
            spreads[2] = learned_spread(float(theta[links] @ theta[links]), freedom - 1, scale)
        return spreads
