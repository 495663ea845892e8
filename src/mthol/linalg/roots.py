"""The root of a costly function of one number."""

from collections.abc import Callable

import numpy as np
import scipy.optimize


def rising_root(
    rising: Callable[[float], float], start: float, bounds: tuple[float, float], stride: float
) -> float:
    """Where a rising function crosses 0, to ``stride / 32``; or the bound where it has not yet."""
    stride *= -1 if rising(start) > 0 else 1
    while (end := float(np.clip(start + stride, *bounds))) != start:
        if rising(end) * stride >= 0:
            return float(scipy.optimize.brentq(rising, start, end, xtol=abs(stride) / 32))
        start = end
    return start
