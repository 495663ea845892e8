"""The rows through which a kernel gets an approximation of low rank."""

import jax
import numpy as np

from mthol.arrays import Floats
from mthol.kernels import Kernel, Spanned

_ANCHORS_AHEAD = 12


def _farthest_first(points: Floats, count: int) -> Floats:
    """From the most central point on, each is the farthest from those before (Gonzalez, 1985)."""
    chosen = [int(((points - points.mean(0)) ** 2).sum(1).argmin())]
    squared_distance = np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        to_latest = ((points - points[chosen[-1]]) ** 2).sum(1)
        squared_distance = np.minimum(squared_distance, to_latest)
        chosen.append(int(squared_distance.argmax()))
    return points[chosen]


def choose_anchors(X: Floats, count: int, time: int | None) -> Floats:
    """All the distinct rows; or of many, so many that are spread evenly among them.

    A few more lie ahead in time, up to as far again as the data reach, so that forecasts fan out.
    """
    chosen = _farthest_first(np.unique(X, axis=0), count)
    if time is None:
        return chosen
    ahead = np.resize(chosen, (_ANCHORS_AHEAD, X.shape[1]))
    horizons = np.ptp(X[:, time]) * np.geomspace(1 / 64, 1, _ANCHORS_AHEAD)
    ahead[:, time] = X[:, time].max() + horizons
    return np.vstack([chosen, ahead])


def without_anchors(kernel: Kernel) -> Kernel:
    """The exact kernel, of which this one may be an approximation."""

    def is_spanned(node: object) -> bool:
        return isinstance(node, Spanned)

    return jax.tree.map(lambda x: x.kernel if is_spanned(x) else x, kernel, is_leaf=is_spanned)
