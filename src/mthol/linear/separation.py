"""What to do when the weak prior of counts and classes holds the slopes back."""

from dataclasses import replace

import numpy as np

from mthol.arrays import Integers
from mthol.linear.hierarchy import Solution
from mthol.linear.problem import Problem

# Slopes that the prior holds back understate their excess, so it widens by a generous step.
_LEAST_EXCESS, _STEP, _MOST_WIDENING = 1.5, 3.0, 27.0


def _excess(solution: Solution, flat: Integers) -> float:
    """The factor on the prior's variance at which the slopes are no larger than it expects.

    That is a root mean square of 1, and a length of 2, in its standard deviations. A slope that the
    rows bound on one side only, as for a category without events, would grow with any prior. It is
    half-normal, with a squared mean under twice its variance, so the length leaves that much out.
    """
    squares = solution.standard[flat] ** 2
    variances = 1 - solution.explained[flat]
    return float(max(squares.mean(), (squares - 2 * variances).sum() / 4))


def _pull(solution: Solution, flat: Integers) -> float:
    """How far the prior pulls the slopes in: ``C β``, under their covariance ``C``, in its norm."""
    return float(np.linalg.norm(solution.standard[flat] @ solution.levels.root[flat]))


def with_looser_prior(problem: Problem, solutions: list[Solution]) -> Problem | None:
    """The problem to fit in place of this one, if its ``solutions`` call for another.

    Large slopes, as on a skewed input, get a wider prior. If it still pulls them by over a standard
    error, the classes nearly separate, and the slopes' variance has to be learned.
    """
    flat = np.flatnonzero(~problem.shrunk)
    if problem.likelihood.has_noise or not len(flat):
        return None
    excess = max(_excess(solution, flat) for solution in solutions)
    if excess > _LEAST_EXCESS and problem.widening < _MOST_WIDENING:
        return replace(problem, widening=_STEP * problem.widening)
    is_held = any(_pull(solution, flat) > 1 for solution in solutions)
    if is_held and problem.likelihood.size_is != "exposure":
        return replace(problem, determined=None)
    return None
