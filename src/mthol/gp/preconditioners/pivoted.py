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

_FEW_TASKS = 8
# F gets at least _FEW_TASKS columns, unless that would hold the rank of L below this.
_FAIR_RANK = 160


def choose_ranks(
    points: int, cells: int, m: int, memory: float, inputs: int | None, tasks: int | None
) -> tuple[int, int]:
    """The most columns of ``L`` and ``F`` that cost a few iterations and fit ``memory`` numbers."""
    allowed = max(1.6e10, 4.5 * points**2 * (50 + 32 * cells / points))

    def affordable(r: int, q: int) -> bool:
        # Eliminating each task's own weights takes small factorisations, which run far below peak.
        work = (
            (8 * points + 4 * cells) * r**2
            + 1.4 * (q * r) ** 3
            + m * r**3 * ((4 if q == m else 12) * q + 60 * (q < m))
        )
        return work <= allowed and max(4 * points * r, m * (q + 3) * r**2) <= memory / 2

    most = min(points, max(64, int(6 * points**0.5)))
    roomy = m <= _FEW_TASKS or affordable(min(most, _FAIR_RANK), _FEW_TASKS)
    least = min(m, tasks or (_FEW_TASKS if roomy else 2))
    if inputs is None:
        inputs = min(most, max([16, *(r for r in range(16, 4097, 16) if affordable(r, least))]))
    inputs = min(inputs, points)
    more = (q for q in range(least, m + 1) if tasks is None and affordable(inputs, q))
    return inputs, max([least, *more])


def choose_pivots(operator: Operator, rank: int, key: Array) -> Array:
    """Points whose unexplained variance is large beside the noise of the cells that they hold."""
    points, kernel, axis = operator.cells.points, operator.kernel, operator.axis
    importance = operator.by_point(operator.amplitude / operator.cells.noise).sum(1)

    def columns(index: Array) -> Array:
        return kernel(points, sharding.take(points, index, axis))

    diagonal = kernel.diagonal(points).astype(importance.dtype)
    return random_pivots(columns, diagonal, importance, rank, key, axis)


def _task_factors(B: Array, rank: int) -> tuple[Array, Array | None]:
    """Probabilistic PCA of the task correlations, with the diagonal of ``B`` kept exact."""
    if rank == len(B):
        return square_root(B), None
    unit = jnp.sqrt(jnp.maximum(jnp.diagonal(B), jnp.finfo(B.dtype).tiny ** 0.5))
    values, vectors = jnp.linalg.eigh(B / jnp.outer(unit, unit))
    excess = jnp.maximum(values[-rank:] - values[:-rank].mean(), 0.0)
    F = unit[:, None] * vectors[:, -rank:] * jnp.sqrt(excess)
    return F, jnp.maximum(jnp.diagonal(B) - (F**2).sum(1), 0.0)


