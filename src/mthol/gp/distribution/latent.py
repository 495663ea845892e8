"""A GP's latent functions at its rows, in the terms that `mthol.approximate` works in."""

from collections.abc import Callable
from typing import Self, cast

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
from mthol.trees import Node, T, static


def with_precision(covariance: Covariance, precision: Array) -> Covariance:
    """With the noise ``1 / precision`` in each row, in place of any that it had."""
    return covariance._replace(
        noise_variance=0 * covariance.noise_variance, row_noise=1 / precision
    )


class LatentProcess(Node):
    """Independent functions with one covariance, whose noise is ignored: a `LatentGaussian`."""

    solver: Solver
    covariance: Covariance
    #: The prior mean: ``(rows,)`` or ``(rows, functions)``.
    loc: Array
    #: ``K``, if the solver is dense, so that it is built once for all the sweeps.
    matrix: Array | None = None
    #: Whether it uses expectation propagation, which needs a direct solver, or Laplace's method.
    propagates: bool = static(default=False)

    def propagating(self) -> Self:
        rows = self.covariance.rows
        matrix = self.covariance.entries(rows, rows) if self.solver.is_dense else None
        return self._replace(matrix=matrix, propagates=True)

    def _per_function(self, function: Callable[..., T], *arguments: object) -> T:
        """Apply it to each latent function. They are the first axis of arguments and results."""
        if self.loc.ndim == 1:
            return function(*arguments)
        return jax.lax.map(lambda of_function: function(*of_function), arguments)

    def condition(self, pseudo_targets: Array, precision: Array) -> Marginals:
        def marginals(y: Array, precision: Array, loc: Array) -> tuple[Array, Array]:
            noise = 1 / precision
            if self.matrix is None:
                noisy = with_precision(self.covariance, precision)
                system = cast(DirectSystem, self.solver.system(noisy))
            else:
                matrix = self.matrix + jnp.diag(noise)
                system = Triangle(jnp.linalg.cholesky(matrix, symmetrize_input=False))
            alpha = system.solve((y - loc)[:, None]).x[:, 0]
            # With A = K + D, the posterior has the mean y - D α and the covariance D - D A⁻¹ D.
            variance = jnp.maximum(noise - noise**2 * system.inverse_diagonal().x, 1e-300)
            return y - noise * alpha, variance

        mean, variance = self._per_function(marginals, pseudo_targets.T, precision.T, self.loc.T)
        return Marginals(mean.T, variance.T)

    def signal(self, v: Array) -> Array:
        return self.solver.signal(self.covariance, v.reshape(len(v), -1)).reshape(v.shape)

    def solver_at(self, precision: Array) -> Callable[[Array], tuple[Array, Array]]:
        solver = self.solver.loose()
        systems = self._per_function(
            lambda w: solver.system(with_precision(self.covariance, w)), precision.T
        )

        def solve(r: Array) -> tuple[Array, Array]:
            solution = self._per_function(
                lambda system, b: system.solve(b[:, None]).column(0), systems, r.T
            )
            return solution.x.T, solution.status.max().astype(int)

        return solve

    def log_density(self, r: Array, precision: Array) -> Estimate:
        def estimate(r: Array, precision: Array) -> Estimate:
            return self.solver.estimate(with_precision(self.covariance, precision), r)

        estimates = self._per_function(estimate, r.T, precision.T)
        return Estimate(
            value=estimates.value.sum(),
            # The functions' estimates share their probes, so their errors add.
            standard_error=estimates.standard_error.sum(),
            iterations=estimates.iterations.max(),
            residual=estimates.residual.max(),
            status=estimates.status.max(),
        )

    def log_evidence(self, targets: Targets, memory: Array) -> tuple[Estimate, Array]:
        """Approximately; and a ``(2, *loc.shape)`` memory from which the next call can start.

        The memory holds the sites, or else the mode's ``alpha`` and ``f``.
        """
        if self.propagates:
            evidence, sites = propagation.log_evidence(self, targets, Sites(*memory))
            return evidence, jnp.stack(sites)
        evidence, mode = laplace.log_evidence(self, targets, start=memory[0])
        return evidence, jnp.stack([mode.alpha, mode.f])

    def as_regression(self, targets: Targets) -> tuple[Array, Array, Array]:
        """The pseudo-targets and precisions that give the approximate posterior, and a status."""
        if not self.propagates:
            return laplace.as_regression(self, targets)
        sites, _, status = propagation.settle(self, targets, Sites(0 * self.loc, 0 * self.loc))
        return sites.pseudo_targets, sites.weighted(targets), status
