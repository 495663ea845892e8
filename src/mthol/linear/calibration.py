"""Correct a hierarchy by its leave-one-out predictions, for a family that can `sharpen`.

Where classes form separate clusters, the logistic model is too timid, and its evidence then
prefers more sharing and less shrinkage than predict best. Expectation propagation gives
leave-one-out predictions for nothing, so these faults can be measured on the training rows.
"""

from dataclasses import replace

import numpy as np

from mthol.linear.evidence import Evidence, iterate
from mthol.linear.hierarchy import Variances
from mthol.linear.problem import Problem

_STRIDE = 0.4  # the factor by which a move lowers a variance
_MOST_MOVES = 3
_LEAST_GAIN = 1.0  # nats


def _share_less(variances: Variances, problem: Problem) -> Variances:
    """Move variance from the shared coefficients to the tasks' own."""
    shared, inputs = variances.shared, variances.inputs
    offsets = shared.offsets + problem.varying * np.log(_STRIDE)
    if problem.varying.any():
        moved = shared.log[problem.varying].mean() + np.log1p(-_STRIDE)
        inputs = replace(inputs, level=np.logaddexp(inputs.level, moved))
    return variances._replace(shared=replace(shared, offsets=offsets), inputs=inputs)


def _shrink_more(variances: Variances, _: Problem) -> Variances:
    shared, inputs = (replace(v, level=v.level + np.log(_STRIDE)) for v in variances[:2])
    return variances._replace(shared=shared, inputs=inputs)


def calibrate(problem: Problem, evidence: Evidence) -> Evidence:
    """Set the sharpness, then share less and shrink more for as long as each pays."""

    def sharpen(trial: Evidence) -> tuple[float, float] | None:
        left_out = trial.left_out
        return left_out and problem.likelihood.sharpen(problem.y, problem.weight, left_out)

    if (lowest := sharpen(best := evidence)) is None:
        return evidence
    for move in (_share_less, _shrink_more):
        for _ in range(_MOST_MOVES):
            trial = iterate(problem, [move(part.variances, problem) for part in best.parts], best)
            found = sharpen(trial)
            if not (found and trial.converged) or found[0] > lowest[0] - _LEAST_GAIN:
                break
            lowest, best = found, trial
    return best._replace(converged=evidence.converged, steps=evidence.steps, sharpness=lowest[1])
