"""The Laplace approximation (Rasmussen and Williams, 2006, sections 3.4 and 5.5.1).

With ``W`` the likelihood's `curvature` at the mode, every system is ``K + W⁻¹``: a regression whose
rows have their own noise. ``W`` is diagonal and positive, even where the Hessian ``H`` is not.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.approximate.latent import LatentGaussian, Targets
from mthol.linalg.cg import Status
from mthol.linalg.estimate import LOG_2PI, Estimate, with_gradient_of

_MOST_STEPS, _MOST_REFINEMENTS = 200, 20
# In nats. Newton's method squares the error, so the step that promises this leaves far less.
_GAIN = 1e-5
_LENGTHS = np.append(0.5 ** np.arange(16), 0.0)


class Mode(NamedTuple):
    """The latent values ``f = loc + K alpha``, and the worst `Status` on the way to them."""

    f: Array
    alpha: Array
    status: Array


def _is_newton(targets: Targets) -> bool:
    """Whether ``W`` is ``H``."""
    return targets.likelihood.is_log_concave and not targets.likelihood.shape


class _Ascent(NamedTuple):
    """``direction`` and ``change`` are of ``alpha`` and ``f``. ``promise`` is Newton's gain."""

    mode: Mode
    gradient: Array
    direction: Array
    change: Array
    promise: Array
    steps: Array


def find_mode(latent: LatentGaussian, targets: Targets, start: Array) -> Mode:
    """Newton's method with a line search, from the best multiple of the weights ``start``.

    Where ``W`` is not ``H``, it preconditions Polak and Ribière's conjugate gradients instead.
    Those only divide the error at each step, so they go on to a smaller gain.
    """
    loc, newton, centered = latent.loc, _is_newton(targets), targets.likelihood.centered
    lengths = jnp.asarray(
        _LENGTHS if newton else np.r_[1.3 ** np.arange(-7, 14), _LENGTHS], loc.dtype
    )
    enough = _GAIN if newton else _GAIN / 100

    def moved(mode: Mode, direction: Array, change: Array, whole: Array | bool) -> Mode:
        def at(length: Array) -> Mode:
            return mode._replace(f=mode.f + length * change, alpha=mode.alpha + length * direction)

        def objective(length: Array) -> Array:
            f, alpha, _ = at(length)
            return targets.log_likelihood(f) - jnp.vdot(alpha, f - loc) / 2

        return at(jnp.where(whole, 1.0, lengths[jnp.nanargmax(jax.vmap(objective)(lengths))]))

    def step(last: _Ascent) -> _Ascent:
        gradient, W = targets.slope(last.mode.f) - last.mode.alpha, targets.curvature(last.mode.f)
        direction, status = latent.solver_at(W)(gradient / W)
        change = latent.signal(direction := centered(direction))
        promise = jnp.vdot(gradient, change) / 2
        if not newton:
            kept = jnp.maximum(promise - jnp.vdot(last.gradient, change) / 2, 0) / last.promise
            direction, change = direction + kept * last.direction, change + kept * last.change
        whole = newton & (promise > 0) & (promise < _GAIN)
        mode = moved(last.mode._replace(status=status), direction, change, whole)
        return _Ascent(mode, gradient, direction, change, promise, last.steps + 1)

    zero, none, start = jnp.zeros_like(loc), jnp.zeros((), int), centered(jnp.nan_to_num(start))
    first = moved(Mode(loc, zero, none), start, latent.signal(start), False)
    last = jax.lax.while_loop(
        lambda now: (now.promise > enough) & (now.steps < _MOST_STEPS),
        step,
        _Ascent(first, zero, zero, zero, jnp.full((), jnp.inf, loc.dtype), none),
    )
    unfinished = jnp.where(last.promise > 100 * _GAIN, Status.OUT_OF_ITERATIONS.value, 0)
    return last.mode._replace(status=jnp.maximum(last.mode.status, unfinished))


def _pull(latent: LatentGaussian, targets: Targets, f: Array, b: Array) -> tuple[Array, Array]:
    """``(I + H K)⁻¹ b`` and a status: by conjugate gradients, unless ``W`` is ``H``."""
    W = targets.curvature(f)
    solve = latent.solver_at(W)
    if _is_newton(targets):
        return solve(b / W)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        a, r, p, Kp, before, _, _, count = state
        z, status = solve(r / W)
        Kz = latent.signal(z := targets.likelihood.centered(z))
        now = jnp.vdot(r, Kz)
        p, Kp = z + now / before * p, Kz + now / before * Kp
        product = p - jax.jvp(targets.slope, (f,), (Kp,))[1]
        length = jnp.where((bend := jnp.vdot(Kp, product)) > 0, now / bend, 0.0)
        return a + length * p, r - length * product, p, Kp, now, length * now, status, count + 1

    zero, one, none = jnp.zeros_like(b), jnp.ones((), b.dtype), jnp.zeros((), int)
    first: tuple[Array, ...] = zero, b, zero, zero, one, one, none, none
    a, *_, status, _ = jax.lax.while_loop(
        lambda state: (state[5] > _GAIN / 100) & (state[7] < _MOST_REFINEMENTS), step, first
    )
    return a, status


def _pairing(slopes: object, values: object) -> Array:
    pairs = zip(jax.tree.leaves(slopes), jax.tree.leaves(values), strict=True)
    return jnp.array([jnp.vdot(s, v) for s, v in pairs if s.dtype != jax.dtypes.float0]).sum()


def log_evidence(latent: LatentGaussian, targets: Targets, start: Array) -> tuple[Estimate, Mode]:
    """The approximate log evidence, with its whole gradient, and the mode that it is taken at."""
    fixed, known, start = jax.lax.stop_gradient((latent, targets, start))
    mode = find_mode(fixed, known, start)

    def volume(latent: LatentGaussian, targets: Targets, f: Array) -> tuple[Array, Estimate]:
        """``-log det(I + K W) / 2``."""
        found = latent.log_density(jnp.zeros_like(f), W := targets.curvature(f))
        return found.value + (LOG_2PI - jnp.log(W)).sum() / 2, found

    both = jax.value_and_grad(volume, (0, 1, 2), has_aux=True, allow_int=True)
    (value, found), (*slopes, slope_f) = both(fixed, known, mode.f)
    fit = targets.log_likelihood(mode.f)
    value += fit - jnp.vdot(mode.alpha, mode.f - fixed.loc) / 2
    # The mode moves by (I + K H)⁻¹ (dK alpha + d loc + K d slope), and the determinant with it.
    pull, status = _pull(fixed, known, mode.f, slope_f)
    surrogate = jnp.vdot(mode.alpha / 2 + pull, latent.signal(mode.alpha))
    surrogate += jnp.vdot(mode.alpha + pull, latent.loc) + _pairing(slopes, [latent, targets])
    if targets.likelihood.priors() or targets.likelihood.has_noise:
        surrogate += fit + jnp.vdot(fixed.signal(pull), targets.slope(mode.f))
    value = with_gradient_of(value, surrogate, (latent, targets))
    status = jnp.array([found.status, mode.status, status]).max()
    return found._replace(value=value, status=status), mode


def as_regression(latent: LatentGaussian, targets: Targets) -> tuple[Array, Array, Array]:
    """The pseudo-targets and precisions that give the approximate posterior, and a status."""
    mode = find_mode(latent, targets, jnp.zeros_like(latent.loc))
    W = targets.curvature(mode.f)
    return mode.f + targets.slope(mode.f) / W, W, mode.status
