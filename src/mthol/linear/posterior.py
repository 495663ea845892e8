"""What a fitted linear model knows, on the standardised scale.

Effects are ``(m + 1, p + 1)`` and noise is ``(m + 1,)``: the last row is the population, and the
last column the intercept. A negative task is a new one; different new tasks have different numbers.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr, ndtri

from mthol.inference.logistic import expected_log_odds, mixture_log_odds
from mthol.inference.mixtures import mixture_quantile, spaced
from mthol.linear.evidence import Evidence, Hierarchy
from mthol.linear.mode import LinearMode
from mthol.linear.observations import rows_by_task
from mthol.linear.problem import with_intercept
from mthol.linear.two_level import Floats, square_root

Tasks = NDArray[np.intp]


def blocks(X: Floats, task: Tasks, size: int) -> Iterator[tuple[int, Tasks, Floats]]:
    """Yield a task (-1 for all new ones), at most ``size`` of its rows, and their design matrix."""
    for i, rows in enumerate(rows_by_task(np.maximum(task, -1) + 1, 0), start=-1):
        for begin in range(0, len(rows), size):
            block = rows[begin : begin + size]
            yield i, block, with_intercept(X[block])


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
    def effects(self) -> Floats:
        return self.all_effects.mean(0)

    @property
    def noise(self) -> Floats:
        """The root mean square of the noise, which for a new task is over the tasks too."""
        squares = (self.all_noise[:, :-1] ** 2).mean(0)
        return np.sqrt(np.append(squares, squares.mean()))

    def draws(self, most: int) -> "Draws":
        """At most this many draws, evenly spaced."""
        kept = spaced(len(self.all_effects), most)
        return self._replace(all_effects=self.all_effects[kept], all_noise=self.all_noise[kept])

    def population_draws(self, most: int) -> Floats:
        """The population's effects in `draws`."""
        return self.all_effects[spaced(len(self.all_effects), most), -1]

    def _root(self, task: int) -> Floats:
        unseen = self.unseen_scale[task] * self.unseen_root
        return np.hstack([self.new_root, unseen]) if task < 0 else unseen

    def _mixtures(self, X: Floats, task: Tasks) -> Iterator[tuple[int, Tasks, Floats, Floats]]:
        """Each row's linear predictor: ``(draws, rows)`` means, and a variance about them."""
        for i, rows, design in blocks(X, task, 256):
            yield (
                i,
                rows,
                self.all_effects[:, i] @ design.T,
                ((design @ self._root(i)) ** 2).sum(-1),
            )

    def latent(self, X: Floats, task: Tasks) -> tuple[Floats, Floats]:
        """The mean and variance of each row's linear predictor."""
        mean, variance = np.empty((2, len(X)))
        for _, rows, means, rest in self._mixtures(X, task):
            mean[rows], variance[rows] = means.mean(0), means.var(0) + rest
        return mean, variance

    def log_odds(self, X: Floats, task: Tasks) -> Floats:
        """The log odds of the second class, with the effects integrated out."""
        out = np.empty(len(X))
        for _, rows, means, rest in self.draws(1000)._mixtures(X, task):
            out[rows] = mixture_log_odds(means, rest)
        return out

    def quantiles(self, X: Floats, task: Tasks, tails: Floats, known: Floats | None) -> Floats:
        """Quantiles of the predictor; with ``known`` variances, of it plus all the noise."""
        out, some = np.empty((len(tails), len(X))), self.draws(1000)
        for i, rows, means, rest in some._mixtures(X, task):
            if known is not None:
                rest = rest + known[rows] + some.all_noise[:, i, None] ** 2
            out[:, rows] = [mixture_quantile(means, np.sqrt(rest), tail) for tail in tails]
        return out

    def sample(self, X: Floats, task: Tasks, count: int, rng: np.random.Generator) -> Floats:
        """Joint draws of the predictor and of the noise's scale: ``(2, count, rows)``."""
        picked, out = spaced(len(self.all_effects), count, True), np.empty((2, count, len(X)))
        for number in np.unique(task):
            i, rows = max(number, -1), np.flatnonzero(task == number)
            root = self._root(i)
            effects = self.all_effects[picked, i] + rng.normal(size=(count, root.shape[1])) @ root.T
            like = rng.integers(len(self.unseen_scale) - 1, size=count) if i < 0 else i
            out[0][:, rows] = effects @ with_intercept(X[rows]).T
            out[1][:, rows] = self.all_noise[picked, like][:, None]
        return out

    def sample_classes(
        self, X: Floats, task: Tasks, count: int, rng: np.random.Generator
    ) -> Floats:
        """Joint draws of the classes, as 0 and 1."""
        return 1.0 * (rng.random((count, len(X))) < expit(self.sample(X, task, count, rng)[0]))


