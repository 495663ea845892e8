"""Fill missing inputs from a two-level normal model of the training inputs.

A row is its task's mean plus a deviation, and both are multivariate normal. A gap gets its mean
given the rest of the row and the task's training rows. The targets play no part, so that slopes
keep their size (regression calibration), and what stays unknown is passed on as a covariance.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betainc

from mthol.arrays import Floats, Integers, Mask, chunks
from mthol.tables.blocks import MOST_COLUMNS, correlated_blocks

# The covariances are learned from about this many rows, of which a task gives only so many.
_SAMPLE_ROWS = 3000
_SAMPLE_ROWS_A_TASK = 300
_EM_STEPS = 12
# Each row with a gap needs a matrix of its own, so the rows are taken this many at a time.
_CHUNK = 4096
# Added to the standardised variances, so that collinear columns have an inverse covariance.
_RIDGE = 1e-6
# The chance that an independent column is taken to follow another.
_FALSE_FOLLOWING = 0.001


class Imputed(NamedTuple):
    """Each of the ``rows`` is off by ``roots @ z``, for a standard normal ``z``."""

    rows: Integers
    #: ``(rows, inputs, rank)``: a root of the covariance of each row's filled cells.
    roots: Floats


def _precisions(covariance: Floats, seen: Mask) -> Floats:
    """For each row, the inverse covariance of the cells that it has, and 0 for the others."""
    both = seen[:, :, None] & seen[:, None]
    eye = np.eye(seen.shape[1])
    return both * np.linalg.inv(np.where(both, covariance + _RIDGE * eye, eye))


def _shrunk(covariance: Floats, freedom: float) -> Floats:
    """As if there were one more row for each column, in which the columns are independent.

    There, each has only the variance that the others leave unexplained. Its whole variance would
    flatten the slope of a near twin, such as an age on the date, by that share of the rows.
    """
    share = len(covariance) / (len(covariance) + freedom)
    variances = covariance.diagonal()
    pilot = (1 - share) * covariance + np.diag(share * variances + _RIDGE)
    # The variance of column j given the others is 1 / (Σ⁻¹)ⱼⱼ.
    shrunk = (1 - share) * covariance + np.diag(share / np.linalg.inv(pilot).diagonal())
    stretch = np.sqrt(variances.clip(0) / shrunk.diagonal())
    return shrunk * np.outer(stretch, stretch)


def _task_sums(values: Floats, task: Integers, num_tasks: int) -> Floats:
    return np.column_stack([np.bincount(task, column, num_tasks) for column in values.T])


def _task_means(
    Z: Floats, task: Integers, num_tasks: int, within: Floats, between: Floats
) -> tuple[Floats, Floats]:
    """The posterior mean and covariance of each task's mean.

    With ``P_r`` from `_precisions`, the covariance is ``(between⁻¹ + Σ P_r)⁻¹`` over the task's
    rows, and the mean is that times ``Σ P_r z_r``.
    """
    seen = ~np.isnan(Z)
    complete = seen.all(1)
    all_seen = np.ones((1, Z.shape[1]), bool)
    # The complete rows share one precision, and so are added up first.
    shared_precision = _precisions(within, all_seen)
    num_complete = np.bincount(task, complete, num_tasks)
    precision = _precisions(between, all_seen) + num_complete[:, None, None] * shared_precision
    weighted_sum = _task_sums(Z[complete], task[complete], num_tasks) @ shared_precision[0]
    for rows in chunks(np.flatnonzero(~complete), _CHUNK):
        row_precisions = _precisions(within, seen[rows])
        weighted = np.einsum("rij,rj->ri", row_precisions, np.nan_to_num(Z[rows]))
        np.add.at(precision, task[rows], row_precisions)
        np.add.at(weighted_sum, task[rows], weighted)
    covariance: Floats = np.linalg.inv(precision).astype(float)
    return np.einsum("tij,tj->ti", covariance, weighted_sum), covariance


def _anova_covariances(Z: Floats, task: Integers, num_tasks: int) -> tuple[Floats, Floats]:
    """The covariances within and between the tasks, by the analysis of variance."""
    counts = _task_sums(1.0 * ~np.isnan(Z), task, num_tasks)
    means = _task_sums(np.nan_to_num(Z), task, num_tasks) / counts.clip(1)
    freedom = (counts - 1).clip(0).sum(0)
    deviations = np.nan_to_num(Z - means[task]) / np.sqrt(freedom.clip(1))
    # Where no task has a column twice, half of its variance is taken to lie within the tasks.
    within = deviations.T @ deviations + np.diag(np.where(freedom == 0, 0.5, 0.0))
    # The observed means vary by between + within / count.
    means /= np.sqrt((counts > 0).sum(0).clip(1))
    values, vectors = np.linalg.eigh(means.T @ means - within * np.mean(1 / counts.clip(1)))
    between = vectors * values.clip(0.01) @ vectors.T
    return _shrunk(within, len(Z) - num_tasks), _shrunk(between, num_tasks - 1)


def _em_step(
    Z: Floats, task: Integers, num_tasks: int, within: Floats, between: Floats
) -> tuple[Floats, Floats]:
    """The next covariances: the posterior second moments of the deviations and of the means."""
    means, mean_covariance = _task_means(Z, task, num_tasks, within, between)
    gain = within @ _precisions(within, ~np.isnan(Z))
    deviations = np.einsum("rij,rj->ri", gain, np.nan_to_num(Z - means[task]))
    from_the_means = (gain @ mean_covariance[task] @ gain.mT).mean(0)
    deviation_covariance = within - gain.mean(0) @ within + from_the_means
    within = deviations.T @ deviations / len(Z) + deviation_covariance
    between = means.T @ means / num_tasks + mean_covariance.mean(0)
    return _shrunk(within, len(Z) - num_tasks), _shrunk(between, num_tasks - 1)


def _sample(task: Integers) -> Integers:
    """Random rows, taken a task at a time so that they show the variation within tasks."""
    rng = np.random.default_rng(0)
    num_tasks = task.max() + 1
    rows = rng.permutation(len(task))
    rank_in_task = pd.Series(task[rows]).groupby(task[rows]).cumcount().to_numpy()
    rows = rows[rank_in_task < max(_SAMPLE_ROWS_A_TASK, _SAMPLE_ROWS // num_tasks)]
    task_rank = rng.permutation(num_tasks)
    return rows[np.argsort(task_rank[task[rows]])[:_SAMPLE_ROWS]]


def _units(X: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's mean, standard deviation and range, without overflow."""
    bounds = np.array([np.nanmin(X, 0), np.nanmax(X, 0)])
    low, high = bounds
    unit = np.where(bounds.any(0), np.abs(bounds).max(0), 1.0)
    center = unit * np.nanmean(X / unit, 0)
    scale = unit * np.where(low < high, np.nanstd(X / unit, 0), 1.0)
    return center, scale, bounds


