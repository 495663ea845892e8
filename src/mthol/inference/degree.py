"""The degree: its prior, and the folds by which a MAP fit chooses it."""

from typing import Literal

import numpy as np
import numpyro.distributions as dist
from numpy.typing import NDArray

Degree = float | Literal["auto"] | tuple[float, ...]


def degree_prior() -> dist.LogNormal:
    """The prior of a continuous degree."""
    return dist.LogNormal(np.log(2.0), 0.5)


def folds_within_tasks(
    task: NDArray[np.intp], num_folds: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Deal each task's rows out evenly among the folds, in random order."""
    order = np.lexsort((rng.random(len(task)), task))
    fold = np.empty(len(task), np.intp)
    fold[order] = np.arange(len(task)) % num_folds
    return fold


def scoring_folds(
    task: NDArray[np.intp], rng: np.random.Generator, what: str = "the degree"
) -> NDArray[np.intp]:
    """Five folds, and -1 for a task's only row, which is never held out."""
    fold = folds_within_tasks(task, 5, rng)
    fold[np.bincount(task)[task] == 1] = -1
    if (fold < 0).all():
        raise ValueError(
            f"Choosing {what} by cross-validation needs a task with at least two rows. "
            + ("Give one degree, such as degree=2." if what == "the degree" else "Add rows.")
        )
    return fold
