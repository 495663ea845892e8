"""The posterior after MAP: the Gaussian hierarchy's at several scales, moved to MAP's effects."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from mthol.arrays import Floats, Integers, SiteValues, chunks
from mthol.fitted.effect_tables import Covariances, Variation
from mthol.linear.gaussian.factors import mean_scales
from mthol.linear.gaussian.hierarchy import Hierarchy
from mthol.linear.gaussian.least_squares import LeastSquares
from mthol.linear.gaussian.solve import Solved
from mthol.linear.levels import LevelLayout
from mthol.linear.map.laplace_points import LaplacePoint, ScaleDraws, laplace_points, scale_draws
from mthol.linear.posterior import EffectsPosterior
from mthol.linear.predictor import linear_predictor
from mthol.linear.scales.evidence import FunctionMode, ScalesMode
from mthol.linear.scales.parameter_errors import ParameterErrors
from mthol.linear.terms import LinearTerms
from mthol.rows import Rows

# The points' Gaussians are kept between calls if they have no more numbers than this.
_MOST_KEPT_CELLS = 30_000_000
# Drawing the effects holds several arrays of this many numbers.
_CELLS_AT_ONCE = 4_000_000
_LEAST_BLOCK_ROWS = 65_536
# Each unknown of the scales adds about as much to the rows' variances as one effect does (Kass and
# Steffey, 1989). With so many effects for each, leaving that out moves a spread by 2% at most.
_MANY_EFFECTS = 50


class NormalEffects(Protocol):
    """What a mixture needs of a `Hierarchy`."""

    @property
    def num_cells(self) -> int: ...
    @property
    def effects(self) -> Floats: ...
    @property
    def level_effects(self) -> Floats: ...
    @property
    def population(self) -> Floats: ...
    @property
    def population_root(self) -> Floats: ...
    def means(self, rows: Rows) -> Floats: ...
    def row_variances(self, rows: Rows) -> Floats: ...
    def draws(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]: ...


@dataclass(eq=False)
class GaussianMixture(EffectsPosterior):
    """One Gaussian at each of the ``laplace_points``, shifted to the mean ``effects``."""

    effects: Floats
    level_effects: Floats
    noise: Floats
    laplace_points: list[LaplacePoint]

    def __post_init__(self) -> None:
        points = self.laplace_points
        self.point_noise = np.array([point.noise for point in points])
        by_grouping = zip(*(point.new_roots for point in points), strict=True)
        self.new_task_roots, *self.new_level_roots = map(np.array, by_grouping)
        self.new_task_sizes = np.ones(len(points))

    @property
    def layout(self) -> LevelLayout:
        return LevelLayout()

    def solve(self) -> Iterator[NormalEffects]:
        """The Gaussian at each point, before the shift."""
        raise NotImplementedError

    @cached_property
    def _kept(self) -> list[NormalEffects] | None:
        gaussians = self.solve()
        first = next(gaussians)
        cells = self.num_points * first.num_cells
        return [first, *gaussians] if cells <= _MOST_KEPT_CELLS else None

    def _gaussians(self) -> Iterable[tuple[int, NormalEffects]]:
        return enumerate(self._kept or self.solve())

    def _gaussians_for_rows(self) -> Iterable[tuple[Integers, NormalEffects]]:
        """Each with the points that it stands for."""
        return ((np.array([number]), gaussian) for number, gaussian in self._gaussians())

    @property
    def pooled_noise(self) -> Floats:
        return np.sqrt((self.point_noise**2).mean(0))

    @property
    def block_rows(self) -> int:
        # A block may solve for all the tasks again, so it grows with them.
        return max(_LEAST_BLOCK_ROWS, 5 * len(self.effects))

    def points(self, most: int | None, spread: bool) -> Integers:
        """All of them, since they are few. The mean alone needs none but the first."""
        return np.arange(self.num_points if spread else 1)

    def mean(self, rows: Rows) -> Floats:
        """Of each row's latent value."""
        return linear_predictor(rows, self.effects, self.level_effects, self.layout)

    def moments(self, rows: Rows, points: Integers, spread: bool) -> tuple[Floats, Floats]:
        if not spread:
            return self.mean(rows)[None], np.zeros((1, rows.num_rows))
        means, variances = np.empty((2, self.num_points, rows.num_rows))
        for numbers, gaussian in self._gaussians_for_rows():
            means[numbers] = gaussian.means(rows)
            variances[numbers] = gaussian.row_variances(rows)
        return self.mean(rows) + (means - means.mean(0))[points], variances[points]

    def draws(self, rows: Rows, points: Integers, rng: np.random.Generator) -> Floats:
        f = np.empty((len(points), rows.num_rows))
        mixture_mean = np.zeros(rows.num_rows)
        most_at_once = max(_CELLS_AT_ONCE // self.effects.size, 1)
        for numbers, gaussian in self._gaussians_for_rows():
            mean = gaussian.means(rows)
            for some in chunks(np.flatnonzero(np.isin(points, numbers)), most_at_once):
                deviations = gaussian.draws(len(some), rng)
                f[some] = mean + linear_predictor(rows, *deviations, self.layout)
            mixture_mean += mean * len(numbers) / self.num_points
        # The log odds that a normal predicts are nearly in proportion to its mean.
        sharpness = np.where(rows.task < 0, 1.0, self.sharpness)
        return f + (sharpness * self.mean(rows) - mixture_mean)

    def draw_points(self, most: int) -> Integers:
        return np.arange(most) % self.num_points

    def effect_draws(self, most: int, seed: int) -> tuple[Floats, Floats]:
        rng = np.random.default_rng(seed)
        effects = np.empty((most, *self.effects.shape))
        level_effects = np.empty((most, len(self.level_effects)))
        shift, level_shift = self.effects.copy(), self.level_effects.copy()
        for number, gaussian in self._gaussians():
            at_point = slice(number, None, self.num_points)
            deviations, level_deviations = gaussian.draws(len(effects[at_point]), rng)
            effects[at_point] = gaussian.effects + deviations
            level_effects[at_point] = gaussian.level_effects + level_deviations
            shift -= gaussian.effects / self.num_points
            level_shift -= gaussian.level_effects / self.num_points
        effects += shift
        level_effects += level_shift
        return effects, level_effects

    def population_draws(self, most: int, seed: int) -> Floats:
        rng = np.random.default_rng(seed)
        draws = np.empty((most, self.effects.shape[1]))
        mixture_mean = np.zeros(self.effects.shape[1])
        for number, gaussian in self._gaussians():
            at_point = draws[number :: self.num_points]
            half = rng.normal(size=((len(at_point) + 1) // 2, gaussian.population_root.shape[1]))
            normal = np.vstack([half, -half])[: len(at_point)]
            at_point[:] = gaussian.population + normal @ gaussian.population_root.T
            at_point += self.laplace_points[number].population_shift
            mixture_mean += gaussian.population / self.num_points
        return draws + (self.effects[-1] - mixture_mean)


def _scales_are_known(function: FunctionMode) -> bool:
    curvature = function.curvature
    num_turns = sum(np.count_nonzero(np.triu(errors, 1)) for errors in curvature.turn_errors)
    return bool(
        function.solved.num_resolved >= _MANY_EFFECTS * (len(curvature.covariance) + num_turns)
    )


@dataclass(eq=False)
class LeastSquaresMixture(GaussianMixture):
    """It holds sums over the rows, from which each Gaussian is solved again."""

    squares: LeastSquares
    scale_draws: ScaleDraws
    sharpness: float = 1.0
    #: Whether one Gaussian, at the mean of the points' scales, will do for the rows.
    scales_are_known: bool = False
    parameter_errors: ParameterErrors | None = None

    @classmethod
    def of(cls, mode: ScalesMode, function: FunctionMode, sharpness: float) -> Self:
        """About the hierarchy's own mean."""
        hierarchy = function.solved.hierarchy
        noise = function.solved.scales.noise
        if len(noise):
            noise = np.append(noise, np.sqrt(np.mean(noise**2)))
        else:
            noise = np.ones(mode.problem.num_tasks + 1)
        if mode.noise_ratios is not None:
            noise *= mode.noise_ratios.at(np.zeros(1))[0]
        return cls(
            effects=hierarchy.effects.copy(),
            level_effects=hierarchy.level_effects.copy(),
            noise=noise,
            laplace_points=laplace_points(mode, function),
            squares=function.solved.squares.summed(),
            scale_draws=scale_draws(mode, function),
            sharpness=sharpness,
            scales_are_known=_scales_are_known(function),
            parameter_errors=mode.parameter_errors,
        )

    @property
    def layout(self) -> LevelLayout:
        return self.squares.level_layout

    def solve(self) -> Iterator[Hierarchy]:
        # With known scales these serve only the tables of effects, which need no row's variance.
        for point in self.laplace_points:
            squares = self.squares.times(point.row_factor)
            yield Solved(squares, point.scales, to_predict=not self.scales_are_known).hierarchy

    @cached_property
    def _at_mean_scales(self) -> Hierarchy:
        points = self.laplace_points
        row_factor = float(np.mean([point.row_factor**-2 for point in points])) ** -0.5
        scales = mean_scales([point.scales for point in points])
        return Solved(self.squares.times(row_factor), scales, to_predict=True).hierarchy

    def _gaussians_for_rows(self) -> Iterable[tuple[Integers, NormalEffects]]:
        if self.scales_are_known:
            return [(np.arange(self.num_points), self._at_mean_scales)]
        return super()._gaussians_for_rows()

    def population_draws(self, most: int, seed: int) -> Floats:
        draws = super().population_draws(most, seed)
        errors = self.parameter_errors
        return draws if errors is None else draws + errors.normals(most) @ errors.of_population.T

    def free_parameter_draws(self, most: int) -> SiteValues | None:
        return None if self.parameter_errors is None else self.parameter_errors.free_draws(most)

    def variation(self, terms: LinearTerms, task_weights: Floats) -> Variation:
        draws = self.scale_draws
        return Variation([Covariances(x.roots()) for x in draws.groupings], draws.noise)
