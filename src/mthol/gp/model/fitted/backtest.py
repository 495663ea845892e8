"""Forecasts from earlier origins within the training rows, whose errors set the widths of others.

No model's intervals allow for its being the wrong model. `docs/forecasts.md` gives the method.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, Self, cast

import jax
import numpy as np
from scipy.special import softmax

from mthol.arrays import Floats
from mthol.gp.distribution.conditional import Conditional
from mthol.rows import Rows

# The origins lie from one time back to half of them all, in equal ratios.
_NUM_ORIGINS = 8
_LEAST_TIMES = 6
# A task is forecast once it has so many rows.
_LEAST_PAST = 2
# A noise that hides a standardised row, and still leaves digits for its forecast's variance.
_HIDING_VARIANCE = 1e6
# A factor's logarithm has an exponential prior of this mean, on these nodes. The hyperparameters
# have seen the rows that are forecast, so small errors are no reason to narrow.
_PRIOR_MEAN = 0.5
_LOG_FACTORS = np.arange(0.1, 4, 0.2)


class _Errors(NamedTuple):
    """Those of the rows after an origin."""

    horizon: Floats
    error: Floats
    #: The variances that the model gave: of the latent value, and of the noise.
    variance: Floats
    noise: Floats


def _errors(
    given_all: Conditional, residuals: Floats, time: Floats, origins: Floats
) -> Iterator[_Errors]:
    """A hidden row's prediction from all the others is its forecast."""
    prior, num_rows = given_all.prior, len(time)
    noise, task = np.asarray(prior.noise), np.asarray(prior.task)[:num_rows]
    row_noise = np.zeros(len(prior)) if prior.row_noise is None else np.asarray(prior.row_noise)
    for origin in origins:
        is_later = time > origin
        hiding = np.pad(_HIDING_VARIANCE * is_later, (0, len(prior) - num_rows))
        past = prior._replace(row_noise=row_noise + hiding)
        conditional = Conditional.of(
            given_all.solver, past, cast(jax.Array, residuals), given_all.effects
        )
        error, total = jax.device_get(conditional.left_out())
        rows = np.flatnonzero(is_later & (np.bincount(task, ~is_later)[task] >= _LEAST_PAST))
        variance = (total - hiding - noise)[rows].clip(0)
        yield _Errors(time[rows] - origin, error[rows], variance, noise[rows])


class Backtest(NamedTuple):
    """A factor on the variance of a forecast's latent value: a power of its horizon."""

    #: The position of the time among the inputs.
    column: int
    #: The nearest and the farthest horizon that were checked, in standardised time.
    horizons: Floats
    #: The factor at each of those.
    factors: Floats
    num_origins: int

    @classmethod
    def run(
        cls, given_all: Conditional, residuals: Floats, time: Floats, column: int
    ) -> Self | None:
        """At the hyperparameters of the whole fit. None if the tasks have too short a past."""
        times = np.unique(time)
        if len(times) < _LEAST_TIMES:
            return None
        times_back = np.unique(np.geomspace(1, len(times) // 2, _NUM_ORIGINS).round().astype(int))
        by_origin = _errors(given_all, residuals, time, times[-1 - times_back])
        errors = _Errors(*map(np.concatenate, zip(*by_origin, strict=True)))
        if not len(errors.horizon):
            return None
        nearest = max(errors.horizon.min(), np.median(np.diff(times)))
        horizons = np.array([min(nearest, errors.horizon.max()), errors.horizon.max()])
        untested = cls(column, horizons, np.ones(2), len(times_back))
        # Each doubling of the horizon counts alike. The tasks share much of their errors, so an
        # origin is worth the root of their number, which is between 1 and all.
        weight = 1 / errors.horizon.clip(nearest)
        worth = min(len(times_back) * given_all.prior.num_tasks**0.5, len(weight))
        weight *= worth / weight.sum()

        def log_posterior(log_factors: Floats) -> float:
            factor = untested._replace(factors=np.exp(log_factors)).factor_at(errors.horizon)
            variance = factor * errors.variance + errors.noise
            of_errors = weight @ (np.log(variance) + errors.error**2 / variance)
            return float(-of_errors / 2 - log_factors.sum() / _PRIOR_MEAN)

        grid = np.array(list(product(_LOG_FACTORS, repeat=2)))
        masses = softmax(list(map(log_posterior, grid)))
        return untested._replace(factors=np.exp(masses @ grid))

    def factor_at(self, horizon: Floats) -> Floats:
        """It is 1 up to a horizon of 0, and stays as it is beyond the farthest."""
        nearest = self.horizons[0]
        log_horizon = np.log(horizon.clip(nearest))
        log_factor = np.interp(log_horizon, np.log(self.horizons), np.log(self.factors))
        return np.exp(log_factor * (horizon / nearest).clip(0, 1))

    def horizons_of(self, rows: Rows, training: Rows) -> Floats:
        """How far each row is past the last training time. A new task has no past, and gets 0."""
        last = training.X[:, self.column].max()
        return (rows.X[:, self.column] - last).clip(0) * (rows.task >= 0)
