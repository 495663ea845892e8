"""The high-order prior with the task covariance integrated out."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, InverseWishart, constraints
from numpyro.distributions.util import validate_sample

from mthol.distributions.protocol import NO_LOC_SCALE, real_matrix, refused, refusing_loc_scale
from mthol.distributions.shapes import centered, matrix_location
from mthol.distributions.spectral import as_float, log_jacobian, log_spectrum, spectral_power
from mthol.linalg.precision import full_precision


class _InverseWishart(InverseWishart):
    sample = full_precision(InverseWishart.sample)
    log_prob = full_precision(InverseWishart.log_prob)


class HighOrderMatrixT(Distribution):
    """`HighOrderMatrixNormal` with an inverse Wishart ``Ω`` integrated out.

    With ``K = max(d, m)``, ``k = min(d, m)`` and ``ψ = (df + k - 1) / K``::

        Ω ~ InverseWishart(m - 1 + df, ψ I)
        (W - loc) / (scale √K) ~ HighOrderMatrixNormal(d, degree, Ω)

    Parameters
    ----------
    num_rows, num_cols : int
        The shape ``d x m``, with one column per task.
    degree : float or array
        The degree ``t``, any real number above 0. A higher one evens out the singular values.
    df : float or array, default 3
        Degrees of freedom, above 0. Fewer give heavier tails.
    scale : float or array, default 1
        At degree 1, an entry's mean precision is ``1 / scale²`` at every shape.
    loc : float or array that broadcasts to (..., d, m), default 0
        The centre.

    Examples
    --------
    >>> prior = HighOrderMatrixT(4, 6, degree=2.5)
    >>> W = prior.sample(jax.random.key(0))
    >>> prior.covariance_given(W).event_shape
    (6, 6)
    """

    arg_constraints = {
        "degree": constraints.positive,
        "df": constraints.positive,
        "scale": constraints.positive,
        "loc": real_matrix,
    }
    support = real_matrix
    reparametrized_params = ["degree", "df", "scale", "loc"]
    num_rows = num_cols = refused(NO_LOC_SCALE)

    @refusing_loc_scale
    def __init__(
        self,
        num_rows: int,
        num_cols: int,
        degree: ArrayLike,
        df: ArrayLike = 3.0,
        scale: ArrayLike = 1.0,
        loc: ArrayLike = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.degree, self.df, self.scale = as_float(degree), as_float(df), as_float(scale)
        self.loc = matrix_location(loc, num_rows, num_cols)
        batch = jnp.broadcast_shapes(
            self.degree.shape, self.df.shape, self.scale.shape, self.loc.shape[:-2]
        )
        super().__init__(batch, self.loc.shape[-2:], validate_args=validate_args)

    @property
    def _psi(self) -> Array:
        return (self.df + min(self.event_shape) - 1) / max(self.event_shape)

    @property
    def _unit(self) -> Array:
        """``scale √K``."""
        return self.scale * max(self.event_shape) ** 0.5

    @property
    def _bartlett_df(self) -> Array:
        """Degrees of freedom of the chi-squared diagonal of a ``k x k`` Bartlett factor."""
        return self.df[..., None] + jnp.arange(min(self.event_shape))[::-1]

    @full_precision
    def _matrix_t(self, normal: Array, bartlett: Array) -> Array:
        """Make ``Z`` from a standard normal ``(k, K)`` matrix and a ``(k, k)`` Bartlett factor.

        The matrix t has the same form in its rows as in its columns, so the factor is always taken
        on the shorter side.
        """
        # Inverting the small factor is quicker than solving for every column.
        eye = jnp.broadcast_to(jnp.eye(bartlett.shape[-1], dtype=bartlett.dtype), bartlett.shape)
        inverse = solve_triangular(bartlett, eye, lower=True)
        wide = (inverse.mT * jnp.sqrt(self._psi)[..., None, None]) @ normal
        return wide if wide.shape[-2:] == self.event_shape else wide.mT

    @property
    def mean(self) -> Array:
        """The location, or NaN where the tails are too heavy for a mean to exist."""
        exists = (self.df * self.degree > 1)[..., None, None]
        return jnp.broadcast_to(jnp.where(exists, self.loc, jnp.nan), self.shape())

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        k, longer = sorted(self.event_shape)
        batch = (*sample_shape, *self.batch_shape)
        dtype = jnp.result_type(self.degree, self.df, self.scale, self.loc)
        keys = jax.random.split(key, 3)
        chi_squared = 2 * jax.random.gamma(keys[0], self._bartlett_df / 2, (*batch, k), dtype)
        bartlett = jnp.tril(jax.random.normal(keys[1], (*batch, k, k), dtype), -1)
        bartlett += jnp.sqrt(chi_squared)[..., None] * jnp.eye(k, dtype=dtype)
        z = self._matrix_t(jax.random.normal(keys[2], (*batch, k, longer), dtype), bartlett)
        return self.loc + self._unit[..., None, None] * spectral_power(z, 1 / self.degree)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        # Rescaling the spectrum rather than the matrix lets a batch of scales share one SVD.
        return self._log_prob_at(log_spectrum(centered(value, self.loc)))

    def _log_prob_at(self, spectrum: Array, longer: Array | None = None) -> Array:
        """The log density at a centred matrix of this log spectrum.

        It is the spectral map's Jacobian times the matrix t density of ``Z``, which is in
        proportion to ``det(I + ZᵀZ / ψ)^(-(df + k + K - 1) / 2)``. ``longer`` stands in for ``K``,
        if the matrix was padded.
        """
        k = min(self.event_shape)
        K = max(self.event_shape) if longer is None else longer
        t = self.degree
        log_unit = jnp.log(self.scale * K**0.5)
        log_psi = jnp.log((self.df + k - 1) / K)
        half_df = self._bartlett_df / 2
        normalizer = (gammaln(half_df + K / 2) - gammaln(half_df)).sum(-1)
        normalizer -= k * K / 2 * (float(np.log(np.pi)) + log_psi)
        powered = t[..., None] * (spectrum - 2 * log_unit[..., None])
        log_det = jax.nn.softplus(powered - log_psi[..., None]).sum(-1)
        jacobian = log_jacobian(spectrum, t, (k, k)) + (t - 1) * (K - k) / 2 * spectrum.sum(-1)
        unnormalized = jacobian - k * K * t * log_unit - (self.df + k + K - 1) / 2 * log_det
        return normalizer.astype(unnormalized.dtype) + unnormalized

    @full_precision
    def covariance_given(self, value: ArrayLike) -> InverseWishart:
        """The distribution of the task covariance ``Ω`` given ``W``: Eq. (9) in its proper form.

        Parameters
        ----------
        value : array of shape (..., d, m)

        Returns
        -------
        InverseWishart
            With ``m - 1 + df + d`` degrees of freedom and scale ``ψ I + ZᵀZ``, where ``Z`` is
            ``(W - loc) / (scale √K)`` with its singular values raised to the degree.
        """
        d, m = self.event_shape
        z = spectral_power(centered(value, self.loc) / self._unit[..., None, None], self.degree)
        scatter = self._psi[..., None, None] * jnp.eye(m, dtype=z.dtype) + z.mT @ z
        return _InverseWishart(m - 1 + self.df + d, scale_tril=jnp.linalg.cholesky(scatter))
