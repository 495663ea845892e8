"""MTFL and MTRL, which both come to least squares under the squared trace norm of ``W``."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier

from mthol.arrays import Floats
from mthol.baselines.base import Baseline, Centered, Tuned
from mthol.baselines.least_squares import Quadratic, as_log_odds, cross_validate, held_out_errors
from mthol.estimators.classifier import Classifier
from mthol.estimators.regressor import Regressor
from mthol.linear.problem import Problem

# Of ADMM's relative residuals.
_TOLERANCE = 1e-5
# The same in cross-validation, which only has to rank the penalties.
_TUNING_TOLERANCE = 3e-3
_MOST_STEPS = 20_000
# Over-relaxation, which speeds ADMM up.
_RELAXATION = 1.6


class _Penalties(NamedTuple):
    #: The multiple of the squared trace norm.
    penalty: float
    #: The multiple of the squared Frobenius norm.
    ridge: float


def _shrink(W: Floats, strength: float) -> Floats:
    """The ``Z`` that minimises ``‖Z - W‖² + strength ‖Z‖²_*``."""
    u, s, vt = np.linalg.svd(W, full_matrices=False)
    # Every singular value falls by one amount: the strength times the sum of those that remain.
    cut = (strength * np.cumsum(s) / (1 + strength * np.arange(1, len(s) + 1))).max()
    return u * np.maximum(s - cut, 0.0) @ vt


class TraceNorm:
    """Minimise ``loss(W) + ridge ‖W‖² + penalty ‖W‖²_*`` by ADMM, from the last solution.

    It is the scaled form, with over-relaxation and a varying ``rho`` (Boyd et al., 2011, §3).
    """

    def __init__(self, loss: Quadratic) -> None:
        self.loss = loss
        self.W = np.zeros_like(loss.cross_products)
        self.converged = False

    def solve(self, penalty: float, ridge: float, tolerance: float) -> Floats:
        loss, Z = self.loss, self.W
        curvature = loss.eigenvalues + ridge
        rho = 2 * min(Z.shape) * penalty + ridge
        U = np.zeros_like(Z)
        if Z.any():
            # The dual variable under which the last solution is the next W.
            U = loss.unrotate(loss.cross_products - curvature * loss.rotate(Z)) / rho
        for step in range(_MOST_STEPS):
            W = loss.unrotate((loss.cross_products + rho * loss.rotate(Z - U)) / (curvature + rho))
            relaxed = _RELAXATION * W + (1 - _RELAXATION) * Z + U
            previous_Z = Z
            Z = _shrink(relaxed, penalty / rho)
            U = relaxed - Z
            primal = np.linalg.norm(W - Z) / (np.linalg.norm(W) + 1e-300)
            dual = np.linalg.norm(Z - previous_Z) / (np.linalg.norm(U) + 1e-300)
            self.converged = bool(max(primal, dual) < tolerance)
            if self.converged:
                break
            # Balance the two residuals; but only at first, since convergence needs a fixed rho.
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

    def _fitter(self, problem: Problem) -> Callable[[_Penalties], Floats]:
        solver = TraceNorm(self._loss(problem))
        return lambda setting: solver.solve(setting.penalty, setting.ridge, _TUNING_TOLERANCE)

    def _tune(self, problem: Problem) -> Tuned:
        units = Centered.of(problem)
        centered = problem.with_rows(y=units.targets)
        loss = self._loss(centered)
        rank = min(loss.shape)
        strengths = loss.eigenvalues.mean() * np.logspace(1.5, -6, 16)
        paths = [
            [
                _Penalties(strength / (1 + share) / rank, strength * share / (1 + share))
                for strength in strengths
            ]
            for share in self._ridge_shares()
        ]
        (penalty, ridge), held_out = cross_validate(centered, paths, self._fitter)
        solver = TraceNorm(loss)
        W = solver.solve(penalty, ridge, _TOLERANCE)
        effects, errors = units.restore(W, held_out_errors(centered, held_out))
        if is_classifier(self):
            held_out = units.restore_predictions(held_out, problem.rows.task)
            effects = as_log_odds(problem, effects, held_out)
        trouble = f"ADMM had not converged after {_MOST_STEPS:,} steps. Use fewer inputs."
        attributes: dict[str, object] = {"penalty_": float(penalty), "ridge_": float(ridge)}
        return Tuned(effects, errors, attributes, None if solver.converged else trouble)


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
