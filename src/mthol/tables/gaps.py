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
_SAMPLE_ROWS, _SAMPLE_ROWS_A_TASK, _EM_STEPS = 3000, 300, 12
_CHUNK, _RIDGE = 4096, 1e-6
# The chance that an independent column is taken to follow another.
_FALSE_FOLLOWING = 0.001


class Imputed(NamedTuple):
    """Each of the ``rows`` is off by ``roots @ z``, for a standard normal ``z``."""

    rows: Integers
    roots: Floats


def _precisions(covariance: Floats, seen: Mask) -> Floats:
    """For each row, the inverse covariance of the cells that it has, and 0 for the others."""
    both, eye = seen[:, :, None] & seen[:, None], np.eye(seen.shape[1])
    return both * np.linalg.inv(np.where(both, covariance + _RIDGE * eye, eye))


def _shrunk(covariance: Floats, freedom: float) -> Floats:
    """As if there were one more row for each column, in which the columns are independent.

    There, each has only the variance that the others leave unexplained. Its whole variance would
    flatten the slope of a near twin, such as an age on the date, by that share of the rows.
    """
    share = len(covariance) / (len(covariance) + freedom)
    variances = covariance.diagonal()
    first = (1 - share) * covariance + np.diag(share * variances + _RIDGE)
    second = (1 - share) * covariance + np.diag(share / np.linalg.inv(first).diagonal())
    stretch = np.sqrt(variances.clip(0) / second.diagonal())
    return second * np.outer(stretch, stretch)


def _sums(values: Floats, task: Integers, m: int) -> Floats:
    return np.column_stack([np.bincount(task, x, m) for x in values.T])


def _task_means(
    Z: Floats, task: Integers, m: int, within: Floats, between: Floats
) -> tuple[Floats, Floats]:
    """The posterior mean and covariance of each task's mean."""
    seen = ~np.isnan(Z)
    whole, full = seen.all(1), np.ones((1, Z.shape[1]), bool)
    plain = _precisions(within, full)
    precision = _precisions(between, full) + np.bincount(task, whole, m)[:, None, None] * plain
    pull = _sums(Z[whole], task[whole], m) @ plain[0]
    for rows in chunks(np.flatnonzero(~whole), _CHUNK):
        each = _precisions(within, seen[rows])
        np.add.at(precision, task[rows], each)
        np.add.at(pull, task[rows], np.einsum("rij,rj->ri", each, np.nan_to_num(Z[rows])))
    covariance: Floats = np.linalg.inv(precision).astype(float)
    return np.einsum("tij,tj->ti", covariance, pull), covariance


def _moments(Z: Floats, task: Integers, m: int) -> tuple[Floats, Floats]:
    """The covariances within and between the tasks, by the analysis of variance."""
    counts = _sums(1.0 * ~np.isnan(Z), task, m)
    means = _sums(np.nan_to_num(Z), task, m) / counts.clip(1)
    freedom, away = (counts - 1).clip(0).sum(0), np.nan_to_num(Z - means[task])
    away /= np.sqrt(freedom.clip(1))
    within = away.T @ away + np.diag(0.5 * (freedom == 0))
    means /= np.sqrt((counts > 0).sum(0).clip(1))
    values, vectors = np.linalg.eigh(means.T @ means - within * np.mean(1 / counts.clip(1)))
    between = vectors * values.clip(0.01) @ vectors.T
    return _shrunk(within, len(Z) - m), _shrunk(between, m - 1)


def _improved(
    Z: Floats, task: Integers, m: int, within: Floats, between: Floats
) -> tuple[Floats, Floats]:
    """A step of expectation maximisation."""
    means, doubt = _task_means(Z, task, m, within, between)
    gain = within @ _precisions(within, ~np.isnan(Z))
    away = np.einsum("rij,rj->ri", gain, np.nan_to_num(Z - means[task]))
    unknown = within - gain.mean(0) @ within + (gain @ doubt[task] @ gain.mT).mean(0)
    between = means.T @ means / m + doubt.mean(0)
    return _shrunk(away.T @ away / len(Z) + unknown, len(Z) - m), _shrunk(between, m - 1)


