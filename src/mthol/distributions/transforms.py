"""The spectral map as a NumPyro transform."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions.transforms import Transform

from mthol.distributions.protocol import real_matrix
from mthol.distributions.spectral import as_float, log_jacobian, log_spectrum, spectral_power


class SpectralPowerTransform(Transform):
    """Raise the singular values of a matrix to ``exponent``, keeping its singular vectors.

    With ``exponent = 1 / t`` it takes a matrix normal to the high-order prior of degree ``t``.

    Parameters
    ----------
    exponent : float or array of the batch shape
        Above 0.

    Examples
    --------
    >>> import numpy as np
    >>> root = SpectralPowerTransform(0.5)
    >>> np.allclose(root(np.diag([9.0, -4.0])), np.diag([3.0, -2.0]))
    True
    """

    domain = real_matrix
    codomain = real_matrix

    def __init__(self, exponent: ArrayLike) -> None:
        self.exponent = exponent

    def __call__(self, x: ArrayLike) -> Array:
        return spectral_power(x, self.exponent)

    def _inverse(self, y: ArrayLike) -> Array:
        return spectral_power(y, 1 / self.exponent)

    def log_abs_det_jacobian(self, x: ArrayLike, y: ArrayLike, intermediates: None = None) -> Array:
        x = as_float(x)
        return log_jacobian(log_spectrum(x), self.exponent, x.shape)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return jnp.broadcast_shapes(shape, (*jnp.shape(self.exponent), 1, 1))

    inverse_shape = forward_shape

    def tree_flatten(self) -> tuple[tuple[object, ...], tuple[object, ...]]:
        return (self.exponent,), (("exponent",), {})

    def eq(self, other: object, static: bool = False) -> ArrayLike:
        if not isinstance(other, SpectralPowerTransform):
            return False
        if static:
            return self.exponent is other.exponent
        return jnp.array_equal(self.exponent, other.exponent)
