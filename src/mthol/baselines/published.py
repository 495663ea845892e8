"""MTHOL as Zhang and Yeung published it: their Eq. (10), by their alternating solver.

Eq. (10) falls without bound as ``W`` loses rank or a noise goes to 0, so both have floors: each
eigenvalue of ``WᵀW`` is raised by ``floor``, and no noise variance is below a share of the start's.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize
from sklearn.base import is_classifier

from mthol.arrays import Floats
from mthol.baselines.base import Baseline, Centered, Tuned
from mthol.baselines.least_squares import Quadratic, as_log_odds, cross_validate, held_out_errors
from mthol.estimators import settings
from mthol.estimators.classifier import Classifier
from mthol.estimators.regressor import Regressor
from mthol.linear.problem import Problem

_TUNING_GAIN, _GAIN, _MOST_ROUNDS, _INNER_STEPS = 1e-3, 1e-6, 2000, 20
# Of the held-out variance of ridge regression.
_NOISE_FLOOR = 0.5


class Penalty(NamedTuple):
    """Eq. (10)'s terms in ``W``. The ``printed`` sum is over all pairs, the right one ``i ≤ j``."""

    degree: int
    printed: bool
    floor: float

    def beta(self, shape: tuple[int, ...]) -> float:
        # With fewer inputs, the printed objective falls without bound as W grows. The paper gets
        # enough from its kernel map; inputs that are always 0 do the same.
        (m, d), extra = shape, self.degree - 1
        return max(d, m, 3 * m * extra) + (m + 1) * extra

    def __call__(self, W: Floats) -> tuple[float, Floats]:
        """The value and the gradient, for ``(m, d)`` coefficients."""
        (m, d), t, beta = W.shape, self.degree, self.beta(W.shape)
        tall = W if m >= d else W.T
        squares, vectors = np.linalg.eigh(tall.T @ tall)
        # Beyond the rank, the m - d eigenvalues at the floor are one entry with a count.
        lam, count = self.floor + np.append(squares.clip(0), 0), np.ones(len(squares) + 1)
        count[-1] = max(m - d, 0)
        powers = (lam / lam.max())[:, None] ** np.arange(t)
        F = powers @ powers[:, ::-1].T
        slope_F = (powers * np.arange(t) / lam[:, None]) @ powers[:, ::-1].T
        pairs = np.outer(count, count)
        pairs = pairs if self.printed else (pairs + np.diag(count)) / 2
        log_F = np.log(F) + (t - 1) * np.log(lam.max())
        value = beta / 2 * count @ np.log(lam) - (pairs * log_F).sum()
        slope = (beta / (2 * lam) - 2 * (pairs * slope_F / F).sum(1))[:-1]
        gradient = 2 * tall @ (vectors * slope) @ vectors.T
        return float(value), gradient if m >= d else gradient.T


class Descent(NamedTuple):
    W: Floats
    objective: Floats
    converged: bool


def alternate(
    loss: Quadratic, penalty: Penalty, start: Floats, least_noise: Floats, gain: float
) -> Descent:
    """Minimise over the noise exactly, then over ``W`` by conjugate gradients, in turn.

    ``loss`` has each task's means taken out, which is the exact step in the intercepts.
    """
    u, path = loss.rotate(start), []

    def objective(z: Floats, noise: Floats, width: Floats) -> tuple[float, Floats]:
        at = u + width * z.reshape(u.shape)
        value, slope = penalty(loss.unrotate(at))
        value += (loss.errors(at) / noise + loss.rows * np.log(noise)).sum() / 2
        slope = loss.rotate(slope) + (loss.values * at - loss.pull) / noise[:, None]
        return value, (width * slope).ravel()

    for _ in range(_MOST_ROUNDS):
        noise = np.maximum(loss.errors(u) / loss.rows, least_noise)
        ridge = penalty.beta(u.shape) / (penalty.floor + (u**2).sum() / min(u.shape))
        # The preconditioner: in these units, the objective's curvature is about 1.
        width = (loss.values / noise[:, None] + ridge) ** -0.5
        options = {"maxiter": _INNER_STEPS, "gtol": np.sqrt(gain * loss.rows.sum()) / 3, "norm": 2}
        found = scipy.optimize.minimize(
            objective, np.zeros(u.size), (noise, width), "CG", jac=True, options=options
        )
        u = u + width * found.x.reshape(u.shape)
        path.append(found.fun)
        if len(path) > 1 and path[-2] - path[-1] < gain * loss.rows.sum():
            return Descent(loss.unrotate(u), np.array(path), True)
    return Descent(loss.unrotate(u), np.array(path), False)


