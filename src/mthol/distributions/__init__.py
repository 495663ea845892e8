"""The high-order matrix prior as NumPyro distributions, and the spectral map behind it."""

import sys

# ArviZ 1.x leaves a lazy NumPyro in sys.modules. Importing a submodule of that one first runs the
# submodule twice, so the package itself is made to load here.
from numpyro import distributions as _numpyro

from mthol.distributions.matrix_normal import HighOrderMatrixNormal, printed_unnormalized_log_prob
from mthol.distributions.matrix_t import HighOrderMatrixT
from mthol.distributions.reparam import reparameterize
from mthol.distributions.transforms import SpectralPowerTransform

# If the user's own imports ran it twice, it lacks this attribute, which numpyro.factor reads.
_numpyro.distribution = sys.modules["numpyro.distributions.distribution"]

__all__ = [
    "HighOrderMatrixNormal",
    "HighOrderMatrixT",
    "SpectralPowerTransform",
    "printed_unnormalized_log_prob",
    "reparameterize",
]