class Pivoted(Node):
    """``P``, factorised. With ``G_t = L_tᵀ diag(w) L_t``, ``M`` holds ``(I + δ_t G_t)⁻¹``."""

    features: Features
    pivots: Array
    #: The inverse Cholesky factor of the kernel between the pivots.
    whitener: Array
    w: Array
    F: Array
    own: Array | None
    M: Array | None
    MG: Array
    #: The inverse Cholesky factor of the shared weights' precision, and its transpose.
    Z: Array
    Zt: Array
    log_det: Array
    axis: sharding.Axis = static()

    @classmethod
    def of(cls, operator: Operator, pivots: Array, task_rank: int) -> Self:
        cells, kernel, r = operator.cells, operator.kernel, len(pivots)
        chosen = sharding.take(cells.points, pivots, operator.axis)
        whitener = triangular_inverse(nugget_cholesky(kernel(chosen, chosen)))
        L = kernel(cells.points, chosen) @ flipped(whitener)
        explained = (operator.by_point(operator.amplitude) * (L**2).sum(1)[:, None]).ravel()
        diagonal = cells.noise + jnp.maximum(operator.variances - explained, 0.0)
        # Woodbury's identity cancels digits, so the diagonal is kept above the rounding error.
        floor = 4 * jnp.finfo(L.dtype).eps * operator.total((explained / diagonal).sum())
        diagonal *= jnp.maximum(floor, 1.0)
        features, w = by_task(operator, L), cells.live / diagonal
        G, log_det = operator.total((features.grams(w), cells.live @ jnp.log(diagonal)))
        F, own = _task_factors(operator.B, task_rank)

        def eliminate(task: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            factor, log_det = inverse_factor(jnp.eye(r, dtype=L.dtype) + task[0] * task[1])
            M = flipped(factor) @ factor
            return M, M @ task[1], log_det

        M, MG = None, G
        if own is not None:
            M, MG, log_dets = jax.lax.map(eliminate, (own, G))
            log_det += log_dets.sum()
        shared = jnp.einsum("tij,tab->iajb", F[:, :, None] * F[:, None], MG).reshape(
            task_rank * r, -1
        )
        Z, shared_log_det = inverse_factor(jnp.eye(len(shared), dtype=L.dtype) + shared)
        log_det += shared_log_det
        return cls(
            features, pivots, whitener, w, F, own, M, MG, Z, flipped(Z), log_det, operator.axis
        )

    @property
    def _coupling(self) -> Array:
        return self.F @ self.F.T + (0.0 if self.own is None else jnp.diag(self.own))

    def solve(self, v: Array) -> Array:
        b = sharding.total(self.features.project(self.w[:, None] * v), self.axis)
        pooled = jnp.einsum("ti,trk->irk", self.F, b if self.M is None else self.M @ b)
        shared = self.Zt @ (self.Z @ pooled.reshape(len(self.Z), -1))
        weights = jnp.einsum("ti,irk->trk", self.F, shared.reshape(pooled.shape))
        if self.own is not None:
            weights = self.M @ (weights + self.own[:, None, None] * b)
        return self.w[:, None] * (v - self.features.expand(weights))

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        """Columns whose covariance is ``P``, from ``draw(key, shape)`` of unit variance."""
        keys, live = jax.random.split(key), self.w > 0
        weights = draw(keys[0], (len(self.F), len(self.pivots), count))
        signal = self.features.expand(
            jnp.einsum("st,trk->srk", square_root(self._coupling), weights)
        )
        noise = jax.vmap(lambda k: draw(k, (count,)))(row_keys(keys[1], len(live), self.axis))
        return jnp.where(live[:, None], signal + noise * jax.lax.rsqrt(self.w)[:, None], 0.0)

    def _second_moments(self) -> tuple[Array, Array]:
        """Each task's posterior covariance of its weights, and ``trace(L_tᵀ P⁻¹ L_s)``."""
        r, m = len(self.pivots), len(self.F)
        blocks = self.Zt.reshape(self.F.shape[1], -1)

        def one(task: tuple[Array, ...]) -> tuple[Array, Array]:
            f, MG, M, own = task
            Z = (f @ blocks).reshape(r, -1)
            Y = MG @ Z
            left = Z if own is None else Z - own * Y
            return left @ left.T + (0.0 if own is None else own * M), Y

        covariances, Y = jax.lax.map(one, (self.F, self.MG, self.M, self.own))
        overlaps = jax.lax.fori_loop(
            0, r, lambda i, out: out + Y[:, i] @ Y[:, i].T, jnp.zeros((m, m), Y.dtype)
        )
        return covariances, jnp.diag(jnp.trace(self.MG, axis1=1, axis2=2)) - overlaps

    def inverse_diagonal(self) -> Array:
        covariances, none = self._second_moments()[0], jnp.zeros_like(self.w)[:, None]
        squares = self.features.pull_back(self.w, covariances, none, covariances[..., :1])[1]
        return self.w - self.w**2 * squares

    def control_variate(self, operator: Operator, u: Array) -> Array:
        """This device's part of ``trace(P⁻¹ Ã) - trace(uᵀ Ã u)``, up to terms with no derivative.

        ``Ã`` is the low-rank form of the covariance, and ``u uᵀ`` has the mean ``P⁻¹``. So the
        derivative has mean 0, and it cancels most of the probes' error (Wenger et al., 2022).
        """
        fixed: Operator = jax.lax.stop_gradient(operator)
        L, whitener = self.features.L, self.whitener
        covariances, traces = self._second_moments()
        b = operator.total(self.features.project(u))
        coupled = jnp.einsum("st,trk->srk", self._coupling, b)
        half_slope, squares = self.features.pull_back(self.w, covariances, u, coupled)
        slope_diagonal = self.w - self.w**2 * squares - (u**2).sum(1)
        slope_point = operator.by_point(slope_diagonal * fixed.amplitude).sum(1)
        half_slope -= slope_point[:, None] * L
        # L Lᵀ = C W⁻¹ Cᵀ, where C and W are the kernel's columns and block at the pivots.
        slope_columns = half_slope @ whitener
        slope_block = flipped(whitener) @ (self.features.Lt @ slope_columns)

        points, kernel = operator.cells.points, operator.kernel
        chosen = sharding.take(points, self.pivots, self.axis)
        explained = (operator.by_point(operator.amplitude) * (L**2).sum(1)[:, None]).ravel()
        devices = operator.total(1)
        return (
            2 * jnp.vdot(slope_columns, kernel(points, chosen))
            - jnp.vdot(slope_block, kernel(chosen, chosen))
            + jnp.vdot(traces - jnp.einsum("srk,trk->st", b, b), operator.B) / devices
            + slope_diagonal @ (operator.cells.noise + operator.variances - explained)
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
        points, m = num_points(setting.covariance), len(operator.B)
        cells = points * m if operator.crossed else points
        memory = setting.memory_budget / operator.B.dtype.itemsize
        rank, task_rank = choose_ranks(points, cells, m, memory, self.rank, self.task_rank)
        pivots = choose_pivots(operator, rank, setting.key) if pivots is None else pivots
        P = Pivoted.of(operator, pivots, task_rank)
        return Built(P, pivots, lambda live, _, solved: P.control_variate(live, solved))
