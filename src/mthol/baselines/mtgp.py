"""The multi-task GP of Bonilla, Chai and Williams (2007), in the weights of its features.

Each feature's weights over the tasks are ``Normal(0, F Fᵀ + diag(own))``. A task's own part is
integrated out in the eigenvectors of its inputs, which leaves one system in the shared factors.
"""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
from sklearn.base import is_classifier

from mthol.arrays import Floats
from mthol.baselines.base import Baseline, Centered, Tuned
from mthol.baselines.least_squares import Quadratic, as_log_odds
from mthol.estimators import settings
from mthol.estimators.classifier import Classifier
from mthol.estimators.regressor import Regressor
from mthol.fitted import relations
from mthol.linear.baseline import quadratic_forms
from mthol.linear.predictor import linear_predictor
from mthol.linear.problem import Problem

_MOST_STEPS = 2000
# The range of the logarithms of the variances, in the units of the search.
_LOG_BOUNDS = (-25.0, 12.0)
# With fewer rows a task than this, on average, the tasks have one noise and one own variance.
_LEAST_ROWS_FOR_OWN = 50


class MTGPParameters(NamedTuple):
    #: ``(m, r)``: each task's loadings on the shared factors.
    F: Floats
    #: The variance of each task's own part of a weight.
    own: Floats
    #: Each task's noise variance.
    noise: Floats


class WeightPosterior(NamedTuple):
    """The posterior of the weights, and the evidence."""

    log_evidence: float
    #: Those of the log evidence.
    gradients: MTGPParameters
    #: ``(m, d)``.
    mean: Floats
    #: ``(m, d, d)``, in each task's eigenvectors.
    covariance: Floats


def posterior(loss: Quadratic, F: Floats, own: Floats, noise: Floats) -> WeightPosterior:
    """Condition on the rows. ``noise`` holds variances.

    Task ``t`` shares the weights ``s = Σ_k F[t, k] z_k``, for standard normal factors ``z_k``.
    Without its own part, its log likelihood is ``b · s - s · H s / 2`` and a constant, so the
    factors have the precision ``I + Σ_t F[t] F[t]ᵀ ⊗ H_t``.
    """
    m, r = F.shape
    _, d = loss.shape
    V = loss.basis
    # In the task's eigenvectors H is the diagonal h.
    total = noise[:, None] + own[:, None] * loss.eigenvalues
    h = loss.eigenvalues / total
    b = loss.cross_products / total
    shrinkage = noise[:, None] / total
    H = (V.mT * h[:, None]) @ V
    loading_products = (F[:, :, None] * F[:, None]).reshape(m, -1)
    precision_blocks = (loading_products.T @ H.reshape(m, -1)).reshape(r, r, d, d)
    precision = precision_blocks.swapaxes(1, 2).reshape(r * d, -1) + np.eye(r * d)

    # The factors' posterior, with the covariance S.
    root = scipy.linalg.cholesky(precision, lower=True)
    S = np.tril(scipy.linalg.lapack.dpotri(root, lower=True)[0])
    S += np.tril(S, -1).T
    pooled_b = (F.T @ loss.unrotate(b)).ravel()
    factors = S @ pooled_b
    misfit = (loss.squares - own * (loss.cross_products * b).sum(1)) / noise
    log_volume = loss.counts @ np.log(2 * np.pi * noise) - np.log(shrinkage).sum()
    log_evidence = -(misfit.sum() - pooled_b @ factors + log_volume) / 2
    log_evidence -= np.log(np.diag(root)).sum()

    # In each task's eigenvectors: the posterior of what it shares, and then of all its weights.
    S_blocks = S.reshape(r, d, r, d).swapaxes(1, 2).reshape(r * r, -1)
    shared_mean = loss.rotate(F @ factors.reshape(r, d))
    shared_covariance = V @ (loading_products @ S_blocks).reshape(V.shape) @ V.mT
    residual = b - h * shared_mean
    mean = shared_mean + own[:, None] * residual
    own_covariance = (own[:, None] * shrinkage)[:, None] * np.eye(d)
    covariance = shrinkage[:, :, None] * shared_covariance * shrinkage[:, None] + own_covariance

    # Each gradient is the posterior mean of that of the log likelihood (Fisher's identity).
    traces = (H.reshape(m, -1) @ S_blocks.T).reshape(m, r, r)
    shared_variance = np.diagonal(shared_covariance, axis1=1, axis2=2)
    variance = np.diagonal(covariance, axis1=1, axis2=2)
    expected_errors = loss.errors(mean) + (loss.eigenvalues * variance).sum(1)
    gradients = MTGPParameters(
        F=loss.unrotate(residual) @ factors.reshape(r, d).T - np.matvec(traces, F),
        own=(residual**2 - h + h**2 * shared_variance).sum(1) / 2,
        noise=(expected_errors / noise - loss.counts) / (2 * noise),
    )
    return WeightPosterior(float(log_evidence), gradients, loss.unrotate(mean), covariance)


