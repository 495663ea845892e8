"""The posterior of one standard deviation, whose logarithm is far from normal where it is small.

Let ``x`` be that logarithm less its mode. Levels that are alike have the log evidence
``-ν (log w + S / w) / 2``, with ``w = 1 + r (exp(2 x) - 1)``. It is steep above the mode, and
flat far below it. The prior is taken as normal in ``x``, with whatever slope and curvature give the
sum its known mode and curvature.
"""

import numpy as np
from scipy.special import ndtr, softmax

from mthol.arrays import Floats

#: Quantiles are tabulated at these values of a standard normal variable.
NORMAL_SCORES = np.linspace(-3.5, 3.5, 29)
# In standard errors of the logarithm.
_GRID = np.linspace(-6.0, 6.0, 241)


def log_quantiles(error: float, freedom: float, resolution: float, squares: float) -> Floats:
    """Of ``x``, whose Laplace approximation has this standard ``error``.

    The other arguments are ``ν``, ``r``, and ``r S``: the mean square of the levels' standardised
    posterior means.
    """
    # A prior that falls at the mode would be taken to rise for ever below it, and none does.
    squares = min(squares, resolution)
    x = error * _GRID
    growth = np.expm1(2 * x)
    w = 1 - resolution + resolution * np.exp(2 * x)
    slope = freedom * (squares - resolution)
    evidence = freedom * (squares * growth / w - np.log(w)) / 2 - slope * x
    curvature = 2 * freedom * resolution * (2 * squares - resolution) - 2 * slope
    # Levels that differ, or whose targets are not normal, may say less than this supposes.
    share = 1 / max(curvature * error**2, 1)
    log_density = share * evidence - (error**-2 - share * curvature) * x**2 / 2
    masses = softmax(log_density)
    return np.interp(ndtr(NORMAL_SCORES), masses.cumsum() - masses / 2, x)
