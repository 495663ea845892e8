"""The choice of a MAP fit's degree, by cross-validation."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mthol.inference.degree import Degree, scoring_folds
from mthol.linear.two_level import Floats

#: Given a fold's rows and its number: at each degree, their log densities under a fit to the other
#: rows, and whether that fit converged.
FoldScores = Callable[[NDArray[np.bool_], int], Iterable[tuple[Floats, bool]]]


class Chosen(NamedTuple):
    degree: float
    attributes: dict[str, Any]
    troubles: list[str]


def choose_degree(
    degrees: Degree, task: Any, weight: Floats, score: FoldScores, rng: np.random.Generator
) -> Chosen:
    """The only degree, or the one with the highest held-out log density over five folds."""
    if not isinstance(degrees, tuple):
        return Chosen(float(degrees), {"degree_": degrees}, [])
    fold, totals, converged = scoring_folds(task, rng), np.zeros(len(degrees)), True
    for number in np.unique(fold[fold >= 0]):
        for j, (densities, done) in enumerate(score(fold == number, number)):
            totals[j] += weight[fold == number] @ densities / weight[fold >= 0].sum()
            converged &= done
    best = degrees[totals.argmax()]
    attributes = {"degree_": best, "degree_scores_": pd.Series(totals - totals.max(), degrees)}
    trouble = "A fit made to choose the degree did not converge. Raise max_steps."
    return Chosen(best, attributes, [trouble] * (not converged))
