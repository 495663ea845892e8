"""MTFL and MTRL, which both come to least squares under the squared trace norm of ``W``."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from sklearn.base import is_classifier

from mthol.arrays import Floats
from mthol.baselines.base import Baseline, Centered, Tuned
from mthol.baselines.least_squares import Quadratic, as_log_odds, cross_validate, held_out_errors
from mthol.estimators.classifier import Classifier
from mthol.estimators.regressor import Regressor
from mthol.linear.problem import Problem

_TUNING_TOLERANCE, _TOLERANCE, _MOST_STEPS = 3e-3, 1e-5, 20_000
_RELAXATION = 1.6


def _shrink(W: Floats, strength: float) -> Floats:
    """The ``Z`` that minimises ``‖Z - W‖² + strength ‖Z‖²_*``."""
    u, s, vt = np.linalg.svd(W, full_matrices=False)
    # Every singular value falls by one amount: the strength times the sum of those that remain.
    cut = (strength * np.cumsum(s) / (1 + strength * np.arange(1, len(s) + 1))).max()
    return u * np.maximum(s - cut, 0.0) @ vt


class TraceNorm:
    """Minimise ``loss(W) + ridge ‖W‖² + penalty ‖W‖²_*`` by ADMM, from the last solution."""

    def __init__(self, loss: Quadratic) -> None:
        self.loss, self.W, self.converged = loss, np.zeros_like(loss.pull), False

    def solve(self, penalty: float, ridge: float, tolerance: float) -> Floats:
        loss, Z = self.loss, self.W
        rho = 2 * min(Z.shape) * penalty + ridge
        U = loss.unrotate(loss.pull - (loss.values + ridge) * loss.rotate(Z)) / rho * Z.any()
        for step in range(_MOST_STEPS):
            W = loss.unrotate((loss.pull + rho * loss.rotate(Z - U)) / (loss.values + ridge + rho))
            mixed, before = _RELAXATION * W + (1 - _RELAXATION) * Z + U, Z
            Z = _shrink(mixed, penalty / rho)
            U = mixed - Z
            primal = np.linalg.norm(W - Z) / (np.linalg.norm(W) + 1e-300)
            dual = np.linalg.norm(Z - before) / (np.linalg.norm(U) + 1e-300)
            self.converged = bool(max(primal, dual) < tolerance)
            if self.converged:
                break
            if step % 5 == 4 and step < 500 and max(primal, dual) > 5 * min(primal, dual):
                change = 2.0 if primal > dual else 0.5
                rho, U = rho * change, U / change
        self.W = Z
        return Z


class _TraceNormBaseline(Baseline):
    @abstractmethod
    def _loss(self, problem: Problem) -> Quadratic: ...

    @abstractmethod
    def _ridge_shares(self) -> tuple[float, ...]:
        """The multiples of the penalty, for each singular value, to try as a ridge."""

    def _fitter(self, problem: Problem) -> Callable[[tuple[float, float]], Floats]:
        solver = TraceNorm(self._loss(problem))
        return lambda setting: solver.solve(setting[0], setting[1], _TUNING_TOLERANCE)

    def _tune(self, problem: Problem) -> Tuned:
        units = Centered.of(problem)
        centered = problem.with_rows(y=units.targets)
        loss = self._loss(centered)
        rank, strengths = min(loss.pull.shape), loss.values.mean() * np.logspace(1.5, -6, 16)
        paths = [
            [(s / (1 + share) / rank, s * share / (1 + share)) for s in strengths]
            for share in self._ridge_shares()
        ]
        (penalty, ridge), held_out = cross_validate(centered, paths, self._fitter)
        solver = TraceNorm(loss)
        W = solver.solve(penalty, ridge, _TOLERANCE)
        effects, errors = units.restore(W, held_out_errors(centered, held_out))
        if is_classifier(self):
            held_out = units.offset[problem.rows.task] + units.scale[problem.rows.task] * held_out
            effects = as_log_odds(problem, effects, held_out)
        trouble = f"ADMM had not converged after {_MOST_STEPS:,} steps. Use fewer inputs."
        found: dict[str, object] = {"penalty_": float(penalty), "ridge_": float(ridge)}
        return Tuned(effects, errors, found, None if solver.converged else trouble)


class _MTFL(_TraceNormBaseline):
    def _loss(self, problem: Problem) -> Quadratic:
        return Quadratic.of(problem)

    def _ridge_shares(self) -> tuple[float, ...]:
        return (0.0,)


class _MTRL(_TraceNormBaseline):
    def _loss(self, problem: Problem) -> Quadratic:
        return Quadratic.of(problem).averaged()

    def _ridge_shares(self) -> tuple[float, ...]:
        return (0.01, 0.2, 2.0)


class MTFLRegressor(_MTFL, Regressor):
    """Multi-task feature learning (Argyriou, Evgeniou and Pontil, 2006).

    It minimises the sum of squared errors plus ``penalty_ Σ_t w_tᵀ D⁺ w_t``, over ``W`` and a
    feature covariance ``D`` of unit trace. Five folds choose ``penalty_``. Each task's targets are
    first centred and scaled, with partial pooling, and a constant input joins the others.

    Parameters
    ----------
    task_column, kernel, num_components, standardize
        As in `MultiTaskRegressor`.
    """


class MTFLClassifier(_MTFL, Classifier):
    """`MTFLRegressor` on the labels, with probabilities calibrated on the held-out folds."""


class MTRLRegressor(_MTRL, Regressor):
    """Multi-task relationship learning (Zhang and Yeung, 2010); otherwise as `MTFLRegressor`.

    It minimises the tasks' mean squared errors plus ``ridge_ ‖W‖² + penalty_ trace(W Ω⁻¹ Wᵀ)``,
    over ``W`` and a task covariance ``Ω`` of unit trace.
    """


class MTRLClassifier(_MTRL, Classifier):
    """`MTRLRegressor` on the labels, with probabilities calibrated on the held-out folds."""
