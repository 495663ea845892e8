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

# Of the search for the mode.
_MOST_STEPS = 200
# Of the conjugate gradients in `_adjoint`.
_MOST_REFINEMENTS = 20
# In nats. Newton's method squares the error, so the step that promises this leaves far less.
_GAIN = 1e-5
# The line search tries all these multiples of a step at once.
_LENGTHS = np.append(0.5 ** np.arange(16), 0.0)
# Where the step is not Newton's, the best multiple may be well above 1.
_WIDER_LENGTHS = np.r_[1.3 ** np.arange(-7, 14), _LENGTHS]


class LatentMode(NamedTuple):
    """The mode of the latent values' posterior."""

    #: The latent values, ``loc + K alpha``.
    f: Array
    #: At the mode, this is the log likelihood's gradient.
    alpha: Array
    #: The `Status` of the search, or of its last solve if that is worse.
    status: Array


def _is_newton(targets: Targets) -> bool:
    """Whether ``W`` is ``H``."""
    return targets.likelihood.is_log_concave and not targets.likelihood.shape


class _Ascent(NamedTuple):
    """The search for the mode, after a step."""

    mode: LatentMode
    #: Of the log posterior in ``f``, before the step.
    gradient: Array
    #: The whole step in ``alpha``, and in ``f``.
    direction: Array
    change: Array
    #: The gain in nats that Newton's method expected of it.
    promise: Array
    steps: Array


def find_mode(latent: LatentGaussian, targets: Targets, start: Array) -> LatentMode:
    """Newton's method with a line search, from the best multiple of the weights ``start``.

    Where ``W`` is not ``H``, it preconditions Polak and Ribière's conjugate gradients instead.
    Those only divide the error at each step, so they go on to a smaller gain.
    """
    loc = latent.loc
    centered = targets.likelihood.centered
    newton = _is_newton(targets)
    lengths = jnp.asarray(_LENGTHS if newton else _WIDER_LENGTHS, loc.dtype)
    enough = _GAIN if newton else _GAIN / 100

    def line_search(
        mode: LatentMode, direction: Array, change: Array, whole_step: Array | bool
    ) -> LatentMode:
        def at(length: Array) -> LatentMode:
            return mode._replace(f=mode.f + length * change, alpha=mode.alpha + length * direction)

        def log_posterior(length: Array) -> Array:
            trial = at(length)
            return targets.log_likelihood(trial.f) - jnp.vdot(trial.alpha, trial.f - loc) / 2

        best = lengths[jnp.nanargmax(jax.vmap(log_posterior)(lengths))]
        return at(jnp.where(whole_step, 1.0, best))

    def step(last: _Ascent) -> _Ascent:
        gradient = targets.gradient(last.mode.f) - last.mode.alpha
        W = targets.curvature(last.mode.f)
        # The step in f is (K⁻¹ + W)⁻¹ gradient, which is K (K + W⁻¹)⁻¹ W⁻¹ gradient.
        direction, status = latent.solver_at(W)(gradient / W)
        direction = centered(direction)
        change = latent.signal(direction)
        promise = jnp.vdot(gradient, change) / 2
        if not newton:
            beta = jnp.maximum(promise - jnp.vdot(last.gradient, change) / 2, 0) / last.promise
            direction += beta * last.direction
            change += beta * last.change
        whole_step = newton & (promise > 0) & (promise < _GAIN)
        mode = line_search(last.mode._replace(status=status), direction, change, whole_step)
        return _Ascent(mode, gradient, direction, change, promise, last.steps + 1)

    zeros = jnp.zeros_like(loc)
    integer_zero = jnp.zeros((), int)
    start = centered(jnp.nan_to_num(start))
    at_prior_mean = LatentMode(f=loc, alpha=zeros, status=integer_zero)
    first = line_search(at_prior_mean, start, latent.signal(start), whole_step=False)
    last = jax.lax.while_loop(
        lambda now: (now.promise > enough) & (now.steps < _MOST_STEPS),
        step,
        _Ascent(first, zeros, zeros, zeros, jnp.full((), jnp.inf, loc.dtype), integer_zero),
    )
    unfinished = jnp.where(last.promise > 100 * _GAIN, Status.OUT_OF_ITERATIONS.value, 0)
    return last.mode._replace(status=jnp.maximum(last.mode.status, unfinished))


class _Refinement(NamedTuple):
    """Conjugate gradients on ``(I + H K) x = b``, which is symmetric in the product ``uᵀ K v``."""

    x: Array
    #: The residual.
    r: Array
    #: The direction, and ``K`` times it.
    p: Array
    Kp: Array
    #: ``rᵀ K z`` before the last step, for the preconditioned residual ``z``.
    rho: Array
    #: Twice what the last step gained.
    gain: Array
    status: Array
    steps: Array


