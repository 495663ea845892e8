"""Correct a two-class hierarchy by its leave-one-out predictions.

Where the classes form separate clusters, the logistic model is too timid, and its evidence then
prefers more sharing than predicts best. Expectation propagation gives leave-one-out predictions
for nothing, so both faults can be measured on the training rows. A model that fits is left alone.
"""

from dataclasses import replace

import numpy as np
import scipy.optimize

from mthol.inference.evidence import Evidence, cavities, iterate
from mthol.inference.logistic import expected_log_odds
from mthol.inference.problem import Problem

_SHARED_SHARES = (0.4, 0.15, 0.05)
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


def calibrate(problem: Problem, evidence: Evidence) -> Evidence:
    """Set the sharpness, and move variance from the shared coefficients to the tasks if it pays."""
    if evidence.sites is None:
        return evidence
    lowest, best = _sharpened(problem, evidence)
    if not problem.varying.any():
        return best
    shared, inputs = evidence.variances.shared, evidence.variances.inputs
    for share in _SHARED_SHARES:
        offsets = shared.offsets + problem.varying * np.log(share)
        level = np.logaddexp(inputs.level, shared.level + np.log1p(-share))
        variances = evidence.variances._replace(
            shared=replace(shared, offsets=offsets), inputs=replace(inputs, level=level)
        )
        loss, trial = _sharpened(problem, iterate(problem, variances, best.sites, learn=False))
        if not trial.converged or loss > lowest - _LEAST_GAIN:
            break
        lowest, best = loss, trial._replace(converged=evidence.converged, steps=evidence.steps)
    return best
