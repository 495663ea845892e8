"""What a fitted linear model knows of one latent function, on the standardised scale.

Effects are ``(m + 1, p + 1)`` and noise is ``(m + 1,)``: the last row is the population, and the
last column the intercept. A negative task is a new one; different new tasks have different numbers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers, joined
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.linear.hierarchy import Hierarchy
from mthol.linear.problem import blocks, with_intercept
from mthol.linear.two_level import square_root


def predictors(effects: Floats, X: Floats, task: Integers, chosen: Integers) -> Floats:
    """``(chosen, rows)`` linear predictors, from ``(draws, m + 1, p + 1)`` effects."""
    out = np.empty((len(chosen), len(task)))
    for i, rows, design in blocks(X, task, len(task)):
        out[:, rows] = effects[chosen, i] @ design.T
    return out


class Draws(NamedTuple):
    """Posterior draws of the effects and the noise, with the draws along the first axis.

    Two Gaussian terms are kept as square roots of their covariances instead: a new task's deviation
    from the population, and each task's in directions that no training row has, which is
    ``unseen_scale[task] * unseen_root``.
    """

    all_effects: Floats
    all_noise: Floats
    new_root: Floats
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

    def population_draws(self, most: int) -> Floats:
        """The population's effects in `effect_draws`."""
        return self.all_effects[spaced(self.num_draws, most), -1]

    def _root(self, task: int) -> Floats:
        unseen = self.unseen_scale[task] * self.unseen_root
        return np.hstack([self.new_root, unseen]) if task < 0 else unseen

    def latent(self, X: Floats, task: Integers, most: int | None, spread: bool = True) -> Latent:
        """The linear predictor in evenly spaced draws; or in all, with the noise's mean square."""
        chosen, task = spaced(self.num_draws, most or self.num_draws), np.maximum(task, -1)
        mean, variance = predictors(self.all_effects, X, task, chosen), np.empty(len(task))
        for i, rows, design in blocks(X, task, len(task)):
            variance[rows] = ((design @ self._root(i)) ** 2).sum(-1)
        noise = self.all_noise[chosen[:, None], task] if most else self.noise[None, task]
        return Latent(mean, np.broadcast_to(variance, mean.shape), noise)

    def sample(self, X: Floats, task: Integers, count: int, rng: np.random.Generator) -> Latent:
        """Joint draws of the predictor and of the noise's scale."""
        picked, (f, noise) = spaced(self.num_draws, count, True), np.empty((2, count, len(X)))
        for number in np.unique(task):
            i, rows = max(number, -1), np.flatnonzero(task == number)
            root = self._root(i)
            effects = self.all_effects[picked, i] + rng.normal(size=(count, root.shape[1])) @ root.T
            like = rng.integers(len(self.unseen_scale) - 1, size=count) if i < 0 else i
            f[:, rows] = effects @ with_intercept(X[rows]).T
            noise[:, rows] = self.all_noise[picked, like][:, None]
        return Latent(f, np.zeros(()), noise)


def with_new_task_noise(noise: Floats) -> Floats:
    """Append a column to ``(draws, m)`` noise, in which each task takes its turn."""
    turn = np.arange(len(noise))
    return np.column_stack([noise, noise[turn, turn % noise.shape[1]]])


class ModeApproximation(NamedTuple):
    """A Gaussian around the mode, with the covariance of the Gaussian hierarchy.

    It answers the same questions as `Draws`. Predictions undo the likelihood's ``contraction`` of
    the mode, and those for known tasks have its ``sharpness``.
    """

    effects: Floats
    noise: Floats
    hierarchy: Hierarchy
    contraction: float
    sharpness: float

    @property
    def num_draws(self) -> int:
        return 1

    def effect_draws(self, most: int, seed: int | np.random.Generator = 0) -> Floats:
        rng = np.random.default_rng(seed)
        hierarchy, (m, width) = self.hierarchy, self.hierarchy.local_scale.shape
        normal = rng.normal(size=(m + 1, most, width))
        shared, local = hierarchy.spread.deviations(normal[-1], normal[:-1])
        effects = np.repeat((hierarchy.shared_scale * shared)[:, None], m + 1, axis=1)
        effects[:, :-1] += hierarchy.local_scale * local.swapaxes(0, 1)
        return self.effects + self.contraction * effects

    def population_draws(self, most: int) -> Floats:
        """The population's effects in `effect_draws`, in memory that does not grow with tasks."""
        rng, hierarchy = np.random.default_rng(0), self.hierarchy
        # The population's normals come after every task's in the stream.
        for effects in self.effects:
            normal = rng.normal(size=(most, len(effects)))
        deviations = hierarchy.shared_scale * hierarchy.spread.shared.apply(normal)
        return self.effects[-1] + self.contraction * deviations

    def latent(self, X: Floats, task: Integers, most: int | None, spread: bool = True) -> Latent:
        (mean, variance), hierarchy = np.zeros((2, 1, len(X))), self.hierarchy
        for i, rows, design in blocks(X, task, 65536):
            mean[0, rows] = design @ self.effects[i] / self.contraction
            if spread and i < 0:
                variance[0, rows] = hierarchy.new_task_variance(design)
            elif spread:
                variance[0, rows] = hierarchy.variance(i, design)
        noise = self.noise[None, np.maximum(task, -1)]
        return Latent(mean, variance, noise, np.where(task < 0, 1.0, self.sharpness))

    def sample(self, X: Floats, task: Integers, count: int, rng: np.random.Generator) -> Latent:
        effects = self.effect_draws(count, rng) / self.contraction
        noise = with_new_task_noise(np.tile(self.noise[:-1], (count, 1)))
        new_root, none = square_root(self.hierarchy.between_tasks()), np.zeros(len(self.noise))
        found = Draws(effects, noise, new_root, new_root[:, :0], none).sample(X, task, count, rng)
        # The log odds that a normal predicts are nearly in proportion to its mean.
        mean, _, _, sharpness = self.latent(X, task, 1, spread=False)
        return found._replace(mean=found.mean + (sharpness - 1) * mean)


Posterior = Draws | ModeApproximation


def together(parts: Sequence[Latent]) -> Latent:
    """The latent functions' values as one, with a last axis if there are several."""
    mean, variance = joined([x.mean for x in parts]), joined([x.variance for x in parts])
    return parts[0]._replace(mean=mean, variance=variance)
