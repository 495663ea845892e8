"""Correct a hierarchy by its leave-one-out predictions, for a family that can `sharpen`.

Where classes form separate clusters, the logistic model is too timid, and its evidence then
prefers more sharing than predicts best. Expectation propagation gives
leave-one-out predictions for nothing, so these faults can be measured on the training rows.
"""

import numpy as np

from mthol.arrays import Floats
from mthol.linear.evidence import Evidence, settled_at
from mthol.linear.layout import Layout

_STRIDE = 0.4  # the factor by which a move lowers the shared variances
MOST_MOVES = 3
_LEAST_GAIN = 1.0  # nats


def _share_less(layout: Layout, theta: Floats) -> Floats:
    """Move variance from the population's shrunk slopes to the tasks' own."""
    theta, problem = theta.copy(), layout.problem
    shared = layout.shared[problem.varying[problem.shrunk]]
    own = layout.own[:-1][problem.shrunk[problem.varying]]
    theta[own] = np.logaddexp(theta[own], theta[shared] + np.log1p(-_STRIDE))
    theta[shared] += np.log(_STRIDE)
    return theta


def calibrate(evidence: Evidence) -> Evidence:
    """Set the sharpness, then share less for as long as that pays.

    Effects that the rows determine are there to be quoted, so predictions must follow from them.
    """
    layout, problem = evidence.layout, evidence.layout.problem
    if not problem.shrunk.any():
        return evidence

    def sharpen(trial: Evidence) -> tuple[float, float] | None:
        left_out = trial.left_out
        return left_out and problem.likelihood.sharpen(problem.y, problem.weight, left_out)

    if (lowest := sharpen(best := evidence)) is None:
        return evidence
    for _ in range(MOST_MOVES if (problem.shrunk & problem.varying).any() else 0):
        trial = settled_at(best, _share_less(layout, best.parts[0].point.theta))
        found = sharpen(trial)
        if not (found and trial.converged) or found[0] > lowest[0] - _LEAST_GAIN:
            break
        lowest, best = found, trial
    return best._replace(converged=evidence.converged, sharpness=lowest[1])
