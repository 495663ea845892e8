"""Newton steps in the scales of the Gaussian hierarchy, up their posterior.

One vector holds the log variances of the shared coefficients, of the tasks' own effects, of the
further groupings and of the noise; and then the entries ``K`` that give the own effects the
correlations of ``expm(K)``. Any ``K`` is valid, none is singular, the inputs' order plays no part,
and for two effects it is Fisher's z (Archakov and Hansen, 2021). The evidence's curvature is the
average information (Gilmour, Thompson and Cullis, 1995), which takes solves but no traces.
"""

from typing import NamedTuple

import jax
import numpy as np
import scipy.linalg
from scipy.special import exprel

from mthol.arrays import Floats, Integers
from mthol.linear.hierarchy import Scales, Solution
from mthol.linear.model import GRAND_INTERCEPT_SCALE
from mthol.linear.pooling import LOG_FLOOR, Offsets, Scores, half_t, learned_spread
from mthol.linear.problem import Problem
from mthol.linear.two_level import flat

_MOST_PAIRS, _MOST_PAIR_CELLS = 500, 30_000_000
_LONGEST_STEP = 1.5
SHARED_SPREAD, INPUT_SPREAD, PAIR_SPREAD = 0.35, 1.0, 0.5
NU, S0 = 2.0, 1.0
TASKS = NOISES = 1
SLOPE = 0.25
GAMMA = 0.5


class Point(NamedTuple):
    """The state of the search. ``spreads`` are the shared variances', the slopes' and ``K``'s.

    ``move`` is the step that was last proposed, of which the share ``damping`` was taken.
    """

    theta: Floats
    spreads: Floats
    tasks: Offsets
    noise: Offsets
    move: Floats | float = 0.0
    damping: float = 1.0

    @property
    def values(self) -> Floats:
        spreads = np.log([*self.spreads, self.tasks.spread + 1e-9, self.noise.spread + 1e-9])
        return np.concatenate([self.theta, self.tasks.values, self.noise.values, spreads])

    def towards(self, wanted: "Point") -> "Point":
        """Go part of the way. A move that turns back on the last calls for shorter steps."""
        move = wanted.values - self.values
        turn = np.sum(move * self.move) / max(np.sum(np.square(self.move)), 1e-300)
        damping = float(np.clip(self.damping / max(1 - turn, 0.7), 0.05, 1.0))
        mixed = jax.tree.map(lambda old, new: old + damping * (new - old), self[:4], wanted[:4])
        return Point(*mixed, move, damping)


class Curvature(NamedTuple):
    """The covariance of the vector, and for each log variance how well its effects are known."""

    covariance: Floats
    resolution: Floats