def _are_dependent(covariance: Floats, freedom: float) -> Mask:
    """The pairs of columns whose correlation is clearly not 0."""
    variances = covariance.diagonal() + _RIDGE
    squared = covariance**2 / np.outer(variances, variances)
    # Between independent columns, 1 - r² has the distribution Beta((freedom - 1) / 2, 1 / 2).
    chance = betainc(max(freedom - 1, 1) / 2, 0.5, 1 - squared)
    return chance < _FALSE_FOLLOWING / len(variances)


class NumberSummary(NamedTuple):
    """Of the values that a numeric input had in training, without its gaps."""

    mean: float
    std: float
    lowest: float
    highest: float

    @property
    def has_two_values(self) -> bool:
        """Only then does the variance reach Bhatia and Davis's bound."""
        below, above = (self.mean - self.lowest) / self.std, (self.highest - self.mean) / self.std
        return bool(abs(below * above - 1) < 1e-9)


class Filler(NamedTuple):
    """The two-level model of some ``columns`` of the encoded inputs, once standardised."""

    columns: Integers
    center: Floats
    scale: Floats
    #: ``(2, columns)``: the least and the greatest training value, before standardising.
    bounds: Floats
    #: The covariance of a row about its task's mean.
    within: Floats
    #: The covariance of the tasks' means.
    between: Floats
    #: ``(tasks, columns)``: the posterior mean of each task's mean.
    means: Floats
    #: ``(tasks, columns)``: its posterior standard deviation.
    errors: Floats
    #: That of a typical task's errors.
    correlation: Floats
    #: This many columns, at the end, only inform the others. Another filler fills them.
    helpers: int
    #: ``follows[j, k]`` is whether column ``k`` clearly moves with ``j`` within a task.
    follows: Mask
    #: The degrees of freedom behind the covariances.
    freedom: float

    @classmethod
    def learn(cls, X: Floats, task: Integers, columns: Integers, helpers: int = 0) -> Self:
        X = X[:, columns]
        num_tasks = int(task.max()) + 1
        center, scale, bounds = _units(X)
        low, high = bounds
        Z = (X - center) / scale
        within, between = _anova_covariances(Z, task, num_tasks)
        steady = within.diagonal() < 1e-20
        if np.isnan(Z).any():
            rows = _sample(task)
            present, sampled_task = np.unique(task[rows], return_inverse=True)
            for _ in range(_EM_STEPS):
                within, between = _em_step(Z[rows], sampled_task, len(present), within, between)
        within = within * np.outer(~steady, ~steady)
        between = between * np.outer(low < high, low < high)
        means, mean_covariance = _task_means(Z, task, num_tasks, within, between)
        errors = np.sqrt(np.einsum("tii->ti", mean_covariance))
        correlation = (mean_covariance / errors[:, None] / errors[..., None]).mean(0)
        # What never changes within a task is known exactly from any one of its rows.
        for j in np.flatnonzero(steady):
            seen = ~np.isnan(Z[:, j])
            means[task[seen], j] = Z[seen, j]
            errors[task[seen], j] = 0.0
        freedom = max(len(X) - num_tasks, num_tasks - 1, 1)
        has_two_values = ~((low < X) & (high > X)).any(0)
        return cls(
            columns=columns,
            center=center,
            scale=scale,
            bounds=bounds,
            within=within,
            between=between,
            means=means,
            errors=errors,
            correlation=correlation,
            helpers=helpers,
            follows=_are_dependent(within, freedom) & ~has_two_values,
            freedom=float(freedom),
        )

    @property
    def members(self) -> Integers:
        """The columns that it fills."""
        return self.columns[: len(self.columns) - self.helpers]

    @property
    def steady(self) -> Integers:
        """The columns that never change within a task."""
        return self.columns[self.within.diagonal() == 0]

    def conditional(self, X: Floats, task: Integers) -> tuple[Floats, Floats]:
        """The `members` filled, and roots of their covariances, with the largest column last.

        A row with the prior ``N(μ, Σ)`` and the `_precisions` ``P`` has the conditional mean
        ``μ + ΣP (z - μ)`` and the covariance ``Σ - ΣPΣ``. A cell stays within its column's range,
        unless it follows another, as an age does the date.
        """
        Z = (X - self.center) / self.scale
        seen = ~np.isnan(Z)
        known = (task >= 0) & (task < len(self.means))
        known_task = np.where(known, task, 0)
        prior_mean = self.means[known_task] * known[:, None]
        error = self.errors[known_task]
        mean_covariance = error[:, None] * self.correlation * error[..., None]
        prior = self.within + np.where(known[:, None, None], mean_covariance, self.between)
        precisions = _precisions(prior, seen)
        gain = prior @ precisions

        # A steady column must stay so, or a model would fit each task a slope on its wobble.
        free = ~(known[:, None] & (self.within.diagonal() == 0))
        deviation = np.nan_to_num(Z - prior_mean)
        shift = free * np.einsum("rij,rj->ri", gain, deviation)
        mean = self.center + self.scale * (prior_mean + shift)
        follows = seen @ self.follows
        filled = np.where(seen, X, np.where(follows, mean, mean.clip(*self.bounds)))

        # As in any regression, the slopes' own error adds the row's leverage to its variance.
        distance = np.einsum("ri,rij,rj->r", free * deviation, precisions, free * deviation)
        stretch = np.sqrt(1 + follows * distance[:, None] / self.freedom)
        covariance = (prior - gain @ prior) * stretch[:, None] * stretch[..., None]
        count = len(self.members)
        gaps = ~seen[:, :count]
        gap_covariance = covariance[:, :count, :count] * gaps[:, None] * gaps[..., None]
        values, vectors = np.linalg.eigh(gap_covariance)
        roots = (self.scale[:count] * gaps)[..., None] * vectors * np.sqrt(values.clip(0))[:, None]
        return filled[:, :count], roots


