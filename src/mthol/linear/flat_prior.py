"""The prior on the population's slopes: flat where the rows determine them, else learned.

`docs/method.md` derives the constants.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from mthol.arrays import Floats, Integers, Mask
from mthol.linear.problem import Problem
from mthol.tables.wild import tamed

# Directions this much weaker than the strongest are aliased, as for R's `lm`.
_ALIASED = 1e-7
# Under a flat prior, slopes that take a share s of the rows multiply a prediction's variance by
# 1 / (1 - s). An estimate may triple it, and a prediction for a known task raise it by half.
_SHARE_TO_ESTIMATE, _SHARE_TO_PREDICT = 2 / 3, 1 / 3
# Shrinking so few effects gains nothing (Stein, 1956).
_FEW_INPUTS = 2
# More slopes than the first show their common variance well. They are then left flat only with
# the second number of rows for each, which costs a prediction 5% of its variance.
_MANY_INPUTS, _ROWS_PER_INPUT = 50, 20


class Room(NamedTuple):
    """What the data have to determine slopes with."""

    #: The centred inputs.
    X: Floats
    #: Which of them change within a task.
    within: Mask
    #: How many rows there are, and how many of them are informative.
    rows: float
    informative: float
    tasks: int

    @classmethod
    def of(cls, problem: Problem) -> Self:
        rows = problem.rows
        total = informative = rows.weight.sum()
        if not problem.likelihood.has_noise:
            # Rows of the commonest class, or with a count of 0, add little once the rest are many.
            _, outcome = np.unique(rows.y, return_inverse=True)
            informative = total - np.bincount(outcome, rows.weight).max()
        return cls(rows.X, problem.changes_within_tasks, total, informative, problem.num_tasks)

    def _exceeds(self, columns: Mask, most: float) -> bool:
        """Whether these columns have a rank above ``most``."""
        # The rank is at most the columns, which mostly settles it without a factorisation.
        if columns.sum() <= most:
            return False
        return bool(np.linalg.matrix_rank(self.X[:, columns], rtol=_ALIASED) > most)

    def can_estimate(self, columns: Mask) -> bool:
        """Whether these columns' slopes can be estimated without shrinkage."""
        if self._exceeds(columns & ~self.within, _SHARE_TO_ESTIMATE * self.tasks):
            return False
        return not self._exceeds(columns, _SHARE_TO_ESTIMATE * self.rows)

    def _determines(self, columns: Mask) -> bool:
        """Whether predictions lose little by that, too."""
        most = min(
            max(_FEW_INPUTS, _SHARE_TO_PREDICT * self.rows),
            max(_MANY_INPUTS, self.informative / _ROWS_PER_INPUT),
        )
        return self.can_estimate(columns) and not self._exceeds(columns & self.within, most)

    def determined(self, varying: Mask, sources: Integers) -> Mask:
        """Mark the columns whose slopes need no shrinkage.

        ``sources`` numbers the table's column that each comes from. Inputs are given up by kind,
        so that too many of one kind do not bias the few of another: a category of many levels, then
        the tasks' own traits, then those whose slopes are ``varying``, and only then the others.
        """
        columns = np.ones(len(sources), bool)
        for source in np.flatnonzero(np.bincount(sources) > _MANY_INPUTS):
            columns[sources == source] = self._determines(sources == source)
        if not self._determines(columns & ~self.within):
            columns &= self.within
        for kind in (varying, self.within):
            if self._determines(columns):
                break
            columns &= ~kind
        return columns


def aliased_columns(X: Floats) -> Mask:
    """Those of these standardised columns that take part in a combination that is 0."""
    squares, directions = np.linalg.eigh(X.T @ X)
    # The cross-products have half the digits, so only exact aliases are told.
    null_space = directions[:, squares <= 100 * _ALIASED**2 * squares.max(initial=0)]
    return (null_space**2).sum(1) > _ALIASED


def flat_prior_root(X: Floats, weight: Floats, spread: float, aliased_spread: float) -> Floats:
    """``R`` such that the slopes of the centred ``X`` have the prior covariance ``R Rᵀ``.

    It is Zellner's g-prior, ``2 spread² (XᵀHX)⁻¹ / (rank + 1)``, so a linear recoding of the
    inputs changes no prediction. The diagonal ``H`` weighs each row by its leverage and sums to 1,
    which makes a rare category count as a common one: any two levels then differ by about twice
    the ``spread``. Directions in which no row varies have the ``aliased_spread``.
    """
    X = tamed(X)
    share = weight / weight.sum()
    triangle = np.linalg.qr(X * np.sqrt(share)[:, None], mode="r")
    _, sizes, directions = np.linalg.svd(triangle)
    rank = int((sizes > _ALIASED * sizes[0]).sum())
    whitening = directions[:rank].T / sizes[:rank]
    white = X @ whitening
    leverage = share * (1 + (white**2).sum(1)) / (rank + 1)
    factor = np.linalg.cholesky(white.T * leverage @ white)
    root = scipy.linalg.solve_triangular(factor, whitening.T, lower=True).T
    return np.hstack(
        [spread * np.sqrt(2 / (rank + 1)) * root, aliased_spread * directions[rank:].T]
    )
