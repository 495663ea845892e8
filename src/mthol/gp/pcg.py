"""The likelihood by one batched run of preconditioned conjugate gradients."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from mthol.gp.covariance import Covariance
from mthol.gp.engine import Engine
from mthol.gp.operator import Operator, is_crossed, lay_out, num_points
from mthol.gp.pivoted import Ranks, choose_ranks
from mthol.gp.preconditioners import PivotedCholesky, Preconditioner
from mthol.gp.solver import MEMORY_BUDGET, Estimate, Solver
from mthol.linalg import sharding
from mthol.linalg.cg import Solution
from mthol.linalg.precision import full_precision
from mthol.trees import Node, is_known, require_count, static

# The square root of the largest relative error in a predictive variance.
_VARIANCE_TOLERANCE = 0.095
# Means magnify the error of their solve, which is made only once.
_SOLVE_TIGHTENING = 1e-3


def as_key(key: Any, owner: str) -> Array:
    if key is None:
        raise ValueError(f"{owner} makes random choices. Give it a key: key=jax.random.key(0).")
    is_seed = not np.shape(key) and jnp.issubdtype(getattr(key, "dtype", int), jnp.integer)
    return jax.random.key(key) if is_seed else key


def check_resources(memory_budget: Any, mesh: Any) -> None:
    if not isinstance(memory_budget, int | float) or not memory_budget > 0:
        raise ValueError(f"memory_budget must be a number of bytes, not {memory_budget!r}.")
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError("mesh must be a jax.sharding.Mesh, such as jax.make_mesh((2,), ('rows',)).")


def _ratios(engine: Engine, _: Operator, r: Array, __: Any) -> tuple[None, Any]:
    return None, engine.ratios(r[:, None])


class _Iterative(Node):
    solver: "PCG"
    covariance: Covariance

    def solve(self, v: Array) -> Solution:
        tolerance = self.solver.tolerance * _SOLVE_TIGHTENING
        return self.solver._solution(self.covariance, lambda e, b, _: e.solve(b, tolerance), v)

    def remaining(self, cross: Array, prior: Array) -> Solution:
        def work(engine: Engine, _: Operator, b: Array, prior: Array) -> tuple[None, Solution]:
            return None, engine.remaining(b, prior, _VARIANCE_TOLERANCE)

        return self.solver._on_cells(self.covariance, work, cross, prior)[1]

    def inverse_diagonal(self) -> Solution:
        return self.solver._solution(self.covariance, lambda e, *_: e.inverse_diagonal())


class PCG(Solver):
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

    key: Any = None
    _: KW_ONLY
    preconditioner: Preconditioner = PivotedCholesky()
    num_probes: int = static(default=15)
    tolerance: float = static(default=3e-3)
    max_iterations: int = static(default=1000)
    memory_budget: float = static(default=MEMORY_BUDGET)
    mixed_precision: bool = static(default=True)
    mesh: Mesh | None = static(default=None)
    _pivots: Array | None = None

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
        if self.mesh is not None and not isinstance(self.preconditioner, PivotedCholesky):
            raise ValueError(
                "Only the default preconditioner runs on a mesh. Leave one of them out."
            )

    def _for(self, covariance: Covariance) -> Solver:
        parts = covariance.noise_variance, covariance.row_noise, covariance.task
        if (
            is_known(parts)
            and is_known(noise := covariance.noise)
            and not np.all(np.asarray(noise) > 0)
        ):
            raise ValueError(
                "PCG needs a noise variance above 0 in every row. Try 1e-6 of the signal's."
            )
        return self._replace(key=as_key(self.key, "PCG"))

    def _ranks(self, covariance: Covariance) -> Ranks:
        # The mesh is left out, so that any number of devices gives the same answer.
        points, m, P = num_points(covariance), len(covariance.B), self.preconditioner
        cells = points * m if is_crossed(covariance) else points
        memory = self.memory_budget / covariance.dtype.itemsize
        asked = (P.rank, P.task_rank) if isinstance(P, PivotedCholesky) else (None, None)
        return choose_ranks(points, cells, m, memory, *asked)

    @full_precision
    def _on_cells(
        self, covariance: Covariance, work: Callable[..., Any], v: Any = None, whole: Any = None
    ) -> tuple[Any, Any]:
        """Run ``work(engine, operator, v, whole)`` on each device; it returns (cells, anything)."""
        mesh = self.mesh
        cells, placement = lay_out(covariance, 1 if mesh is None else mesh.size)
        rows = (covariance, placement) if mesh is None else None
        ranks, crossed = self._ranks(covariance), is_crossed(covariance)

        def on_device(split: Any, shared: Any, axis: sharding.Axis) -> tuple[Any, Any]:
            solver, kernel, B, whole = shared
            operator = Operator(kernel, B, split[0], crossed, axis)
            engine = Engine(solver, jax.lax.stop_gradient(operator), ranks, rows)
            return work(engine, operator, split[1], whole)

        split = cells, jax.tree.map(placement.scatter, v)
        shared = self, covariance.kernel, covariance.B, whole
        out, rest = sharding.over_rows(on_device, mesh, split, shared)
        return jax.tree.map(placement.gather, out), rest

    def _solution(
        self,
        covariance: Covariance,
        find: Callable[..., Solution],
        v: Any = None,
        whole: Any = None,
    ) -> Solution:
        def work(engine: Engine, _: Operator, v: Any, whole: Any) -> tuple[Array, Any]:
            x, *rest = find(engine, v, whole)
            return x, rest

        x, rest = self._on_cells(covariance, work, v, whole)
        return Solution(x, *rest)

    def _fixed(self, covariance: Covariance) -> Self:
        return self._prepared(covariance)[0]

    def _prepared(self, covariance: Covariance) -> tuple[Self, Array]:
        """With its pivots or neighbours fixed; and the preconditioner's log determinant."""
        pivots, log_det = self._on_cells(covariance, lambda e, *_: (None, (e.pivots, e.P.log_det)))[
            1
        ]
        return self._replace(_pivots=pivots), log_det

    def _residuals(self, covariance: Covariance, r: Array) -> Any:
        """The relative residual of a solve at each iteration, in the norm of ``P⁻¹``."""
        ratios, count = jax.jit(PCG._on_cells, static_argnums=2)(self, covariance, _ratios, r)[1]
        return np.sqrt(np.cumprod(np.append(1.0, np.abs(ratios[: int(count)]))))

    def _loose(self) -> Self:
        return self._replace(tolerance=self.tolerance / _SOLVE_TIGHTENING)

    def _estimate(self, covariance: Covariance, r: Array) -> Estimate:
        return self._on_cells(covariance, lambda e, live, r, _: (None, e.estimate(live, r)), r)[1]

    def _system(self, covariance: Covariance) -> _Iterative:
        return _Iterative(self, covariance)

    def _sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        return self._solution(covariance, lambda e, _, key: e.sample(key, count), None, key)

    def _signal(self, covariance: Covariance, v: Array) -> Array:
        return self._on_cells(covariance, lambda _, live, v, __: (live.signal(v), None), v)[0]
