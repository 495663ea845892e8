"""The high-order matrix prior as NumPyro distributions, and the spectral map behind it."""

# ArviZ 1.x leaves a lazy NumPyro in sys.modules. Importing a submodule of that one first runs the
# submodule twice and breaks numpyro.factor, so the package itself is made to load here.
from numpyro import sample as _sample  # noqa: F401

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