def _sample(task: Integers) -> Integers:
    rng = np.random.default_rng(0)
    order = rng.permutation(len(task))
    turn = pd.Series(task[order]).groupby(task[order]).cumcount().to_numpy()
    order = order[turn < max(_SAMPLE_ROWS_A_TASK, _SAMPLE_ROWS // (task.max() + 1))]
    return order[np.argsort(rng.permutation(task.max() + 1)[task[order]])[:_SAMPLE_ROWS]]


def _units(X: Floats) -> tuple[Floats, Floats, Floats]:
    """Each column's mean, standard deviation and range, without overflow."""
    bounds = np.array([np.nanmin(X, 0), np.nanmax(X, 0)])
    unit = np.where(bounds.any(0), np.abs(bounds).max(0), 1.0)
    center = unit * np.nanmean(X / unit, 0)
    scale = unit * np.where(bounds[0] < bounds[1], np.nanstd(X / unit, 0), 1.0)
    return center, scale, bounds


def _are_dependent(covariance: Floats, freedom: float) -> Mask:
    """The pairs of columns whose correlation is clearly not 0."""
    variances = covariance.diagonal() + _RIDGE
    squared = covariance**2 / np.outer(variances, variances)
    # Between independent columns, 1 - r² has the distribution Beta((freedom - 1) / 2, 1 / 2).
    chance = betainc(max(freedom - 1, 1) / 2, 0.5, 1 - squared)
    return chance < _FALSE_FOLLOWING / len(variances)


class Filler(NamedTuple):
    """The model of some ``columns`` of the encoded inputs, once standardised.

    ``means`` and ``errors`` are the posterior means and standard deviations of the tasks' means,
    and ``correlation`` is that of a typical task's errors. ``bounds`` has each column's range.
    The last ``helpers`` columns only inform the others, and another filler fills them.
    ``follows[j, k]`` is whether column ``k`` clearly moves with ``j`` within a task, and
    ``freedom`` counts the rows behind the covariances.
    """

    columns: Integers
    center: Floats
    scale: Floats
    bounds: Floats
    within: Floats
    between: Floats
    means: Floats
    errors: Floats
    correlation: Floats
    helpers: int
    follows: Mask
    freedom: float

    @classmethod
    def learn(cls, X: Floats, task: Integers, columns: Integers, helpers: int = 0) -> Self:
        X, m = X[:, columns], int(task.max()) + 1
        center, scale, bounds = _units(X)
        freedom = max(len(X) - m, m - 1, 1)
        covariances = _moments(Z := (X - center) / scale, task, m)
        steady = covariances[0].diagonal() < 1e-20
        if np.isnan(Z).any():
            present, some = np.unique(task[rows := _sample(task)], return_inverse=True)
            for _ in range(_EM_STEPS):
                covariances = _improved(Z[rows], some, len(present), *covariances)
        within = covariances[0] * np.outer(~steady, ~steady)
        between = covariances[1] * np.outer(*[bounds[0] < bounds[1]] * 2)
        means, doubt = _task_means(Z, task, m, within, between)
        errors = np.sqrt(np.einsum("tii->ti", doubt))
        correlation = (doubt / errors[:, None] / errors[..., None]).mean(0)
        # What never changes within a task is known exactly from any one of its rows.
        for j in np.flatnonzero(steady):
            seen = ~np.isnan(Z[:, j])
            means[task[seen], j], errors[task[seen], j] = Z[seen, j], 0.0
        has_two_values = ~((bounds[0] < X) & (bounds[1] > X)).any(0)
        follows = _are_dependent(within, freedom) & ~has_two_values
        model = within, between, means, errors, correlation
        return cls(columns, center, scale, bounds, *model, helpers, follows, float(freedom))

    @property
    def members(self) -> Integers:
        """The columns that it fills."""
        return self.columns[: len(self.columns) - self.helpers]

    @property
    def steady(self) -> Integers:
        """The columns that never change within a task."""
        return self.columns[self.within.diagonal() == 0]

    def given(self, X: Floats, task: Integers) -> tuple[Floats, Floats]:
        """The `members` filled, and roots of their covariances, with the largest column last.

        A cell stays within its column's range, unless it follows another, as an age does the date.
        """
        Z, known = (X - self.center) / self.scale, (task >= 0) & (task < len(self.means))
        seen, own = ~np.isnan(Z), np.where(known, task, 0)
        mean, error = self.means[own] * known[:, None], self.errors[own]
        apart = error[:, None] * self.correlation * error[..., None]
        prior = self.within + np.where(known[:, None, None], apart, self.between)
        precisions = _precisions(prior, seen)
        gain = prior @ precisions
        # A steady column must stay so, or a model would fit each task a slope on its wobble.
        free = ~(known[:, None] & (self.within.diagonal() == 0))
        deviation = np.nan_to_num(Z - mean)
        mean = self.center + self.scale * (mean + free * np.einsum("rij,rj->ri", gain, deviation))
        follows = seen @ self.follows
        filled = np.where(seen, X, np.where(follows, mean, mean.clip(*self.bounds)))
        # As in any regression, the slopes' own error adds the row's leverage to its variance.
        distance = np.einsum("ri,rij,rj->r", free * deviation, precisions, free * deviation)
        stretch = np.sqrt(1 + follows * distance[:, None] / self.freedom)
        left = (prior - gain @ prior) * stretch[:, None] * stretch[..., None]
        count = len(self.members)
        gaps = ~seen[:, :count]
        values, vectors = np.linalg.eigh(left[:, :count, :count] * gaps[:, None] * gaps[..., None])
        roots = (self.scale[:count] * gaps)[..., None] * vectors * np.sqrt(values.clip(0))[:, None]
        return filled[:, :count], roots


def learn_fillers(X: Floats, task: Integers, columns: Integers) -> list[Filler]:
    if len(columns) <= MOST_COLUMNS:
        return [Filler.learn(X, task, columns)] if len(columns) else []
    center, scale, _ = _units(X[:, columns])
    rows = _sample(task)
    blocks = correlated_blocks((X[np.ix_(rows, columns)] - center) / scale, task[rows])
    return [Filler.learn(X, task, columns[np.concatenate(x)], len(x.helpers)) for x in blocks]


def fill(fillers: list[Filler], X: Floats, task: Integers) -> Imputed | None:
    """Fill the gaps of X in place. A negative task is a new one."""
    if not len(rows := np.flatnonzero(np.isnan(X).any(1))):
        return None
    # A helper's gap must stay one for every filler, whichever comes first.
    holed = X[rows]
    roots = []
    for filler in fillers:
        if most := np.isnan(holed[:, filler.members]).sum(1).max():
            roots.append(np.zeros((len(rows), X.shape[1], most)))
            for some in chunks(np.arange(len(rows)), _CHUNK):
                filled, spread = filler.given(holed[np.ix_(some, filler.columns)], task[rows[some]])
                X[np.ix_(rows[some], filler.members)] = filled
                roots[-1][np.ix_(some, filler.members)] = spread[..., : -most - 1 : -1]
    return Imputed(rows, np.concatenate(roots, -1))
