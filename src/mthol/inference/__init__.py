"""Fitting: the evidence, MAP and NUTS."""

import mthol.distributions  # noqa: F401 (loads NumPyro safely, so it must come first)
