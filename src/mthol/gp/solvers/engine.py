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
from mthol.linalg.cg import CGRun, MatVec, Solution, Status, iterate, ratio
from mthol.linalg.estimate import LOG_2PI, Estimate, with_gradient_of
from mthol.linalg.lanczos import lanczos, log_quadrature
from mthol.linalg.sparse import SparseRows
from mthol.trees import T, as_dtype

#: From each column's ``bᵀx``, the quantity to which its squared error is relative.
ErrorScale = Callable[[Array], Array]
# A draw keeps a vector for each Lanczos step. The memory budget sets the steps, within this range.
_LEAST_LANCZOS_STEPS = 27
_MOST_LANCZOS_STEPS = 200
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


class _Solves(NamedTuple):
    """What the density and its gradient need of the run on ``r`` and the probes ``z``."""

    #: ``[A⁻¹ r, -A⁻¹ z / num_probes]`` and ``[A⁻¹ r, P⁻¹ z]``. With ``a = A⁻¹ r``, ``u vᵀ``
    #: estimates ``a aᵀ - A⁻¹``, which is twice the log density's gradient in ``A``.
    u: Array
    v: Array
    #: Each probe's `log_quadrature`.
    quadratures: Array
    #: As `Operator.mixing_gradient` gives it.
    mixing_gradient: Array
    #: The worst of each over the columns.
    iterations: Array
    residual: Array
    status: Array
    #: The error in nats a row from float32 products; 0 if there were none.
    rounding: Array | float


def _energy_norm(energy: Array) -> Array:
    """The `ErrorScale` of a relative error in the norm of ``A``."""
    return energy


