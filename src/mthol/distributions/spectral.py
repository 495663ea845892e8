"""The spectral map ``U diag(s) Vᵀ -> U diag(s^t) Vᵀ``, its derivative and its Jacobian.

Singular values are carried as the *log spectrum* ``l = log s²``, because ``s^t`` overflows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol.linalg.precision import full_precision


def as_float(value: ArrayLike) -> Array:
    """Convert to an array, promoting integers. A Python number does not raise float32 to 64."""
    array = jnp.asarray(value)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array * 1.0


def _log_squared(singular_values: Array) -> Array:
    # The floor keeps 0 * log(0) out of the formulas; log_jacobian restores the true limit.
    tiny = jnp.finfo(singular_values.dtype).tiny
    return 2 * jnp.log(jnp.where(singular_values < tiny, tiny, singular_values))


def _is_zero(spectrum: Array) -> Array:
    return spectrum < 2 * np.log(jnp.finfo(spectrum.dtype).tiny) + 1


def _log_sinhc(x: Array) -> Array:
    """``log(sinh(x) / x)``, smooth at 0 and free of overflow."""
    small = jnp.abs(x) < 0.1
    far = jnp.abs(jnp.where(small, 1.0, x))
    x2 = jnp.where(small, x, 0.0) ** 2
    series = x2 * (1 / 6 - x2 * (1 / 180 - x2 * (1 / 2835 - x2 / 37800)))
    return jnp.where(small, series, far + jnp.log(-jnp.expm1(-2 * far) / (2 * far)))


def log_divided_difference(log_a: Array, log_b: Array, power: Array) -> Array:
    """``log((a^t - b^t) / (a - b))``, with its limit where ``a = b``.

    With ``x = log(a / b) / 2``, the quotient is ``(a b)^((t - 1) / 2) sinh(t x) / sinh(x)``.
    """
    x = (log_a - log_b) / 2
    ratio = _log_sinhc(power * x) - _log_sinhc(x)
    return jnp.log(power) + (power - 1) * (log_a + log_b) / 2 + ratio


def log_spectrum(matrix: Array) -> Array:
    """Return ``log s²`` for the ``min(d, m)`` singular values of a ``(..., d, m)`` matrix."""
    return _log_squared(jnp.linalg.svd(matrix, compute_uv=False))


def log_jacobian(spectrum: Array, exponent: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Log determinant of the spectral map at a matrix of this log spectrum and ``(d, m)`` shape.

    With ``λ = s²`` and ``k = min(d, m)``, as in docs/prior.md, it is::

        k log t + (t - 1) (|d - m| + 1) / 2 Σ log λ_i + Σ_{i<j} log[(λ_i^t - λ_j^t) / (λ_i - λ_j)]
    """
    d, m = shape[-2:]
    t = as_float(exponent)
    i, j = np.triu_indices(min(d, m), 1)
    pairs = log_divided_difference(spectrum[..., i], spectrum[..., j], t[..., None]).sum(-1)
    value = min(d, m) * jnp.log(t) + (t - 1) * (abs(d - m) + 1) / 2 * spectrum.sum(-1) + pairs
    singular = _is_zero(spectrum).any(-1) & (t != 1)
    return jnp.where(singular, jnp.where(t > 1, -jnp.inf, jnp.inf), value)


@full_precision
def _recompose(u: Array, values: Array, vt: Array) -> Array:
    return (u * values[..., None, :]) @ vt


@jax.custom_jvp
def _tall_power(matrix: Array, exponent: Array) -> tuple[Array, Array]:
    """`power_and_spectrum`, for a matrix with at least as many rows as columns."""
    u, s, vt = jnp.linalg.svd(matrix, full_matrices=False)
    return _recompose(u, s ** exponent[..., None], vt), _log_squared(s)


@_tall_power.defjvp
@full_precision
def _tall_power_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    # Divided differences stay finite where two singular values meet; the SVD's derivative does not.
    matrix, exponent = primals
    d_matrix, d_exponent = tangents
    u, s, vt = jnp.linalg.svd(matrix, full_matrices=False)
    spectrum = _log_squared(s)
    log_s = spectrum / 2
    t = exponent[..., None]
    powered = s**t
    a, b = log_s[..., :, None], log_s[..., None, :]
    tt = t[..., None]
    # The symmetric part of Uᵀ dW V is scaled by (s_i^t - s_j^t) / (s_i - s_j), its skew part by
    # (s_i^t + s_j^t) / (s_i + s_j), and the part of dW outside the span of U by s_j^(t - 1).
    stretch = jnp.exp(log_divided_difference(a, b, tt))
    turn = jnp.exp(jnp.logaddexp(tt * a, tt * b) - jnp.logaddexp(a, b))
    outward = jnp.exp((t - 1) * log_s)[..., None, :]

    rotated = d_matrix @ vt.mT
    core = u.mT @ rotated
    d_core = stretch * (core + core.mT) / 2 + turn * (core - core.mT) / 2
    if matrix.shape[-2] > matrix.shape[-1]:
        d_left = u @ (d_core - core * outward) + rotated * outward
    else:
        d_left = u @ d_core
    d_left += u * (powered * log_s * d_exponent[..., None])[..., None, :]
    # d log s² = 2 ds / s, and ds is the diagonal of Uᵀ dW V.
    two_over_s = jnp.where(_is_zero(spectrum), 0.0, 2 * jnp.exp(-log_s))
    d_spectrum = two_over_s * jnp.diagonal(core, axis1=-2, axis2=-1)
    return (_recompose(u, powered, vt), spectrum), (d_left @ vt, d_spectrum)


def power_and_spectrum(matrix: ArrayLike, exponent: ArrayLike) -> tuple[Array, Array]:
    """Return ``spectral_power(matrix, exponent)`` and ``log_spectrum(matrix)`` from one SVD."""
    matrix = as_float(matrix)
    dtype = jnp.result_type(matrix, exponent)
    matrix = matrix.astype(dtype)
    exponent = jnp.asarray(exponent, dtype)
    if matrix.shape[-2] >= matrix.shape[-1]:
        return _tall_power(matrix, exponent)
    powered, spectrum = _tall_power(matrix.mT, exponent)
    return powered.mT, spectrum


def spectral_power(matrix: ArrayLike, exponent: ArrayLike) -> Array:
    """Raise the singular values of ``(..., d, m)`` matrices to a power, keeping their vectors."""
    return power_and_spectrum(matrix, exponent)[0]
