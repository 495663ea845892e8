"""The training rows as the linear engine sees them, and the way back to the user's units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Integers, Mask, batches, rows_by_task
from mthol.likelihoods import Gaussian, Likelihood
from mthol.linear.levels import LevelLayout, numbered_through
from mthol.linear.observations import FamilyRows, GaussianStatistics, Observations
from mthol.memory import require_bytes
from mthol.rows import Rows
from mthol.tables.scaling import Scaling, target_scaling
from mthol.tables.wild import tamed

# A few tasks of so many rows, whose spreads differ by this factor, are outputs of different kinds.
_FEW_TASKS = 10
_MANY_ROWS = 10
_UNLIKE_SPREADS = 10.0


class Units(NamedTuple):
    """How the rows were standardised. A latent value is ``origin + scale * standardised``."""

    inputs: Scaling
    origin: Floats | float
    scale: float
    #: If a formula has a column twice, centred and not: each column's place among the coefficients.
    coefficients: Integers | None = None

    def latent(self, standardized: Floats) -> Floats:
        return self.origin + self.scale * standardized

    def effects(self, standardized: Floats) -> tuple[Floats, Floats]:
        """Coefficients and intercepts in the user's units, from ``(..., p + 1)`` effects."""
        coef = self.scale * self.inputs.slopes(standardized[..., :-1])
        intercept = self.latent(standardized[..., -1]) - coef @ self.inputs.mean
        if self.coefficients is None:
            return coef, intercept
        return coef @ (self.coefficients[:, None] == np.unique(self.coefficients)), intercept

    @property
    def spreads(self) -> Floats:
        """The standard deviation of each coefficient's input."""
        if self.coefficients is None:
            return self.inputs.std
        return self.inputs.std[np.unique(self.coefficients, return_index=True)[1]]


