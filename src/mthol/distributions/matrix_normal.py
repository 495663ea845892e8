"""Zhang and Yeung's Eq. (6): corrected as a distribution, and as printed."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import lazy_property, validate_sample

from mthol.distributions.protocol import NO_LOC_SCALE, real_matrix, refused
from mthol.distributions.shapes import centered, matrix_location
from mthol.distributions.spectral import (
    as_float,
    log_divided_difference,
    log_jacobian,
    power_and_spectrum,
    spectral_power,
)
from mthol.linalg.precision import full_precision


def _gaussian_term(matrix: Array, degree: Array, scale_tril: Array) -> tuple[Array, Array]:
    """``log MatrixNormal(spectral_power(matrix, degree) | 0, I, Ω)``, and the log spectrum."""
    d, m = matrix.shape[-2:]
    # Powering a unit-norm matrix cannot overflow, so a huge value gives -inf rather than NaN.
    norm = jax.lax.stop_gradient(jnp.linalg.norm(matrix, axis=(-2, -1)))
    norm = jnp.where(norm > 0, norm, 1.0)
    unit, spectrum = power_and_spectrum(matrix / norm[..., None, None], degree)
    batch = jnp.broadcast_shapes(unit.shape[:-2], scale_tril.shape[:-2])
    white = solve_triangular(
        jnp.broadcast_to(scale_tril, (*batch, m, m)),
        jnp.broadcast_to(unit.mT, (*batch, m, d)),
        lower=True,
    )
    quadratic = norm ** (2 * degree) * jnp.square(white).sum((-2, -1))
    half_log_det = jnp.log(jnp.diagonal(scale_tril, axis1=-2, axis2=-1)).sum(-1)
    value = -quadratic / 2 - d * half_log_det - d * m / 2 * float(np.log(2 * np.pi))
    # Undo the scaling, but leave a singular value of 0 at its floor, by which it is recognised.
    floor = 2 * float(np.log(jnp.finfo(spectrum.dtype).tiny))
    rescaled = spectrum + 2 * jnp.log(norm)[..., None]
    return value, jnp.where(spectrum < floor + 1, spectrum, rescaled)


class HighOrderMatrixNormal(Distribution):
    """The law of a ``d x m`` matrix ``W`` for which ``(WᵀW)^t ~ Wishart(d, Ω)``.

    ``W - loc`` is a matrix with independent ``N(0, Ω)`` rows whose singular values have been
    raised to ``1 / t``. Degree 1 is the matrix normal. Any shape is allowed, ``d < m`` included.

    Parameters
    ----------
    num_rows : int
        The number of rows, ``d``.
    degree : float or array
        The degree ``t``, any real number above 0.
    covariance_matrix : array of shape (..., m, m), optional
        The task covariance ``Ω``. Give this or ``scale_tril``.
    scale_tril : array of shape (..., m, m), optional
        The lower Cholesky factor of ``Ω``.
    loc : float or array that broadcasts to (..., d, m), default 0
        The mean.

    Examples
    --------
    >>> prior = HighOrderMatrixNormal(5, degree=2, covariance_matrix=jnp.eye(3))
    >>> draws = prior.sample(jax.random.key(0), (10,))
    >>> draws.shape, prior.log_prob(draws).shape
    ((10, 5, 3), (10,))
    """

    arg_constraints = {
        "degree": constraints.positive,
        "covariance_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
        "loc": real_matrix,
    }
    support = real_matrix
    reparametrized_params = ["degree", "covariance_matrix", "scale_tril", "loc"]
    num_rows = scale = refused(NO_LOC_SCALE)

    def __init__(
        self,
        num_rows: int,
        degree: ArrayLike,
        covariance_matrix: ArrayLike | None = None,
        scale_tril: ArrayLike | None = None,
        loc: ArrayLike = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        matrices = [as_float(a) for a in (covariance_matrix, scale_tril) if a is not None]
        if len(matrices) != 1:
            raise ValueError("Give exactly one of covariance_matrix and scale_tril.")
        [matrix] = matrices
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(f"The task covariance must be (..., m, m), not {matrix.shape}.")
        if scale_tril is None:
            self.covariance_matrix = matrix
            matrix = jnp.linalg.cholesky(matrix)
        self.scale_tril = matrix
        self.degree = as_float(degree)
        self.loc = matrix_location(loc, num_rows, matrix.shape[-1])
        batch = jnp.broadcast_shapes(self.degree.shape, matrix.shape[:-2], self.loc.shape[:-2])
        super().__init__(batch, self.loc.shape[-2:], validate_args=validate_args)

    @lazy_property
    @full_precision
    def covariance_matrix(self) -> Array:
        return self.scale_tril @ self.scale_tril.mT

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.loc, self.shape())

    @full_precision
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        dtype = jnp.result_type(self.scale_tril, self.degree, self.loc)
        normal = jax.random.normal(key, self.shape(sample_shape), dtype)
        return self.loc + spectral_power(normal @ self.scale_tril.mT, 1 / self.degree)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        gaussian, spectrum = _gaussian_term(centered(value, self.loc), self.degree, self.scale_tril)
        return gaussian + log_jacobian(spectrum, self.degree, self.event_shape)


def printed_unnormalized_log_prob(
    value: ArrayLike, degree: ArrayLike, covariance_matrix: ArrayLike
) -> Array:
    """The logarithm of Eq. (6) as Zhang and Yeung print it, which is **not** a density.

    It multiplies ``F`` over all pairs ``i, j`` where the Jacobian needs ``i <= j``, so its mass
    depends on the degree. Use it to reproduce the paper, and `HighOrderMatrixNormal` otherwise.

    Parameters
    ----------
    value : array of shape (..., d, m), with d >= m
    degree : float or array
    covariance_matrix : array of shape (..., m, m)
    """
    value, t = as_float(value), as_float(degree)
    d, m = value.shape[-2:]
    if d < m:
        raise ValueError(
            f"The printed Eq. (6) needs at least as many rows as columns, not {d} x {m}. "
            "HighOrderMatrixNormal takes any shape."
        )
    gaussian, spectrum = _gaussian_term(value, t, jnp.linalg.cholesky(as_float(covariance_matrix)))
    pairs = log_divided_difference(
        spectrum[..., :, None], spectrum[..., None, :], t[..., None, None]
    )
    return gaussian + (t - 1) * (d - m - 1) / 2 * spectrum.sum(-1) + pairs.sum((-2, -1))
