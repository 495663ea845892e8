"""What files of format 2 hold of a linear model, where it is not a case of the present one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers


class LinkedDraws(NamedTuple):
    """Draws of a task's covariance: standard deviations, and the correlations of ``expm(K)``."""

    #: These two have a row for each draw.
    spreads: Floats
    links: Floats
    #: ``(2, links)``: the row and the column of ``K`` that each link is in.
    pairs: Integers

    def roots(self) -> Iterator[Floats]:
        for spreads, links in zip(self.spreads, self.links, strict=True):
            K = np.zeros((len(spreads), len(spreads)))
            K[*self.pairs] = links
            values, vectors = np.linalg.eigh(K + K.T)
            root = vectors * np.exp(values / 2)
            yield root * (spreads / np.linalg.norm(root, axis=1))[:, None]
