"""What the rows have shown of a grouping's standardised effects ``Z``.

The resolution ``R`` is ``I`` less the marginal posterior covariance of ``Z``. It is 0 without data,
and ``I`` where they leave no doubt.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats

#: Parts of ``R`` are formed about this many numbers at a time.
CHUNK_CELLS = 2**21


def slices(count: int, cells_each: int) -> list[slice]:
    """Of ``count`` items, so that each has about `CHUNK_CELLS` numbers."""
    step = max(1, CHUNK_CELLS // max(cells_each, 1))
    return [slice(start, start + step) for start in range(0, count, step)]


class GroupingPosterior(NamedTuple):
    """The moments of ``Z``, with all other effects integrated out."""

    #: ``(levels, d)``: the mean of ``Zᵀ``.
    mean: Floats
    #: ``(d, d)``: ``E[Z Zᵀ] = meanᵀ mean + levels I - resolved_effects``.
    resolved_effects: Floats
    #: ``E[Zᵀ Z] = mean meanᵀ + d I - resolved_levels``; its diagonal, unless levels are related.
    resolved_levels: Floats
    #: ``tr(R_aa R_bb) + tr(R_ab R_ab)``, and half of that on the diagonal. ``a`` and ``b`` are
    #: levels if those are related. Otherwise they are effects, and ``R`` is taken as 0 between
    #: different levels.
    information: Floats

    @classmethod
    def of_covariance(cls, mean: Floats, covariance: Floats) -> Self:
        """That is ``(levels, d, levels, d)`` if levels are related, and else ``(levels, d, d)``."""
        if covariance.ndim == 3:
            return cls.of_independent_levels(mean, [np.eye(mean.shape[1]) - covariance])
        resolution = np.eye(mean.size).reshape(covariance.shape) - covariance
        return cls.of_related_levels(mean, [(slice(None), resolution)])

    @classmethod
    def of_independent_levels(cls, mean: Floats, blocks: Iterable[Floats]) -> Self:
        """From ``R``'s ``(d, d)`` block for each level, in batches."""
        resolved_effects, information = np.zeros((2, mean.shape[1], mean.shape[1]))
        resolved_levels = []
        for batch in blocks:
            diagonals = np.einsum("iaa->ia", batch)
            resolved_effects += batch.sum(0)
            resolved_levels.append(diagonals.sum(1))
            information += diagonals.T @ diagonals + np.einsum("iab,iab->ab", batch, batch)
        information[np.diag_indices_from(information)] /= 2
        return cls(mean, resolved_effects, np.concatenate(resolved_levels), information)

    @classmethod
    def of_related_levels(cls, mean: Floats, slabs: Iterable[tuple[slice, Floats]]) -> Self:
        """From ``R`` as a ``(levels, d, levels, d)`` array, in slices of its second axis."""
        levels, d = mean.shape
        resolved_effects = np.zeros((d, d))
        resolved_levels, information = np.zeros((2, levels, levels))
        for effects, slab in slabs:
            within_levels = np.einsum("aeaf->aef", slab)
            resolved_effects[effects] = within_levels.sum(0)
            resolved_levels += np.einsum("aebe->ab", slab[..., effects])
            information += np.tensordot(within_levels, within_levels, ((1, 2), (1, 2)))
            information += np.einsum("aebf,beaf->ab", slab, slab)
        information[np.diag_indices_from(information)] /= 2
        return cls(mean, resolved_effects, resolved_levels, information)
