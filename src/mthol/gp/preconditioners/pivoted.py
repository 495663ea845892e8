"""The default preconditioner: a low-rank kernel, crossed with the task covariance.

With ``K ≈ L Lᵀ`` from randomly pivoted Cholesky, and ``B ≈ F Fᵀ + diag(δ)``::

    P = (F Fᵀ + diag(δ))[task, task] ∘ L Lᵀ + diag(noise + what L leaves of the diagonal)

So ``r`` pivots act as rank ``r`` for *each* task. Task ``t`` has ``r`` weights on ``L``:
a mix ``F[t]`` of shared ones, plus its own, of variance ``δ[t]``. Its own are eliminated first,
which leaves one system in the shared ones. With few tasks ``F`` is square, and ``δ`` is absent.
"""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from mthol.gp.covariance.matrix import only_term
from mthol.gp.covariance.operator import Operator, num_points
from mthol.gp.preconditioners.base import Built, Preconditioner, Setting
from mthol.gp.preconditioners.features import Features, by_task
from mthol.gp.preconditioners.summed import factorize_sum
from mthol.linalg import sharding
from mthol.linalg.low_rank import (
    inverse_factor,
    nugget_cholesky,
    random_pivots,
    row_keys,
    square_root,
    triangular_inverse,
)
from mthol.linalg.tiles import flipped
from mthol.trees import Node, static

# With up to this many tasks, F is square by default.
_FEW_TASKS = 8
# F gets at least _FEW_TASKS columns, unless that would hold the rank of L below this.
_FAIR_RANK = 160


def choose_ranks(
    points: int, cells: int, m: int, memory: float, rank: int | None, task_rank: int | None
) -> tuple[int, int]:
    """The most columns of ``L`` and ``F`` that cost a few iterations and fit ``memory`` numbers.

    ``rank`` and ``task_rank`` are the user's choices of them, if any.
    """
    allowed_work = max(1.6e10, 4.5 * points**2 * (50 + 32 * cells / points))

    def affordable(r: int, q: int) -> bool:
        """With ``r`` columns in ``L``, and ``q`` in ``F``."""
        features_work = (8 * points + 4 * cells) * r**2
        shared_work = 1.4 * (q * r) ** 3
        # Eliminating each task's own weights takes small factorisations, which run far below peak.
        tasks_work = m * r**3 * (12 * q + 60 if q < m else 4 * q)
        largest_array = max(4 * points * r, m * (q + 3) * r**2)
        work = features_work + shared_work + tasks_work
        return work <= allowed_work and largest_array <= memory / 2

    highest_rank = min(points, max(64, int(6 * points**0.5)))
    roomy = m <= _FEW_TASKS or affordable(min(highest_rank, _FAIR_RANK), _FEW_TASKS)
    least_task_rank = min(m, task_rank or (_FEW_TASKS if roomy else 2))
    if rank is None:
        ranks = (r for r in range(16, 4097, 16) if affordable(r, least_task_rank))
        rank = min(highest_rank, max(ranks, default=16))
    rank = min(rank, points)
    if task_rank is not None:
        return rank, least_task_rank
    task_ranks = (q for q in range(least_task_rank, m + 1) if affordable(rank, q))
    return rank, max(task_ranks, default=least_task_rank)


def choose_pivots(operator: Operator, rank: int, key: Array) -> Array:
    """Points whose unexplained variance is large beside the noise of the cells that they hold."""
    points, kernel, axis = operator.cells.points, operator.kernel, operator.axis
    importance = operator.by_point(operator.amplitude / operator.cells.noise).sum(1)

    def columns(index: Array) -> Array:
        return kernel(points, sharding.take(points, index, axis))

    diagonal = kernel.diagonal(points).astype(importance.dtype)
    return random_pivots(columns, diagonal, importance, rank, key, axis)


def _task_factors(B: Array, rank: int) -> tuple[Array, Array | None]:
    """``F`` and ``δ``, by probabilistic PCA of the task correlations. The diagonal stays exact."""
    if rank == len(B):
        return square_root(B), None
    std = jnp.sqrt(jnp.maximum(jnp.diagonal(B), jnp.finfo(B.dtype).tiny ** 0.5))
    values, vectors = jnp.linalg.eigh(B / jnp.outer(std, std))
    excess = jnp.maximum(values[-rank:] - values[:-rank].mean(), 0.0)
    F = std[:, None] * vectors[:, -rank:] * jnp.sqrt(excess)
    return F, jnp.maximum(jnp.diagonal(B) - (F**2).sum(1), 0.0)


def _explained(operator: Operator, L: Array) -> Array:
    """Each cell's variance under ``L Lᵀ`` in place of the kernel."""
    return (operator.by_point(operator.amplitude) * (L**2).sum(1)[:, None]).ravel()


