"""The multi-task Gaussian process: its likelihood, solvers and predictions."""

import mthol.distributions  # noqa: F401 (loads NumPyro safely, so it must come first)
