"""Correct a fit by its leave-one-out predictions, for a family that can `sharpen`.

Where classes form separate clusters, the logistic model is too timid. Its evidence, which also
counts how badly a task's first rows are predicted, then prefers more sharing than predicts best.
Expectation propagation gives leave-one-out predictions for nothing, so both faults can be measured
on the training rows.
"""

from typing import NamedTuple

import numpy as np

from mthol.linear.scales.evidence import ScalesMode
from mthol.linear.scales.groupings import Relates
from mthol.linear.scales.layout import Layout, Point
from mthol.linear.scales.targets import PropagatedTargets

# A move multiplies the shared variances by this.
_STRIDE = 0.4
_MOST_MOVES = 3
_MOST_SWEEPS = 500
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


def _share_less(layout: Layout, point: Point) -> Point:
    """Move variance from the population's shrunk slopes to the tasks', by raising their ``D``."""
    tasks, root = layout.groupings[0], layout.axes(point)[0].root
    # The variance of each row of W.
    in_matrix = np.ones(len(tasks.places))
    if tasks.relates is Relates.EFFECTS:
        in_matrix = (root**2).sum(1)
    elif tasks.relates is Relates.LEVELS:
        in_matrix *= (root**2).sum(1).mean()
    shrunk, varying = layout.terms.shrunk.inputs, layout.terms.tasks.inputs
    of_population = layout.shrunk[np.isin(shrunk, varying)]
    slopes = np.flatnonzero(np.isin(varying, shrunk))
    theta = point.theta.copy()
    moved = (1 - _STRIDE) * np.exp(2 * theta[of_population]) / in_matrix[slopes]
    theta[tasks.places[slopes]] = np.log(np.exp(2 * theta[tasks.places[slopes]]) + moved) / 2
    theta[of_population] += np.log(_STRIDE) / 2
    log_covariances = [tasks.log_covariance(theta, root), *point.log_covariances[1:]]
    return point._replace(theta=theta, log_covariances=log_covariances)


def _settled_at(before: ScalesMode, point: Point) -> ScalesMode:
    """The posterior at another point, from the sites of a fit ``before``."""
    [function] = before.functions
    targets = PropagatedTargets(before.problem, before.terms.basis, before.pseudo)
    for _ in range(_MOST_SWEEPS):
        [solved] = targets.condition([before.layout.scales(point)])
        if targets.has_settled:
            break
        targets.advance()
    return before._replace(
        functions=[function._replace(solved=solved, point=point)],
        left_out=targets.left_out,
        pseudo=targets.pseudo,
        converged=targets.has_settled,
    )


def calibrate(mode: ScalesMode) -> tuple[ScalesMode, float]:
    """Share less for as long as that pays. The second result is the factor on the log odds.

    Effects that the rows determine are there to be quoted, so predictions must follow from them.
    """
    terms = mode.terms
    if not len(terms.shrunk.inputs) or not mode.preset.rules.calibration:
        return mode, 1.0
    best, best_score = mode, _sharpened(mode)
    if best_score is None:
        return mode, 1.0
    can_share_less = np.isin(terms.shrunk.inputs, terms.tasks.inputs).any()
    for _ in range(_MOST_MOVES if can_share_less else 0):
        trial = _settled_at(best, _share_less(mode.layout, best.functions[0].point))
        score = _sharpened(trial)
        if score is None or not trial.converged or score.loss > best_score.loss - _LEAST_GAIN:
            break
        best, best_score = trial, score
    return best._replace(converged=mode.converged), best_score.sharpness
