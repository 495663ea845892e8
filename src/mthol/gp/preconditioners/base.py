"""What every preconditioner provides."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from mthol.gp.covariance.matrix import Covariance, only_term
from mthol.gp.covariance.operator import Operator, Placement
from mthol.linalg.cg import MatVec
from mthol.linalg.sparse import SparseRows
from mthol.linalg.woodbury import Diagonal, Woodbury
from mthol.trees import Node, T, require_counts


class Factor(Protocol):
    """A factorised matrix ``P``. ``sample`` gives columns with the covariance ``P``."""

    @property
    def log_det(self) -> Array: ...
    def solve(self, v: Array) -> Array: ...
    def sample(self, key: Array, count: int, draw: Callable[..., Array]) -> Array: ...
    def inverse_diagonal(self) -> Array: ...


class OnRows(NamedTuple):
    """A `Factor` over the rows, as one over the operator's cells."""

    inner: Factor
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


class Setting(NamedTuple):
    """What to build from. On a mesh, only ``operator`` holds values that the device may read."""

    operator: Operator
    #: This alone carries derivatives.
    covariance: Covariance
    #: Where its rows lie among the operator's cells.
    placement: Placement
    key: Array
    #: The choices of an earlier build, which this one must keep.
    pivots: Array | None
    #: In bytes, on each device.
    memory_budget: float


class Built(NamedTuple):
    """A preconditioner over the operator's cells, and its random choices."""

    P: Factor
    #: Its pivots or neighbours, if it has any.
    pivots: Array | None = None
    #: Of the operator, the probes and ``P⁻¹`` times them. Its derivative has the mean 0.
    control_variate: Callable[[Operator, Array, Array], Array | float] = lambda *_: 0.0
    #: The operator's `kernel_product`, if it had to be built already.
    times: MatVec | None = None
    #: Takes the place of ``P.solve`` in all but the log determinant.
    inner: MatVec | None = None


class Preconditioner(Node):
    """An approximation ``P`` of the covariance that is cheap to invert.

    A subclass writes one of `build`, `inner_solve` and `factorize`.
    """

    #: Whether one run of PCG gives the log determinant too. If not, a run of plain CG does.
    gives_log_determinant: ClassVar[bool] = True
    runs_on_mesh: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_counts(self, rank=1, task_rank=1, block_size=1, grid_size=2, num_neighbors=1)

    def build(self, covariance: Covariance, matvec: MatVec, key: Array) -> Woodbury:
        """``P`` over the rows, by default the identity. ``matvec`` includes the noise."""
        ones = jnp.ones_like(covariance.noise)
        return Woodbury.of(jnp.zeros((len(ones), 1), covariance.dtype), Diagonal(ones))

    def inner_solve(self, covariance: Covariance, matvec: MatVec) -> MatVec | None:
        """A rough product with ``P⁻¹`` over the rows, for a ``P`` that has no factors."""
        return None

    def factorize(self, setting: Setting) -> Built:
        """All that PCG needs. By default it comes from `build` and `inner_solve`."""
        operator, placement = setting.operator, setting.placement
        covariance = jax.lax.stop_gradient(setting.covariance)
        times = operator.kernel_product(setting.memory_budget)

        def matvec(v: Array) -> Array:
            return placement.gather(operator.matvec(times, placement.scatter(v)))

        built = Built(OnRows(self.build(covariance, matvec, setting.key), placement), times=times)
        solve = self.inner_solve(covariance, matvec)
        if solve is None:
            return built
        return built._replace(inner=lambda v: placement.scatter(solve(placement.gather(v))))


def require_kernel(covariance: Covariance, kind: type[T], message: str) -> tuple[T, Array, Array]:
    """The only term's kernel and ``B``, if that is of this kind; and the inputs, if dense."""
    term = only_term(covariance.terms)
    if term is None or not isinstance(term.kernel, kind) or isinstance(covariance.X, SparseRows):
        raise ValueError(f"{message}, one term and dense inputs. Use the default, PivotedCholesky.")
    return term.kernel, term.B, jnp.asarray(covariance.X)
