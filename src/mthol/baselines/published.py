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

# The solver stops once a round lowers the objective by less than this much a row.
_GAIN = 1e-6
# The same in cross-validation, which only has to rank the floors.
_TUNING_GAIN = 1e-3
_MOST_ROUNDS = 2000
# Of conjugate gradients, in each round.
_INNER_STEPS = 20
# The least noise variance, as a share of the held-out variance of ridge regression.
_NOISE_FLOOR = 0.5


class Penalty(NamedTuple):
    """Eq. (10)'s terms in ``W``: ``β/2 Σ_i log λ_i - Σ_ij log F_ij``.

    The ``λ`` are the ``m`` eigenvalues of the tasks' inner products, each raised by the floor, and
    ``F_ij = Σ_k λ_i^k λ_j^(t - 1 - k)`` over ``0 ≤ k < t``.
    """

    #: ``t``.
    degree: int
    #: Whether the sum is over all pairs, as printed. The Jacobian has only ``i ≤ j``.
    printed: bool
    floor: float

    def beta(self, shape: tuple[int, ...]) -> float:
        m, d = shape
        extra = self.degree - 1
        # With fewer inputs, the printed objective falls without bound as W grows. The paper gets
        # enough from its kernel map; inputs that are always 0 do the same.
        num_inputs = max(d, m, 3 * m * extra)
        return num_inputs + (m + 1) * extra

    def __call__(self, W: Floats) -> tuple[float, Floats]:
        """The value and the gradient, for ``(m, d)`` coefficients."""
        m, d = W.shape
        t = self.degree
        beta = self.beta(W.shape)
        tall = W if m >= d else W.T
        squares, vectors = np.linalg.eigh(tall.T @ tall)
        # Beyond the rank, the m - d eigenvalues at the floor are one entry with a count.
        eigenvalues = self.floor + np.append(squares.clip(0), 0)
        count = np.append(np.ones(len(squares)), max(m - d, 0))
        pairs = np.outer(count, count)
        if not self.printed:
            pairs = (pairs + np.diag(count)) / 2

        # F is taken in units of the largest eigenvalue, so that no power overflows.
        powers = (eigenvalues / eigenvalues.max())[:, None] ** np.arange(t)
        F = powers @ powers[:, ::-1].T
        log_F = np.log(F) + (t - 1) * np.log(eigenvalues.max())
        value = beta / 2 * count @ np.log(eigenvalues) - (pairs * log_F).sum()

        F_gradient = (powers * np.arange(t) / eigenvalues[:, None]) @ powers[:, ::-1].T
        eigenvalue_gradient = beta / (2 * eigenvalues) - 2 * (pairs * F_gradient / F).sum(1)
        gradient = 2 * tall @ (vectors * eigenvalue_gradient[:-1]) @ vectors.T
        return float(value), gradient if m >= d else gradient.T


class Alternation(NamedTuple):
    """Where the alternating solver ended."""

    W: Floats
    #: Its value after each round.
    objective: Floats
    converged: bool


