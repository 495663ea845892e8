"""The units in which the GP sees each task's targets."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import digamma, polygamma

from mthol.arrays import Floats, Integers, rows_by_task
from mthol.tables.scaling import Scaling
from mthol.tables.schema import Rows

# The prior spread of a mean that no other task informs, in the task's standard deviations.
_LONE_MEAN_SCALE = 3.0
_WIDEST_MEAN_SCALE = 30.0


def task_moments(rows: Rows, num_tasks: int) -> tuple[Floats, Floats, Floats]:
    """Each task's weight, mean and standard deviation."""
    groups = rows_by_task(rows.task, num_tasks)
    moments = [Scaling.learn(rows.y[group, None], rows.weight[group]) for group in groups]
    mean, std = np.array([(found.mean[0], found.std[0]) for found in moments]).T
    return np.bincount(rows.task, rows.weight, num_tasks).astype(float), mean, std


def _log_spreads(count: Floats, std: Floats) -> tuple[Floats, Floats]:
    """Unbiased log standard deviations, and their variances: twice a normal sample's, for tails."""
    half = np.maximum(count - 1, 0.5) / 2
    estimate = np.log(np.where(std > 0, std, 1.0)) + (np.log(count / 2) - digamma(half)) / 2
    return estimate, np.where(std > 0, polygamma(1, half) / 2, np.inf)


class TargetUnits(NamedTuple):
    """``y = offset + scale * standardised``, for each task and, last, for a new one.

    Log scales are pooled towards the new task's with the variance ``between``: 0 is one scale for
    all, and infinity leaves each task to itself. Means have the prior spread ``mean_spread``.
    """

    offset: Floats
    scale: Floats
    between: float
    mean_spread: float

    @classmethod
    def learn(cls, rows: Rows, num_tasks: int, mode: str) -> Self:
        count, mean, std = task_moments(rows, num_tasks)
        varied = std > 0
        estimate, error = (x[varied] for x in _log_spreads(count, std))
        between = {"shared": 0.0, "per_task": np.inf}.get(mode, 0.0)
        if mode == "auto" and len(estimate) > 1:
            scatter = (estimate - np.average(estimate, weights=1 / error)) ** 2 @ (1 / error)
            total = (1 / error).sum()
            between = float(
                np.maximum(scatter - len(error) + 1, 0) / (total - (error**-2).sum() / total)
            )
        if varied.any():
            weights = 1 / (error + min(between, 1e6))
            typical = np.exp(np.average(estimate, weights=weights))
        else:
            typical = mean.std() or np.abs(mean).max() or 1.0
        spread = _LONE_MEAN_SCALE * typical
        if num_tasks > 1:
            unit = np.abs(mean - mean.mean()).max() + typical
            apart = (mean / unit).var(ddof=1) * (1 + 1 / num_tasks)
            spread = unit * np.sqrt(apart + (typical / unit) ** 2 / num_tasks)
        return cls(np.array([mean.mean()]), np.array([typical]), between, spread).with_tasks(
            rows, num_tasks
        )

    def with_tasks(self, rows: Rows, num_tasks: int) -> Self:
        """Add units for the tasks that have none yet."""
        count, mean, std = (x[len(self.scale) - 1 :] for x in task_moments(rows, num_tasks))
        if np.isinf(self.between):
            scale = np.where(std > 0, std, np.where(mean != 0, np.abs(mean), 1.0))
        else:
            (estimate, error), typical = _log_spreads(count, std), np.log(self.scale[-1])
            scale = np.exp(typical + self.between / (self.between + error) * (estimate - typical))
        return self._replace(
            offset=np.insert(self.offset, -1, mean), scale=np.insert(self.scale, -1, scale)
        )

    @property
    def pools_means(self) -> bool:
        """Whether the tasks' means have one prior, which can then be learned from them."""
        narrow = self.mean_spread < _WIDEST_MEAN_SCALE * self.scale.min()
        return bool(narrow and np.isfinite(self.between))

    def mean_prior(self) -> tuple[Floats, Floats]:
        """The centre and the spread of each task's standardised mean."""
        offset, scale = self.offset[:-1], self.scale[:-1]
        if np.isinf(self.between):
            return np.zeros(len(scale)), np.full(len(scale), _LONE_MEAN_SCALE)
        # A prior this wide is as good as flat, and a wider one would cost the covariance digits.
        narrowed = np.minimum(1.0, _WIDEST_MEAN_SCALE * scale / self.mean_spread)
        return narrowed * (self.offset[-1] - offset) / scale, narrowed * self.mean_spread / scale

    def of(self, task: Integers) -> tuple[Floats, Floats]:
        """Each row's offset and scale; a negative task is a new one."""
        return self.offset[np.maximum(task, -1)], self.scale[np.maximum(task, -1)]
