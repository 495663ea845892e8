"""The mode of the linear model, with its scales chosen from the training data."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.optimize
import scipy.special

from mthol.inference.mode import Mode, find_mode
from mthol.linear.coordinates import Coordinates, set_up
from mthol.linear.evidence import Evidence, Hierarchy
from mthol.linear.model import LinearPrior, linear_model
from mthol.linear.problem import Problem
from mthol.linear.two_level import Floats

# Gradients are in posterior standard deviations.
_SEARCH_TOLERANCE, _FINAL_TOLERANCE, _ACCEPTED = 3e-3, 1e-6, 1e-3
# The scale is chosen on a grid, so that rounding in the data does not change it.
_GRID = 32


class LinearMode(NamedTuple):
    """The ``(m, p + 1)`` effects at the mode, with the prior that they are the mode of.

    ``contraction`` is how far a logistic mode falls short of the mean; 1 for real targets.
    """

    effects: Floats
    prior: LinearPrior
    mode: Mode
    contraction: float

    @property
    def converged(self) -> bool:
        return self.mode.gradient <= _ACCEPTED


def _lifted_svd(W: Floats) -> tuple[Floats, Floats, Floats]:
    """An SVD with the small singular values raised: the density is 0 at a singular ``W``."""
    u, s, vt = np.linalg.svd(W, full_matrices=False)
    return u, np.maximum(s, max(0.025 * s[0], 0.01)), vt


def _follow_spectrum(
    coordinates: Coordinates, prior: LinearPrior, degree: float
) -> tuple[Coordinates, LinearPrior]:
    """Centre the prior's covariance on that of the ridge solution, as the paper's Eq. (9) does.

    Above degree 1 the mode has nearly equal singular values unless the data insist, so with a
    spherical covariance it would make related tasks orthogonal. Degree 1 has no such pull.
    """
    u, s, vt = _lifted_svd(coordinates.ridge()["W"])
    shape = (s / np.sqrt(np.mean(s**2))) ** min(degree - 1, 1)
    if len(u) < vt.shape[1]:
        left, loadings = coordinates.left @ (u / shape @ u.T), prior.loadings @ (u * shape @ u.T)
        return coordinates._replace(left=left), prior._replace(loadings=loadings)
    mixing = vt.T * shape @ vt * prior.task_loadings
    return coordinates._replace(right=vt.T / shape @ vt), prior._replace(task_loadings=mixing)


def _contraction(problem: Problem, hierarchy: Hierarchy) -> float:
    """The multiple of the hierarchy's posterior mean at which its density is highest."""
    if not problem.binary:
        return 1.0
    margins = (2 * problem.y - 1) * problem.means(hierarchy.effects)
    penalty = (hierarchy.shared_mean**2).sum() + (hierarchy.local_mean**2).sum()

    def slope(ratio: float) -> float:
        pull = problem.weight @ (margins * scipy.special.expit(-ratio * margins))
        return float(ratio * penalty - pull)

    return _root(slope, 1.0, (0.01, 1.0), 0.25)


def _root(
    rising: Callable[[float], float], start: float, bounds: tuple[float, float], stride: float
) -> float:
    """Where a rising function crosses 0, or the bound at which it has not yet."""
    stride *= -1 if rising(start) > 0 else 1
    while (end := float(np.clip(start + stride, *bounds))) != start:
        if rising(end) * stride >= 0:
            return float(scipy.optimize.brentq(rising, start, end, xtol=abs(stride) / _GRID))
        start = end
    return start


def fit_mode(problem: Problem, evidence: Evidence, degree: float, max_steps: int) -> LinearMode:
    """Find the mode, at the scale where ``W`` is as large as in the Gaussian hierarchy.

    The mode needs a scale of its own: jointly with ``W`` the scale falls to 0, and even at the true
    scale the mode is too small at degree 1 and too large above it.
    """
    plain, prior = set_up(problem, evidence)
    contraction = _contraction(problem, evidence.hierarchy)
    coordinates, prior = plain, prior._replace(degree=float(degree))
    if plain.left.size:
        coordinates, prior = _follow_spectrum(plain, prior, degree)
    start = {name: contraction * value for name, value in coordinates.ridge().items()}
    data, offsets = problem.observations(), jax.tree_util.Partial(Coordinates.offsets, coordinates)

    def solve(prior: LinearPrior, start: dict[str, Any], tolerance: float) -> Mode:
        args = data, problem.num_tasks, prior
        return find_mode(
            linear_model, args, start, offsets, plain.size, tolerance=tolerance, max_steps=max_steps
        )

    if plain.left.size:
        local = evidence.hierarchy.local_scale[:, :-1].T[problem.varying]

        def norm(W: Floats) -> float:
            return float(np.linalg.norm(prior.deviations(W)[problem.varying] / local))

        u, s, vt = _lifted_svd(start["W"])
        start["W"] = u * s @ vt

        typical = np.sqrt(np.mean(start["W"] ** 2))

        @cache
        def search(tick: int) -> tuple[LinearPrior, Mode]:
            trial = prior._replace(scale=typical * np.exp(tick / _GRID))
            return trial, solve(trial, start, _SEARCH_TOLERANCE)

        def excess(tick: float) -> float:
            return float(np.log(norm(search(round(tick))[1].values["W"]) / norm(start["W"])))

        prior, found = search(round(_root(excess, 0, (-2 * _GRID, 12 * _GRID), _GRID)))
        start = found.values

    mode = solve(prior, start, _FINAL_TOLERANCE)
    coef = np.tile(mode.values.get("mu", []), (problem.num_tasks, 1))
    if plain.left.size:
        coef += prior.deviations(mode.values["W"]).T
    return LinearMode(np.column_stack([coef, mode.values["intercept"]]), prior, mode, contraction)