def _adjoint(latent: LatentGaussian, targets: Targets, f: Array, b: Array) -> tuple[Array, Array]:
    """``(I + H K)⁻¹ b`` and a status: by conjugate gradients, unless ``W`` is ``H``."""
    W = targets.curvature(f)
    solve = latent.solver_at(W)
    if _is_newton(targets):
        return solve(b / W)

    def step(last: _Refinement) -> _Refinement:
        z, status = solve(last.r / W)
        z = targets.likelihood.centered(z)
        Kz = latent.signal(z)
        rho = jnp.vdot(last.r, Kz)
        p = z + rho / last.rho * last.p
        Kp = Kz + rho / last.rho * last.Kp
        _, minus_HKp = jax.jvp(targets.gradient, (f,), (Kp,))
        product = p - minus_HKp
        curvature = jnp.vdot(Kp, product)
        length = jnp.where(curvature > 0, rho / curvature, 0.0)
        x = last.x + length * p
        r = last.r - length * product
        return _Refinement(x, r, p, Kp, rho, length * rho, status, last.steps + 1)

    zeros = jnp.zeros_like(b)
    one = jnp.ones((), b.dtype)
    integer_zero = jnp.zeros((), int)
    first = _Refinement(
        x=zeros, r=b, p=zeros, Kp=zeros, rho=one, gain=one, status=integer_zero, steps=integer_zero
    )
    last = jax.lax.while_loop(
        lambda now: (now.gain > _GAIN / 100) & (now.steps < _MOST_REFINEMENTS), step, first
    )
    return last.x, last.status


def _inner_product(gradients: object, values: object) -> Array:
    """Of two pytrees, over the leaves that have a derivative."""
    pairs = zip(jax.tree.leaves(gradients), jax.tree.leaves(values), strict=True)
    return jnp.array([jnp.vdot(g, v) for g, v in pairs if g.dtype != jax.dtypes.float0]).sum()


def log_evidence(
    latent: LatentGaussian, targets: Targets, start: Array
) -> tuple[Estimate, LatentMode]:
    """The approximate log evidence, with its whole gradient, and the mode that it is taken at.

    It is ``log p(y | f) - alphaᵀ K alpha / 2 - log det(I + K W) / 2``.
    """
    held_latent, held_targets, start = jax.lax.stop_gradient((latent, targets, start))
    mode = find_mode(held_latent, held_targets, start)

    def log_volume(latent: LatentGaussian, targets: Targets, f: Array) -> tuple[Array, Estimate]:
        """``-log det(I + K W) / 2``, from the density of 0 under ``Normal(0, K + W⁻¹)``."""
        zeros = jnp.zeros_like(f)
        W = targets.curvature(f)
        estimate = latent.log_density(zeros, W)
        return estimate.value + (LOG_2PI - jnp.log(W)).sum() / 2, estimate

    with_gradients = jax.value_and_grad(log_volume, (0, 1, 2), has_aux=True, allow_int=True)
    (value, estimate), gradients = with_gradients(held_latent, held_targets, mode.f)
    gradient_latent, gradient_targets, gradient_f = gradients
    log_likelihood = targets.log_likelihood(mode.f)
    value += log_likelihood - jnp.vdot(mode.alpha, mode.f - held_latent.loc) / 2
    # The mode moves by (I + K H)⁻¹ (dK alpha + d loc + K d gradient), and the determinant with it.
    adjoint, status = _adjoint(held_latent, held_targets, mode.f, gradient_f)
    surrogate = jnp.vdot(mode.alpha / 2 + adjoint, latent.signal(mode.alpha))
    through_loc = jnp.vdot(mode.alpha + adjoint, latent.loc)
    at_fixed_mode = _inner_product([gradient_latent, gradient_targets], [latent, targets])
    surrogate += through_loc + at_fixed_mode
    if targets.likelihood.priors() or targets.likelihood.has_noise:
        through_gradient = jnp.vdot(held_latent.signal(adjoint), targets.gradient(mode.f))
        surrogate += log_likelihood + through_gradient
    value = with_gradient_of(value, surrogate, (latent, targets))
    status = jnp.array([estimate.status, mode.status, status]).max()
    return estimate._replace(value=value, status=status), mode


def as_regression(latent: LatentGaussian, targets: Targets) -> tuple[Array, Array, Array]:
    """The pseudo-targets and precisions that give the approximate posterior, and a status."""
    mode = find_mode(latent, targets, jnp.zeros_like(latent.loc))
    W = targets.curvature(mode.f)
    return mode.f + targets.gradient(mode.f) / W, W, mode.status
