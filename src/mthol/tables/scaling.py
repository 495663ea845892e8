"""Centre and scale columns, and undo it."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mthol.arrays import Floats


def _moments(values: Floats, weight: Floats) -> tuple[float, float, float]:
    low, high = values.min(), values.max()
    if high - low <= 8 * np.spacing(max(abs(low), abs(high))):
        return low, 0.0, 0.0
    unit = (values - low) / (high - low)
    mean = np.average(unit, weights=weight)
    scale = std = np.sqrt(np.average((unit - mean) ** 2, weights=weight))
    for edge in (0.0, 1.0):
        away = unit != edge
        if weight[away].sum() < weight.sum() / 2:
            size = np.sqrt(np.average((unit[away] - edge) ** 2, weights=weight[away]))
            scale = max(scale, size / 2)
    return low + mean * (high - low), std * (high - low), scale * (high - low)


class Scaling(NamedTuple):
    """Each column's mean, standard deviation and scale; a constant column's scale is 0.

    The scale is the standard deviation, except in a column that mostly sits at one end, such as a
    rare category or a pixel near the border. That one is scaled by half the size of its other
    values, as a balanced indicator is, so that being rare does not inflate its prior.
    """

    mean: Floats
    std: Floats
    scale: Floats

    @classmethod
    def learn(cls, X: Floats, weight: Floats, alike: bool = False) -> Self:
        """With ``alike``, the columns share one scale: their root mean square deviation."""
        moments = [_moments(np.ascontiguousarray(column), weight) for column in X.T]
        mean, std, scale = np.reshape(moments, (-1, 3)).T
        if alike and std.any():
            scale = (scale > 0) * std.max() * np.sqrt(np.mean((std[std > 0] / std.max()) ** 2))
        return cls(mean, std, scale)

    @property
    def kept(self) -> NDArray[np.bool_]:
        return self.scale > 0

    def apply(self, X: Floats) -> Floats:
        """Standardise, leaving out the constant columns."""
        out = np.compress(self.kept, X, axis=1)
        out -= self.mean[self.kept]
        out /= self.scale[self.kept]
        return out

    def slopes(self, standardized: Floats) -> Floats:
        """Coefficients on the original columns, along the last axis; 0 for the constant ones."""
        out = np.zeros((*standardized.shape[:-1], len(self.scale)))
        out[..., self.kept] = standardized / self.scale[self.kept]
        return out


def target_scaling(y: Floats, weight: Floats) -> tuple[float, float]:
    """The mean and standard deviation of a target; 1 stands in for that of a constant."""
    mean, std, _ = _moments(y, weight)
    return float(mean), float(std) or 1.0
