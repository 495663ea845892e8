"""A grouping's covariance in the search: on which side of ``W`` it is, and in what units."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.solve import Factors, GroupingPosterior
from mthol.linear.priors import SpectrumPrior, matrix_shape
from mthol.linear.problem import Problem
from mthol.linear.scales.entries import StepEntries
from mthol.linear.terms import GroupEffects
from mthol.terms import TASKS

#: Related tasks are solved together, in a time that grows as the cube of their compressed rows.
MOST_RELATED_ROWS = 2000


class Relates(Enum):
    """Which side of a grouping's ``W`` has a covariance matrix."""

    NOTHING = auto()
    EFFECTS = auto()
    LEVELS = auto()


class Axes(NamedTuple):
    """The covariance of a row or a column of ``W``, along the eigenvectors of its Gram matrix.

    At the fixed point those are its own too, but it can have equal eigenvalues where they differ.
    """

    vectors: Floats
    #: The standard deviation along each, at the fixed point.
    sizes: Floats
    #: A square root, whose columns are there the vectors times their sizes.
    root: Floats


class GroupingLayout(NamedTuple):
    term: GroupEffects
    #: Where its ``D`` is in the vector.
    places: Integers
    relates: Relates
    #: That of ``W``, with any idle row or columns.
    shape: tuple[int, int]

    @property
    def side(self) -> int:
        """That of its covariance matrix."""
        return 0 if self.relates is Relates.NOTHING else min(self.shape)

    @property
    def entries(self) -> StepEntries:
        return StepEntries.of(self.side)

    @property
    def prior(self) -> SpectrumPrior:
        return SpectrumPrior.of(*self.shape)

    def resolved(self, posterior: GroupingPosterior) -> Floats:
        """What the rows take from its whitened covariance, summed along the other side."""
        if self.relates is Relates.LEVELS:
            return posterior.resolved_levels
        return posterior.resolved_effects[: self.side, : self.side]

    def units(self, theta: Floats) -> Floats:
        """What takes the `Axes` to the covariance matrix that the search keeps."""
        return np.exp(theta[self.places] @ self.shares(np.eye(self.side)))

    def shares(self, vectors: Floats) -> Floats:
        """``(effects, vectors)``: the part that each entry of ``D`` has in the unit of each."""
        if self.relates is Relates.EFFECTS:
            return vectors**2
        return np.full((len(self.places), len(vectors)), 1 / len(self.places))

    def log_covariance(self, theta: Floats, root: Floats) -> Floats:
        """What a `Point` keeps, from a root in the units of ``W``."""
        vectors, sizes, _ = np.linalg.svd(self.units(theta)[:, None] * root)
        return vectors * (2 * np.log(sizes)) @ vectors.T

    def axes(self, theta: Floats, log_covariance: Floats, frame: Floats) -> Axes:
        values, vectors = np.linalg.eigh(log_covariance)
        root = vectors * np.exp(values / 2)
        vectors, sizes, _ = np.linalg.svd(root / self.units(theta)[:, None])
        # Signs that neither the inputs' order and signs change, nor the levels' order.
        leaning = frame[-1:].sum(0) if self.relates is Relates.EFFECTS else (frame**3).sum(0)
        frame = frame * np.where(leaning < 0, -1, 1)
        rotation = vectors.T @ frame
        return Axes(frame, np.exp(np.log(sizes) @ rotation**2), vectors * sizes @ rotation)

    def factors(self, theta: Floats, root: Floats) -> Factors:
        """With a row of loadings for each of its own effects."""
        D = np.exp(theta[self.places])
        if self.relates is Relates.EFFECTS:
            return Factors(D[:, None] * root, np.ones(self.term.num_levels))
        if self.relates is Relates.LEVELS:
            return Factors(D[:, None] * np.eye(len(D), self.shape[0]), root)
        return Factors(np.diag(D), np.ones(self.term.num_levels))


def arrangement(term: GroupEffects, problem: Problem) -> tuple[Relates, tuple[int, int]]:
    """What the high-order prior relates in this grouping, and the shape of its ``W``."""
    d, m = matrix_shape(term.num_effects, term.num_levels)
    if d < m:
        return Relates.EFFECTS, (d, m)
    rows = np.minimum(np.bincount(problem.rows.task), problem.num_inputs + 1).sum()
    if term.grouping != TASKS or rows <= MOST_RELATED_ROWS:
        return Relates.LEVELS, (d, m)
    # Idle tasks make the effects the shorter side. At degree 1 that leaves the prior's form as is.
    return Relates.EFFECTS, (term.num_effects, term.num_effects + 1)
