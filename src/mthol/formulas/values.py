"""What an expression can come to, for all the rows of a table."""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats
from mthol.formulas.bases import SplineBasis


class Levels(NamedTuple):
    """Those of a factor. The first is the reference."""

    labels: list[object]
    #: The share of the training rows that each has. A new label counts as this mixture.
    shares: Floats


class FactorValues(NamedTuple):
    labels: list[object]
    #: ``(rows, labels)`` indicators, or a mixture of them.
    memberships: Floats

    @classmethod
    def logical(cls, truth: Floats) -> Self:
        return cls([False, True], np.column_stack([1 - truth, truth]))

    @property
    def is_logical(self) -> bool:
        return len(self.labels) == 2 and self.labels[0] is False and self.labels[1] is True

    def reordered(self, order: list[int]) -> Self:
        return type(self)([self.labels[k] for k in order], self.memberships[:, order])


class BasisValues(NamedTuple):
    """Several columns that are one variable, such as a polynomial's."""

    values: Floats


class Smooth(NamedTuple):
    """A line in ``x``, and curves whose coefficients have one variance."""

    x: Floats
    wiggles: Floats
    #: How many of those each level of a grouping gets.
    num_own: int


#: A number, a label, or ``c(...)`` of those.
Constant = float | str | list[float | str]
Value = Floats | Constant | FactorValues | BasisValues | Smooth
#: What a call has learned from the training rows.
Learned = SplineBasis | Levels