def with_new_task_noise(noise: Floats) -> Floats:
    """Append a column to ``(draws, m)`` noise, in which each task takes its turn."""
    turn = np.arange(len(noise))
    return np.column_stack([noise, noise[turn, turn % noise.shape[1]]])


class ModeApproximation(NamedTuple):
    """A Gaussian around the mode, with the covariance of the Gaussian hierarchy.

    It answers the same questions as `Draws`. For two classes, predictions undo the mode's
    ``contraction`` and apply the calibrated ``sharpness``.
    """

    effects: Floats
    noise: Floats
    hierarchy: Hierarchy
    contraction: float
    sharpness: float

    @classmethod
    def around(cls, found: LinearMode, evidence: Evidence) -> Self:
        values = found.mode.values
        population = np.append(values.get("mu", []), values["grand_intercept"])
        noise: Floats = np.broadcast_to(found.prior.noise_level, len(found.effects))
        noise = np.append(noise, np.sqrt(np.mean(noise**2)))
        effects = np.vstack([found.effects, population])
        return cls(effects, noise, evidence.hierarchy, found.contraction, evidence.sharpness)

    def draws(self, most: int, rng: np.random.Generator | None = None) -> Draws:
        rng = np.random.default_rng(0) if rng is None else rng
        hierarchy, (m, width) = self.hierarchy, self.hierarchy.local_scale.shape
        normal = rng.normal(size=(m + 1, most, width))
        shared, local = hierarchy.spread.deviations(normal[-1], normal[:-1])
        effects = np.repeat((hierarchy.shared_scale * shared)[:, None], m + 1, axis=1)
        effects[:, :-1] += hierarchy.local_scale * local.swapaxes(0, 1)
        return Draws(
            self.effects + self.contraction * effects,
            with_new_task_noise(np.tile(self.noise[:-1], (most, 1))),
            self.contraction * square_root(hierarchy.between_tasks()),
            np.zeros((width, 0)),
            np.zeros(m + 1),
        )

    def population_draws(self, most: int) -> Floats:
        """The population's effects in `draws`, in memory that does not grow with the tasks."""
        rng, hierarchy = np.random.default_rng(0), self.hierarchy
        # The population's normals come after every task's in the stream.
        for effects in self.effects:
            normal = rng.normal(size=(most, len(effects)))
        deviations = hierarchy.shared_scale * hierarchy.spread.shared.apply(normal)
        return self.effects[-1] + self.contraction * deviations

    def latent(self, X: Floats, task: Tasks) -> tuple[Floats, Floats]:
        mean, variance = np.empty((2, len(X)))
        for i, rows, design in blocks(X, task, 65536):
            mean[rows] = design @ self.effects[i]
            if i < 0:
                variance[rows] = self.hierarchy.new_task_variance(design)
            else:
                variance[rows] = self.hierarchy.variance(i, design)
        return mean / self.contraction, variance

    def _sharpened(self, task: Tasks, odds: Floats) -> Floats:
        return odds * np.where(task < 0, 1.0, self.sharpness)

    def log_odds(self, X: Floats, task: Tasks) -> Floats:
        return self._sharpened(task, expected_log_odds(*self.latent(X, task)))

    def quantiles(self, X: Floats, task: Tasks, tails: Floats, known: Floats | None) -> Floats:
        mean, variance = self.latent(X, task)
        if known is not None:
            variance += known + self.noise[np.maximum(task, -1)] ** 2
        return self._sharpened(task, mean + ndtri(tails)[:, None] * np.sqrt(variance))

    def sample(self, X: Floats, task: Tasks, count: int, rng: np.random.Generator) -> Floats:
        return self.draws(count, rng).sample(X, task, count, rng)

    def sample_classes(
        self, X: Floats, task: Tasks, count: int, rng: np.random.Generator
    ) -> Floats:
        # A Gaussian copula keeps the rows' dependence, and gives each its calibrated probability.
        mean, variance = self.latent(X, task)
        noise = np.pi / np.sqrt(3)
        deviation = self.sample(X, task, count, rng)[0] / self.contraction - mean
        uniform = ndtr(rng.normal(deviation, noise) / np.sqrt(variance + noise**2))
        return 1.0 * (uniform > expit(-self.log_odds(X, task)))


Posterior = Draws | ModeApproximation