class Engine:
    """One device's operator and preconditioner, for the length of one trace."""

    def __init__(
        self,
        setting: Setting,
        preconditioner: Preconditioner,
        accuracy: Accuracy,
        mixed_precision: bool,
    ) -> None:
        self.operator = operator = setting.operator
        self.accuracy = accuracy
        self.memory_budget = setting.memory_budget
        # For the preconditioner, and for the probes.
        self._keys = jax.random.split(setting.key)
        #: The number of rows, on all the devices.
        self.n = operator.total(operator.cells.occupied.sum())
        self.built = preconditioner.factorize(setting._replace(key=self._keys[0]))
        self.P = self.built.P
        points = operator.cells.points
        large = len(points) * operator.num_devices >= _LEAST_MIXED_POINTS
        double = operator.dtype == np.float64 and not isinstance(points, SparseRows)
        mixed = mixed_precision and large and double and self.built.times is None
        #: The error of float32 products; None if they are not an option.
        self.rounding = operator.single_precision_error() if mixed else None

    def _at_precision(self, work: Callable[[DTypeLike], T], tolerance: float) -> T:
        """``work(dtype)``: in float32 where its rounding is well within the tolerance."""
        if self.rounding is None:
            return work(self.operator.dtype)
        safe = self.rounding <= jnp.minimum(_MOST_ROUNDING, tolerance / jnp.sqrt(self.n))
        return jax.lax.cond(safe, partial(work, np.float32), partial(work, np.float64))

    def _kernel_product(self, dtype: DTypeLike) -> MatVec:
        return self.built.times or as_dtype(self.operator, dtype).kernel_product(self.memory_budget)

    def _run(
        self,
        dtype: DTypeLike,
        times: MatVec,
        b: Array,
        tolerance: float,
        scale: ErrorScale,
        allow_inner: bool = True,
    ) -> CGRun:
        """Solve until the squared error in the norm of ``A`` is below ``tolerance² scale(bᵀx)``.

        ``A`` exceeds its noise ``D``, so ``rᵀ D⁻¹ r`` bounds that error for any preconditioner.
        ``times`` is the kernel's product in ``dtype``.
        """
        operator = self.operator
        noise = operator.cells.noise
        eps = float(jnp.finfo(b.dtype).eps)
        tolerance = max(tolerance, 1000 * eps)
        inner = self.built.inner if allow_inner else None

        def measure(r: Array, energy: Array) -> Array:
            return jnp.sqrt(ratio(operator.total((r**2 / noise[:, None]).sum(0)), scale(energy)))

        # The sum all but bounds the condition number of D⁻¹ A, by which rounding is magnified.
        may_drift = 100 * eps * operator.total((operator.variances / noise).sum()) > tolerance
        return iterate(
            partial(operator.matvec, times),
            b,
            inner or self.P.solve,
            measure,
            tolerance,
            self.accuracy.max_iterations,
            flexible=inner is not None,
            verify=may_drift if dtype == b.dtype else False,
            axis=operator.axis,
        )

    def solve(self, b: Array, tolerance: float, scale: ErrorScale = _energy_norm) -> Solution:
        def work(dtype: DTypeLike) -> Solution:
            return self._run(dtype, self._kernel_product(dtype), b, tolerance, scale).solution

        return self._at_precision(work, tolerance)

    def ratios(self, b: Array) -> tuple[Array, Array]:
        """For one column: the factor by which each iteration changes ``rᵀ P⁻¹ r``, and how many."""
        times = self._kernel_product(b.dtype)
        run = self._run(b.dtype, times, b, self.accuracy.tolerance, _energy_norm)
        return run.betas[:, 0], run.solution.iterations[0]

    def remaining(self, b: Array, prior: Array, tolerance: float) -> Solution:
        """``prior - bᵀ A⁻¹ b``: never too low, and too high by at most ``tolerance²`` of itself."""
        least = 100 * jnp.finfo(b.dtype).eps * prior
        solution = self.solve(b, tolerance, lambda energy: jnp.maximum(prior - energy, least))
        return solution._replace(x=prior - self.operator.total((b * solution.x).sum(0)))

    def _probes(self) -> Array:
        """Columns with the covariance ``P``."""
        signs = partial(jax.random.rademacher, dtype=self.operator.dtype)
        return self.P.sample(self._keys[1], self.accuracy.num_probes, signs)

    def _solves(self, b: Array, dtype: DTypeLike) -> _Solves:
        """Solve for ``b = [r, probes]``, with the kernel's products in ``dtype``."""
        tolerance = self.accuracy.tolerance

        def scale(energy: Array) -> Array:
            # A bad fit has a large bᵀx. Capping it at n keeps the error at tolerance² nats a row.
            return jnp.minimum(energy, jnp.maximum(self.n, 1e4 * jnp.finfo(b.dtype).eps * energy))

        times = self._kernel_product(dtype)
        run = self._run(dtype, times, b, tolerance, scale)
        # The coefficients of a flexible run are not those of the Lanczos process.
        lanczos_run = run
        if self.built.inner is not None:
            lanczos_run = self._run(dtype, times, b, tolerance, scale, allow_inner=False)
        x = run.solution.x
        preconditioned_probes = lanczos_run.preconditioned[:, 1:]
        u = jnp.column_stack([x[:, 0], -x[:, 1:] / self.accuracy.num_probes])
        v = jnp.column_stack([x[:, 0], preconditioned_probes])
        first, second = run.solution, lanczos_run.solution
        return _Solves(
            u=u,
            v=v,
            iterations=jnp.maximum(first.iterations, second.iterations).max(),
            residual=jnp.maximum(first.residual, second.residual).max(),
            status=jnp.maximum(first.status, second.status).max(),
            quadratures=log_quadrature(lanczos_run)[1:],
            mixing_gradient=self.operator.mixing_gradient(u, v, times),
            rounding=0.0 if dtype == b.dtype or self.rounding is None else self.rounding,
        )

    def estimate(self, differentiable: Operator, r: Array) -> Estimate:
        """The log density of ``r``. ``differentiable`` is the operator, with its derivatives."""
        operator = self.operator
        count, tolerance = self.accuracy.num_probes, self.accuracy.tolerance
        b = jnp.column_stack([jax.lax.stop_gradient(r), self._probes()])
        solves = self._at_precision(partial(self._solves, b), tolerance)
        u, v = solves.u, solves.v
        # rᵀ A⁻¹ r, and then each probe's zᵀ P⁻¹ z.
        quadratics = operator.total((b * v).sum(0))
        # Each of these estimates log det A - log det P.
        corrections = quadratics[1:] * solves.quadratures
        value = -(quadratics[0] + self.P.log_det + corrections.mean() + self.n * LOG_2PI) / 2
        error = jnp.hypot(corrections.std(ddof=1) / count**0.5, solves.rounding * self.n) / 2

        def signal(dtype: DTypeLike) -> Array:
            return Operator.bilinear(*as_dtype((differentiable, u, v), dtype)).astype(b.dtype)

        # The gradient is half that of trace(uᵀ A v) - 2 aᵀ r, with u, v and a = A⁻¹ r held fixed.
        surrogate = self._at_precision(signal, tolerance)
        surrogate += jnp.vdot(solves.mixing_gradient, differentiable.mixing)
        surrogate += differentiable.cells.noise @ (u * v).sum(1) - 2 * u[:, 0] @ r
        surrogate -= self.built.control_variate(
            differentiable, b[:, 1:] / count**0.5, v[:, 1:] / count**0.5
        )
        status = jnp.where(jnp.isfinite(value), solves.status, Status.BREAKDOWN.value)
        value = with_gradient_of(value, operator.total(surrogate) / 2, (differentiable, r))
        return Estimate(value, error, solves.iterations, solves.residual, status)

    def inverse_diagonal(self) -> Solution:
        """That of ``P⁻¹``, plus the probes' estimate of that of ``A⁻¹ - P⁻¹``."""
        z = self._probes()
        solution = self.solve(z, self.accuracy.tolerance)
        w = self.P.solve(z)
        diagonal = self.P.inverse_diagonal() + ((solution.x - w) * w).mean(1)
        # A row's variance given the others lies between its noise and its whole variance.
        noise = self.operator.cells.noise
        diagonal = jnp.clip(diagonal, 1 / (self.operator.variances + noise), 1 / noise)
        return solution._replace(x=diagonal)

    def sample(self, key: Array, count: int) -> Solution:
        """If ``z`` has the covariance ``P``, then ``(A P⁻¹)^½ z`` has the covariance ``A``."""
        operator, accuracy = self.operator, self.accuracy
        z = self.P.sample(key, count, partial(jax.random.normal, dtype=operator.dtype))
        room = max(int(self.memory_budget / (z.size * z.dtype.itemsize)), _LEAST_LANCZOS_STEPS)
        steps = min(accuracy.max_iterations, _MOST_LANCZOS_STEPS, room)
        matvec = partial(operator.matvec, self._kernel_product(z.dtype))
        # Lanczos cannot get below the rounding error of P⁻¹, which in float32 can be large.
        signal_to_noise = operator.total((operator.variances / operator.cells.noise).sum())
        rounding = jnp.finfo(z.dtype).eps * signal_to_noise
        tolerance = jnp.maximum(accuracy.tolerance, jnp.minimum(10 * rounding, _LOOSEST_DRAW))
        return lanczos(matvec, z, jnp.sqrt, tolerance, steps, self.P.solve, operator.axis)
