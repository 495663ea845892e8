"""The scales at which the Gaussian hierarchy is solved."""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats


class Factors(NamedTuple):
    """A grouping's effects are ``loadings @ Z @ mixing.T``, for a standard normal ``Z``."""

    #: ``(effects, d)``. The tasks' has ``p + 1`` rows, with zeros for the slopes that do not vary.
    loadings: Floats
    #: ``(levels,)`` sizes, which stand for a diagonal matrix; or a ``(levels, levels)`` matrix.
    mixing: Floats

    @property
    def relates_levels(self) -> bool:
        return self.mixing.ndim == 2

    @property
    def shape(self) -> tuple[int, int]:
        """That of ``Zᵀ``."""
        return len(self.mixing), self.loadings.shape[1]

    def transposed(self) -> "Factors":
        """The factors whose `apply` is the transpose of this one's."""
        return Factors(self.loadings.T, self.mixing.T)

    def apply(self, standard: Floats) -> Floats:
        """From ``(levels, d, c)`` values of ``Zᵀ``, to ``(levels, effects, c)`` effects."""
        if self.relates_levels:
            return np.tensordot(self.mixing, self.loadings @ standard, 1)
        if self.loadings.shape == (1, 1):
            return (self.mixing * self.loadings[0])[:, None, None] * standard
        return self.mixing[:, None, None] * (self.loadings @ standard)


class Scales(NamedTuple):
    """The standard deviations of all the terms."""

    #: ``s_j``: of the population's effects, in the basis of `LeastSquares`; 1 for a flat slope.
    shared: Floats
    #: Of each grouping's effects, with the tasks first.
    groupings: list[Factors]
    #: ``σ_i``; empty for a likelihood without noise.
    noise: Floats
    #: The prior mean of the population's effects, unless it is 0.
    centre: Floats | None = None


def _mean_square_root(roots: list[Floats]) -> Floats:
    """A root of the mean of ``root rootᵀ``, with no more columns than rows."""
    return np.asarray(np.linalg.qr(np.hstack(roots).T, mode="r")).T / np.sqrt(len(roots))


def _root_mean_square(sizes: list[Floats]) -> Floats:
    return np.sqrt(np.mean(np.square(sizes), axis=0))


def mean_scales(points: list[Scales]) -> Scales:
    """The scales whose every covariance is the mean of these."""
    groupings = []
    for at_points in zip(*(scales.groupings for scales in points), strict=True):
        loadings, mixings = map(list, zip(*at_points, strict=True))
        mean_mixing = _mean_square_root if at_points[0].relates_levels else _root_mean_square
        # The rows of the slopes that do not vary would each take a column.
        varies = np.flatnonzero(np.hstack(loadings).any(1))
        mean_loadings = np.zeros((len(loadings[0]), len(varies)))
        root = _mean_square_root([matrix[varies] for matrix in loadings])
        mean_loadings[varies, : root.shape[1]] = root
        groupings.append(Factors(mean_loadings, mean_mixing(mixings)))
    shared = _root_mean_square([scales.shared for scales in points])
    noise = _root_mean_square([scales.noise for scales in points])
    return Scales(shared, groupings, noise, points[0].centre)


def by_grouping(groupings: list[Factors], standard: Floats) -> list[Floats]:
    """From ``c`` columns of all the groupings' ``Zᵀ``, each one's ``(levels, d, c)``."""
    ends = np.cumsum([np.prod(factors.shape) for factors in groupings], dtype=np.intp)
    return [
        part.reshape(*factors.shape, standard.shape[1])
        for factors, part in zip(groupings, np.split(standard, ends), strict=False)
    ]


def stacked(blocks: Floats) -> Floats:
    """The rows of all the blocks as one matrix."""
    return blocks.reshape(blocks.shape[0] * blocks.shape[1], blocks.shape[2])


def times(blocks: Floats, matrix: Floats) -> Floats:
    """``blocks @ matrix`` in one product, where NumPy would make one for each block."""
    return (stacked(blocks) @ matrix).reshape(*blocks.shape[:2], matrix.shape[1])


def squared_norms(rows: Floats) -> Floats:
    """Along the last axis."""
    return np.einsum("...k,...k->...", rows, rows)


def apply_all(groupings: list[Factors], standard: Floats) -> Floats:
    """`Factors.apply`, on columns that hold several groupings one after the other."""
    parts = zip(groupings, by_grouping(groupings, standard), strict=True)
    effects = [stacked(factors.apply(part)) for factors, part in parts]
    return effects[0] if len(effects) == 1 else np.vstack(effects)
