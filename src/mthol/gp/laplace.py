"""The Laplace approximation for two classes, on any solver.

With ``W`` the curvature of the likelihood at the mode, every system is ``K + W⁻¹``: a regression
whose rows have their own noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr

from mthol.gp.covariance import Covariance
from mthol.gp.solvers.base import LOG_2PI, Estimate, Solver, with_gradient_of
from mthol.linalg.cg import Status

LINKS: dict[str, Callable[[Array], Array]] = {"logit": jax.nn.log_sigmoid, "probit": log_ndtr}
_LEAST_CURVATURE = 1e-9
_MOST_STEPS = 60
# In nats. Newton's method squares the error, so the step that promises this leaves far less.
_GAIN = 1e-5
_LENGTHS = 0.5 ** np.arange(16)


class Labels(NamedTuple):
    """Classes as 0 and 1, each counted ``weight`` times, and the name of the link."""

    y: Array
    weight: Array | float
    link: str

    def log_likelihood(self, f: Array) -> Array:
        return (self.weight * LINKS[self.link]((2 * self.y - 1) * f)).sum()

    def slope_and_noise(self, f: Array) -> tuple[Array, Array]:
        """The gradient, and ``W⁻¹``."""
        slope, bend = jax.jvp(jax.grad(self.log_likelihood), (f,), (jnp.ones_like(f),))
        return slope, 1 / jnp.maximum(-bend, _LEAST_CURVATURE)


class Mode(NamedTuple):
    """The latent values ``f = loc + K alpha``, and the worst `Status` on the way to them."""

    f: Array
    alpha: Array
    status: Array


def with_noise(covariance: Covariance, noise: Array) -> Covariance:
    return covariance._replace(noise_variance=jnp.zeros_like(covariance.B[0]), row_noise=noise)


def find_mode(
    solver: Solver, covariance: Covariance, loc: Array, labels: Labels, start: Array
) -> Mode:
    """Newton's method with a line search, from the best multiple of the weights ``start``."""
    lengths = jnp.asarray(np.append(_LENGTHS, 0.0), loc.dtype)

    def moved(f: Array, alpha: Array, direction: Array) -> tuple[Array, Array, Array]:
        change = solver.signal(covariance, direction[:, None])[:, 0]

        def objective(length: Array) -> Array:
            at = f + length * change
            return labels.log_likelihood(at) - (alpha + length * direction) @ (at - loc) / 2

        promise = (labels.slope_and_noise(f)[0] - alpha) @ change / 2
        best = lengths[jnp.nanargmax(jax.vmap(objective)(lengths))]
        length = jnp.where((promise > 0) & (promise < _GAIN), 1.0, best)
        return f + length * change, alpha + length * direction, promise

    def step(state: tuple[Mode, Array, Array]) -> tuple[Mode, Array, Array]:
        (f, alpha, _), _, count = state
        slope, noise = labels.slope_and_noise(f)
        system = solver.loose().system(with_noise(covariance, noise))
        solved = system.solve((noise * (slope - alpha))[:, None]).column(0)
        f, alpha, promise = moved(f, alpha, solved.x)
        return Mode(f, alpha, solved.status.astype(int)), promise, count + 1

    f, alpha, _ = moved(loc, jnp.zeros_like(loc), jnp.nan_to_num(start))
    first = Mode(f, alpha, jnp.zeros((), int)), jnp.full((), jnp.inf, loc.dtype), jnp.zeros((), int)
    mode, promise, _ = jax.lax.while_loop(
        lambda state: (state[1] > _GAIN) & (state[2] < _MOST_STEPS), step, first
    )
    unfinished = jnp.where(promise > _GAIN, Status.OUT_OF_ITERATIONS.value, 0)
    return mode._replace(status=jnp.maximum(mode.status, unfinished))


def _pairing(slopes: Covariance, values: Covariance) -> Array:
    pairs = zip(jax.tree.leaves(slopes), jax.tree.leaves(values), strict=True)
    return jnp.array([jnp.vdot(s, v) for s, v in pairs if s.dtype != jax.dtypes.float0]).sum()


def log_evidence(
    solver: Solver, covariance: Covariance, loc: Array, labels: Labels, start: Array
) -> tuple[Estimate, Mode]:
    """The approximate log evidence, with its whole gradient, and the mode that it is taken at."""
    fixed, loc0, start = jax.lax.stop_gradient((covariance, loc, start))
    mode = find_mode(solver, fixed, loc0, labels, start)

    def volume(covariance: Covariance, f: Array) -> tuple[Array, Estimate]:
        """``-log det(I + K W) / 2``."""
        noise = labels.slope_and_noise(f)[1]
        found = solver.estimate(with_noise(covariance, noise), jnp.zeros_like(f))
        return found.value + (jnp.log(noise) + LOG_2PI).sum() / 2, found

    both = jax.value_and_grad(volume, (0, 1), has_aux=True, allow_int=True)
    (value, found), (slopes, slope_f) = both(fixed, mode.f)
    value += labels.log_likelihood(mode.f) - mode.alpha @ (mode.f - loc0) / 2
    # The mode moves by (I + K W)⁻¹ (dK alpha + d loc), and the determinant moves with it.
    noise = labels.slope_and_noise(mode.f)[1]
    implicit = solver.loose().system(with_noise(fixed, noise)).solve((noise * slope_f)[:, None])
    pull, signal = implicit.x[:, 0], solver.signal(covariance, mode.alpha[:, None])[:, 0]
    surrogate = (mode.alpha / 2 + pull) @ signal + (mode.alpha + pull) @ loc
    value = with_gradient_of(value, surrogate + _pairing(slopes, covariance), (covariance, loc))
    status = jnp.array([found.status, mode.status, implicit.status[0]]).max()
    return found._replace(value=value, status=status), mode
