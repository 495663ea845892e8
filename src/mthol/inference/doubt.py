"""What the gaps in a row's inputs add to its prediction."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self, cast

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.quadrature import antithetic_points
from mthol.tables.gaps import Doubt
from mthol.tables.schema import New

_LEAST_POINTS, _MOST_POINTS, _ROWS = 8, 32, 4096
Blocks = Callable[[New], Iterator[tuple[Integers, Integers, Latent]]]


class Widening(NamedTuple):
    """For each row, the change in the latent mean and variance from averaging over its gaps."""

    shift: Floats
    variance: Floats

    @classmethod
    def of(cls, blocks: Blocks, new: New) -> Self:
        """By cubature, which is exact for a linear model of up to 16 gaps in a row."""
        rows, roots = cast(Doubt, new.doubt)
        count = int(np.clip(2 << (roots.shape[-1] - 1).bit_length(), _LEAST_POINTS, _MOST_POINTS))
        z = np.vstack([np.zeros(roots.shape[-1]), antithetic_points(count, roots.shape[-1])])
        parts = []
        for some in np.split(np.arange(len(rows)), range(_ROWS, len(rows), _ROWS)):
            copies = new.take(rows[some].repeat(len(z)))
            moved = copies.X + (z @ roots[some].mT).reshape(copies.X.shape)
            places, found = [], []
            for place, _, (mean, variance, *_) in blocks(copies._replace(X=moved)):
                places.append(place)
                found.append(np.array([mean.mean(0), mean.var(0) + variance.mean(0)]))
            both = np.concatenate(found, 1)[:, np.concatenate(places).argsort()]
            mean, variance = both.reshape(2, len(some), len(z), *both.shape[2:])
            added = mean[:, 1:].var(1) + variance[:, 1:].mean(1) - variance[:, 0]
            parts.append([mean[:, 1:].mean(1) - mean[:, 0], added.clip(0)])
        out = np.zeros((2, len(new.task), *both.shape[2:]))
        out[:, rows] = np.concatenate(parts, 1)
        return cls(*out)

    def applied(self, latent: Latent, rows: Integers) -> Latent:
        mean, variance = latent.mean + self.shift[rows], latent.variance + self.variance[rows]
        return latent._replace(mean=mean, variance=variance)
