"""The average over a model's scales, and over the levels that it has not seen."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.fitted.unseen import UnseenEffects
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.rows import Rows


def without_lone_function(values: Floats) -> Floats:
    """Drop the last axis, of latent functions, if there is only one."""
    return values if values.shape[-1] > 1 else values[..., 0]


class Posterior(ABC):
    """The standardised latent values: an equal mixture of normals, one for each *point*.

    A point is a value of the hyperparameters: a draw of NUTS, or after MAP a node of a Laplace
    approximation. An engine says what holds at given points, and this class averages. Rows are
    standardised, and an engine's arrays are ``(points, rows, latent functions)``.
    """

    @property
    @abstractmethod
    def num_points(self) -> int: ...

    @abstractmethod
    def moments(self, rows: Rows, points: Integers, spread: bool) -> tuple[Floats, Floats]:
        """The means and the variances, without what `unseen_effects` add.

        Without ``spread``, the variances may be left at 0.
        """

    @abstractmethod
    def joint_draws(self, rows: Rows, points: Integers, rng: np.random.Generator) -> Floats:
        """One joint draw at each point, without what `unseen_effects` add. Points may repeat."""

    @abstractmethod
    def unseen_effects(self, rows: Rows) -> list[UnseenEffects]:
        """Those of the rows' new tasks and levels that are independent of all that was fitted."""

    @abstractmethod
    def noise(self, task: Integers, points: Integers) -> Floats:
        """``σ_i``: ``(points, rows)`` standard deviations; 1 for a family without noise."""

    def pooled_noise(self, task: Integers, points: Integers) -> Floats:
        """``(1, rows)``: the root mean square of `noise`, which is all that a variance needs."""
        return np.sqrt((self.noise(task, points) ** 2).mean(0, keepdims=True))

    def sharpness(self, task: Integers) -> Floats | float:
        """The factor of `Likelihood.sharpen` for each row."""
        return 1.0

    def points(self, most: int | None = None, spread: bool = True) -> Integers:
        """Those to average over: at most so many, evenly spaced."""
        return spaced(self.num_points, most or self.num_points)

    def row_blocks(self, task: Integers) -> list[Integers]:
        """The rows' positions, in the blocks that are best predicted together."""
        return [np.arange(len(task))]

    def latent(
        self,
        rows: Rows,
        most: int | None = None,
        spread: bool = True,
        more_unseen: Sequence[UnseenEffects] = (),
    ) -> tuple[Integers, Latent]:
        """The points, and each row's normal at each. With no ``most``, the noise is pooled."""
        points = self.points(most, spread)
        mean, variance = self.moments(rows, points, spread)
        if spread:
            for unseen in (*self.unseen_effects(rows), *more_unseen):
                variance[..., unseen.function] += unseen.variances(points)
        noise = self.noise(rows.task, points) if most else self.pooled_noise(rows.task, points)
        return points, Latent(
            mean=without_lone_function(mean),
            variance=without_lone_function(variance),
            size=noise,
            sharpness=self.sharpness(rows.task),
        )

    def sample(
        self,
        rows: Rows,
        count: int,
        rng: np.random.Generator,
        more_unseen: Sequence[UnseenEffects] = (),
    ) -> tuple[Integers, Latent]:
        """Each joint draw's point, and the draws as the means of normals without variance."""
        points = np.resize(self.points(count), count)
        f = self.joint_draws(rows, points, rng)
        for unseen in (*self.unseen_effects(rows), *more_unseen):
            f[..., unseen.function] += unseen.draws(points, rng)
        noise = self.noise(rows.task, points)
        return points, Latent(without_lone_function(f), np.zeros(()), noise)
