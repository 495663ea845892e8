"""What a fitted linear model knows of its effects, on the standardised scale."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from mthol.arrays import Floats, Integers, SiteValues, chunks, with_intercept
from mthol.fitted.effect_tables import Variation
from mthol.fitted.posterior import Posterior
from mthol.fitted.unseen import UnseenEffects
from mthol.linear.levels import LevelLayout, own_design
from mthol.linear.terms import LinearTerms
from mthol.rows import Rows


class EffectsPosterior(ABC):
    """That of one latent function, at each point of a `Posterior`: a mixture, or NUTS's draws."""

    #: ``(m + 1, p + 1)``: the estimate of the effects.
    effects: Floats
    #: That of the further groupings' effects.
    level_effects: Floats
    #: ``(m + 1,)``: that of each task's noise, and then of a new task's.
    noise: Floats
    #: ``(points, m + 1)``: the same at each point.
    point_noise: Floats
    #: For each further grouping, ``(points, effects, rank)`` roots of a new level's covariance.
    new_level_roots: list[Floats]
    #: A new task's deviation, as the ``roots`` and the ``sizes`` of `UnseenEffects`.
    new_task_roots: Floats
    new_task_sizes: Floats
    #: The factor on the log odds of the known tasks.
    sharpness: float = 1.0

    @property
    def num_points(self) -> int:
        return len(self.point_noise)

    @property
    @abstractmethod
    def layout(self) -> LevelLayout:
        """That of the ``level_effects``."""

    @property
    @abstractmethod
    def pooled_noise(self) -> Floats:
        """``(m + 1,)``: the root mean square of the noise."""

    @property
    @abstractmethod
    def block_rows(self) -> int:
        """How many rows are best predicted at once."""

    @abstractmethod
    def points(self, most: int | None, spread: bool) -> Integers:
        """As in `Posterior`, like the next three. Their arrays are ``(points, rows)``."""

    @abstractmethod
    def moments(self, rows: Rows, points: Integers, spread: bool) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def draws(self, rows: Rows, points: Integers, rng: np.random.Generator) -> Floats: ...

    def unseen_effects(self, function: int, rows: Rows) -> list[UnseenEffects]:
        designs = (own_design(rows.X, self.layout.columns(k)) for k in range(rows.levels.shape[1]))
        unseen = [
            UnseenEffects(function, levels, design, roots, np.ones(self.num_points))
            for levels, design, roots in zip(
                rows.levels.T, designs, self.new_level_roots, strict=True
            )
            if (levels < 0).any()
        ]
        if (rows.task < 0).any():
            spread = self.new_task_roots, self.new_task_sizes
            unseen.append(UnseenEffects(function, rows.task, with_intercept(rows.X), *spread))
        return unseen

    @abstractmethod
    def effect_draws(self, most: int, seed: int) -> tuple[Floats, Floats]:
        """At most this many draws of the ``effects`` and of the ``level_effects``."""

    @abstractmethod
    def draw_points(self, most: int) -> Integers:
        """The point that each of those draws is at."""

    @abstractmethod
    def population_draws(self, most: int, seed: int) -> Floats:
        """Those of the population's alone, in memory that does not grow with the tasks."""

    def free_parameter_draws(self, most: int) -> SiteValues | None:
        """The likelihood's unconstrained parameters at those draws, unless the points have them."""
        return None

    @abstractmethod
    def variation(self, terms: LinearTerms, task_weights: Floats) -> Variation | None:
        """For the table of variance components; None if it is not known."""


class LinearPosterior(Posterior):
    """The latent functions are independent at each point, and have one noise."""

    def __init__(self, functions: Sequence[EffectsPosterior]) -> None:
        self.functions = functions
        self._first = functions[0]

    @property
    def num_points(self) -> int:
        return self._first.num_points

    def points(self, most: int | None = None, spread: bool = True) -> Integers:
        return self._first.points(most, spread)

    def row_blocks(self, task: Integers) -> list[Integers]:
        return chunks(np.argsort(task, kind="stable"), self._first.block_rows)

    def moments(self, rows: Rows, points: Integers, spread: bool) -> tuple[Floats, Floats]:
        by_function = [function.moments(rows, points, spread) for function in self.functions]
        means, variances = zip(*by_function, strict=True)
        return np.stack(means, -1), np.stack(variances, -1)

    def joint_draws(self, rows: Rows, points: Integers, rng: np.random.Generator) -> Floats:
        return np.stack([function.draws(rows, points, rng) for function in self.functions], -1)

    def unseen_effects(self, rows: Rows) -> list[UnseenEffects]:
        return [
            unseen
            for number, function in enumerate(self.functions)
            for unseen in function.unseen_effects(number, rows)
        ]

    def noise(self, task: Integers, points: Integers) -> Floats:
        return self._first.point_noise[points[:, None], np.maximum(task, -1)]

    def pooled_noise(self, task: Integers, points: Integers) -> Floats:
        return self._first.pooled_noise[None, np.maximum(task, -1)]

    def sharpness(self, task: Integers) -> Floats:
        return np.where(task < 0, 1.0, self._first.sharpness)
