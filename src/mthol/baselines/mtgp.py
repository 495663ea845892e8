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

_MOST_STEPS, _LOG_BOUNDS = 2000, (-25.0, 12.0)
# With fewer rows a task than this, on average, the tasks have one noise and one own variance.
_LEAST_ROWS_FOR_OWN = 50


class Weights(NamedTuple):
    """The log evidence, its slopes in ``F``, ``own`` and the noise, and the weights' posterior."""

    log_evidence: float
    slopes: tuple[Floats, Floats, Floats]
    mean: Floats
    covariance: Floats


def posterior(loss: Quadratic, F: Floats, own: Floats, noise: Floats) -> Weights:
    """Condition on the rows. ``noise`` holds variances."""
    (m, r), d, V = F.shape, loss.basis.shape[1], loss.basis
    total = noise[:, None] + own[:, None] * loss.values
    h, b, keep = loss.values / total, loss.pull / total, noise[:, None] / total
    H, pairs = (V.mT * h[:, None]) @ V, (F[:, :, None] * F[:, None]).reshape(m, -1)
    precision = (pairs.T @ H.reshape(m, -1)).reshape(r, r, d, d).swapaxes(1, 2).reshape(r * d, -1)
    root = scipy.linalg.cholesky(precision + np.eye(r * d), lower=True)
    S = np.tril(scipy.linalg.lapack.dpotri(root, lower=True)[0])
    S += np.tril(S, -1).T
    pooled = (F.T @ loss.unrotate(b)).ravel()
    factors = S @ pooled
    misfit = (loss.squares - own * (loss.pull * b).sum(1)) / noise
    volume = loss.rows @ np.log(2 * np.pi * noise) - np.log(keep).sum()
    value = -(misfit.sum() - pooled @ factors + volume) / 2 - np.log(np.diag(root)).sum()

    # In each task's eigenvectors: the mean and the covariance of what it shares.
    S_blocks = S.reshape(r, d, r, d).swapaxes(1, 2).reshape(r * r, -1)
    mean, spread = (
        loss.rotate(F @ factors.reshape(r, d)),
        V @ (pairs @ S_blocks).reshape(V.shape) @ V.mT,
    )
    variance, left = np.diagonal(spread, axis1=1, axis2=2), b - h * mean
    overlaps = (H.reshape(m, -1) @ S_blocks.T).reshape(m, r, r)
    slope_F = loss.unrotate(left) @ factors.reshape(r, d).T - np.matvec(overlaps, F)
    slope_own = (left**2 - h + h**2 * variance).sum(1) / 2
    u = mean + own[:, None] * left
    covariance = keep[:, :, None] * spread * keep[:, None] + (own[:, None] * keep)[
        :, None
    ] * np.eye(d)
    expected = loss.errors(u) + (loss.values * np.diagonal(covariance, axis1=1, axis2=2)).sum(1)
    slope_noise = (expected / noise - loss.rows) / (2 * noise)
    return Weights(float(value), (slope_F, slope_own, slope_noise), loss.unrotate(u), covariance)


class _Fit(NamedTuple):
    F: Floats
    own: Floats
    noise: Floats
    criterion: float
    converged: bool


def _maximize(loss: Quadratic, rank: int) -> _Fit:
    """The evidence's maximum from the spectrum of ridge fits, and its information criterion."""
    m, d = loss.pull.shape
    W = loss.ridge(0.3 * loss.values.mean())
    values, vectors = np.linalg.eigh(W @ W.T / d + 1e-12 * np.eye(m))
    unit, each = np.sqrt(values.mean()), m if loss.rows.mean() >= _LEAST_ROWS_FOR_OWN else 1

    def unpack(z: Floats) -> tuple[Floats, Floats, Floats]:
        own, noise = np.broadcast_to(np.exp(z[m * rank :]).reshape(2, each), (2, m))
        return unit * z[: m * rank].reshape(m, rank), unit**2 * own, noise

    def objective(z: Floats) -> tuple[float, Floats]:
        F, own, noise = unpack(z)
        found = posterior(loss, F, own, noise)
        logs = np.array([own * found.slopes[1], noise * found.slopes[2]]).reshape(2, each, -1)
        return -found.log_evidence, -np.append(unit * found.slopes[0], logs.sum(2))

    F = vectors[:, -rank:] * np.sqrt(values[-rank:]) / unit
    start = np.append(F, np.repeat([-0.7, -1.2], each))
    bounds = [(-1e4, 1e4)] * F.size + [_LOG_BOUNDS] * (2 * each)
    options = {"maxiter": _MOST_STEPS, "ftol": 2e-6, "maxcor": 30}
    best = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options)
    free = m * rank - rank * (rank - 1) / 2
    return _Fit(*unpack(best.x), 2 * best.fun + free * np.log(loss.rows.sum()), best.status != 1)


@dataclass(eq=False, repr=False)
class _MTGP(Baseline):
    _: KW_ONLY
    rank: int | None = None

    def _best(self, loss: Quadratic) -> _Fit:
        if self.rank is not None:
            return _maximize(loss, min(settings.count("rank", self.rank), len(loss.pull)))
        best = _maximize(loss, 1)
        for rank in range(2, len(loss.pull)):
            if (trial := _maximize(loss, rank)).criterion >= best.criterion:
                break
            best = trial
        return best

    def _tune(self, problem: Problem) -> Tuned:
        relations.require_matrices(5, problem.num_tasks, type(self).__name__, "Fit fewer.")
        units = Centered.of(problem)
        loss = Quadratic.of(problem.with_rows(y=units.targets))
        F, own, noise, _, converged = self._best(loss)
        weights = posterior(loss, F, own, noise)
        effects, errors = units.restore(weights.mean, noise)
        covariance = loss.basis.mT @ weights.covariance @ loss.basis / noise[:, None, None]
        if is_classifier(self):
            leverage = problem.rows.weight.clip(max=1) * quadratic_forms(
                covariance, problem.rows.X, problem.rows.task
            )
            left_out = problem.rows.y - (
                problem.rows.y - linear_predictor(problem.rows, effects)
            ) / (1 - leverage)
            effects = as_log_odds(problem, effects, left_out)
        found = {"rank_": F.shape[1], "task_covariance_": F @ F.T + np.diag(own)}
        trouble = f"The evidence was still rising after {_MOST_STEPS:,} steps. Set a lower rank."
        return Tuned(effects, errors, found, None if converged else trouble, covariance)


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
