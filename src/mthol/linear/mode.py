"""The mode of the linear model, with its scales chosen from the training data."""

from functools import cache
from typing import NamedTuple

import jax
import numpy as np

from mthol.arrays import Floats
from mthol.inference.mode import Mode, find_mode
from mthol.linalg.roots import rising_root
from mthol.linear.coordinates import Coordinates, set_up
from mthol.linear.hierarchy import Part
from mthol.linear.model import LinearPrior, linear_model
from mthol.linear.observations import GaussianStatistics, Observations
from mthol.linear.posterior import ModeApproximation
from mthol.linear.problem import Problem

# Gradients are in posterior standard deviations.
_SEARCH_TOLERANCE, _FINAL_TOLERANCE, _ACCEPTED = 3e-3, 1e-6, 1e-3
# The scale is chosen on a grid, so that rounding in the data does not change it.
_GRID = 32


class LinearMode(NamedTuple):
    """The approximation around the mode, with the prior that it is the mode of."""

    posterior: ModeApproximation
    prior: LinearPrior
    mode: Mode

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


def _observations(problem: Problem, part: Part) -> tuple[Observations, float | None]:
    """The likelihood that the mode is sought under; and its `contraction`, or None for sites."""
    if problem.likelihood.is_conjugate:
        return problem.observations(), 1.0
    fit = part.hierarchy
    penalty = (fit.shared_mean**2).sum() + (fit.local_mean**2).sum()
    f = problem.means(fit.effects)
    if (
        contraction := problem.likelihood.contraction(problem.y, problem.weight, f, penalty)
    ) is None:
        return GaussianStatistics(part.root, np.zeros(problem.num_tasks)), None
    return problem.observations(), contraction


def fit_mode(
    problem: Problem, part: Part, degree: float, max_steps: int, sharpness: float = 1.0
) -> LinearMode:
    """Find the mode, at the scale where ``W`` is as large as in the Gaussian hierarchy.

    The mode needs a scale of its own: jointly with ``W`` the scale falls to 0, and even at the true
    scale the mode is too small at degree 1 and too large above it.
    """
    plain, prior = set_up(problem, part)
    data, own = _observations(problem, part)
    contraction, noise = own or 1.0, np.broadcast_to(prior.noise_level, problem.num_tasks)
    coordinates, prior = plain, prior._replace(degree=float(degree))
    if plain.left.size:
        coordinates, prior = _follow_spectrum(plain, prior, degree)
    start = {name: contraction * value for name, value in coordinates.ridge().items()}
    offsets = jax.tree_util.Partial(Coordinates.offsets, coordinates)

    def solve(prior: LinearPrior, start: dict[str, Floats], tolerance: float) -> Mode:
        # Sites have their noise in them already.
        args = (
            data,
            problem.num_tasks,
            prior if own else prior._replace(noise_level=np.ones_like(noise)),
        )
        return find_mode(
            linear_model, args, start, offsets, plain.size, tolerance=tolerance, max_steps=max_steps
        )

    if plain.left.size:
        local = part.hierarchy.local_scale[:, :-1].T[problem.varying]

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

        prior, found = search(round(rising_root(excess, 0, (-2 * _GRID, 12 * _GRID), _GRID)))
        start = found.values

    mode = solve(prior, start, _FINAL_TOLERANCE)
    coef = np.tile(mode.values.get("mu", []), (problem.num_tasks, 1))
    if plain.left.size:
        coef += prior.deviations(mode.values["W"]).T
    population = np.append(mode.values.get("mu", []), mode.values["grand_intercept"])
    effects = np.vstack([np.column_stack([coef, mode.values["intercept"]]), population])
    noise = np.append(noise, np.sqrt(np.mean(noise**2)))
    return LinearMode(
        ModeApproximation(effects, noise, part.hierarchy, contraction, sharpness), prior, mode
    )
