"""The training rows as a linear fit sees them, and the way back to the user's units."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Integers, Mask, padded_rows, rows_by_task
from mthol.likelihoods import Gaussian, Likelihood
from mthol.linear.observations import FamilyRows, GaussianStatistics, Observations
from mthol.memory import require_bytes
from mthol.tables.scaling import Scaling, target_scaling
from mthol.tables.schema import Rows


def with_intercept(X: Floats) -> Floats:
    """Append a column of ones."""
    return np.column_stack([X, np.ones(len(X))])


def blocks(X: Floats, task: Integers, size: int) -> Iterator[tuple[int, Integers, Floats]]:
    """Yield a task (-1 for all new ones), at most ``size`` of its rows, and their design matrix."""
    present, number = np.unique(np.maximum(task, -1), return_inverse=True)
    for i, rows in zip(present, rows_by_task(number), strict=True):
        for block in np.split(rows, range(size, len(rows), size)):
            yield i, block, with_intercept(X[block])


class Units(NamedTuple):
    """How the inputs were standardised. A latent value is ``origin + scale * standardised``."""

    inputs: Scaling
    origin: Floats | float
    scale: float

    def latent(self, standardized: Floats) -> Floats:
        return self.origin + self.scale * standardized

    def effects(self, standardized: Floats) -> tuple[Floats, Floats]:
        """Coefficients and intercepts in the user's units, from ``(..., p + 1)`` effects."""
        coef = self.scale * self.inputs.slopes(standardized[..., :-1])
        return coef, self.latent(standardized[..., -1]) - coef @ self.inputs.mean


@dataclass(frozen=True)
class Problem:
    """Checked, centred and scaled rows. Every task has a row, and every weight is positive.

    ``varying`` marks the columns whose coefficient may differ between tasks. Targets with noise
    are standardised. Others are as they were, and their likelihood sees ``origin + f``.
    """

    X: Floats
    task: Integers
    y: Floats
    weight: Floats
    row_noise: Floats | None
    num_tasks: int
    varying: Mask
    likelihood: Likelihood = field(default_factory=Gaussian)
    size: Floats | None = None
    origin: Floats | float = 0.0

    @classmethod
    def learn(
        cls, rows: Rows, num_tasks: int, likelihood: Likelihood, shared: Mask | bool, alike: bool
    ) -> tuple[Self, Units]:
        """An input that is constant within every task gets a shared coefficient."""
        (n, p), most = rows.X.shape, np.bincount(rows.task).max()
        require_bytes(
            8.0 * p * (3 * n + 10 * num_tasks * min(most, p) + 6 * p),
            f"A linear fit to {n:,} rows of {p:,} inputs in {num_tasks:,} tasks",
            "Each category is an input, so leave out any column that is an identifier.",
        )
        scaling = Scaling.learn(rows.X, rows.weight, alike)
        X = scaling.apply(rows.X)
        ranges = [np.ptp(X[group], axis=0) for group in rows_by_task(rows.task, num_tasks)]
        varying = (np.max(ranges, axis=0) > 1e-12) & ~(scaling.kept & shared)[scaling.kept]
        found = cls(X, rows.task, rows.y, rows.weight, None, num_tasks, varying, likelihood)
        if not likelihood.has_noise:
            origin = likelihood.origin(rows.y, rows.weight, rows.sizes)
            return replace(found, size=rows.size, origin=origin), Units(scaling, origin, 1.0)
        mean, scale = target_scaling(likelihood.tamed(rows.y, rows.task), rows.weight)
        known = None if rows.row_noise is None else rows.row_noise / scale**2
        return replace(found, y=(rows.y - mean) / scale, row_noise=known), Units(
            scaling, mean, scale
        )

    @cached_property
    def groups(self) -> list[Integers]:
        return rows_by_task(self.task, self.num_tasks)

    @cached_property
    def statistics(self) -> GaussianStatistics:
        return self.summarize(self.y, self.weight)

    def take(self, rows: Mask | Integers) -> Self:
        """Keep some rows."""
        parts = {k: getattr(self, k) for k in ("X", "task", "y", "weight", "row_noise", "size")}
        return replace(self, **{k: x[rows] for k, x in parts.items() if x is not None})

    def sizes(self, noise: Floats) -> Floats:
        """Each row's size, given ``(..., tasks)`` noise if the likelihood has any."""
        if not self.likelihood.has_noise:
            return np.ones(len(self.y)) if self.size is None else self.size
        known = 0.0 if self.row_noise is None else self.row_noise
        return np.sqrt(noise[..., self.task] ** 2 + known)

    def summarize(self, y: Floats, weight: Floats) -> GaussianStatistics:
        return GaussianStatistics.from_rows(self.X, self.task, y, self.num_tasks, weight)

    def per_task(self, values: Floats) -> Floats:
        """Weighted sums of one value a row."""
        return np.bincount(self.task, self.weight * values, self.num_tasks).astype(float)

    def means(self, effects: Floats) -> Floats:
        """Each row's linear predictor, from ``(m, p + 1)`` coefficients, the intercept last."""
        out = np.empty(len(self.y))
        for rows, effect in zip(self.groups, effects, strict=True):
            out[rows] = self.X[rows] @ effect[:-1] + effect[-1]
        return out

    def observations(self) -> Observations:
        """The cheapest exact form of the likelihood."""
        if self.likelihood.is_conjugate and self.row_noise is None:
            return self.statistics
        index = padded_rows(len(self.y))
        some = self.take(index % len(self.y))
        weight = some.weight * (index < len(self.y))
        given = some.X, some.task, some.y, weight, some.row_noise, some.size
        return FamilyRows(*given, np.asarray(self.origin), self.likelihood)
