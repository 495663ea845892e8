"""The training rows as a linear fit sees them, and the way back to the user's units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Integers, Mask, batches, padded_rows, rows_by_task
from mthol.likelihoods import Gaussian, Likelihood
from mthol.linear.observations import FamilyRows, GaussianStatistics, Observations
from mthol.linear.population import Room, flat_prior_root
from mthol.memory import require_bytes
from mthol.tables.scaling import Scaling, target_scaling
from mthol.tables.schema import Rows, noise_is_known
from mthol.tables.wild import tamed

# Standard deviations of the targets, and a share of the least known one.
_FLAT, _NEGLIGIBLE = 300.0, 1e-3


def with_intercept(X: Floats) -> Floats:
    """Append a column of ones."""
    return np.column_stack([X, np.ones(len(X))])


def _changes_within_tasks(X: Floats, task: Integers, num_tasks: int) -> Mask:
    ranges = [np.ptp(X[rows], axis=0) for rows in rows_by_task(task, num_tasks)]
    return np.max(ranges, axis=0) > 1e-12


class Design(NamedTuple):
    """Standardised rows. ``levels`` has a column for each further grouping, numbered through all.

    A negative task or level is a new one, and different new ones have different numbers.
    """

    X: Floats
    task: Integers
    levels: Integers

    def take(self, rows: Integers) -> "Design":
        return Design(self.X[rows], self.task[rows], self.levels[rows])

    def matrix(self, rows: Integers) -> Floats:
        """The inputs and a 1, for rows in an array of any shape."""
        return np.concatenate([self.X[rows], np.ones((*rows.shape, 1))], axis=-1)

    def means(self, effects: Floats, levels: Floats | None = None) -> Floats:
        """Each row's linear predictor, from ``(..., m + 1, p + 1)`` effects and the levels'."""
        out = np.zeros((*effects.shape[:-2], len(self.task)))
        if levels is not None and levels.size:
            for column in self.levels.T:
                out += np.where(column < 0, 0.0, levels[..., np.maximum(column, 0)])
        each = effects.reshape(-1, *effects.shape[-2:])
        for tasks, rows in batches(np.maximum(self.task, -1)):
            found = self.matrix(rows) @ each[:, tasks].transpose(1, 2, 0)
            out[..., rows] += found.transpose(2, 0, 1).reshape(*out.shape[:-1], *rows.shape)
        return out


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
    #: Each row's level in each further grouping, and how many levels each has.
    levels: Integers | None = None
    level_counts: tuple[int, ...] = ()
    #: The columns whose slope in the population has a flat prior. None is none of them.
    determined: Mask | None = None
    #: A factor on the spread of that prior, for counts and classes.
    widening: float = 1.0
    #: Whether each task's noise sets its weight. With None, the fit finds out.
    noise_weights: bool | None = True

    @classmethod
    def learn(
        cls, rows: Rows, num_tasks: int, likelihood: Likelihood, shared: Mask | bool, alike: bool
    ) -> tuple[Self, Units]:
        """An input that is constant within every task gets a shared coefficient.

        So does every input of a lone task, which is its own population.
        """
        (n, p), most = rows.X.shape, np.bincount(rows.task).max()
        require_bytes(
            8.0 * p * (3 * n + 20 * num_tasks * min(most, p) + 6 * p),
            f"A linear fit to {n:,} rows of {p:,} inputs in {num_tasks:,} tasks",
            "Each category is an input, so leave out any column that is an identifier.",
        )
        scaling = Scaling.learn(tamed(rows.X), rows.weight, alike)
        X = scaling.apply(rows.X)
        shared = (scaling.kept & (shared | (num_tasks == 1)))[scaling.kept]
        varying = _changes_within_tasks(X, rows.task, num_tasks) & ~shared
        found = cls(X, rows.task, rows.y, rows.weight, None, num_tasks, varying, likelihood)
        if rows.levels is not None:
            counts = tuple(int(k) for k in rows.levels.max(0) + 1)
            found = replace(found, levels=rows.levels, level_counts=counts)
        if not likelihood.has_noise:
            origin = likelihood.origin(rows.y, rows.weight, rows.sizes)
            return replace(found, size=rows.size, origin=origin), Units(scaling, origin, 1.0)
        mean, scale = target_scaling(likelihood.tamed(rows.y, rows.task), rows.weight)
        known = None if rows.row_noise is None else rows.row_noise / scale**2
        return replace(found, y=(rows.y - mean) / scale, row_noise=known), Units(
            scaling, mean, scale
        )

    @property
    def room(self) -> Room:
        within = _changes_within_tasks(self.X, self.task, self.num_tasks)
        rows = informative = self.weight.sum()
        if not self.likelihood.has_noise:
            # Rows of the commonest class, or with a count of 0, add little once the rest are many.
            _, outcome = np.unique(self.y, return_inverse=True)
            informative = rows - np.bincount(outcome, self.weight).max()
        return Room(self.X, within, rows, informative, self.num_tasks)

    def with_flat_priors(self, sources: Integers) -> Self:
        """On the slopes that the rows determine. ``sources`` is as in `Room.determined`."""
        return replace(self, determined=self.room.determined(self.varying, sources))

    @property
    def shrunk(self) -> Mask:
        """The columns whose slope in the population has a learned variance."""
        return np.ones(self.X.shape[1], bool) if self.determined is None else ~self.determined

    @property
    def unit(self) -> float:
        """A large effect on the latent values."""
        return 1.0 if self.likelihood.has_noise else 2.5

    @property
    def reach(self) -> float:
        """How far the intercept, at the inputs' overall mean, is from the tasks' own rows."""
        return float(np.sqrt(1 + np.expm1(self.gaps).sum()))

    @cached_property
    def basis(self) -> Floats | None:
        """``B`` such that the population's effects are ``B`` times independent normals.

        Those of the determined columns are standard. With none, ``B`` would be the identity.
        """
        if not len(flat := np.flatnonzero(~self.shrunk)):
            return None
        spread = _FLAT * self.reach if self.likelihood.has_noise else self.unit * self.widening
        aliased_spread = self.unit / np.sqrt(self.X.shape[1])
        basis = np.eye(self.X.shape[1] + 1)
        basis[np.ix_(flat, flat)] = flat_prior_root(
            self.X[:, flat], self.weight, spread, aliased_spread
        )
        return basis

    @cached_property
    def noise_unit(self) -> float:
        """The scale of the prior on the noise that is learned."""
        if self.row_noise is None or not noise_is_known(self.row_noise, self.num_tasks):
            return 1.0
        return _NEGLIGIBLE * min(1.0, float(np.sqrt(self.row_noise.min())))

    @cached_property
    def groups(self) -> list[Integers]:
        return rows_by_task(self.task, self.num_tasks)

    def place(self, X: Floats, task: Integers, levels: Integers | None) -> Design:
        """Rows whose ``levels`` are numbered within each grouping."""
        levels = np.zeros((len(task), 0), np.intp) if levels is None else levels
        first = np.cumsum([0, *self.level_counts])[:-1]
        return Design(X, task, np.where(levels < 0, levels, levels + first))

    @property
    def design(self) -> Design:
        return self.place(self.X, self.task, self.levels)

    @cached_property
    def gaps(self) -> Floats:
        """The log of each varying input's overall variance over its variance within the tasks."""
        total, means = self.weight.sum(), np.zeros((self.num_tasks, self.X.shape[1]))
        within = np.zeros(self.X.shape[1])
        for tasks, rows in batches(self.task):
            weight = self.weight[rows][..., None]
            means[tasks] = (weight * self.X[rows]).sum(1) / weight.sum(1)
            within += (weight * (self.X[rows] - means[tasks, None]) ** 2).sum((0, 1))
        counts = self.per_task(1.0)
        overall = (within + counts @ (means - counts @ means / total) ** 2) / total
        within /= max(total - np.minimum(counts, 1).sum(), 1e-3 * total)
        ratio = np.divide(overall, within, out=np.ones_like(within), where=within > 0)
        return self.varying * np.log(np.maximum(ratio, 1.0))

    @cached_property
    def statistics(self) -> GaussianStatistics:
        return self.summarize(self.y, self.weight)

    def take(self, rows: Mask | Integers) -> Self:
        """Keep some rows."""
        names = "X", "task", "y", "weight", "row_noise", "size", "levels"
        parts = {name: getattr(self, name) for name in names}
        return replace(self, **{k: x[rows] for k, x in parts.items() if x is not None})

    def placeholder(self) -> Self:
        """One row of zeros in the first task, which gives a model its shapes."""
        return replace(
            self,
            X=np.zeros((1, self.X.shape[1])),
            task=np.zeros(1, np.intp),
            y=np.zeros(1),
            weight=np.ones(1),
            row_noise=None,
            size=None,
            levels=np.zeros((1, len(self.level_counts)), np.intp),
        )

    def sizes(self, noise: Floats) -> Floats:
        """Each row's size, given ``(..., tasks)`` noise if the likelihood has any."""
        if not self.likelihood.has_noise:
            return np.ones(len(self.y)) if self.size is None else self.size
        known = 0.0 if self.row_noise is None else self.row_noise
        return np.sqrt(noise[..., self.task] ** 2 + known)

    def summarize(self, y: Floats, weight: Floats) -> GaussianStatistics:
        return GaussianStatistics.from_rows(self.X, self.task, y, self.num_tasks, weight)

    def per_task(self, values: Floats | float) -> Floats:
        """Weighted sums of one value a row."""
        return np.bincount(self.task, self.weight * values, self.num_tasks).astype(float)

    def observations(self) -> Observations:
        """The cheapest exact form of the likelihood."""
        if self.likelihood.is_conjugate and self.row_noise is None and not self.level_counts:
            return self.statistics
        index = padded_rows(len(self.y))
        some = self.take(index % len(self.y))
        weight = some.weight * (index < len(self.y))
        given = some.X, some.task, some.y, weight, some.row_noise, some.size
        return FamilyRows(*given, np.asarray(self.origin), self.likelihood, some.design.levels)