def learn_fillers(X: Floats, task: Integers, columns: Integers) -> list[Filler]:
    """One for all the ``columns``; or if they are many, one for each block of correlated ones."""
    if len(columns) <= MOST_COLUMNS:
        return [Filler.learn(X, task, columns)] if len(columns) else []
    center, scale, _ = _units(X[:, columns])
    rows = _sample(task)
    blocks = correlated_blocks((X[np.ix_(rows, columns)] - center) / scale, task[rows])
    return [
        Filler.learn(X, task, columns[np.concatenate([members, helpers])], len(helpers))
        for members, helpers in blocks
    ]


def fill(fillers: list[Filler], X: Floats, task: Integers) -> Imputed | None:
    """Fill the gaps of X in place. A negative task is a new one."""
    rows = np.flatnonzero(np.isnan(X).any(1))
    if not len(rows):
        return None
    # A helper's gap must stay one for every filler, whichever comes first.
    unfilled = X[rows]
    roots = []
    for filler in fillers:
        # A row's covariance has the rank of its number of gaps.
        rank = np.isnan(unfilled[:, filler.members]).sum(1).max()
        if not rank:
            continue
        filler_roots = np.zeros((len(rows), X.shape[1], rank))
        for chunk in chunks(np.arange(len(rows)), _CHUNK):
            cells = unfilled[np.ix_(chunk, filler.columns)]
            filled, chunk_roots = filler.conditional(cells, task[rows[chunk]])
            X[np.ix_(rows[chunk], filler.members)] = filled
            filler_roots[np.ix_(chunk, filler.members)] = np.flip(chunk_roots, -1)[..., :rank]
        roots.append(filler_roots)
    return Imputed(rows, np.concatenate(roots, -1))
