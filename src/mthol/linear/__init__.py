"""The linear model: its prior, its evidence, its mode, NUTS, and the fit that predicts."""

import mthol.distributions  # noqa: F401 (loads NumPyro safely, so it must come first)
