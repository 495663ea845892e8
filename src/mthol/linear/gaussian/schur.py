"""The posterior of the groupings that remain, with all other effects integrated out.

Their effects are ``u = T z``, and the standardised ``z`` has the precision ``I + Tᵀ S T``. The
Schur complement ``S`` is a sparse matrix less one of low rank. ``G`` is their design, and ``B`` is
its projection on the blocks of the eliminated grouping.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.sparse import bsr_array, csr_array

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.resolution import GroupingPosterior


def block_diagonal(blocks: Floats) -> csr_array:
    count, height, width = blocks.shape
    layout = blocks, np.arange(count), np.arange(count + 1)
    return bsr_array(layout, (count * height, count * width)).tocsr()


class Schur(NamedTuple):
    """``S = gram - Bᵀ diag(absorbed) B - coupling couplingᵀ``."""

    #: ``Gᵀ G``.
    gram: csr_array
    #: ``B``.
    inside: csr_array
    #: ``(blocks, height, height)``: the share of each block's rows that its own effects fit.
    absorbed: Floats
    #: ``(effects, p + 1)``: a root of what the population's effects take from ``gram``.
    coupling: Floats


class RemainingLevels(ABC):
    """The posterior covariance of ``z``, and the parts of that of ``u`` which rows need."""

    converged = True
    #: Whether the variances are free of sampling error.
    is_exact = True

    @abstractmethod
    def solve(self, vectors: Floats) -> Floats:
        """The covariance of ``z`` times these columns."""

    def mean(self, pull: Floats) -> Floats:
        """`solve`, to the precision that the mean of ``z`` needs."""
        return self.solve(pull)

    @abstractmethod
    def solved_coupling(self) -> Floats:
        """`solve`, for ``Tᵀ coupling``."""

    @abstractmethod
    def deviations(self, count: int, rng: np.random.Generator) -> Floats:
        """Columns that are draws of ``z``, less its mean."""

    @abstractmethod
    def posteriors(self, means: list[Floats]) -> list[GroupingPosterior]:
        """Of each grouping, whose ``Zᵀ`` has this mean."""

    @abstractmethod
    def block_covariances(self) -> Floats:
        """``(blocks, height, height)``: that of each block of ``B u``."""

    @abstractmethod
    def row_variances(self, block: Integers, t: Floats, places: Integers, values: Floats) -> Floats:
        """Of ``(G - t B) u``, less that of ``t B u``.

        Each row of ``G`` has these entries. Its ``t`` multiplies the rows of that block of ``B``.
        """
