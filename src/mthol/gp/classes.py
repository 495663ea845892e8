"""Two classes: the choice between expectation propagation and the Laplace approximation."""

import jax.numpy as jnp
from jax import Array

from mthol.gp import laplace, propagation
from mthol.gp.covariance import Covariance
from mthol.gp.laplace import Labels
from mthol.gp.solvers.base import Estimate, Solver


def propagates(solver: Solver, weighted: bool, allowed: bool) -> bool:
    """Propagation needs every row's exact variance, and one site for each label."""
    return allowed and solver.is_dense and not weighted


def log_evidence(
    solver: Solver,
    covariance: Covariance,
    loc: Array,
    labels: Labels,
    propagate: bool,
    memory: Array,
) -> tuple[Estimate, Array]:
    """The approximate log evidence, and a ``(2, n)`` memory from which the next call can start."""
    if propagate:
        found, sites = propagation.log_evidence(covariance, loc, labels, propagation.Sites(*memory))
        return found, jnp.stack(sites)
    found, mode = laplace.log_evidence(solver, covariance, loc, labels, memory[0])
    return found, jnp.stack([mode.alpha, mode.f])


def as_regression(
    solver: Solver, covariance: Covariance, loc: Array, labels: Labels, propagate: bool
) -> tuple[Array, Array, Array]:
    """The noise and the targets of the regression with the approximate posterior, and a status."""
    zero = jnp.zeros_like(loc)
    if propagate:
        sites, _, status = propagation.propagate(
            covariance, loc, labels, propagation.Sites(zero, zero)
        )
        return *sites.as_regression(), status
    mode = laplace.find_mode(solver, covariance, loc, labels, zero)
    slope, noise = labels.slope_and_noise(mode.f)
    return noise, mode.f + noise * slope, mode.status
