"""Fill missing inputs from a two-level normal model of the training inputs.

A row is its task's mean plus a deviation, and both are multivariate normal. A gap gets its mean
given the rest of the row and the task's training rows. The targets play no part, so that slopes
keep their size (regression calibration), and what stays unknown is passed on as a covariance.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, Mask

# The cost grows with the cube of the columns, so more than this many are modelled in blocks.
_BLOCK = 32
# The covariances are learned from about this many rows, of which a task gives only so many.
_SAMPLE_ROWS, _SAMPLE_ROWS_A_TASK, _EM_STEPS = 3000, 300, 12
_CHUNK, _RIDGE = 4096, 1e-6


class Doubt(NamedTuple):
    """Each of the ``rows`` is off by ``roots @ z``, for a standard normal ``z``."""

    rows: Integers
    roots: Floats


def _precisions(covariance: Floats, seen: Mask) -> Floats:
    """For each row, the inverse covariance of the cells that it has, and 0 for the others."""
    both, eye = seen[:, :, None] & seen[:, None], np.eye(seen.shape[1])
    return both * np.linalg.inv(np.where(both, covariance + _RIDGE * eye, eye))


def _chunks(rows: Integers) -> list[Integers]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def _shrunk(covariance: Floats, freedom: float) -> Floats:
    """As if there were one more row for each column, in which the columns are independent."""
    share = len(covariance) / (len(covariance) + freedom)
    return (1 - share) * covariance + share * np.diag(covariance.diagonal())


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
    for rows in _chunks(np.flatnonzero(~whole)):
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


class Filler(NamedTuple):
    """The model of some ``columns`` of the encoded inputs, once standardised.

    ``means`` and ``errors`` are the posterior means and standard deviations of the tasks' means,
    and ``correlation`` is that of a typical task's errors. ``bounds`` has each column's range.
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

    @classmethod
    def learn(cls, X: Floats, task: Integers, columns: Integers) -> Self:
        X, m = X[:, columns], int(task.max()) + 1
        bounds = np.array([np.nanmin(X, 0), np.nanmax(X, 0)])
        unit = np.where(bounds.any(0), np.abs(bounds).max(0), 1.0)
        center = unit * np.nanmean(X / unit, 0)
        scale = unit * np.where(bounds[0] < bounds[1], np.nanstd(X / unit, 0), 1.0)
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
        return cls(columns, center, scale, bounds, within, between, means, errors, correlation)

    @property
    def steady(self) -> Integers:
        """The columns that never change within a task."""
        return self.columns[self.within.diagonal() == 0]

    def given(self, X: Floats, task: Integers) -> tuple[Floats, Floats]:
        """These columns filled, and roots of their covariances, with the largest column last."""
        Z, known = (X - self.center) / self.scale, (task >= 0) & (task < len(self.means))
        seen, own = ~np.isnan(Z), np.where(known, task, 0)
        mean, error = self.means[own] * known[:, None], self.errors[own]
        apart = error[:, None] * self.correlation * error[..., None]
        prior = self.within + np.where(known[:, None, None], apart, self.between)
        gain = prior @ _precisions(prior, seen)
        # A steady column must stay so, or a model would fit each task a slope on its wobble.
        free = ~(known[:, None] & (self.within.diagonal() == 0))
        mean = mean + free * np.einsum("rij,rj->ri", gain, np.nan_to_num(Z - mean))
        left = (prior - gain @ prior) * (~seen[:, None] & ~seen[..., None])
        values, vectors = np.linalg.eigh(left)
        roots = (self.scale * ~seen)[..., None] * vectors * np.sqrt(values.clip(0))[:, None]
        return np.where(seen, X, (self.center + self.scale * mean).clip(*self.bounds)), roots


def learn_fillers(X: Floats, task: Integers, columns: Integers) -> list[Filler]:
    blocks = np.array_split(columns, -(-len(columns) // _BLOCK)) if len(columns) else []
    return [Filler.learn(X, task, block) for block in blocks]


def fill(fillers: list[Filler], X: Floats, task: Integers) -> Doubt | None:
    """Fill the gaps of X in place. A negative task is a new one."""
    if not len(rows := np.flatnonzero(np.isnan(X).any(1))):
        return None
    roots = []
    for filler in fillers:
        if most := np.isnan(X[np.ix_(rows, filler.columns)]).sum(1).max():
            roots.append(np.zeros((len(rows), X.shape[1], most)))
            for some in _chunks(np.arange(len(rows))):
                cells = np.ix_(rows[some], filler.columns)
                X[cells], found = filler.given(X[cells], task[rows[some]])
                roots[-1][np.ix_(some, filler.columns)] = found[..., : -most - 1 : -1]
    return Doubt(rows, np.concatenate(roots, -1))