class _Within:
    """The rows about their tasks' means, and the intercepts that go with any ``W``."""

    def __init__(self, problem: Problem) -> None:
        both = np.column_stack([problem.rows.X, problem.rows.y])
        self.means = np.array(
            [np.average(both[g], 0, problem.rows.weight[g]) for g in problem.task_positions]
        )
        both -= self.means[problem.rows.task]
        self.loss = Quadratic.of(problem.with_rows(X=both[:, :-1], y=both[:, -1]), intercept=False)

    def effects(self, W: Floats) -> Floats:
        return np.column_stack([W, self.means[:, -1] - (self.means[:, :-1] * W).sum(1)])


@dataclass(eq=False, repr=False)
class _MTHOL(Baseline):
    _: KW_ONLY
    degree: int = 2
    objective: str = "printed"

    def _tune(self, problem: Problem) -> Tuned:
        degree = settings.count("degree", self.degree)
        form = settings.choice("objective", self.objective, ["printed", "corrected"])
        units = Centered.of(problem)
        centered = problem.with_rows(y=units.targets)
        whole, prepared = _Within(centered), {}

        def within(rows: Problem) -> _Within:
            key = rows.rows.task.tobytes() + rows.rows.y.tobytes()
            if key not in prepared:
                prepared[key] = _Within(rows)
            return prepared[key]

        def ridge_fitter(rows: Problem) -> Callable[[float], Floats]:
            own = within(rows)
            return lambda ridge: own.effects(own.loss.ridge(ridge))

        ridges = (whole.loss.values.mean() or 1.0) * np.logspace(2, -6, 17)
        ridge, held_out = cross_validate(centered, [list(ridges)], ridge_fitter)
        noise = held_out_errors(centered, held_out) + 1e-12

        def descend(own: _Within, floor: float, gain: float) -> Descent:
            penalty, start = Penalty(degree, form == "printed", floor), own.loss.ridge(ridge)
            return alternate(own.loss, penalty, start, _NOISE_FLOOR * noise, gain)

        def fitter(rows: Problem) -> Callable[[float], Floats]:
            own = within(rows)
            return lambda floor: own.effects(descend(own, floor, _TUNING_GAIN).W)

        # A floor this high, with W far below it, would act as the ridge does.
        floors = max(whole.loss.pull.shape) * noise.mean() / ridge * np.logspace(1, -3.5, 10)
        floor, held_out = cross_validate(centered, [list(floors)], fitter)
        found = descend(whole, floor, _GAIN)
        effects, errors = units.restore(whole.effects(found.W), held_out_errors(centered, held_out))
        if is_classifier(self):
            held_out = units.offset[problem.rows.task] + units.scale[problem.rows.task] * held_out
            effects = as_log_odds(problem, effects, held_out)
        trouble = f"The objective was still falling after {_MOST_ROUNDS:,} rounds."
        attributes = {"floor_": float(floor), "objective_path_": found.objective}
        return Tuned(effects, errors, attributes, None if found.converged else trouble)


class MTHOLRegressor(_MTHOL, Regressor):
    """Zhang and Yeung's own algorithm: no shared mean, and a free intercept and noise in each task.

    It starts from tuned ridge regression. Five folds choose ``floor_``, which is added to each
    eigenvalue of ``WᵀW``, and a noise variance stays above half the ridge's held-out one.
    ``objective_path_`` holds the objective after each round.

    Parameters
    ----------
    task_column, kernel, num_components, standardize
        As in `MultiTaskRegressor`.
    degree : int, default 2
    objective : {"printed", "corrected"}, default "printed"
        Eq. (10) as it stands, or with the Jacobian of a symmetric matrix.
    """


class MTHOLClassifier(_MTHOL, Classifier):
    """`MTHOLRegressor` on the labels, with probabilities calibrated on the held-out folds."""
