"""What to do when the weak prior of counts and classes holds the slopes back."""

import numpy as np

from mthol.arrays import Integers
from mthol.likelihoods import Likelihood
from mthol.linear.gaussian.solve import Solved
from mthol.linear.preset import LinearPreset

_LEAST_EXCESS = 1.5
# Slopes that the prior holds back understate their excess, so it widens by a generous step.
_STEP = 3.0
_MOST_FACTOR = 27.0


def _excess(solved: Solved, flat: Integers) -> float:
    """The factor on the prior's variance at which the slopes are no larger than it expects.

    That is a root mean square of 1, and a length of 2, in its standard deviations. A slope that the
    rows bound on one side only, as for a category without events, would grow with any prior. It is
    half-normal, with a squared mean under twice its variance, so the length leaves that much out.
    """
    squares = solved.standard[flat] ** 2
    variances = 1 - solved.explained[flat]
    return float(max(squares.mean(), (squares - 2 * variances).sum() / 4))


def _pull(solved: Solved, flat: Integers) -> float:
    """How far the prior pulls the slopes in: ``C β``, under their covariance ``C``, in its norm."""
    return float(np.linalg.norm(solved.standard[flat] @ solved.shared_root[flat]))


def with_looser_prior(
    preset: LinearPreset, likelihood: Likelihood, solutions: list[Solved]
) -> LinearPreset | None:
    """The preset to fit in place of this one, if its ``solutions`` call for another.

    Large slopes, as on a skewed input, get a wider prior. If it still pulls them by over a standard
    error, the classes nearly separate, and the slopes' variance has to be learned.
    """
    flat = np.flatnonzero(preset.is_flat)
    if likelihood.has_noise or not len(flat) or solutions[0].scales.centre is not None:
        return None
    excess = max(_excess(solved, flat) for solved in solutions)
    if excess > _LEAST_EXCESS and preset.flat_prior_factor < _MOST_FACTOR:
        return preset._replace(flat_prior_factor=_STEP * preset.flat_prior_factor)
    is_held = any(_pull(solved, flat) > 1 for solved in solutions)
    # A formula's effects are there to be quoted, and shrinking all for a few would bias the rest.
    if is_held and likelihood.size_is != "exposure" and preset.stated is None:
        return preset.shrinking_all()
    return None
