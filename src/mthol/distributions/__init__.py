"""The high-order matrix prior as NumPyro distributions, and the spectral map behind it."""

from mthol.distributions.matrix_normal import HighOrderMatrixNormal, printed_unnormalized_log_prob
from mthol.distributions.matrix_t import HighOrderMatrixT
from mthol.distributions.reparam import reparameterize
from mthol.distributions.transforms import SpectralPowerTransform

__all__ = [
    "HighOrderMatrixNormal",
    "HighOrderMatrixT",
    "SpectralPowerTransform",
    "printed_unnormalized_log_prob",
    "reparameterize",
]
