"""Plain NumPyro model functions, for use with any NumPyro inference."""

import mthol.distributions  # noqa: F401 (loads NumPyro safely, so it must come first)
from mthol.linear.model import LinearPrior, linear_model
from mthol.linear.observations import GaussianStatistics

__all__ = ["GaussianStatistics", "LinearPrior", "linear_model"]
