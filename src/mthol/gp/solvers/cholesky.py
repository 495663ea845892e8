"""The exact solver for any covariance, by a dense Cholesky factor."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.solvers.base import Solver
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import LOG_2PI, Estimate
from mthol.linalg.low_rank import inverse_from_root, log_det_from_root
from mthol.linalg.precision import full_precision
from mthol.memory import require_memory
from mthol.trees import Node


def _root(A: Array) -> Array:
    # Averaging with the transpose would take as long as the factorisation.
    return jnp.linalg.cholesky(A, symmetrize_input=False)


def _factorize(A: Array, r: Array) -> tuple[Array, Array, Array]:
    """The Cholesky factor, ``A⁻¹ r``, and the log density of ``r``."""
    root = _root(A)
    alpha = cho_solve((root, True), r)
    return root, alpha, -(r @ alpha + len(r) * LOG_2PI) / 2 - jnp.log(jnp.diagonal(root)).sum()


@jax.custom_jvp
def _log_density(A: Array, r: Array) -> Array:
    _, _, value = _factorize(A, r)
    return value


@_log_density.defjvp
@full_precision
def _log_density_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    root, alpha, value = _factorize(*primals)
    d_A, d_r = tangents
    # Rasmussen and Williams (2006), Eq. (5.9).
    gradient = (jnp.outer(alpha, alpha) - inverse_from_root(root)) / 2
    return value, (gradient * d_A).sum() - alpha @ d_r


class Triangle(Node):
    """The `DirectSystem` of a dense matrix."""

    #: Its lower Cholesky factor.
    root: Array

    @property
    def log_det(self) -> Array:
        return log_det_from_root(self.root)

    def solve(self, v: Array) -> Solution:
        return Solution.direct(cho_solve((self.root, True), v))

    def remaining(self, cross: Array, prior: Array) -> Solution:
        return Solution.direct(prior - (solve_triangular(self.root, cross, lower=True) ** 2).sum(0))

    def inverse_diagonal(self) -> Solution:
        return Solution.direct(jnp.diagonal(inverse_from_root(self.root)))


class Cholesky(Solver):
    """Factorise the dense covariance: exact, in time ``n³`` and memory ``n²``."""

    is_dense = True
    is_direct = True

    def resolve(self, covariance: Covariance) -> Solver:
        remedy = "Use solvers.Auto or solvers.PCG."
        require_memory(len(covariance), covariance.dtype, "A Cholesky factor", remedy)
        return self

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        return Estimate.direct(_log_density(covariance.dense(), r))

    def system(self, covariance: Covariance) -> Triangle:
        return Triangle(_root(covariance.dense()))

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        normal = jax.random.normal(key, (len(covariance), count), covariance.dtype)
        return Solution.direct(self.system(covariance).root @ normal)
