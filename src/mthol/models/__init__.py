"""Plain NumPyro model functions, for use with any NumPyro inference."""

import mthol.distributions  # noqa: F401 (loads NumPyro safely, so it must come first)
from mthol.models.likelihoods import BernoulliRows, GaussianRows, GaussianStatistics
from mthol.models.linear import LinearPrior, linear_model

__all__ = ["BernoulliRows", "GaussianRows", "GaussianStatistics", "LinearPrior", "linear_model"]
