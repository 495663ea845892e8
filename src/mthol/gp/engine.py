"""What one device does for `PCG`: the solves, the log determinant and the stochastic gradient."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.gp.covariance import Covariance
from mthol.gp.operator import Operator, Placement
from mthol.gp.pivoted import Pivoted, Ranks, choose_pivots
from mthol.gp.preconditioners import Identity, PivotedCholesky, Vecchia
from mthol.gp.solver import LOG_2PI, Estimate, with_gradient_of
from mthol.gp.vecchia import SparseInverse, find_neighbors, misfit
from mthol.linalg.cg import Run, Solution, Status, iterate, ratio
from mthol.linalg.lanczos import lanczos, log_quadrature
from mthol.linalg.sparse import SparseRows
from mthol.linalg.woodbury import Woodbury
from mthol.trees import Node, as_dtype

if TYPE_CHECKING:
    from mthol.gp.pcg import PCG

Product = Callable[[Array], Array]
_MOST_LANCZOS_STEPS, _LEAST_LANCZOS_STEPS = 200, 27
# Below this many points, compiling a second precision costs more than it saves.
_LEAST_MIXED_POINTS = 1500
# In nats a row: the most that float32 products may cost.
_MOST_ROUNDING = 1e-4
_LOOSEST_DRAW = 0.1


class _OnRows(Node):
    """A preconditioner that knows rows, as one on cells."""

    inner: Woodbury | SparseInverse
    placement: Placement

    @property
    def log_det(self) -> Array:
        return self.inner.log_det

    def solve(self, v: Array) -> Array:
        return self.placement.scatter(self.inner.solve(self.placement.gather(v)))

    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array:
        return self.placement.scatter(self.inner.sample(key, count, draw))

    def inverse_diagonal(self) -> Array:
        return self.placement.scatter(self.inner.inverse_diagonal())


class Engine:
    """One device's operator and preconditioner, for the length of one trace.

    ``rows`` is the covariance and its placement, which all but the default are built on.
    """

    def __init__(self, solver: "PCG", operator: Operator, ranks: Ranks, rows: Any) -> None:
        self.solver, self.operator = solver, operator
        self.keys = jax.random.split(solver.key)
        self.n = operator.total(operator.cells.live.sum())
        self.inner: Product | None = None
        self.times: Product | None = None
        self.rounding: Array | None = None
        self.P: Pivoted | _OnRows
        self.rows, self.pivots, kind = rows, solver._pivots, solver.preconditioner
        fixed: Any = jax.lax.stop_gradient(rows or (None, None))
        covariance, placement = fixed
        if isinstance(kind, PivotedCholesky):
            if self.pivots is None:
                self.pivots = choose_pivots(operator, ranks.inputs, self.keys[0])
            self.P = Pivoted.of(operator, self.pivots, ranks.tasks)
        elif isinstance(kind, Vecchia):
            if isinstance(covariance.X, SparseRows):
                raise ValueError("Vecchia needs dense inputs. Use the default, PivotedCholesky.")
            if self.pivots is None:
                self.pivots = find_neighbors(covariance, kind.num_neighbors, self.keys[0])
            self.P = _OnRows(SparseInverse.of(covariance, self.pivots), placement)
        else:
            self._build_from_products(covariance, placement)
            return
        points = operator.cells.points
        large = len(points) * operator.total(1) >= _LEAST_MIXED_POINTS
        double = operator.B.dtype == np.float64 and not isinstance(points, SparseRows)
        if solver.mixed_precision and large and double:
            self.rounding = operator.single_precision_error()

    def _build_from_products(self, covariance: Covariance, placement: Placement) -> None:
        solver, operator = self.solver, self.operator
        self.times = times = operator.kernel_product(solver.memory_budget)

        def on_rows(v: Array) -> Array:
            return placement.gather(operator.matvec(times, placement.scatter(v)))

        built = solver.preconditioner._build(covariance, on_rows, self.keys[0])
        if callable(built):
            self.inner = lambda v: placement.scatter(built(placement.gather(v)))
        factor = Identity()._build(covariance, on_rows, self.keys[0]) if callable(built) else built
        self.P = _OnRows(factor, placement)

    def _at_precision(self, work: Callable[[Any], Any], tolerance: float) -> Any:
        """``work(dtype)``: in float32 where its rounding is well within the tolerance."""
        if self.rounding is None:
            return work(self.operator.B.dtype)
        safe = self.rounding <= jnp.minimum(_MOST_ROUNDING, tolerance / jnp.sqrt(self.n))
        return jax.lax.cond(safe, partial(work, np.float32), partial(work, np.float64))

    def _product(self, dtype: Any) -> Product:
        return self.times or as_dtype(self.operator, dtype).kernel_product(
            self.solver.memory_budget
        )

    def _run(
        self, dtype: Any, times: Product, b: Array, tolerance: float, size: Product, flexible: bool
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
            self.solver.max_iterations,
            flexible=flexible and self.inner is not None,
            verify=doubtful if dtype == b.dtype else False,
            axis=operator.axis,
        )

    def solve(self, b: Array, tolerance: float, size: Product = lambda energy: energy) -> Solution:
        def work(dtype: Any) -> Solution:
            return self._run(dtype, self._product(dtype), b, tolerance, size, True).solution

        return self._at_precision(work, tolerance)

    def ratios(self, b: Array) -> tuple[Array, Array]:
        """For one column: the factor by which each iteration changes ``rᵀ P⁻¹ r``, and how many."""
        times, tolerance = self._product(b.dtype), self.solver.tolerance
        run = self._run(b.dtype, times, b, tolerance, lambda energy: energy, True)
        return run.betas[:, 0], run.solution.iterations[0]

    def remaining(self, b: Array, prior: Array, tolerance: float) -> Solution:
        """``prior - bᵀ A⁻¹ b``: never too low, and too high by at most ``tolerance²`` of itself."""
        least = 100 * jnp.finfo(b.dtype).eps * prior
        solution = self.solve(b, tolerance, lambda energy: jnp.maximum(prior - energy, least))
        return solution._replace(x=prior - self.operator.total((b * solution.x).sum(0)))

    def _probes(self) -> Array:
        signs = partial(jax.random.rademacher, dtype=self.operator.B.dtype)
        return self.P.sample(self.keys[1], self.solver.num_probes, signs)

    def estimate(self, live: Operator, r: Array) -> Estimate:
        """The log density at this engine's values, with its derivative at ``live`` and ``r``."""
        operator, tolerance, count = self.operator, self.solver.tolerance, self.solver.num_probes
        b = jnp.column_stack([jax.lax.stop_gradient(r), self._probes()])

        def size(energy: Array) -> Array:
            # Targets that fit badly have a large bᵀx, but their error still counts in nats a row.
            return jnp.minimum(energy, jnp.maximum(self.n, 1e4 * jnp.finfo(b.dtype).eps * energy))

        def solves(dtype: Any) -> tuple[Any, ...]:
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
            rounding = 0.0 if dtype == b.dtype else self.rounding
            return (
                u,
                v,
                log_quadrature(plain)[1:],
                operator.task_slope(u, v, times),
                worst,
                rounding,
            )

        u, v, logs, task_slope, worst, rounding = self._at_precision(solves, tolerance)
        sizes = operator.total((b * v).sum(0))
        corrections = sizes[1:] * logs
        value = -(sizes[0] + self.P.log_det + corrections.mean() + self.n * LOG_2PI) / 2
        error = jnp.hypot(corrections.std(ddof=1) / count**0.5, rounding * self.n) / 2

        def signal(dtype: Any) -> Array:
            return Operator.bilinear(*as_dtype((live, u, v), dtype)).astype(b.dtype)

        twice = self._at_precision(signal, tolerance) + jnp.vdot(task_slope, live.B)
        twice += live.cells.noise @ (u * v).sum(1) - 2 * u[:, 0] @ r
        if isinstance(self.P, Pivoted):
            twice -= self.P.control_variate(live, v[:, 1:] / count**0.5)
        elif self.pivots is not None:
            # The probes have the covariance P, so the derivative of their misfit has the mean 0.
            covariance, placement = self.rows
            twice -= misfit(covariance, self.pivots, placement.gather(b[:, 1:]) / count**0.5)
        status = jnp.where(jnp.isfinite(value), worst[2], Status.BREAKDOWN.value)
        value = with_gradient_of(value, operator.total(twice) / 2, (live, r))
        return Estimate(value, error, worst[0], worst[1], status)

    def inverse_diagonal(self) -> Solution:
        z, noise = self._probes(), self.operator.cells.noise
        solution, w = self.solve(z, self.solver.tolerance), self.P.solve(z)
        found = self.P.inverse_diagonal() + ((solution.x - w) * w).mean(1)
        return solution._replace(
            x=jnp.clip(found, 1 / (self.operator.variances + noise), 1 / noise)
        )

    def sample(self, key: Array, count: int) -> Solution:
        """If ``z`` has the covariance ``P``, then ``(A P⁻¹)^½ z`` has the covariance ``A``."""
        operator, solver = self.operator, self.solver
        z = self.P.sample(key, count, partial(jax.random.normal, dtype=operator.B.dtype))
        room = max(int(solver.memory_budget / (z.size * z.dtype.itemsize)), _LEAST_LANCZOS_STEPS)
        steps = min(solver.max_iterations, _MOST_LANCZOS_STEPS, room)
        matvec = partial(operator.matvec, self._product(z.dtype))
        # In float32, steps below the preconditioner's own rounding would only follow that rounding.
        rounding = jnp.finfo(z.dtype).eps * operator.total(
            (operator.variances / operator.cells.noise).sum()
        )
        tolerance = jnp.maximum(solver.tolerance, jnp.minimum(10 * rounding, _LOOSEST_DRAW))
        return lanczos(matvec, z, jnp.sqrt, tolerance, steps, self.P.solve, operator.axis)
