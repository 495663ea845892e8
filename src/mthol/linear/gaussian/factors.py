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
