"""What every solver provides."""

from typing import ClassVar, NamedTuple, Protocol, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import Points
from mthol.gp.preconditioners.base import Preconditioner
from mthol.linalg import tiles
from mthol.linalg.blockwise import Blockwise
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import Estimate
from mthol.linalg.woodbury import Woodbury
from mthol.trees import Node

#: The default ``memory_budget``, in bytes.
MEMORY_BUDGET = 2e9


class SolverCost(NamedTuple):
    """Roughly what a structured solver takes for a log density and its gradient."""

    #: In operations of a matrix product.
    work: float
    #: In numbers.
    largest_array: float


class System(Protocol):
    """A covariance ``A``, prepared for solves. Nothing here carries a derivative."""

    def solve(self, v: Array) -> Solution:
        """``A⁻¹ v`` for an ``(n, k)`` array."""

    def remaining(self, cross: Array, prior: Array) -> Solution:
        """``prior - diag(crossᵀ A⁻¹ cross)``."""

    def inverse_diagonal(self) -> Solution:
        """The diagonal of ``A⁻¹``."""


class DirectSystem(System, Protocol):
    """That of a solver that `is_direct`."""

    @property
    def log_det(self) -> Array: ...


class FactoredSystem(Node):
    """The `DirectSystem` of a matrix that Woodbury's identity inverts."""

    matrix: Woodbury | Blockwise

    @property
    def log_det(self) -> Array:
        return self.matrix.log_det

    def solve(self, v: Array) -> Solution:
        return Solution.direct(self.matrix.solve(v))

    def remaining(self, cross: Array, prior: Array) -> Solution:
        return Solution.direct(prior - self.matrix.quadratic(cross))

    def inverse_diagonal(self) -> Solution:
        return Solution.direct(self.matrix.inverse_diagonal())


class Solver(Node):
    """A way to compute with a `Covariance`. Call `resolve` first, and use the solver it returns."""

    #: Its density is a random estimate, with a standard error, and its solves iterate.
    is_stochastic: ClassVar[bool] = False
    #: It factorises the whole matrix.
    is_dense: ClassVar[bool] = False
    #: It is exact for a sum of terms, and each row's variance costs little more than a solve.
    is_direct: ClassVar[bool] = False
    #: Its density is not the exact one.
    is_approximate: ClassVar[bool] = False
    #: It works on the covariance itself, and not on a cheaper one in its place.
    keeps_covariance: ClassVar[bool] = True
    #: It is as good for a sum of terms as for one.
    suits_sums: ClassVar[bool] = True
    #: It leaves the method and the preconditioner to be chosen from the data.
    is_automatic: ClassVar[bool] = False
    # Not annotated, so that only the solvers that declare them take them as arguments.
    memory_budget = MEMORY_BUDGET
    mesh = cast(Mesh | None, None)
    preconditioner = cast(Preconditioner | None, None)

    def with_key(self, seed: int | Array) -> Self:
        """With this key, if the solver takes one and has none."""
        return self

    def reseeded(self, number: int) -> Self:
        """With the ``number``-th independent set of random probes, if it uses any."""
        return self

    def resolve(self, covariance: Covariance) -> "Solver":
        """The solver that does the work; an error if this one cannot."""
        return self

    def for_prediction(self, covariance: Covariance) -> "Solver":
        """`resolve`, for one set of hyperparameters and many solves."""
        return self.resolve(covariance)

    def informed_by(self, used: "Solver") -> Self:
        """With what a fit learned while it ran on ``used``, which `resolve` gave."""
        return self

    def fixed(self, covariance: Covariance) -> Self:
        """With its pivots held, so that the density is smooth in the hyperparameters."""
        return self

    def released(self) -> Self:
        """Without the pivots that `fixed` chose for its preconditioner, to use on other rows."""
        return self

    def loose(self) -> Self:
        """With solves that need only meet the stated tolerance, as a Newton step's do."""
        return self

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        """The log density of ``r`` under a zero mean, with its first derivatives."""
        raise NotImplementedError

    def system(self, covariance: Covariance) -> System:
        """The covariance, prepared for solves."""
        raise NotImplementedError

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        """``(n, count)`` draws with a zero mean."""
        raise NotImplementedError

    def signal(self, covariance: Covariance, v: Array) -> Array:
        """The covariance without its noise, times ``v``, with its derivatives."""
        return tiles.product(covariance.entries, covariance.rows, covariance.rows, v)

    def cross(self, covariance: Covariance, rows: Points) -> Array:
        """The ``(n, k)`` covariance between the observations and new rows."""
        return covariance.entries(covariance.rows, rows)

    def moments(
        self, system: System, covariance: Covariance, alpha: Array, rows: Points, spread: bool
    ) -> tuple[Array, Solution | None]:
        """At new rows, given ``alpha = A⁻¹ y``: the means, and with ``spread`` the variances."""
        cross = self.cross(covariance, rows)
        mean = alpha @ cross
        if not spread:
            return mean, None
        return mean, system.remaining(cross, covariance.variances(rows))

    def residuals(self, covariance: Covariance, r: Array) -> np.ndarray:
        """The relative residual at each iteration of a solve, in the preconditioner's norm."""
        raise ValueError(f"{type(self).__name__} does not iterate. Use solvers.PCG.")


class Keyed(Solver):
    """A solver that makes random choices, from a PRNG key or an integer seed."""

    key: Array | int | None = None

    def with_key(self, seed: int | Array) -> Self:
        return self._replace(key=seed) if self.key is None else self

    @property
    def _key(self) -> Array:
        if self.key is None:
            name = type(self).__name__
            raise ValueError(f"{name} makes random choices. Give it a key: key=jax.random.key(0).")
        is_seed = not jnp.ndim(self.key) and jnp.issubdtype(jnp.result_type(self.key), jnp.integer)
        return jax.random.key(self.key) if is_seed else cast(Array, self.key)
