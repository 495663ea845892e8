"""The degree: its prior, and the folds by which a MAP fit chooses it."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import numpyro.distributions as dist
from numpy.typing import NDArray
from scipy.special import softmax

from mthol.arrays import Floats, Integers, Mask
from mthol.inference.numerics import numerics

#: ``t``: one value, a continuous one to learn, or several to choose among.
Degree = float | Literal["auto"] | tuple[float, ...]


def degree_prior() -> dist.LogNormal:
    """The prior of a GP's continuous degree."""
    return dist.LogNormal(np.log(2.0), 0.5)


def tabulated_prior(prior: dist.Distribution) -> tuple[Floats, Floats]:
    """Degrees that are evenly spaced in their logarithms, and the prior's mass near each."""
    degrees = np.geomspace(1e-3, 1e3, 2001)
    with numerics(0):
        return degrees, softmax(np.asarray(prior.log_prob(degrees)) + np.log(degrees))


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


def choose_degree(
    degrees: Degree,
    task: Integers,
    weight: Floats,
    score: Callable[[tuple[float, ...], Mask, int], Iterable[tuple[Floats, bool]]],
    rng: np.random.Generator,
) -> tuple[float, dict[float, float] | None, list[str]]:
    """The only degree, or the best in five folds; each one's score less the best; any troubles.

    ``score(degrees, rows, fold)`` gives, at each degree, the log densities of those rows under a
    fit to the others, and whether that fit converged.
    """
    if not isinstance(degrees, tuple):
        return float(degrees), None, []
    fold = scoring_folds(task, rng)
    totals = np.zeros(len(degrees))
    all_converged = True
    for number in np.unique(fold[fold >= 0]):
        for j, (densities, converged) in enumerate(score(degrees, fold == number, number)):
            totals[j] += weight[fold == number] @ densities / weight[fold >= 0].sum()
            all_converged &= converged
    scores = dict(zip(degrees, (totals - totals.max()).tolist(), strict=True))
    trouble = "A fit made to choose the degree did not converge. Raise max_steps."
    return degrees[totals.argmax()], scores, [] if all_converged else [trouble]
