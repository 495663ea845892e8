"""Centre and scale columns, and undo it."""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Mask


def _moments(values: Floats, weight: Floats) -> tuple[float, float, float]:
    """One column's entries in a `Scaling`. They are taken on [0, 1], so that none overflows."""
    low, high = values.min(), values.max()
    if high - low <= 8 * np.spacing(max(abs(low), abs(high))):
        return low, 0.0, 0.0
    unit = (values - low) / (high - low)
    mean = np.average(unit, weights=weight)
    scale = std = np.sqrt(np.average((unit - mean) ** 2, weights=weight))
    for edge in (0.0, 1.0):
        off_edge = unit != edge
        if weight[off_edge].sum() < weight.sum() / 2:
            size = np.sqrt(np.average((unit[off_edge] - edge) ** 2, weights=weight[off_edge]))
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
            root_mean_square = std.max() * np.sqrt(np.mean((std[std > 0] / std.max()) ** 2))
            scale = (scale > 0) * root_mean_square
        return cls(mean, std, scale)

    @property
    def kept(self) -> Mask:
        return self.scale > 0

    def apply(self, X: Floats) -> Floats:
        """Standardise, leaving out the constant columns."""
        standardized = np.compress(self.kept, X, axis=1)
        standardized -= self.mean[self.kept]
        standardized /= self.scale[self.kept]
        return standardized

    def slopes(self, standardized: Floats) -> Floats:
        """Coefficients on the original columns, along the last axis; 0 for the constant ones."""
        slopes = np.zeros((*standardized.shape[:-1], len(self.scale)))
        slopes[..., self.kept] = standardized / self.scale[self.kept]
        return slopes


def target_scaling(y: Floats, weight: Floats) -> tuple[float, float]:
    """The mean and standard deviation of a target; 1 stands in for that of a constant."""
    mean, std, _ = _moments(y, weight)
    return float(mean), float(std) or 1.0