class Pivoted(Node):
    """``P``, factorised. ``G_t = L_tᵀ diag(w) L_t``, over task ``t``'s cells."""

    #: ``L``, and its products task by task.
    features: Features
    #: The points that ``L`` is built from.
    pivots: Array
    #: The inverse Cholesky factor of the kernel between the pivots.
    whitener: Array
    #: 1 over the diagonal part of ``P``; 0 in an empty cell.
    w: Array
    #: ``F``: ``(m, task_rank)``.
    F: Array
    #: ``δ``: the variance of each task's own weights. None if ``F`` is square.
    delta: Array | None
    #: ``M_t = (I + δ_t G_t)⁻¹``. None for the identity, without ``δ``.
    M: Array | None
    #: ``M_t G_t``.
    MG: Array
    #: The inverse Cholesky factor of the shared weights' precision ``I + Σ F_t F_tᵀ ⊗ M_t G_t``,
    #: and its transpose.
    Z: Array
    Zt: Array
    #: ``log det P``.
    log_det: Array
    axis: sharding.Axis = static()

    @classmethod
    def of(cls, operator: Operator, pivots: Array, task_rank: int) -> Self:
        cells, kernel = operator.cells, operator.kernel
        r = len(pivots)
        chosen = sharding.take(cells.points, pivots, operator.axis)
        whitener = triangular_inverse(nugget_cholesky(kernel(chosen, chosen)))
        L = kernel(cells.points, chosen) @ flipped(whitener)
        explained = _explained(operator, L)
        diagonal = cells.noise + jnp.maximum(operator.variances - explained, 0.0)
        # Woodbury's identity cancels digits, so the diagonal is kept above the rounding error.
        floor = 4 * jnp.finfo(L.dtype).eps * operator.total((explained / diagonal).sum())
        diagonal *= jnp.maximum(floor, 1.0)
        features = by_task(operator, L)
        w = cells.occupied / diagonal
        G, log_det = operator.total((features.grams(w), cells.occupied @ jnp.log(diagonal)))
        F, delta = _task_factors(operator.B, task_rank)

        def eliminate(task: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            delta_t, G_t = task
            factor, log_det = inverse_factor(jnp.eye(r, dtype=L.dtype) + delta_t * G_t)
            M_t = flipped(factor) @ factor
            return M_t, M_t @ G_t, log_det

        M, MG = None, G
        if delta is not None:
            M, MG, log_dets = jax.lax.map(eliminate, (delta, G))
            log_det += log_dets.sum()
        shared = jnp.einsum("tij,tab->iajb", F[:, :, None] * F[:, None], MG)
        shared = shared.reshape(task_rank * r, -1)
        Z, shared_log_det = inverse_factor(jnp.eye(len(shared), dtype=L.dtype) + shared)
        log_det += shared_log_det
        return cls(
            features, pivots, whitener, w, F, delta, M, MG, Z, flipped(Z), log_det, operator.axis
        )

    @property
    def _coupling(self) -> Array:
        """What stands for ``B``."""
        return self.F @ self.F.T + (0.0 if self.delta is None else jnp.diag(self.delta))

    def solve(self, v: Array) -> Array:
        """``P⁻¹ v``: ``w`` times what the weights' posterior mean leaves of ``v``."""
        b = sharding.total(self.features.project(self.w[:, None] * v), self.axis)
        pooled = jnp.einsum("ti,trk->irk", self.F, b if self.M is None else self.M @ b)
        shared = self.Zt @ (self.Z @ pooled.reshape(len(self.Z), -1))
        weights = jnp.einsum("ti,irk->trk", self.F, shared.reshape(pooled.shape))
        if self.delta is not None:
            weights = self.M @ (weights + self.delta[:, None, None] * b)
        return self.w[:, None] * (v - self.features.expand(weights))

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        """Columns whose covariance is ``P``, from ``draw(key, shape)`` of unit variance."""
        keys = jax.random.split(key)
        occupied = self.w > 0
        white = draw(keys[0], (len(self.F), len(self.pivots), count))
        signal = self.features.expand(jnp.einsum("st,trk->srk", square_root(self._coupling), white))
        noise = jax.vmap(lambda k: draw(k, (count,)))(row_keys(keys[1], len(occupied), self.axis))
        return jnp.where(occupied[:, None], signal + noise * jax.lax.rsqrt(self.w)[:, None], 0.0)

    def _second_moments(self) -> tuple[Array, Array]:
        """Each task's posterior covariance of its weights, and ``trace(L_tᵀ P⁻¹ L_s)``."""
        r, m = len(self.pivots), len(self.F)
        blocks = self.Zt.reshape(self.F.shape[1], -1)

        def of_task(task: tuple[Array, ...]) -> tuple[Array, Array]:
            F_t, MG_t, M_t, delta_t = task
            # A root of the posterior covariance of the task's mix of the shared weights.
            root = (F_t @ blocks).reshape(r, -1)
            Y_t = MG_t @ root
            # The task's weights are M_t = I - δ_t M_t G_t times that mix, plus a spread of δ_t M_t.
            root = root if delta_t is None else root - delta_t * Y_t
            return root @ root.T + (0.0 if delta_t is None else delta_t * M_t), Y_t

        covariances, Y = jax.lax.map(of_task, (self.F, self.MG, self.M, self.delta))
        overlaps = jax.lax.fori_loop(
            0, r, lambda i, total: total + Y[:, i] @ Y[:, i].T, jnp.zeros((m, m), Y.dtype)
        )
        return covariances, jnp.diag(jnp.trace(self.MG, axis1=1, axis2=2)) - overlaps

    def inverse_diagonal(self) -> Array:
        """``w - w²`` times the posterior variance of each cell's low-rank part."""
        covariances, _ = self._second_moments()
        zero = jnp.zeros_like(self.w)[:, None]
        _, variances = self.features.pull_back(self.w, covariances, zero, covariances[..., :1])
        return self.w - self.w**2 * variances

    def control_variate(self, operator: Operator, u: Array) -> Array:
        """This device's part of ``trace(P⁻¹ Ã) - trace(uᵀ Ã u)``, up to terms with no derivative.

        ``Ã`` is the low-rank form of the covariance, and ``u uᵀ`` has the mean ``P⁻¹``. So the
        derivative has mean 0, and it cancels most of the probes' error (Wenger et al., 2022).
        """
        held: Operator = jax.lax.stop_gradient(operator)
        L, whitener = self.features.L, self.whitener
        covariances, traces = self._second_moments()
        b = operator.total(self.features.project(u))
        coupled = jnp.einsum("st,trk->srk", self._coupling, b)
        # The gradients in L (halved) and in the diagonal, which itself depends on L.
        gradient_L, variances = self.features.pull_back(self.w, covariances, u, coupled)
        gradient_diagonal = self.w - self.w**2 * variances - (u**2).sum(1)
        gradient_at_points = operator.by_point(gradient_diagonal * held.amplitude).sum(1)
        gradient_L -= gradient_at_points[:, None] * L
        # L Lᵀ = C W⁻¹ Cᵀ, where C and W are the kernel's columns and block at the pivots.
        gradient_C = gradient_L @ whitener
        gradient_W = flipped(whitener) @ (self.features.Lt @ gradient_C)

        points, kernel = operator.cells.points, operator.kernel
        chosen = sharding.take(points, self.pivots, self.axis)
        explained = _explained(operator, L)
        num_devices = operator.num_devices
        return (
            2 * jnp.vdot(gradient_C, kernel(points, chosen))
            - jnp.vdot(gradient_W, kernel(chosen, chosen))
            + jnp.vdot(traces - jnp.einsum("srk,trk->st", b, b), operator.B) / num_devices
            + gradient_diagonal @ (operator.cells.noise + operator.variances - explained)
        )


class PivotedCholesky(Preconditioner):
    """Randomly pivoted Cholesky of the kernel, crossed with the task covariance. The default.

    It also cuts the noise of the gradient, and it alone runs on a mesh. Of a sum of terms, it
    keeps the block-diagonal and the low-rank ones exactly, and factorises the rest together.

    Parameters
    ----------
    rank, task_rank : int, optional
        The ranks of the kernel and of the task covariance, whose diagonal is always kept. By
        default they are the largest that cost a few iterations and fit the memory budget.
    """

    runs_on_mesh = True
    rank: int | None = static(default=None)
    task_rank: int | None = static(default=None)

    def factorize(self, setting: Setting) -> Built:
        if only_term(setting.operator.terms) is None:
            return factorize_sum(setting, self.rank)
        # The ranks follow from the whole problem, so that any number of devices gives one answer.
        operator, pivots = setting.operator, setting.pivots
        points = num_points(setting.covariance)
        m = len(operator.B)
        cells = points * m if operator.crossed else points
        memory = setting.memory_budget / operator.B.dtype.itemsize
        rank, task_rank = choose_ranks(points, cells, m, memory, self.rank, self.task_rank)
        pivots = choose_pivots(operator, rank, setting.key) if pivots is None else pivots
        P = Pivoted.of(operator, pivots, task_rank)
        return Built(P, pivots, lambda operator, _, solved: P.control_variate(operator, solved))
