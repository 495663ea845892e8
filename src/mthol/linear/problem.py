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


class Units(NamedTuple):
    """How the rows were standardised. A latent value is ``origin + scale * standardised``."""

    inputs: Scaling
    origin: Floats | float
    scale: float

    def latent(self, standardized: Floats) -> Floats:
        return self.origin + self.scale * standardized

    def effects(self, standardized: Floats) -> tuple[Floats, Floats]:
        """Coefficients and intercepts in the user's units, from ``(..., p + 1)`` effects."""
        coef = self.scale * self.inputs.slopes(standardized[..., :-1])
        intercept = self.latent(standardized[..., -1]) - coef @ self.inputs.mean
        return coef, intercept


@dataclass(frozen=True)
class Problem:
    """Standardised training rows. Every task has a row, and every weight is positive."""

    #: Constant inputs are left out, and the levels are numbered through all the groupings.
    #: Targets with noise are standardised, and any others are as they were.
    rows: Rows
    #: ``m``.
    num_tasks: int
    likelihood: Likelihood = field(default_factory=Gaussian)
    #: The likelihood sees ``origin + f``.
    origin: Floats | float = 0.0
    #: How many levels each further grouping has.
    level_counts: tuple[int, ...] = ()
    #: As in `LevelLayout`. If it is empty, every level has only an intercept.
    level_inputs: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def learn(
        cls, rows: Rows, num_tasks: int, likelihood: Likelihood, alike: bool, tame: bool = True
    ) -> tuple[Self, Units]:
        """With ``alike``, the inputs have one scale. With ``tame``, wild cells do not set any."""
        _require_memory(rows, num_tasks)
        scaling = Scaling.learn(tamed(rows.X) if tame else rows.X, rows.weight, alike)
        level_counts = tuple(int(highest) + 1 for highest in rows.levels.max(0))
        levels = numbered_through(rows.levels, level_counts)
        rows = rows._replace(X=scaling.apply(rows.X), levels=levels)
        if not likelihood.has_noise:
            origin = likelihood.origin(rows.y, rows.weight, rows.size)
            units = Units(scaling, origin, 1.0)
            return cls(rows, num_tasks, likelihood, origin, level_counts), units
        mean, scale = target_scaling(likelihood.tamed(rows.y, rows.task), rows.weight)
        rows = rows._replace(y=(rows.y - mean) / scale)
        if rows.known_variance is not None:
            rows = rows._replace(known_variance=rows.known_variance / scale**2)
        return cls(rows, num_tasks, likelihood, 0.0, level_counts), Units(scaling, mean, scale)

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
        return LevelLayout(self.level_counts, self.level_inputs or ((),) * len(self.level_counts))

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
        ratios = np.divide(overall, within, out=np.ones_like(within), where=within > 0)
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
        is_plain = self.rows.known_variance is None and not self.level_counts
        return self.likelihood.is_conjugate and is_plain

    def observations(self) -> Observations:
        """The cheapest exact form of the likelihood."""
        if self.has_sufficient_statistics:
            return self.statistics
        rows = self.rows.padded(0.0)
        entries = self.level_layout.entries(rows) if self.level_counts else None
        return FamilyRows(rows, self.likelihood, np.asarray(self.origin), entries)


def _require_memory(rows: Rows, num_tasks: int) -> None:
    """A fit holds 3 copies of the rows, 20 of the tasks' statistics, and 6 ``p x p`` matrices."""
    n, p = rows.X.shape
    statistics_rows = num_tasks * min(np.bincount(rows.task).max(), p)
    require_bytes(
        8.0 * p * (3 * n + 20 * statistics_rows + 6 * p),
        f"A linear fit to {n:,} rows of {p:,} inputs in {num_tasks:,} tasks",
        "Each category is an input, so leave out any column that is an identifier.",
    )
