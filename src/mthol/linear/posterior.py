"""What a fitted linear model knows of one latent function, on the standardised scale.

Effects are ``(m + 1, p + 1)`` and noise is ``(m + 1,)``: the last row is the population, or a new
task, and the last column the intercept.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import jax
import numpy as np

from mthol.arrays import Floats, Integers, Mask, joined
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.linear.averaging import Component, Spreads
from mthol.linear.hierarchy import Hierarchy, Solution, Squares
from mthol.linear.problem import Design

_MOST_KEPT_CELLS, _VARIATION_DRAWS = 30_000_000, 1000


def new_effects(labels: Integers, scales: Floats, rng: np.random.Generator) -> Floats:
    """``(draws, rows)`` sums of a normal effect for each negative label in each column.

    ``scales`` is ``(draws, columns)``. Rows with the same label share its effect.
    """
    out = np.zeros((len(scales), len(labels)))
    for column, scale in zip(labels.T, scales.T, strict=True):
        distinct, number = np.unique(column[column < 0], return_inverse=True)
        out[:, column < 0] += (scale[:, None] * rng.normal(size=(len(out), len(distinct))))[
            :, number
        ]
    return out


def _new_deviations(rows: Design, root: Floats, count: int, rng: np.random.Generator) -> Floats:
    """``(count, rows)`` draws of what new tasks add."""
    out = np.zeros((count, len(rows.task)))
    for number in np.unique(rows.task[rows.task < 0]):
        own = np.flatnonzero(rows.task == number)
        out[:, own] = rng.normal(size=(count, root.shape[1])) @ (rows.matrix(own) @ root).T
    return out


def _new_variance(rows: Design, root: Floats) -> Floats:
    out, new = np.zeros(len(rows.task)), np.flatnonzero(rows.task < 0)
    out[new] = ((rows.matrix(new) @ root) ** 2).sum(-1)
    return out


class Variation(NamedTuple):
    """Draws of how the tasks, each further grouping and the noise vary.

    ``roots`` are of the covariance of a task's effects. If they are only those of the known tasks'
    moments, ``sample`` is how many tasks there are.
    """

    roots: Iterable[Floats]
    groups: Floats
    noise: Floats
    sample: int | None = None


class Unshrunk(NamedTuple):
    """The population's effects under a flat prior: normal, with the covariance ``root rootᵀ``."""

    mean: Floats
    root: Floats

    def draws(self, count: int, seed: int) -> Floats:
        normal = np.random.default_rng(seed).normal(size=(count, self.root.shape[1]))
        return self.mean + normal @ self.root.T


class Draws(NamedTuple):
    """Posterior draws, along the first axis, of the effects, the noise and the further groupings.

    A new task deviates from the population by a normal whose covariance has the square root
    ``new_sizes[draw] * new_root``. In a model of format 1, each task deviates by another, of
    ``unseen_scale[task] * unseen_root``, in directions that no training row has.
    """

    all_effects: Floats
    all_noise: Floats
    all_levels: Floats
    group_scales: Floats
    new_root: Floats
    new_sizes: Floats
    unseen_root: Floats
    unseen_scale: Floats

    @property
    def num_draws(self) -> int:
        return len(self.all_effects)

    @property
    def effects(self) -> Floats:
        return self.all_effects.mean(0)

    @property
    def noise(self) -> Floats:
        """The root mean square of the noise, which for a new task is over the tasks too."""
        squares = (self.all_noise[:, :-1] ** 2).mean(0)
        return np.sqrt(np.append(squares, squares.mean()))

    def effect_draws(self, most: int, seed: int = 0) -> Floats:
        """At most this many draws, evenly spaced."""
        return self.all_effects[spaced(self.num_draws, most)]

    def population_draws(self, most: int, seed: int = 0) -> Floats:
        return self.all_effects[spaced(self.num_draws, most), -1]

    def variation(self, varying: Mask, task_weights: Floats) -> Variation:
        chosen, counts = spaced(self.num_draws, _VARIATION_DRAWS), task_weights
        each = map(self.all_effects.__getitem__, chosen)
        roots = ((x[:-1] - x[-1]).T / len(counts) ** 0.5 for x in each)
        noise = np.sqrt(self.all_noise[chosen, :-1] ** 2 @ counts / counts.sum())
        return Variation(roots, self.group_scales[chosen], noise, len(counts))

    def _means(self, rows: Design, chosen: Integers) -> Floats:
        present, task = np.unique(np.maximum(rows.task, -1), return_inverse=True)
        effects = self.all_effects[chosen[:, None], present]
        return rows._replace(task=task).means(effects, self.all_levels[chosen])

    def latent(self, rows: Design, most: int | None, spread: bool = True) -> Latent:
        """The linear predictor in evenly spaced draws; or in all, with the noise's mean square."""
        chosen, task = spaced(self.num_draws, most or self.num_draws), np.maximum(rows.task, -1)
        unseen = rows.matrix(np.arange(len(task))) @ self.unseen_root
        variance = self.new_sizes[chosen, None] ** 2 * _new_variance(rows, self.new_root)
        variance += self.group_scales[chosen] ** 2 @ (rows.levels < 0).T
        variance += self.unseen_scale[task] ** 2 * (unseen**2).sum(-1)
        noise = self.all_noise[chosen[:, None], task] if most else self.noise[None, task]
        return Latent(self._means(rows, chosen), variance, noise)

    def sample(self, rows: Design, count: int, rng: np.random.Generator) -> Latent:
        """Joint draws of the predictor and of the noise's scale."""
        picked, task = spaced(self.num_draws, count, True), np.maximum(rows.task, -1)
        f = self._means(rows, picked) + new_effects(rows.levels, self.group_scales[picked], rng)
        f += self.new_sizes[picked, None] * _new_deviations(rows, self.new_root, count, rng)
        if self.unseen_root.size:
            each = rows._replace(task=rows.task - rows.task.max() - 1)
            f += self.unseen_scale[task] * _new_deviations(each, self.unseen_root, count, rng)
        return Latent(f, np.zeros(()), self.all_noise[picked[:, None], task])


