"""The likelihood by one batched run of preconditioned conjugate gradients."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Self

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.operator import Operator, is_crossed, lay_out
from mthol.gp.preconditioners.base import Preconditioner, Setting
from mthol.gp.preconditioners.pivoted import PivotedCholesky
from mthol.gp.preconditioners.vecchia import Vecchia, explained_nearby
from mthol.gp.solvers.base import MEMORY_BUDGET, Keyed, Solver
from mthol.gp.solvers.engine import Accuracy, Engine
from mthol.linalg import sharding
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import Estimate
from mthol.linalg.precision import full_precision
from mthol.trees import Node, PyTree, is_known, require_count, saved_as, static

#: What one device does: see `PCG.on_cells`.
Work = Callable[[Engine, Operator, Array, Array], tuple[Array | None, PyTree]]
# The square root of the largest relative error in a predictive variance.
_VARIANCE_TOLERANCE = 0.095
# Predictive means magnify the error in A⁻¹ y, so that one solve runs to a tighter tolerance.
_SOLVE_TIGHTENING = 1e-3
# Where neighbours suffice to precondition, a solve for each new row's variance would be wasted.
# From this many rows, the variance is conditioned on the `_NEARBY` most correlated ones.
_LEAST_ROWS_FOR_NEARBY = 10_000
_NEARBY = 192


def check_resources(memory_budget: object, mesh: object) -> None:
    if not isinstance(memory_budget, int | float) or not memory_budget > 0:
        raise ValueError(f"memory_budget must be a number of bytes, not {memory_budget!r}.")
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError("mesh must be a jax.sharding.Mesh, such as jax.make_mesh((2,), ('rows',)).")


class _Iterative(Node):
    """The `System` of `PCG`. Nothing is kept, so each call builds the preconditioner again."""

    solver: "PCG"
    covariance: Covariance

    def solve(self, v: Array) -> Solution:
        tolerance = self.solver.tolerance * _SOLVE_TIGHTENING
        return self.solver._solution(
            self.covariance, lambda engine, b, _: engine.solve(b, tolerance), v
        )

    def remaining(self, cross: Array, prior: Array) -> Solution:
        if isinstance(self.solver.preconditioner, Vecchia) and len(cross) >= _LEAST_ROWS_FOR_NEARBY:
            return Solution.direct(prior - explained_nearby(self.covariance, cross, _NEARBY))

        def work(engine: Engine, _: Operator, b: Array, prior: Array) -> tuple[None, Solution]:
            return None, engine.remaining(b, prior, _VARIANCE_TOLERANCE)

        _, solution = self.solver.on_cells(self.covariance, work, cross, prior)
        return solution

    def inverse_diagonal(self) -> Solution:
        return self.solver._solution(self.covariance, lambda engine, *_: engine.inverse_diagonal())


class PCG(Keyed):
    """Preconditioned conjugate gradients, with a stochastic log determinant and gradient.

    Parameters
    ----------
    key : PRNG key or int
        For the probes and the preconditioner. An estimator supplies one if it is left out.
    preconditioner : one of `mthol.preconditioners`, default PivotedCholesky()
    num_probes : int, default 15
        The standard error falls as its square root.
    tolerance : float, default 0.003
        A bound on each solve's relative error, in the norm of the covariance. It costs the log
        density about ``tolerance²`` nats a row at most.
    max_iterations : int, default 1000
    memory_budget : float, default 2e9
        In bytes, on each device. A kernel matrix larger than this is never stored, but rebuilt in
        tiles at each iteration. The default preconditioner takes up to about as much again.
    mixed_precision : bool, default True
        On large float64 problems, make the kernel's products in float32 whenever their measured
        rounding is within the tolerance. The standard error includes it.
    mesh : jax.sharding.Mesh, optional
        Divide the rows among all of its devices.
    """

    is_stochastic = True
    is_approximate = True
    _: KW_ONLY
    preconditioner: Preconditioner = PivotedCholesky()
    num_probes: int = static(default=15)
    tolerance: float = static(default=3e-3)
    max_iterations: int = static(default=1000)
    memory_budget: float = static(default=MEMORY_BUDGET)
    mixed_precision: bool = static(default=True)
    mesh: Mesh | None = static(default=None)
    _pivots: Array | None = saved_as("pivots", default=None)

    def __post_init__(self) -> None:
        require_count("num_probes", self.num_probes, 2)
        require_count("max_iterations", self.max_iterations)
        check_resources(self.memory_budget, self.mesh)
        if not 0 < self.tolerance < 1:
            raise ValueError(f"tolerance must be between 0 and 1, not {self.tolerance!r}.")
        if not isinstance(self.preconditioner, Preconditioner):
            raise TypeError(
                f"preconditioner must be one of mthol.preconditioners, such as Nystrom(), or "
                f"Identity() for none; not {self.preconditioner!r}."
            )
        if self.mesh is not None and not self.preconditioner.runs_on_mesh:
            raise ValueError(
                "Only the default preconditioner runs on a mesh. Leave one of them out."
            )

    def resolve(self, covariance: Covariance) -> Solver:
        parts = covariance.noise_variance, covariance.row_noise, covariance.task
        noise = covariance.noise if is_known(parts) else 1.0
        if is_known(noise) and not np.all(np.asarray(noise) > 0):
            raise ValueError(
                "PCG needs a noise variance above 0 in every row. Try 1e-6 of the signal's."
            )
        return self._replace(key=self._key)

    def reseeded(self, number: int) -> Self:
        return self._replace(key=jax.random.fold_in(self._key, number))

    def with_preconditioner(self, preconditioner: Preconditioner) -> Self:
        return self._replace(preconditioner=preconditioner)

    def released(self) -> Self:
        return self._replace(_pivots=None)

    @full_precision
    def on_cells(
        self, covariance: Covariance, work: Work, v: Array | None = None, whole: Array | None = None
    ) -> tuple[PyTree, PyTree]:
        """Run ``work(engine, operator, v, whole)`` on each device, with its cells of ``v``.

        That operator carries the derivatives, and the engine's does not. ``work`` returns an array
        over cells, which comes back over rows, and any other result.
        """
        cells, placement = lay_out(covariance, 1 if self.mesh is None else self.mesh.size)
        accuracy = Accuracy(self.num_probes, self.tolerance, self.max_iterations)

        def on_device(split: PyTree, shared: PyTree, axis: sharding.Axis) -> tuple[PyTree, PyTree]:
            cells, v = split
            key, pivots, terms, whole = shared
            differentiable = Operator(terms, cells, is_crossed(covariance), axis)
            operator = jax.lax.stop_gradient(differentiable)
            setting = Setting(operator, covariance, placement, key, pivots, self.memory_budget)
            engine = Engine(setting, self.preconditioner, accuracy, self.mixed_precision)
            return work(engine, differentiable, v, whole)

        split = cells, jax.tree.map(placement.scatter, v)
        shared = self._key, self._pivots, covariance.terms, whole
        over_cells, others = sharding.over_rows(on_device, self.mesh, split, shared)
        return jax.tree.map(placement.gather, over_cells), others

    def _solution(
        self,
        covariance: Covariance,
        find: Callable[..., Solution],
        v: Array | None = None,
        whole: Array | None = None,
    ) -> Solution:
        """`on_cells`, for a ``find(engine, v, whole)`` whose ``x`` is over the cells."""

        def work(engine: Engine, _: Operator, v: Array, whole: Array) -> tuple[Array, Solution]:
            solution = find(engine, v, whole)
            return solution.x, solution._replace(x=None)  # type: ignore[arg-type]

        x, solution = self.on_cells(covariance, work, v, whole)
        return solution._replace(x=x)

    def fixed(self, covariance: Covariance) -> Self:
        solver, _, _ = self.prepared(covariance)
        return solver

    def prepared(self, covariance: Covariance) -> tuple[Self, Array, Array]:
        """The `fixed` solver, its pivots or neighbours, and the preconditioner's ``log det``."""

        def work(engine: Engine, *_: object) -> tuple[None, PyTree]:
            return None, (engine.built.pivots, engine.P.log_det)

        _, (pivots, log_det) = self.on_cells(covariance, work)
        return self._replace(_pivots=pivots), pivots, log_det

    @jax.jit
    def _ratios(self, covariance: Covariance, r: Array) -> tuple[Array, Array]:
        def work(engine: Engine, _: Operator, r: Array, __: Array) -> tuple[None, PyTree]:
            return None, engine.ratios(r[:, None])

        _, (ratios, count) = self.on_cells(covariance, work, r)
        return ratios, count

    def residuals(self, covariance: Covariance, r: Array) -> np.ndarray:
        ratios, count = self._ratios(covariance, r)
        return np.sqrt(np.cumprod(np.append(1.0, np.abs(ratios[: int(count)]))))

    def loose(self) -> Self:
        return self._replace(tolerance=self.tolerance / _SOLVE_TIGHTENING)

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        def work(engine: Engine, operator: Operator, r: Array, _: Array) -> tuple[None, Estimate]:
            return None, engine.estimate(operator, r)

        _, estimate = self.on_cells(covariance, work, r)
        return estimate

    def system(self, covariance: Covariance) -> _Iterative:
        return _Iterative(self, covariance)

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        return self._solution(
            covariance, lambda engine, _, key: engine.sample(key, count), whole=key
        )

    def signal(self, covariance: Covariance, v: Array) -> Array:
        def work(_: Engine, operator: Operator, v: Array, __: Array) -> tuple[Array, None]:
            return operator.signal(v), None

        product, _ = self.on_cells(covariance, work, v)
        return product
