"""How far each task's noise weighs its rows, and its size where it only sets their intervals.

With skewed targets the quiet tasks are the low ones, so weights by noise pull the population's mean
down. `docs/gp.md` gives the rule and derives the estimate.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.optimize
from scipy import stats
from scipy.special import logsumexp, softmax

from mthol.arrays import Floats
from mthol.gp.model.credibility import manyness, ramp, rounded
from mthol.gp.model.units import TargetUnits, task_moments
from mthol.likelihoods.mixtures import Latent
from mthol.rows import Rows

# Each pair bounds a ramp. A task's rows are too few to show its spread, below the first; and above
# the second, so many that weights move a mean by under 2 CV² percent.
_FEW_ROWS, _MANY_ROWS = (11, 20), (100, 150)
# The most that one target's log scales stray, in tasks that outnumber their rows and in others.
_WIDEST_POPULATION, _WIDEST_OUTPUTS = 2.0, 1.0
# The normal deviates of Spearman's test at 10% and at 5%.
_SIGNIFICANT = 1.64, 1.96
# The grid of the log variance ratios, and the bounds of their prior's standard deviation.
_LOG_RATIOS, _SPREADS = np.linspace(-14, 7, 421), (0.05, 3.0)


def _spread_follows_level(mean: Floats, std: Floats) -> float:
    if not np.ptp(mean) or not np.ptp(std):
        return 0.0
    return ramp(stats.norm.isf(stats.spearmanr(mean, std).pvalue / 2), *_SIGNIFICANT)


def common_noise_share(rows: Rows, units: TargetUnits, may_be_skewed: bool = True) -> float:
    """How far this is one target in many tasks, whose own noises as weights could bias its mean."""
    num_tasks = len(units.scale) - 1
    if not manyness(num_tasks):
        return 0.0
    count, mean, std = task_moments(rows, num_tasks)
    rows_a_task = count.mean()
    widest = np.interp(rows_a_task / num_tasks, (1, 2), (_WIDEST_POPULATION, _WIDEST_OUTPUTS))
    one_target = 1 - ramp(units.log_scale_variance**0.5, widest, 1.25 * widest)
    at_risk = max(
        1 - ramp(rows_a_task, *_FEW_ROWS), may_be_skewed * _spread_follows_level(mean, std)
    )
    at_risk *= 1 - ramp(rows_a_task, *_MANY_ROWS)
    return rounded(manyness(num_tasks) * one_target * at_risk)


class NoiseRatioMasses(NamedTuple):
    """The posterior of each task's noise variance over the common one: ``(tasks, grid)`` masses."""

    masses: Floats

    @classmethod
    def learn(cls, rows: Rows, left_out: Latent, num_tasks: int) -> Self:
        """From each row's prediction by the others under the common noise, on the latent scale.

        A task's squared residuals sum to its ratio times a chi-square. The ratios' prior is
        log-normal with a mean of 1, at the spread of most evidence.
        """
        variance = left_out.size[0] ** 2
        one_less_leverage = variance / (variance + rows.weight * left_out.variance[0])
        residual = one_less_leverage * (rows.y - left_out.mean[0])
        # A row informs the noise by the square of the share of its variance that is not known.
        known = 0.0 if rows.known_variance is None else rows.known_variance
        information = (1 - known / variance) ** 2
        squares = information * rows.weight * residual**2 / variance
        freedom = information * (rows.weight - 1 + one_less_leverage)
        task_squares = np.bincount(rows.task, squares, num_tasks)
        task_freedom = np.bincount(rows.task, freedom, num_tasks).clip(min=0)
        deviance = np.outer(task_freedom, _LOG_RATIOS) + np.outer(
            task_squares, np.exp(-_LOG_RATIOS)
        )
        log_likelihood = -deviance / 2

        def log_joint(spread: float) -> Floats:
            return log_likelihood + stats.norm.logpdf(_LOG_RATIOS, -(spread**2) / 2, spread)

        def minus_log_evidence(spread: float) -> float:
            return -float(logsumexp(log_joint(spread), axis=1).sum())

        best = scipy.optimize.minimize_scalar(minus_log_evidence, bounds=_SPREADS)
        return cls(softmax(log_joint(best.x), axis=1))

    def typical(self) -> Floats:
        """``(1, tasks)`` ratios of standard deviations, at the variances' means."""
        return np.sqrt(self.masses @ np.exp(_LOG_RATIOS))[None]

    def quantiles(self, probabilities: Floats) -> Floats:
        """``(draws, tasks)`` ratios of standard deviations, at probabilities that broadcast so."""
        cumulative = self.masses.cumsum(1) - self.masses / 2
        by_task = np.broadcast_to(probabilities, (len(probabilities), len(cumulative))).T
        logs = [np.interp(*pair, _LOG_RATIOS) for pair in zip(by_task, cumulative, strict=True)]
        return np.exp(np.transpose(logs) / 2)