@dataclass(frozen=True)
class Problem:
    """Standardised training rows. Every task has a row, and every weight is positive."""

    #: Constant inputs are left out, and the levels are numbered through all the groupings.
    #: Targets with noise are less any offset and standardised, and any others are as they were.
    rows: Rows
    #: ``m``.
    num_tasks: int
    likelihood: Likelihood = field(default_factory=Gaussian)
    #: The likelihood sees ``origin + f``.
    origin: Floats | float = 0.0
    #: How many levels each further grouping has.
    level_counts: tuple[int, ...] = ()
    #: As in `LevelLayout`. If they are empty, every level has only an intercept.
    level_inputs: tuple[tuple[int, ...], ...] = ()
    last_columns: tuple[int, ...] = ()

    @classmethod
    def learn(
        cls, rows: Rows, num_tasks: int, likelihood: Likelihood, alike: bool, tame: bool = True
    ) -> tuple[Self, Units]:
        """With ``alike``, the inputs have one scale. With ``tame``, wild cells do not set any."""
        require_memory(rows, num_tasks)
        scaling = Scaling.learn(tamed(rows.X) if tame else rows.X, rows.weight, alike)
        return cls.scaled(rows, num_tasks, likelihood, scaling)

    @classmethod
    def scaled(
        cls,
        rows: Rows,
        num_tasks: int,
        likelihood: Likelihood,
        scaling: Scaling,
        has_intercept: bool = True,
    ) -> tuple[Self, Units]:
        """Without an intercept, the latent values count from 0."""
        level_counts = tuple(int(highest) + 1 for highest in rows.levels.max(0))
        levels = numbered_through(rows.levels, level_counts)
        rows = rows._replace(X=scaling.apply(rows.X), levels=levels)
        if not likelihood.has_noise:
            origin = has_intercept * _origin(rows, likelihood)
            units = Units(scaling, origin, 1.0)
            return cls(rows, num_tasks, likelihood, origin, level_counts), units
        y = rows.y - rows.offsets
        mean, scale = target_scaling(likelihood.tamed(y, rows.task), rows.weight)
        if not has_intercept:
            mean, scale = 0.0, float(np.hypot(mean, scale))
        rows = rows._replace(y=(y - mean) / scale)
        if rows.known_variance is not None:
            rows = rows._replace(known_variance=rows.known_variance / scale**2)
        return cls(rows, num_tasks, likelihood, 0.0, level_counts), Units(scaling, mean, scale)

    def rows_in(self, units: Units) -> Rows:
        """With their targets in the user's units."""
        if not self.likelihood.has_noise:
            return self.rows
        return self.rows._replace(y=units.latent(self.rows.y) + self.rows.offsets)

    def origins(self, rows: Rows) -> Floats | float:
        """What the likelihood adds to the ``f`` of these, which are some of its own rows."""
        if rows.offset is None or self.likelihood.has_noise:
            return self.origin
        return self.origin + rows.offset

    @property
    def num_inputs(self) -> int:
        """``p``."""
        return self.rows.X.shape[1]

    @property
    def num_functions(self) -> int:
        """The latent functions: one, or one for each class."""
        return self.likelihood.num_functions

    @property
    def level_layout(self) -> LevelLayout:
        inputs = self.level_inputs or ((),) * len(self.level_counts)
        return LevelLayout(self.level_counts, inputs, self.last_columns)

    def take(self, chosen: Mask | Integers) -> Self:
        return replace(self, rows=self.rows.take(chosen))

    def require_rows(self, what: str, alternative: str = "") -> None:
        """A saved model may have left them out."""
        if not self.rows.num_rows:
            raise ValueError(
                f"{what} needs the training rows, and this model was saved without them. Fit it "
                "again, and keep them with save(path, keep_rows=True) or mthol fit --keep-rows."
                + alternative
            )

    def with_rows(self, **fields: Floats) -> Self:
        """With other values in these fields of the rows."""
        return replace(self, rows=self.rows._replace(**fields))  # type: ignore[arg-type]

    @cached_property
    def task_positions(self) -> list[Integers]:
        """The positions of each task's rows."""
        return rows_by_task(self.rows.task, self.num_tasks)

    def per_task(self, values: Floats | float) -> Floats:
        """Each task's weighted sum of one value a row."""
        return np.bincount(self.rows.task, self.rows.weight * values, self.num_tasks).astype(float)

    def has_unlike_outputs(self, spreads: Floats | None = None) -> bool:
        """Whether the tasks are of different kinds: by these noises, or else by their targets."""
        if self.num_tasks > _FEW_TASKS or self.rows.weight.sum() < _MANY_ROWS * self.num_tasks:
            return False
        if spreads is None:
            weights = self.per_task(1.0)
            deviations = self.rows.y - (self.per_task(self.rows.y) / weights)[self.rows.task]
            spreads = np.sqrt(self.per_task(deviations**2) / weights)
        return bool(spreads.max() > _UNLIKE_SPREADS * spreads.min() > 0)

    def changes_within(self, level: Integers) -> Mask:
        """The inputs that are not constant in every level, given each row's."""
        X = self.rows.X
        ranges = [np.ptp(X[positions], axis=1).max(0) for _, positions in batches(level)]
        return np.max(ranges, axis=0) > 1e-12

    @cached_property
    def changes_within_tasks(self) -> Mask:
        return self.changes_within(self.rows.task)

    def with_level_slopes(self, wanted: list[Mask]) -> Self:
        """Each further grouping gets slopes in its ``wanted`` inputs, if they change in a level."""
        varying = [
            mask & self.changes_within(level) if mask.any() else mask
            for mask, level in zip(wanted, self.rows.levels.T, strict=True)
        ]
        return replace(self, level_inputs=tuple(tuple(np.flatnonzero(x).tolist()) for x in varying))

    def log_variance_ratios(self, level: Integers, inputs: Integers) -> Floats:
        """The log of these inputs' overall variance over that within levels; at least 0."""
        X, weight = self.rows.X[:, inputs], self.rows.weight
        counts, total = np.bincount(level, weight), weight.sum()
        level_means = np.zeros((len(counts), len(inputs)))
        squares_within = np.zeros(len(inputs))
        for levels, positions in batches(level):
            weights = weight[positions][..., None]
            means = (weights * X[positions]).sum(1) / weights.sum(1)
            squares_within += (weights * (X[positions] - means[:, None]) ** 2).sum((0, 1))
            level_means[levels] = means
        squares_between = counts @ (level_means - counts @ level_means / total) ** 2
        overall = (squares_within + squares_between) / total
        freedom = max(total - np.minimum(counts, 1).sum(), 1e-3 * total)
        within = squares_within / freedom
        ratios = np.divide(overall, within, out=np.ones_like(within), where=within > 1e-24)
        return np.log(np.maximum(ratios, 1.0))

    def sizes(self, noise: Floats) -> Floats:
        """Each row's size for the likelihood, given ``(..., tasks)`` noise if that has any."""
        if not self.likelihood.has_noise:
            return self.rows.size
        return self.rows.total_noise(noise[..., self.rows.task])

    def summarize(self, y: Floats, weight: Floats) -> GaussianStatistics:
        """Those of the rows, with other targets and weights."""
        return GaussianStatistics.from_rows(self.rows.X, self.rows.task, y, self.num_tasks, weight)

    @cached_property
    def statistics(self) -> GaussianStatistics:
        return self.summarize(self.rows.y, self.rows.weight)

    @property
    def has_sufficient_statistics(self) -> bool:
        """Whether `statistics` hold all that the rows say, whatever each task's noise is."""
        is_plain = not self.rows.has_own_noise and not self.level_counts
        return self.likelihood.is_conjugate and is_plain

    def observations(self) -> Observations:
        """The cheapest exact form of the likelihood."""
        if self.has_sufficient_statistics:
            return self.statistics
        return self.family_rows(self.rows.padded(0.0))

    def family_rows(self, rows: Rows) -> FamilyRows:
        """Of these, which are its own rows."""
        entries = self.level_layout.entries(rows) if self.level_counts else None
        return FamilyRows(rows, self.likelihood, np.asarray(self.origins(rows)), entries)


def _origin(rows: Rows, likelihood: Likelihood) -> Floats:
    """The latent value that suits all the rows, beside their offsets."""
    if rows.offset is None:
        return likelihood.origin(rows.y, rows.weight, rows.size)
    typical = np.average(rows.offset, weights=rows.weight)
    size = rows.size
    if likelihood.size_is == "exposure":
        size = size * np.exp(rows.offset - typical)
    return likelihood.origin(rows.y, rows.weight, size) - typical


def require_memory(rows: Rows, num_tasks: int) -> None:
    """A fit holds 3 copies of the rows, 20 of the tasks' statistics, and 6 ``p x p`` matrices."""
    n, p = rows.X.shape
    statistics_rows = num_tasks * min(np.bincount(rows.task).max(), p)
    require_bytes(
        8.0 * p * (3 * n + 20 * statistics_rows + 6 * p),
        f"A linear fit to {n:,} rows of {p:,} inputs in {num_tasks:,} tasks",
        "Each category is an input, so leave out any column that is an identifier.",
    )
