"""Correct a two-class hierarchy by its leave-one-out predictions.

Where the classes form separate clusters, the logistic model is too timid, and its evidence then
prefers more sharing and less shrinkage than predict best. Expectation propagation gives
leave-one-out predictions for nothing, so these faults can be measured on the training rows.
"""

from dataclasses import replace

import numpy as np
import scipy.optimize

from mthol.inference.logistic import expected_log_odds
from mthol.linear.evidence import Evidence, Variances, cavities, iterate
from mthol.linear.problem import Problem

_STRIDE = 0.4  # the factor by which a move lowers a variance
_MOST_MOVES = 3
_LEAST_GAIN = 1.0  # nats


def _sharpened(problem: Problem, evidence: Evidence) -> tuple[float, Evidence]:
    """The leave-one-out loss at the best sharpness, whose prior is LogNormal(0, 0.5)."""
    assert evidence.sites is not None
    odds = expected_log_odds(*cavities(problem, evidence.hierarchy, evidence.sites))
    margins = (2 * problem.y - 1) * odds

    def loss(log_sharpness: float) -> float:
        misfit = problem.weight @ np.logaddexp(0, -np.exp(log_sharpness) * margins)
        return float(misfit + 2 * log_sharpness**2)

    best = scipy.optimize.minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 1e-9})
    return best.fun, evidence._replace(sharpness=float(np.exp(best.x)))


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
    if evidence.sites is None:
        return evidence
    lowest, best = _sharpened(problem, evidence)
    for move in (_share_less, _shrink_more):
        for _ in range(_MOST_MOVES):
            trial = iterate(problem, move(best.variances, problem), best.sites, learn=False)
            loss, trial = _sharpened(problem, trial)
            if not trial.converged or loss > lowest - _LEAST_GAIN:
                break
            lowest, best = loss, trial
    return best._replace(converged=evidence.converged, steps=evidence.steps)