def alternate(
    loss: Quadratic, penalty: Penalty, start: Floats, least_noise: Floats, gain: float
) -> Alternation:
    """Minimise over the noise exactly, then over ``W`` by conjugate gradients, in turn.

    ``loss`` has each task's means taken out, which is the exact step in the intercepts. It stops
    once a round gains less than ``gain`` a row.
    """
    u = loss.rotate(start)
    least_gain = gain * loss.counts.sum()
    options = {"maxiter": _INNER_STEPS, "gtol": np.sqrt(least_gain) / 3, "norm": 2}
    path = []

    def objective(step: Floats, noise: Floats, width: Floats) -> tuple[float, Floats]:
        point = u + width * step.reshape(u.shape)
        value, penalty_gradient = penalty(loss.unrotate(point))
        value += (loss.errors(point) / noise + loss.counts * np.log(noise)).sum() / 2
        loss_gradient = (loss.eigenvalues * point - loss.cross_products) / noise[:, None]
        gradient = loss.rotate(penalty_gradient) + loss_gradient
        return value, (width * gradient).ravel()

    for _ in range(_MOST_ROUNDS):
        noise = np.maximum(loss.errors(u) / loss.counts, least_noise)
        ridge = penalty.beta(u.shape) / (penalty.floor + (u**2).sum() / min(u.shape))
        # The preconditioner: in these units, the objective's curvature is about 1.
        width = (loss.eigenvalues / noise[:, None] + ridge) ** -0.5
        minimum = scipy.optimize.minimize(
            objective, np.zeros(u.size), (noise, width), "CG", jac=True, options=options
        )
        u = u + width * minimum.x.reshape(u.shape)
        path.append(minimum.fun)
        if len(path) > 1 and path[-2] - path[-1] < least_gain:
            return Alternation(loss.unrotate(u), np.array(path), converged=True)
    return Alternation(loss.unrotate(u), np.array(path), converged=False)


class _Within:
    """The rows about their tasks' means, and the intercepts that go with any ``W``."""

    def __init__(self, problem: Problem) -> None:
        rows = problem.rows
        table = np.column_stack([rows.X, rows.y])
        means = np.array(
            [
                np.average(table[positions], axis=0, weights=rows.weight[positions])
                for positions in problem.task_positions
            ]
        )
        self.input_means, self.target_means = means[:, :-1], means[:, -1]
        table -= means[rows.task]
        deviations = problem.with_rows(X=table[:, :-1], y=table[:, -1])
        self.loss = Quadratic.of(deviations, intercept=False)

    def effects(self, W: Floats) -> Floats:
        return np.column_stack([W, self.target_means - (self.input_means * W).sum(1)])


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
        whole = _Within(centered)
        # Both cross-validations have the same folds, so each fold is decomposed once.
        prepared: dict[bytes, _Within] = {}

        def within(train: Problem) -> _Within:
            key = train.rows.task.tobytes() + train.rows.y.tobytes()
            if key not in prepared:
                prepared[key] = _Within(train)
            return prepared[key]

        def ridge_fitter(train: Problem) -> Callable[[float], Floats]:
            fold = within(train)
            return lambda ridge: fold.effects(fold.loss.ridge(ridge))

        ridges = (whole.loss.eigenvalues.mean() or 1.0) * np.logspace(2, -6, 17)
        ridge, held_out = cross_validate(centered, [list(ridges)], ridge_fitter)
        noise = held_out_errors(centered, held_out) + 1e-12

        def solve(loss: Quadratic, floor: float, gain: float) -> Alternation:
            penalty = Penalty(degree, printed=form == "printed", floor=floor)
            return alternate(loss, penalty, loss.ridge(ridge), _NOISE_FLOOR * noise, gain)

        def floor_fitter(train: Problem) -> Callable[[float], Floats]:
            fold = within(train)
            return lambda floor: fold.effects(solve(fold.loss, floor, _TUNING_GAIN).W)

        # A floor this high, with W far below it, would act as the ridge does.
        floors = max(whole.loss.shape) * noise.mean() / ridge * np.logspace(1, -3.5, 10)
        floor, held_out = cross_validate(centered, [list(floors)], floor_fitter)
        solution = solve(whole.loss, floor, _GAIN)
        errors = held_out_errors(centered, held_out)
        effects, errors = units.restore(whole.effects(solution.W), errors)
        if is_classifier(self):
            held_out = units.restore_predictions(held_out, problem.rows.task)
            effects = as_log_odds(problem, effects, held_out)
        trouble = f"The objective was still falling after {_MOST_ROUNDS:,} rounds."
        attributes = {"floor_": float(floor), "objective_path_": solution.objective}
        return Tuned(effects, errors, attributes, None if solution.converged else trouble)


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
