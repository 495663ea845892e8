"""What the uncertainty in a row's imputed inputs adds to its prediction."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self, cast

import numpy as np

from mthol.arrays import Floats, Integers, chunks
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.quadrature import antithetic_points
from mthol.tables.gaps import Imputed
from mthol.tables.schema import NewRows

_LEAST_NODES = 8
_MOST_NODES = 32
_CHUNK_ROWS = 4096
#: From rows to their latent values, in blocks that each come with their rows' positions.
Predictor = Callable[[NewRows], Iterator[tuple[Integers, Latent]]]


def _nodes(dimension: int) -> Floats:
    """The origin, and then a cubature rule for a standard normal vector."""
    enough = 2 << (dimension - 1).bit_length()
    count = int(np.clip(enough, _LEAST_NODES, _MOST_NODES))
    return np.vstack([np.zeros(dimension), antithetic_points(count, dimension)])


def _mixture_moments(predictor: Predictor, new: NewRows) -> Floats:
    """``(2, rows, ...)``: the mean and the variance of each row's latent value."""
    positions, moments = [], []
    for block_positions, latent in predictor(new):
        positions.append(block_positions)
        moments.append([latent.mean.mean(0), latent.mean.var(0) + latent.variance.mean(0)])
    return np.concatenate(moments, 1)[:, np.concatenate(positions).argsort()]


class Widening(NamedTuple):
    """For each row, the change in the latent mean and variance from averaging over its gaps."""

    shift: Floats
    variance: Floats

    @classmethod
    def of(cls, predictor: Predictor, new: NewRows) -> Self:
        """By cubature, which is exact for a linear model of up to 16 gaps in a row."""
        positions, roots = cast(Imputed, new.imputed)
        nodes = _nodes(roots.shape[-1])
        changes = []
        for some in chunks(np.arange(len(positions)), _CHUNK_ROWS):
            copies = new.take(positions[some].repeat(len(nodes)))
            X = copies.rows.X + (nodes @ roots[some].mT).reshape(copies.rows.X.shape)
            moments = _mixture_moments(predictor, copies.with_rows(X=X))
            mean, variance = moments.reshape(2, len(some), len(nodes), *moments.shape[2:])
            # The law of total variance over the nodes, less the variance at the origin.
            added = mean[:, 1:].var(1) + variance[:, 1:].mean(1) - variance[:, 0]
            changes.append([mean[:, 1:].mean(1) - mean[:, 0], added.clip(0)])
        shift_and_variance = np.zeros((2, new.rows.num_rows, *moments.shape[2:]))
        shift_and_variance[:, positions] = np.concatenate(changes, 1)
        return cls(*shift_and_variance)

    def applied(self, latent: Latent, positions: Integers) -> Latent:
        """The latent values of the rows at these positions, with the changes."""
        return latent._replace(
            mean=latent.mean + self.shift[positions],
            variance=latent.variance + self.variance[positions],
        )