@dataclass(frozen=True, eq=False)
class Mixture:
    """Gaussians about the ``effects`` that MAP found: the hierarchy's, under each of some scales.

    It answers the same questions as `Draws`. Known tasks' log odds have the ``sharpness``. A model
    of format 1 has one Gaussian, ``fixed``, and no ``squares`` or ``spreads``, and its predictions
    divide the effects by ``contraction``.
    """

    effects: Floats
    levels: Floats
    noise: Floats
    components: list[Component]
    squares: Squares | None
    spreads: Spreads | None
    fixed: Hierarchy | None = None
    contraction: float = 1.0
    sharpness: float = 1.0

    @property
    def num_draws(self) -> int:
        return 1

    def _solved(self) -> Iterator[Hierarchy]:
        for scales, factor, *_ in self.components:
            yield (
                self.fixed or Solution(cast(Squares, self.squares).times(factor), scales).hierarchy
            )

    @cached_property
    def _kept(self) -> list[Hierarchy] | None:
        first = next(solved := self._solved())
        cells = len(self.components) * sum(x.size for x in jax.tree.leaves(first))
        return [first, *solved] if cells <= _MOST_KEPT_CELLS else None

    def _each(self) -> Iterable[tuple[Hierarchy, Component]]:
        return zip(self._kept or self._solved(), self.components, strict=True)

    def _turns(self, count: int) -> list[slice]:
        """The draws of each component."""
        return [slice(k, count, len(self.components)) for k in range(len(self.components))]

    def effect_draws(self, most: int, seed: int = 0) -> Floats:
        rng, out, centre = (
            np.random.default_rng(seed),
            np.empty((most, *self.effects.shape)),
            np.zeros(()),
        )
        for (fit, _), turn in zip(self._each(), self._turns(most), strict=True):
            out[turn] = fit.effects + self.contraction * fit.draws(len(out[turn]), rng)[0]
            centre = centre + fit.effects / len(self.components)
        out += self.effects - centre
        return out

    def population_draws(self, most: int, seed: int = 0) -> Floats:
        """In memory that does not grow with the tasks."""
        rng, out, centre = (
            np.random.default_rng(seed),
            np.empty((most, self.effects.shape[1])),
            np.zeros(()),
        )
        for (fit, _), turn in zip(self._each(), self._turns(most), strict=True):
            mean, root = fit.shared[: fit.width], fit.root[: fit.width]
            normal = rng.normal(size=(len(out[turn]), root.shape[1]))
            out[turn] = mean + self.contraction * normal @ root.T
            centre = centre + mean / len(self.components)
        return out + (self.effects[-1] - centre)

    def variation(self, varying: Mask, task_weights: Floats) -> Variation | None:
        if (found := self.spreads) is None:
            return None
        own = np.append(varying, True)
        place = own[:, None] & (own.cumsum()[:, None] == np.arange(1, own.sum() + 1))
        return Variation(found.roots(place * 1.0), found.groups, found.noise.ravel())

    def latent(self, rows: Design, most: int | None, spread: bool = True) -> Latent:
        mean, task = (
            rows.means(self.effects / self.contraction, self.levels),
            np.maximum(rows.task, -1),
        )
        sharpness = np.where(task < 0, 1.0, self.sharpness)
        if not spread:
            return Latent(mean[None], np.zeros((1, len(mean))), self.noise[None, task], sharpness)
        means, variances, noise = np.empty((3, len(self.components), len(mean)))
        for k, (fit, own) in enumerate(self._each()):
            means[k], noise[k] = fit.means(rows), own.noise[task]
            variances[k] = fit.row_variances(rows) + _new_variance(rows, own.new_root)
            variances[k] += (rows.levels < 0) @ own.scales.groups**2
        return Latent(mean + (means - means.mean(0)), variances, noise, sharpness)

    def sample(self, rows: Design, count: int, rng: np.random.Generator) -> Latent:
        (f, noise), centre = np.empty((2, count, len(rows.task))), np.zeros(())
        for (fit, own), turn in zip(self._each(), self._turns(count), strict=True):
            mean, draws = fit.means(rows), len(f[turn])
            f[turn] = mean + rows.means(*fit.draws(draws, rng))
            f[turn] += _new_deviations(rows, own.new_root, draws, rng)
            f[turn] += new_effects(rows.levels, np.tile(own.scales.groups, (draws, 1)), rng)
            noise[turn] = own.noise[np.maximum(rows.task, -1)]
            centre = centre + mean / len(self.components)
        # The log odds that a normal predicts are nearly in proportion to its mean.
        mean, _, _, sharpness = self.latent(rows, 1, spread=False)
        return Latent(f + (sharpness * mean - centre), np.zeros(()), noise)


Posterior = Draws | Mixture


def together(parts: Sequence[Latent]) -> Latent:
    """The latent functions' values as one, with a last axis if there are several."""
    mean, variance = joined([x.mean for x in parts]), joined([x.variance for x in parts])
    return parts[0]._replace(mean=mean, variance=variance)
