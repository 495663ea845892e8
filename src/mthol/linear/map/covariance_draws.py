"""The covariance of a level's effects, and draws of it from the Laplace approximation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats
from mthol.linear.gaussian.solve import Factors, GroupingPosterior
from mthol.linear.scales.covariance import symmetric_root


def turned(root: Floats, turn_errors: Floats, rng: np.random.Generator) -> Floats:
    """A root with each pair of its columns turned at random. The mean covariance is as it was."""
    halves = np.triu(turn_errors, 1) / 2
    turns = halves * rng.normal(size=halves.shape)
    mean_squares = 1 + (halves**2).sum(0) + (halves**2).sum(1)
    return root / np.sqrt(mean_squares) @ (np.eye(len(turns)) + turns + turns.T)


def level_root(factors: Factors, posterior: GroupingPosterior) -> Floats:
    """A square root of the covariance of a new level's effects.

    Where the prior relates the levels, it has no such covariance. That of the known ones is taken.
    """
    if not factors.relates_levels:
        return factors.loadings
    num_levels, d = posterior.mean.shape
    mixing = factors.mixing
    means = mixing @ posterior.mean
    unresolved = (mixing @ (d * np.eye(num_levels) - posterior.resolved_levels) * mixing).sum()
    by_effect = num_levels * np.eye(d) - posterior.resolved_effects
    squares = means.T @ means + unresolved * by_effect / np.trace(by_effect)
    return factors.loadings @ symmetric_root(squares / num_levels)


class CovarianceDraws(NamedTuple):
    """A draw of the ``root`` is `turned`, and has its own factors on its rows and its columns."""

    root: Floats
    #: These have a row for each draw.
    row_factors: Floats
    column_factors: Floats
    turn_errors: Floats

    def roots(self) -> Iterator[Floats]:
        rng = np.random.default_rng(0)
        for of_rows, of_columns in zip(self.row_factors, self.column_factors, strict=True):
            yield of_rows[:, None] * turned(self.root * of_columns, self.turn_errors, rng)
