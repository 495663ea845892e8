"""The degree: its prior, and its choice by cross-validation for a MAP fit."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import numpyro.distributions as dist
from numpy.typing import NDArray

from mthol.inference.calibration import calibrate
from mthol.inference.evidence import fit_evidence
from mthol.inference.gaussian import Floats, normal_log_density
from mthol.inference.linear_map import fit_mode
from mthol.inference.posterior import ModeApproximation
from mthol.inference.problem import Problem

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


def _log_density(posterior: ModeApproximation, held_out: Problem) -> Floats:
    if held_out.binary:
        odds = posterior.log_odds(held_out.X, held_out.task)
        return -np.logaddexp(0, (1 - 2 * held_out.y) * odds)
    mean, variance = posterior.latent(held_out.X, held_out.task)
    variance += posterior.noise[held_out.task] ** 2
    variance += 0.0 if held_out.row_noise is None else held_out.row_noise
    return normal_log_density(held_out.y, mean, variance)


def cross_validate(
    problem: Problem, degrees: Sequence[float], max_steps: int, rng: np.random.Generator
) -> tuple[Floats, bool]:
    """Each degree's mean held-out log density over five folds, and whether every fit converged."""
    fold = scoring_folds(problem.task, rng)
    totals, converged = np.zeros(len(degrees)), True
    for number in np.unique(fold[fold >= 0]):
        train, test = problem.take(fold != number), problem.take(fold == number)
        evidence = calibrate(train, fit_evidence(train))
        for j, degree in enumerate(degrees):
            found = fit_mode(train, evidence, degree, max_steps)
            totals[j] += test.weight @ _log_density(ModeApproximation.around(found, evidence), test)
            converged &= found.converged and evidence.converged
    return totals / problem.weight[fold >= 0].sum(), converged
