"""The units in which the GP sees each task's targets."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import digamma, polygamma

from mthol.arrays import Floats, Integers, rows_by_task
from mthol.rows import Rows
from mthol.tables.scaling import Scaling

# The prior spread of a mean that no other task informs, in the task's standard deviations.
_LONE_MEAN_SCALE = 3.0
# A prior this wide is as good as flat, and a wider one would cost the covariance digits.
_WIDEST_MEAN_SCALE = 30.0


def task_moments(rows: Rows, num_tasks: int) -> tuple[Floats, Floats, Floats]:
    """Each task's weight, mean and standard deviation."""
    tasks = rows_by_task(rows.task, num_tasks)
    scalings = [Scaling.learn(rows.y[task, None], rows.weight[task]) for task in tasks]
    mean, std = np.array([(scaling.mean[0], scaling.std[0]) for scaling in scalings]).T
    return np.bincount(rows.task, rows.weight, num_tasks).astype(float), mean, std


def _log_spreads(count: Floats, std: Floats) -> tuple[Floats, Floats]:
    """Unbiased log standard deviations, and their variances: twice a normal sample's, for tails.

    The log of a chi-square on ``2h`` degrees of freedom has the mean ``log 2 + digamma(h)``, and
    the variance ``trigamma(h)``.
    """
    half_freedom = np.maximum(count - 1, 0.5) / 2
    bias = (digamma(half_freedom) - np.log(count / 2)) / 2
    estimate = np.log(np.where(std > 0, std, 1.0)) - bias
    return estimate, np.where(std > 0, polygamma(1, half_freedom) / 2, np.inf)


def _variance_between(estimates: Floats, variances: Floats) -> float:
    """That of the true values behind noisy estimates (DerSimonian and Laird, 1986)."""
    weights = 1 / variances
    cochran_q = (estimates - np.average(estimates, weights=weights)) ** 2 @ weights
    excess = np.maximum(cochran_q - len(weights) + 1, 0)
    return float(excess / (weights.sum() - (variances**-2).sum() / weights.sum()))


def log_evidence_of_spreads(count: Floats, std: Floats) -> float:
    """What the likeness of the tasks' spreads adds to the log likelihood at each one's own."""
    if len(std) < 2:
        return 0.0
    log_scales, errors = _log_spreads(count, std)
    return float(-np.log(_variance_between(log_scales, errors) + errors).sum() / 2)


def _new_mean_spread(means: Floats, typical_scale: float) -> float:
    """The standard deviation of one more task's mean about the mean of these."""
    count = len(means)
    if count == 1:
        return _LONE_MEAN_SCALE * typical_scale
    # Squares are taken in this unit, so that they cannot overflow.
    unit = np.abs(means - means.mean()).max() + typical_scale
    variance = (means / unit).var(ddof=1) * (1 + 1 / count)
    return unit * np.sqrt(variance + (typical_scale / unit) ** 2 / count)


class TargetUnits(NamedTuple):
    """``y = offset + scale * standardised``, for each task and, last, for a new one."""

    offset: Floats
    scale: Floats
    #: The variance of the tasks' log scales about the new task's. With 0 all have one scale, and
    #: infinity leaves each task to itself.
    log_scale_variance: float
    #: The prior standard deviation of a task's mean.
    mean_spread: float

    @classmethod
    def learn(
        cls,
        rows: Rows,
        num_tasks: int,
        target_scaling: str,
        credibility: float = 1.0,
        roughness: Floats | float = 1.0,
    ) -> Self:
        """``credibility`` is a factor on how far "auto" lets the tasks' log scales stray.

        ``roughness`` is one on each task's standard deviation.
        """
        count, mean, std = task_moments(rows, num_tasks)
        std = std * roughness
        varies = std > 0
        log_scales, errors = (x[varies] for x in _log_spreads(count, std))
        between = np.inf if target_scaling == "per_task" else 0.0
        if target_scaling == "auto" and len(log_scales) > 1:
            between = credibility**2 * _variance_between(log_scales, errors)
        if varies.any():
            typical = np.exp(np.average(log_scales, weights=1 / (errors + min(between, 1e6))))
        else:
            typical = mean.std() or np.abs(mean).max() or 1.0
        mean_spread = _new_mean_spread(mean, typical)
        of_a_new_task = cls(np.array([mean.mean()]), np.array([typical]), between, mean_spread)
        return of_a_new_task.with_tasks(rows, num_tasks, roughness)

    def with_tasks(self, rows: Rows, num_tasks: int, roughness: Floats | float = 1.0) -> Self:
        """Add units for the tasks that have none yet."""
        num_known = len(self.scale) - 1
        count, mean, std = (x[num_known:] for x in task_moments(rows, num_tasks))
        std = std * roughness
        if self.pools_scales:
            log_scales, errors = _log_spreads(count, std)
            typical = np.log(self.scale[-1])
            reliability = self.log_scale_variance / (self.log_scale_variance + errors)
            scale = np.exp(typical + reliability * (log_scales - typical))
        else:
            scale = np.where(std > 0, std, np.where(mean != 0, np.abs(mean), 1.0))
        return self._replace(
            offset=np.insert(self.offset, -1, mean), scale=np.insert(self.scale, -1, scale)
        )

    @property
    def pools_scales(self) -> bool:
        return bool(np.isfinite(self.log_scale_variance))

    @property
    def pools_means(self) -> bool:
        """Whether the tasks' means have one prior, which can then be learned from them."""
        return self.pools_scales and bool(self.mean_spread < _WIDEST_MEAN_SCALE * self.scale.min())

    @property
    def new_mean_spread(self) -> float:
        """That of a new task's standardised mean."""
        return float(self.mean_spread / self.scale[-1])

    def mean_prior(self) -> tuple[Floats, Floats]:
        """The centre and the spread of each task's standardised mean."""
        offset, scale = self.offset[:-1], self.scale[:-1]
        if not self.pools_scales:
            return np.zeros(len(scale)), np.full(len(scale), _LONE_MEAN_SCALE)
        narrowed = np.minimum(1.0, _WIDEST_MEAN_SCALE * scale / self.mean_spread)
        return narrowed * (self.offset[-1] - offset) / scale, narrowed * self.mean_spread / scale

    def of(self, task: Integers) -> tuple[Floats, Floats]:
        """Each row's offset and scale; a negative task is a new one."""
        return self.offset[np.maximum(task, -1)], self.scale[np.maximum(task, -1)]