def _pairs(problem: Problem, among_slopes: bool) -> tuple[Integers, Integers]:
    """All pairs of own effects; if they cost too much, each slope with the intercept; or none."""
    q = int(problem.varying.sum()) + 1
    rows = problem.num_tasks * min(np.bincount(problem.task).max(), problem.X.shape[1] + 2)
    for count in [q * (q - 1) // 2] * among_slopes + [q - 1, 0]:
        if count <= _MOST_PAIRS and count * (rows + q * q) <= _MOST_PAIR_CELLS:
            break
    first, second = np.tril_indices(q, -1)
    return first[len(first) - count :], second[len(first) - count :]


class Layout:
    """Where each scale is in the vector, and its prior."""

    def __init__(self, problem: Problem, among_slopes: bool = True) -> None:
        self.problem, self.noisy = problem, problem.likelihood.has_noise
        self.pairs, self.columns = _pairs(problem, among_slopes), np.append(problem.varying, True)
        p, self.gaps = problem.X.shape[1], problem.gaps
        sizes = p, self.columns.sum(), len(problem.level_counts), self.noisy, len(self.pairs[0])
        self.size = int(sum(sizes))
        blocks = np.split(np.arange(self.size), np.cumsum(sizes)[:-1])
        self.shared, self.own, self.groups, self.noise, self.links = blocks
        self.unit = 1.0 if self.noisy else 2.5
        # Dividing by the inputs puts the prior on the size of the whole linear predictor.
        self.each = self.unit / max(p, 1) ** 0.5
        #: How far the intercept, at the inputs' overall mean, is from the tasks' own rows.
        self.reach = float(np.sqrt(1 + np.expm1(self.gaps).sum()))

    def start(self) -> Point:
        theta, m = np.zeros(self.size), self.problem.num_tasks
        theta[self.shared] = 2 * np.log(self.each) + self.gaps
        theta[self.own] = np.append(theta[self.shared], 2 * np.log(self.reach))[self.columns] - 2
        theta[self.groups], theta[self.noise] = -2.0, -1.0
        spreads = np.array([0.5, 1.0, 0.5 / len(self.own) ** 0.5])
        return Point(theta, spreads, Offsets.start(m), Offsets.start(m * self.noisy))

    def _spectrum(self, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """The eigenvalues and vectors of ``K``, and the diagonal of ``expm(K)``."""
        K = np.zeros((len(self.own),) * 2)
        K[self.pairs] = theta[self.links]
        values, vectors = np.linalg.eigh(K)
        return values, vectors, vectors**2 @ np.exp(values)

    def correlation_root(self, theta: Floats) -> Floats:
        """A square root of the correlations."""
        values, vectors, diagonal = self._spectrum(theta)
        return vectors * np.exp(values / 2) @ vectors.T / np.sqrt(diagonal)[:, None]

    def task_scales(self, own: Floats, noise: Floats) -> Floats:
        """From a task's offsets in its own log variance and in its noise's."""
        return np.exp((own + GAMMA * noise if self.noisy else own) / 2)

    def scales(self, point: Point) -> Scales:
        sd, loadings = np.exp(point.theta / 2), np.zeros((len(self.columns), len(self.own)))
        loadings[self.columns] = sd[self.own, None] * self.correlation_root(point.theta)
        return Scales(
            np.append(sd[self.shared], GRAND_INTERCEPT_SCALE * self.reach),
            loadings,
            self.task_scales(point.tasks.values, point.noise.values),
            sd[self.groups],
            sd[self.noise] * np.exp(point.noise.values / 2),
        )

    def _link_derivatives(self, theta: Floats, inverse: Floats) -> Floats:
        """Of the correlations in each entry of ``K``, whitened by their root's ``inverse``."""
        values, vectors, diagonal = self._spectrum(theta)
        outer = vectors[self.pairs[0], :, None] * vectors[self.pairs[1], None, :]
        divided = np.exp(values) * exprel(values[:, None] - values)
        change = vectors @ ((outer + outer.mT) * divided) @ vectors.T
        stretch = np.diagonal(change, axis1=1, axis2=2) / diagonal
        change -= (stretch[:, None] + stretch[..., None]) / 2 * (vectors * np.exp(values) @ vectors.T)
        whitener = inverse / np.sqrt(diagonal)
        return whitener @ change @ whitener.T

    def evidence(
        self, theta: Floats, found: Solution, noise: Scores | None, share: float
    ) -> tuple[Floats, Floats, Floats, Scores]:
        """The evidence's gradient and curvature, the resolutions, and the scores of each task.

        ``share`` is the part of the rows' variance that the learned noise makes up.
        """
        (gradient, explained, resolution), p = np.zeros((3, self.size)), len(self.shared)
        y = np.zeros((*found.residual.shape, self.size))
        c = np.zeros((len(found.standard) - p - 1, self.size))
        # Each shared effect and each level is governed by one variance.
        owner = np.append(self.shared, np.repeat(self.groups, np.array(found.squares.counts, int)))
        mean, known = np.delete(found.standard, p), np.delete(found.explained, p)
        for total, each in ((gradient, (mean**2 - known) / 2), (explained, known), (resolution, known**2)):
            np.add.at(total, owner, each)
        y[..., self.shared] = found.levels.design[..., :p] * mean[:p]
        c[np.arange(len(c)), owner[p:]] = mean[p:]

        fit, A, own = found.hierarchy, found.local_design, found.local_mean
        M, basis = fit.resolution(), fit.local.basis
        resolved, root = flat(basis).T @ flat(M @ basis), self.correlation_root(theta)
        slope, inverse = (own.T @ own - resolved) / 2, np.linalg.inv(root)
        gradient[self.own] = (root @ slope * inverse.T).sum(1)
        explained[self.own] = np.maximum((root @ resolved * root).sum(1), 0)
        resolution[self.own] = explained[self.own] ** 2 / len(own)
        y[..., self.own] = A @ inverse * (own @ root.T)[:, None] / 2
        y[..., self.own] += A @ root.T * (own @ inverse)[:, None] / 2
        changes = self._link_derivatives(theta, inverse)
        gradient[self.links] = (changes * slope).sum((1, 2))
        if len(changes):
            y[..., self.links] = A @ (own @ flat(changes).T).reshape(len(own), len(changes), -1).mT
        tasks = Scores((own**2).sum(1), np.trace(M, axis1=1, axis2=2), (M**2).sum((1, 2)) / 2)

        if noise is not None:
            gradient[self.noise] = (noise.squares - noise.explained).sum() / 2
            explained[self.noise], resolution[self.noise] = np.outer([1, share], noise.explained.sum())
            c[:, self.noise] = -share * mean[p:, None]
            y[..., self.noise] = share * found.residual[..., None]
            if found.crossed is not None:
                y[..., self.noise] -= found.crossed.spread(c[:, self.noise])
        gradient += explained * np.exp(LOG_FLOOR - theta) / 2
        curvature = found.products(y, c) / 2
        # Where a variance should fall, the data show less of it than the average information needs.
        falling = np.maximum(-gradient, 0) + explained * np.exp(LOG_FLOOR - theta) / 2
        falling[self.links] = 0
        resolution /= np.maximum(explained, 1e-300)
        return gradient, curvature + np.diag(falling), resolution, tasks

    def _families(self) -> list[tuple[Integers, Floats, float]]:
        """The partly pooled variances, their inputs' gaps, and the scale of their spread's prior."""
        slopes = self.own[:-1], self.gaps[self.problem.varying], INPUT_SPREAD
        return [(self.shared, self.gaps, SHARED_SPREAD), slopes]

    def prior(self, point: Point) -> tuple[Floats, Floats]:
        """The log prior's gradient and curvature."""
        theta, gradient, curvature = point.theta, np.zeros(self.size), np.zeros((self.size,) * 2)
        alone = np.concatenate([self.own[-1:], self.groups, self.noise])
        scale = self.unit * np.where(alone == self.own[-1], self.reach, 1.0)
        gradient[alone], curvature[alone, alone] = half_t(theta[alone], scale)
        for number, ((members, gaps, _), spread) in enumerate(zip(self._families(), point.spreads, strict=False)):
            if not len(members):
                continue
            weight, away = 1 / (spread**2 + (gaps / 2) ** 2), theta[members] - gaps / 2
            share = weight / weight.sum()
            slope, bend = half_t(share @ away, self.each * SLOPE)
            if not number and NU:
                x = NU / 2 * (S0 * self.each) ** 2 * np.exp(-share @ away)
                slope, bend = x - NU / 2, x
            gradient[members] = slope * share - weight * (away - share @ away)
            block = np.diag(weight) + np.outer(share, bend * share - weight)
            curvature[np.ix_(members, members)] = block
        curvature[self.links, self.links] = point.spreads[2] ** -2
        gradient[self.links] = -theta[self.links] / point.spreads[2] ** 2
        return gradient, curvature

    def _spreads(self, theta: Floats, before: Floats, covariance: Floats) -> Floats:
        spreads = before.copy()
        for k, (members, gaps, scale) in enumerate(self._families()):
            if len(members) > 1:
                weight, away = 1 / (before[k] ** 2 + (gaps / 2) ** 2), theta[members] - gaps / 2
                share, own = weight / weight.sum(), covariance[np.ix_(members, members)]
                doubt = own.diagonal() - 2 * own @ share + share @ own @ share
                part = before[k] ** 2 * weight
                freedom = part @ (1 - share - weight * doubt)
                spreads[k] = learned_spread(((part * (away - share @ away)) ** 2).sum(), freedom, scale)
        if len(links := self.links):
            freedom = len(links) - covariance[links, links].sum() / before[2] ** 2
            scale = PAIR_SPREAD / (len(self.own) - 1) ** 0.5
            spreads[2] = learned_spread(theta[links] @ theta[links], freedom, scale)
        return spreads

    def step(
        self, point: Point, found: Solution, noise: Scores | None, share: float
    ) -> tuple[Point, Curvature]:
        """The next point, and the curvature at this one."""
        gradient, curvature, resolution, tasks = self.evidence(point.theta, found, noise, share)
        slope, bend = self.prior(point)
        gradient += slope
        covariance = scipy.linalg.inv(curvature + bend)
        step = covariance @ gradient
        step /= max(1, np.abs(step).max() / _LONGEST_STEP)
        theta, shift = point.theta + step, tasks.explained.sum() and step[self.own].mean()
        if noise is not None and GAMMA:
            noise = Scores(noise.squares + GAMMA * tasks.squares, noise.explained + GAMMA * tasks.explained, noise.information + GAMMA**2 * tasks.information)
        moved = Point(
            theta,
            self._spreads(theta, point.spreads, covariance),
            point.tasks.step(tasks, shift) if TASKS else point.tasks._replace(spread=1e-3),
            point.noise._replace(spread=1e-3) if noise is None or not NOISES else point.noise.step(noise, step[self.noise].item()),
        )
        return point.towards(moved), Curvature(covariance, resolution)