class _Maximum(NamedTuple):
    parameters: MTGPParameters
    #: The Bayesian information criterion, in which only ``F`` counts.
    criterion: float
    converged: bool


def _maximize(loss: Quadratic, rank: int) -> _Maximum:
    """The evidence's maximum, from the spectrum of ridge fits.

    The search's point holds ``F``, and then the logarithms of the own and the noise variances.
    """
    m, d = loss.shape
    W = loss.ridge(0.3 * loss.eigenvalues.mean())
    values, vectors = np.linalg.eigh(W @ W.T / d + 1e-12 * np.eye(m))
    unit = np.sqrt(values.mean())
    num_variances = m if loss.counts.mean() >= _LEAST_ROWS_FOR_OWN else 1

    def unpack(point: Floats) -> MTGPParameters:
        F = point[: m * rank].reshape(m, rank)
        variances = np.exp(point[m * rank :]).reshape(2, num_variances)
        own_variance, noise = np.broadcast_to(variances, (2, m))
        return MTGPParameters(unit * F, unit**2 * own_variance, noise)

    def objective(point: Floats) -> tuple[float, Floats]:
        F, own, noise = unpack(point)
        weights = posterior(loss, F, own, noise)
        gradients = weights.gradients
        in_logs = np.array([own * gradients.own, noise * gradients.noise])
        in_logs = in_logs.reshape(2, num_variances, -1).sum(2)
        return -weights.log_evidence, -np.append(unit * gradients.F, in_logs)

    F = vectors[:, -rank:] * np.sqrt(values[-rank:]) / unit
    start = np.append(F, np.repeat([-0.7, -1.2], num_variances))
    bounds = [(-1e4, 1e4)] * F.size + [_LOG_BOUNDS] * (2 * num_variances)
    options = {"maxiter": _MOST_STEPS, "ftol": 2e-6, "maxcor": 30}
    best = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
    # A rotation of the factors changes nothing, so it takes up some of F's entries.
    num_parameters = m * rank - rank * (rank - 1) / 2
    criterion = 2 * best.fun + num_parameters * np.log(loss.counts.sum())
    # SciPy's status 1 says that the steps ran out.
    return _Maximum(unpack(best.x), criterion, converged=best.status != 1)


@dataclass(eq=False, repr=False)
class _MTGP(Baseline):
    _: KW_ONLY
    rank: int | None = None

    def _best(self, loss: Quadratic) -> _Maximum:
        """At the given rank, or else at the last one that improves the criterion."""
        num_tasks, _ = loss.shape
        if self.rank is not None:
            return _maximize(loss, min(settings.count("rank", self.rank), num_tasks))
        best = _maximize(loss, 1)
        for rank in range(2, num_tasks):
            trial = _maximize(loss, rank)
            if trial.criterion >= best.criterion:
                break
            best = trial
        return best

    def _tune(self, problem: Problem) -> Tuned:
        relations.require_matrices(5, problem.num_tasks, type(self).__name__, "Fit fewer.")
        units = Centered.of(problem)
        loss = Quadratic.of(problem.with_rows(y=units.targets))
        best = self._best(loss)
        F, own, noise = best.parameters
        weights = posterior(loss, F, own, noise)
        effects, errors = units.restore(weights.mean, noise)
        covariance = loss.basis.mT @ weights.covariance @ loss.basis / noise[:, None, None]
        if is_classifier(self):
            rows = problem.rows
            # Leaving a row out of a linear smoother divides its residual by 1 - leverage.
            leverage = rows.weight.clip(max=1) * quadratic_forms(covariance, rows.X, rows.task)
            residuals = rows.y - linear_predictor(rows, effects)
            effects = as_log_odds(problem, effects, rows.y - residuals / (1 - leverage))
        attributes = {"rank_": F.shape[1], "task_covariance_": F @ F.T + np.diag(own)}
        trouble = f"The evidence was still rising after {_MOST_STEPS:,} steps. Set a lower rank."
        return Tuned(effects, errors, attributes, None if best.converged else trouble, covariance)


class MTGPRegressor(_MTGP, Regressor):
    """The multi-task GP of Bonilla, Chai and Williams (2007), at the maximum of its evidence.

    ``task_covariance_`` has no prior, and is of ``rank_`` plus a diagonal. The kernel is the inner
    product of the inputs or of ``kernel``'s components, plus 1. Targets are centred as in
    `MTFLRegressor`. Below 50 rows a task, the tasks share one noise and one diagonal.

    Parameters
    ----------
    task_column, kernel, num_components, standardize
        As in `MultiTaskRegressor`.
    rank : int, optional
        By default it rises for as long as the Bayesian information criterion improves.
    """


class MTGPClassifier(_MTGP, Classifier):
    """`MTGPRegressor` on the labels, with probabilities calibrated by leave-one-out."""
