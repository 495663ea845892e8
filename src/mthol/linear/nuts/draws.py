"""The posterior after NUTS: draws of the effects."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mthol.arrays import Floats, Integers, SiteValues
from mthol.fitted.effect_tables import Covariances, Variation
from mthol.likelihoods.mixtures import spaced
from mthol.linear.gaussian.roots import symmetric_root
from mthol.linear.levels import LevelLayout
from mthol.linear.model import LinearPrior
from mthol.linear.posterior import EffectsPosterior
from mthol.linear.predictor import linear_predictor
from mthol.linear.scales.weighing import NoiseRatios
from mthol.linear.terms import GroupEffects, LinearTerms
from mthol.rows import Rows

_VARIATION_DRAWS = 1000
_BLOCK_ROWS = 1024


def _sampling_factors(num_levels: int, count: int, rng: np.random.Generator) -> Floats:
    """The known levels are a sample, so a new one's spread is theirs over a chi-squared's root."""
    return np.sqrt((num_levels + 2) / rng.chisquare(num_levels + 2, count))


def _new_task(
    sites: SiteValues, effects: Floats, term: GroupEffects, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """One root of a new task's covariance, and a factor on it for each draw."""
    if term.num_effects == 1:
        return np.eye(effects.shape[-1])[None, :, -1:], sites["intercept_scale"]
    deviations = (draw[:-1] - draw[-1] for draw in effects)
    covariance = sum(x.T @ x for x in deviations) / (len(effects) * term.num_levels)
    mean_squares = np.array([((draw[:-1] - draw[-1]) ** 2).mean() for draw in effects])
    sizes = np.sqrt(mean_squares / mean_squares.mean())
    sizes *= _sampling_factors(term.num_levels, len(effects), rng)
    return symmetric_root(np.asarray(covariance))[None], sizes


def _new_level_roots(
    sites: SiteValues, effects: Floats, term: GroupEffects, rng: np.random.Generator
) -> Floats:
    """From the ``(draws, levels, effects)`` effects of a further grouping."""
    if term.num_effects == 1:
        return sites[f"{term.prefix}intercept_scale"][:, None, None]
    factors = _sampling_factors(term.num_levels, len(effects), rng) / term.num_levels**0.5
    return factors[:, None, None] * np.asarray(np.linalg.qr(effects, mode="r")).mT


def _covariances(known: Iterable[Floats], new_roots: Floats, term: GroupEffects) -> Covariances:
    """From draws of the known levels' effects, unless a level's variance is a site of its own."""
    if term.num_effects == 1:
        return Covariances(new_roots)
    return Covariances((x.T / term.num_levels**0.5 for x in known), term.num_levels)


@dataclass(eq=False)
class EffectDraws(EffectsPosterior):
    """Each draw is a point, at which the known tasks' and levels' effects have no variance."""

    #: ``(draws, m + 1, p + 1)``.
    point_effects: Floats
    #: ``(draws, level_layout.size)``.
    point_level_effects: Floats
    level_layout: LevelLayout
    point_noise: Floats
    new_level_roots: list[Floats]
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
        terms: LinearTerms,
        prior: LinearPrior,
        noise_ratios: NoiseRatios | None,
        rng: np.random.Generator,
    ) -> Self:
        """From the ``(chains, draws, ...)`` sites of one latent function."""
        sites = {name: np.concatenate(values) for name, values in chains.items()}
        effects = prior.effects_at(sites)
        count, m = len(effects), terms.tasks.num_levels
        noise = sites.get("noise", np.ones((count, m)))
        if noise_ratios is not None:
            noise = noise * noise_ratios.at(rng.normal(size=count))[:, :-1]
        # A new task takes the noise of each known one in turn.
        new_task_noise = noise[np.arange(count), np.arange(count) % m]
        level_effects = sites.get("level_effect", np.zeros((count, 0)))
        further = zip(terms.level_layout.split(level_effects), terms.groupings, strict=True)
        new_task_roots, new_task_sizes = _new_task(sites, effects, terms.tasks, rng)
        return cls(
            point_effects=effects,
            point_level_effects=level_effects,
            level_layout=terms.level_layout,
            point_noise=np.column_stack([noise, new_task_noise]),
            new_level_roots=[_new_level_roots(sites, *grouping, rng) for grouping in further],
            new_task_roots=new_task_roots,
            new_task_sizes=new_task_sizes,
        )

    @property
    def layout(self) -> LevelLayout:
        return self.level_layout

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
        level_effects = self.point_level_effects[points]
        return linear_predictor(rows._replace(task=task), effects, level_effects, self.layout)

    def moments(self, rows: Rows, points: Integers, spread: bool) -> tuple[Floats, Floats]:
        """Draws that lie further apart than the noise is wide would give a density of spikes.

        That is so where the noise is under Silverman's bandwidth. Up to half their variance then
        goes into a normal about each, since narrower ones would leave the density no tails.
        """
        f = self._latent_values(rows, points)
        # A likelihood without noise has ones in its place, and its draws stay as they are.
        noise_was_sampled = np.ptp(self.point_noise) > 0
        if not (spread and noise_was_sampled and len(points) > 1):
            return f, np.zeros_like(f)
        mean, variance = f.mean(0), f.var(0)
        noise = self.noise[np.maximum(rows.task, -1)]
        added = np.maximum(variance - len(points) ** 0.4 * noise**2, 0) / 2
        kept = np.sqrt(1 - added / np.maximum(variance, 1e-300))
        return np.where(added > 0, mean + kept * (f - mean), f), np.tile(added, (len(points), 1))

    def draws(self, rows: Rows, points: Integers, rng: np.random.Generator) -> Floats:
        return self._latent_values(rows, points)

    def draw_points(self, most: int) -> Integers:
        return spaced(self.num_points, most)

    def effect_draws(self, most: int, seed: int) -> tuple[Floats, Floats]:
        points = self.draw_points(most)
        return self.point_effects[points], self.point_level_effects[points]

    def population_draws(self, most: int, seed: int) -> Floats:
        return self.point_effects[self.draw_points(most), -1]

    def variation(self, terms: LinearTerms, task_weights: Floats) -> Variation:
        points = spaced(self.num_points, _VARIATION_DRAWS)
        draws = (self.point_effects[point][:, terms.effect_varies] for point in points)
        known: list[Iterable[Floats]] = [(effects[:-1] - effects[-1] for effects in draws)]
        new_roots = [self.new_task_sizes[points, None, None] * self.new_task_roots[:, -1:]]
        known += self.layout.split(self.point_level_effects[points])
        new_roots += [roots[points] for roots in self.new_level_roots]
        groupings = list(map(_covariances, known, new_roots, terms.all_groupings))
        noise = np.sqrt(self.point_noise[points, :-1] ** 2 @ task_weights / task_weights.sum())
        return Variation(groupings, noise)
