"""The posterior after NUTS: draws of the effects."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mthol.arrays import Floats, Integers, SiteValues
from mthol.fitted.effect_tables import Variation
from mthol.likelihoods.mixtures import spaced
from mthol.linear.gaussian.two_level import square_root
from mthol.linear.model import LinearPrior
from mthol.linear.posterior import EffectsPosterior
from mthol.linear.predictor import linear_predictor
from mthol.linear.scales.weighing import NoiseRatios
from mthol.linear.terms import LinearTerms
from mthol.rows import Rows

_VARIATION_DRAWS = 1000
_BLOCK_ROWS = 1024


@dataclass(eq=False)
class EffectDraws(EffectsPosterior):
    """Each draw is a point, at which the known tasks' and levels' effects have no variance."""

    #: ``(draws, m + 1, p + 1)``.
    point_effects: Floats
    #: ``(draws, levels)``.
    point_level_effects: Floats
    point_noise: Floats
    group_spreads: Floats
    new_task_roots: Floats
    new_task_sizes: Floats

    def __post_init__(self) -> None:
        self.effects = self.point_effects.mean(0)
        self.level_effects = self.point_level_effects.mean(0)
        mean_squares = (self.point_noise[:, :-1] ** 2).mean(0)
        self.noise = np.sqrt(np.append(mean_squares, mean_squares.mean()))

    @classmethod
    def of(
        cls,
        chains: SiteValues,
        prior: LinearPrior,
        noise_ratios: NoiseRatios | None,
        rng: np.random.Generator,
    ) -> Self:
        """From the ``(chains, draws, ...)`` sites of one latent function."""
        sites = {name: np.concatenate(values) for name, values in chains.items()}
        effects = prior.effects_at(sites)
        count, m = len(effects), effects.shape[1] - 1
        deviations = (draw[:-1] - draw[-1] for draw in effects)
        covariance = sum(x.T @ x for x in deviations) / (count * m)
        # The known tasks are a sample, so a new one's spread is theirs over a chi-squared's root.
        mean_squares = np.mean(sites["W"] ** 2, axis=(1, 2))
        relative_variances = mean_squares / mean_squares.mean() * (m + 2)
        new_task_sizes = np.sqrt(relative_variances / rng.chisquare(m + 2, count))
        noise = sites.get("noise", np.ones((count, m)))
        if noise_ratios is not None:
            noise = noise * noise_ratios.at(rng.normal(size=count))[:, :-1]
        # A new task takes the noise of each known one in turn.
        new_task_noise = noise[np.arange(count), np.arange(count) % m]
        no_groupings = np.zeros((count, 0))
        return cls(
            point_effects=effects,
            point_level_effects=sites.get("level_effect", no_groupings),
            point_noise=np.column_stack([noise, new_task_noise]),
            group_spreads=sites.get("group_scale", no_groupings),
            new_task_roots=square_root(covariance)[None],
            new_task_sizes=new_task_sizes,
        )

    @property
    def pooled_noise(self) -> Floats:
        return self.noise

    @property
    def block_rows(self) -> int:
        return _BLOCK_ROWS

    def points(self, most: int | None, spread: bool) -> Integers:
        return spaced(self.num_points, most or self.num_points)

    def _latent_values(self, rows: Rows, points: Integers) -> Floats:
        # Only the tasks at hand are copied.
        present, task = np.unique(np.maximum(rows.task, -1), return_inverse=True)
        effects = self.point_effects[points[:, None], present]
        return linear_predictor(rows._replace(task=task), effects, self.point_level_effects[points])

    def moments(self, rows: Rows, points: Integers, spread: bool) -> tuple[Floats, Floats]:
        return self._latent_values(rows, points), np.zeros((len(points), rows.num_rows))

    def draws(self, rows: Rows, points: Integers, rng: np.random.Generator) -> Floats:
        return self._latent_values(rows, points)

    def effect_draws(self, most: int, seed: int) -> Floats:
        return self.point_effects[spaced(self.num_points, most)]

    def population_draws(self, most: int, seed: int) -> Floats:
        return self.point_effects[spaced(self.num_points, most), -1]

    def variation(self, terms: LinearTerms, task_weights: Floats) -> Variation:
        points = spaced(self.num_points, _VARIATION_DRAWS)
        m = len(task_weights)
        draws = (self.point_effects[point] for point in points)
        task_roots = ((effects[:-1] - effects[-1]).T / m**0.5 for effects in draws)
        noise = np.sqrt(self.point_noise[points, :-1] ** 2 @ task_weights / task_weights.sum())
        return Variation(task_roots, self.group_spreads[points], noise, sample_size=m)
