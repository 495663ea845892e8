"""A GP's latent functions at its rows, in the terms that `mthol.approximate` works in."""

from collections.abc import Callable
from typing import Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from mthol.approximate import laplace, propagation
from mthol.approximate.latent import Marginals, Targets
from mthol.approximate.propagation import Sites
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.solvers.base import DirectSystem, Solver
from mthol.gp.solvers.cholesky import Triangle
from mthol.linalg.estimate import Estimate
from mthol.trees import Node, static

T = TypeVar("T")


def with_precision(covariance: Covariance, precision: Array) -> Covariance:
    return covariance._replace(
        noise_variance=0 * covariance.noise_variance, row_noise=1 / precision
    )


class LatentProcess(Node):
    """Independent functions with one covariance, whose noise is ignored: a `LatentGaussian`.

    ``loc`` is ``(rows,)`` or ``(rows, functions)``. If it ``propagates``, which needs a direct
    solver, it uses expectation propagation; and otherwise Laplace's method. A dense solver's
    ``matrix`` is built once for all the sweeps.
    """

    solver: Solver
    covariance: Covariance
    loc: Array
    matrix: Array | None = None
    propagates: bool = static(default=False)

    def propagating(self) -> Self:
        rows = self.covariance.rows
        matrix = self.covariance.entries(rows, rows) if self.solver.is_dense else None
        return self._replace(matrix=matrix, propagates=True)

    def _each(self, function: Callable[..., T], *arguments: object) -> T:
        """Apply it to each latent function. They are the first axis of arguments and results."""
        if self.loc.ndim == 1:
            return function(*arguments)
        return jax.lax.map(lambda own: function(*own), arguments)

    def condition(self, pseudo_targets: Array, precision: Array) -> Marginals:
        def one(y: Array, precision: Array, loc: Array) -> tuple[Array, Array]:
            noise = 1 / precision
            if self.matrix is None:
                whole = with_precision(self.covariance, precision)
                system = cast(DirectSystem, self.solver.system(whole))
            else:
                matrix = self.matrix + jnp.diag(noise)
                system = Triangle(jnp.linalg.cholesky(matrix, symmetrize_input=False))
            alpha = system.solve((y - loc)[:, None]).x[:, 0]
            variance = jnp.maximum(noise - noise**2 * system.inverse_diagonal().x, 1e-300)
            return y - noise * alpha, variance

        mean, variance = self._each(one, pseudo_targets.T, precision.T, self.loc.T)
        return Marginals(mean.T, variance.T)

    def signal(self, v: Array) -> Array:
        return self.solver.signal(self.covariance, v.reshape(len(v), -1)).reshape(v.shape)

    def solver_at(self, precision: Array) -> Callable[[Array], tuple[Array, Array]]:
        solver, covariance = self.solver.loose(), self.covariance
        systems = self._each(lambda w: solver.system(with_precision(covariance, w)), precision.T)

        def solve(r: Array) -> tuple[Array, Array]:
            found = self._each(lambda system, b: system.solve(b[:, None]).column(0), systems, r.T)
            return found.x.T, found.status.max().astype(int)

        return solve

    def log_density(self, r: Array, precision: Array) -> Estimate:
        def one(r: Array, w: Array) -> Estimate:
            return self.solver.estimate(with_precision(self.covariance, w), r)

        value, error, *worst = self._each(one, r.T, precision.T)
        # The functions' estimates share their probes, so their errors add.
        return Estimate(value.sum(), error.sum(), *(x.max() for x in worst))

    def log_evidence(self, targets: Targets, memory: Array) -> tuple[Estimate, Array]:
        """Approximately; and a ``(2, *loc.shape)`` memory from which the next call can start."""
        if self.propagates:
            found, sites = propagation.log_evidence(self, targets, Sites(*memory))
            return found, jnp.stack(sites)
        found, mode = laplace.log_evidence(self, targets, memory[0])
        return found, jnp.stack([mode.alpha, mode.f])

    def as_regression(self, targets: Targets) -> tuple[Array, Array, Array]:
        """The pseudo-targets and precisions that give the approximate posterior, and a status."""
        if not self.propagates:
            return laplace.as_regression(self, targets)
        sites, _, status = propagation.settle(self, targets, Sites(0 * self.loc, 0 * self.loc))
        return sites.pseudo_targets, sites.weighted(targets), status
