"""What one device does for `PCG`: the solves, the log determinant and the stochastic gradient."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from mthol.gp.covariance.operator import Operator
from mthol.gp.preconditioners.base import Preconditioner, Setting
from mthol.linalg.cg import Run, Solution, Status, iterate, ratio
from mthol.linalg.estimate import LOG_2PI, Estimate, with_gradient_of
from mthol.linalg.lanczos import lanczos, log_quadrature
from mthol.linalg.sparse import SparseRows
from mthol.trees import T, as_dtype

Product = Callable[[Array], Array]
_MOST_LANCZOS_STEPS, _LEAST_LANCZOS_STEPS = 200, 27
# Below this many points, compiling a second precision costs more than it saves.
_LEAST_MIXED_POINTS = 1500
# The largest error in the log density, in nats a row, that float32 products may cause.
_MOST_ROUNDING = 1e-4
# The largest relative error that rounding may excuse in a draw.
_LOOSEST_DRAW = 0.1


class Accuracy(NamedTuple):
    """These arguments of `PCG`."""

    num_probes: int
    tolerance: float
    max_iterations: int


class Engine:
    """One device's operator and preconditioner, for the length of one trace."""

    def __init__(
        self, setting: Setting, kind: Preconditioner, accuracy: Accuracy, mixed_precision: bool
    ) -> None:
        self.operator = operator = setting.operator
        self.accuracy, self.memory_budget = accuracy, setting.memory_budget
        self.keys = jax.random.split(setting.key)
        self.n = operator.total(operator.cells.live.sum())
        self.built = kind.factorize(setting._replace(key=self.keys[0]))
        self.P, self.inner, points = self.built.P, self.built.inner, operator.cells.points
        large = len(points) * operator.total(1) >= _LEAST_MIXED_POINTS
        double = operator.dtype == np.float64 and not isinstance(points, SparseRows)
        mixed = mixed_precision and large and double and self.built.times is None
        self.rounding = operator.single_precision_error() if mixed else None

    def _at_precision(self, work: Callable[[DTypeLike], T], tolerance: float) -> T:
        """``work(dtype)``: in float32 where its rounding is well within the tolerance."""
        if self.rounding is None:
            return work(self.operator.dtype)
        safe = self.rounding <= jnp.minimum(_MOST_ROUNDING, tolerance / jnp.sqrt(self.n))
        return jax.lax.cond(safe, partial(work, np.float32), partial(work, np.float64))

    def _product(self, dtype: DTypeLike) -> Product:
        return self.built.times or as_dtype(self.operator, dtype).kernel_product(self.memory_budget)

    def _run(
        self,
        dtype: DTypeLike,
        times: Product,
        b: Array,
        tolerance: float,
        size: Product,
        flexible: bool,
    ) -> Run:
        """Solve until the squared error in the norm of ``A`` is below ``tolerance² size(bᵀx)``.

        ``A`` exceeds its noise ``D``, so ``rᵀ D⁻¹ r`` bounds that error for any preconditioner.
        """
        operator, eps = self.operator, float(jnp.finfo(b.dtype).eps)
        noise, tolerance = operator.cells.noise, max(tolerance, 1000 * eps)

        def measure(r: Array, energy: Array) -> Array:
            return jnp.sqrt(ratio(operator.total((r**2 / noise[:, None]).sum(0)), size(energy)))

        doubtful = 100 * eps * operator.total((operator.variances / noise).sum()) > tolerance
        return iterate(
            partial(operator.matvec, times),
            b,
            self.inner if flexible and self.inner else self.P.solve,
            measure,
            tolerance,
            self.accuracy.max_iterations,
            flexible=flexible and self.inner is not None,
            verify=doubtful if dtype == b.dtype else False,
            axis=operator.axis,
        )

    def solve(self, b: Array, tolerance: float, size: Product = lambda energy: energy) -> Solution:
        def work(dtype: DTypeLike) -> Solution:
            return self._run(dtype, self._product(dtype), b, tolerance, size, True).solution

        return self._at_precision(work, tolerance)

    def ratios(self, b: Array) -> tuple[Array, Array]:
        """For one column: the factor by which each iteration changes ``rᵀ P⁻¹ r``, and how many."""
        times, tolerance = self._product(b.dtype), self.accuracy.tolerance
        run = self._run(b.dtype, times, b, tolerance, lambda energy: energy, True)
        return run.betas[:, 0], run.solution.iterations[0]

    def remaining(self, b: Array, prior: Array, tolerance: float) -> Solution:
        """``prior - bᵀ A⁻¹ b``: never too low, and too high by at most ``tolerance²`` of itself."""
        least = 100 * jnp.finfo(b.dtype).eps * prior
        solution = self.solve(b, tolerance, lambda energy: jnp.maximum(prior - energy, least))
        return solution._replace(x=prior - self.operator.total((b * solution.x).sum(0)))

    def _probes(self) -> Array:
        signs = partial(jax.random.rademacher, dtype=self.operator.dtype)
        return self.P.sample(self.keys[1], self.accuracy.num_probes, signs)

    def estimate(self, live: Operator, r: Array) -> Estimate:
        """The log density at this engine's values, with its derivative at ``live`` and ``r``."""
        operator, (count, tolerance, _) = self.operator, self.accuracy
        b = jnp.column_stack([jax.lax.stop_gradient(r), self._probes()])

        def size(energy: Array) -> Array:
            # A bad fit has a large bᵀx. Capping it at n keeps the error at tolerance² nats a row.
            return jnp.minimum(energy, jnp.maximum(self.n, 1e4 * jnp.finfo(b.dtype).eps * energy))

        def solves(
            dtype: DTypeLike,
        ) -> tuple[Array, Array, Array, Array, list[Array], Array | float]:
            times = self._product(dtype)
            run = self._run(dtype, times, b, tolerance, size, True)
            plain = (
                run if self.inner is None else self._run(dtype, times, b, tolerance, size, False)
            )
            x, w = run.solution.x, plain.preconditioned[:, 1:]
            u, v = jnp.column_stack([x[:, 0], -x[:, 1:] / count]), jnp.column_stack([x[:, 0], w])
            worst = [
                jnp.maximum(*pair).max() for pair in zip(run[0][1:], plain[0][1:], strict=True)
            ]
            rounding = 0.0 if dtype == b.dtype or self.rounding is None else self.rounding
            logs = log_quadrature(plain)[1:]
            return u, v, logs, operator.task_slope(u, v, times), worst, rounding

        u, v, logs, task_slope, worst, rounding = self._at_precision(solves, tolerance)
        sizes = operator.total((b * v).sum(0))
        corrections = sizes[1:] * logs
        value = -(sizes[0] + self.P.log_det + corrections.mean() + self.n * LOG_2PI) / 2
        error = jnp.hypot(corrections.std(ddof=1) / count**0.5, rounding * self.n) / 2

        def signal(dtype: DTypeLike) -> Array:
            return Operator.bilinear(*as_dtype((live, u, v), dtype)).astype(b.dtype)

        # The gradient is half that of trace(uᵀ A v) - 2 aᵀ r, with u, v and a = A⁻¹ r held fixed.
        twice = self._at_precision(signal, tolerance) + jnp.vdot(task_slope, live.mixing)
        twice += live.cells.noise @ (u * v).sum(1) - 2 * u[:, 0] @ r
        twice -= self.built.control_variate(live, b[:, 1:] / count**0.5, v[:, 1:] / count**0.5)
        status = jnp.where(jnp.isfinite(value), worst[2], Status.BREAKDOWN.value)
        value = with_gradient_of(value, operator.total(twice) / 2, (live, r))
        return Estimate(value, error, worst[0], worst[1], status)

    def inverse_diagonal(self) -> Solution:
        z, noise = self._probes(), self.operator.cells.noise
        solution, w = self.solve(z, self.accuracy.tolerance), self.P.solve(z)
        found = self.P.inverse_diagonal() + ((solution.x - w) * w).mean(1)
        return solution._replace(
            x=jnp.clip(found, 1 / (self.operator.variances + noise), 1 / noise)
        )

    def sample(self, key: Array, count: int) -> Solution:
        """If ``z`` has the covariance ``P``, then ``(A P⁻¹)^½ z`` has the covariance ``A``."""
        operator, accuracy = self.operator, self.accuracy
        z = self.P.sample(key, count, partial(jax.random.normal, dtype=operator.dtype))
        room = max(int(self.memory_budget / (z.size * z.dtype.itemsize)), _LEAST_LANCZOS_STEPS)
        steps = min(accuracy.max_iterations, _MOST_LANCZOS_STEPS, room)
        matvec = partial(operator.matvec, self._product(z.dtype))
        # Lanczos cannot get below the rounding error of P⁻¹, which in float32 can be large.
        rounding = jnp.finfo(z.dtype).eps * operator.total(
            (operator.variances / operator.cells.noise).sum()
        )
        tolerance = jnp.maximum(accuracy.tolerance, jnp.minimum(10 * rounding, _LOOSEST_DRAW))
        return lanczos(matvec, z, jnp.sqrt, tolerance, steps, self.P.solve, operator.axis)
