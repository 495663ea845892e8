"""Correct a hierarchy by its leave-one-out predictions, for a family that can `sharpen`.

Where classes form separate clusters, the logistic model is too timid, and its evidence then
prefers more sharing than predicts best. Expectation propagation gives
leave-one-out predictions for nothing, so these faults can be measured on the training rows.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats
from mthol.linear.scales.evidence import ScalesMode, settled_at
from mthol.linear.scales.layout import Layout

# A move multiplies the shared variances by this.
_STRIDE = 0.4
_MOST_MOVES = 3
# In nats.
_LEAST_GAIN = 1.0


class _Sharpened(NamedTuple):
    """The least leave-one-out log loss, and the factor on the log odds that gives it."""

    loss: float
    sharpness: float


def _sharpened(mode: ScalesMode) -> _Sharpened | None:
    if mode.left_out is None:
        return None
    rows = mode.problem.rows
    best = mode.problem.likelihood.sharpen(rows.y, rows.weight, mode.left_out)
    return None if best is None else _Sharpened(*best)


def _share_less(layout: Layout, theta: Floats) -> Floats:
    """Move variance from the population's shrunk slopes to the tasks' deviations in them."""
    shrunk, varying = layout.terms.shrunk.inputs, layout.terms.tasks.inputs
    of_population = layout.shared[np.isin(shrunk, varying)]
    of_tasks = layout.deviations[:-1][np.isin(varying, shrunk)]
    theta = theta.copy()
    theta[of_tasks] = np.logaddexp(theta[of_tasks], theta[of_population] + np.log1p(-_STRIDE))
    theta[of_population] += np.log(_STRIDE)
    return theta


def calibrate(mode: ScalesMode) -> ScalesMode:
    """Set the sharpness, then share less for as long as that pays.

    Effects that the rows determine are there to be quoted, so predictions must follow from them.
    """
    terms = mode.terms
    if not len(terms.shrunk.inputs) or not mode.preset.rules.calibration:
        return mode
    best, best_score = mode, _sharpened(mode)
    if best_score is None:
        return mode
    can_share_less = np.isin(terms.shrunk.inputs, terms.tasks.inputs).any()
    for _ in range(_MOST_MOVES if can_share_less else 0):
        trial = settled_at(best, _share_less(mode.layout, best.functions[0].point.theta))
        score = _sharpened(trial)
        if score is None or not trial.converged or score.loss > best_score.loss - _LEAST_GAIN:
            break
        best, best_score = trial, score
    return best._replace(converged=mode.converged, sharpness=best_score.sharpness)
