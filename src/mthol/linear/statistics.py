"""The population's effects and the variance components, in the user's units."""

from itertools import combinations

import numpy as np
import pandas as pd
import scipy.linalg

from mthol.arrays import Floats
from mthol.linear.posterior import Posterior, Variation
from mthol.linear.problem import Problem, Units
from mthol.tables.inputs import Input

DRAWS = 4000
# With more own effects than this, only the intercept's correlations are listed.
_MOST_PAIRED = 6


def interval_table(
    names: list[str], values: Floats, tails: Floats, means: Floats | None = None
) -> pd.DataFrame:
    """From a row of draws for each name."""
    if not names:
        return pd.DataFrame(columns=["mean", "lower", "upper"], dtype=float)
    lower, upper = np.quantile(values, tails, axis=1)
    mean = values.mean(1) if means is None else means
    return pd.DataFrame({"mean": mean, "lower": lower, "upper": upper}, names)


def contrasts(inputs: list[Input], units: Units) -> tuple[list[str], Floats]:
    """Their names, and the matrix that gives them from standardised effects, but for the origin.

    The intercept is at 0 in each number and at the first level of each category.
    """
    names, blocks, first = ["intercept"], [np.zeros((0, 0))], []
    for column in inputs:
        eye, category = np.eye(len(column.names)), column.levels is not None
        names += column.names[category:]
        blocks.append(eye[1:] - eye[0] if category else eye)
        first.extend(eye[0] * category)
    plain = Units(units.inputs, 0.0, units.scale)
    coef, intercept = plain.effects(np.eye(units.inputs.kept.sum() + 1))
    matrix = np.vstack([coef @ first + intercept, scipy.linalg.block_diag(*blocks) @ coef.T])
    return names, matrix


def _between_tasks(
    variation: Variation, matrix: Floats, pairs: list[tuple[int, int]]
) -> tuple[Floats, Floats]:
    """Draws of the spreads of ``matrix`` times a task's effects, and of their correlations."""
    first, second = np.reshape(pairs, (-1, 2)).T.astype(int)
    roots = (matrix @ root for root in variation.roots)
    found = [(np.linalg.norm(x, axis=1), (x[first] * x[second]).sum(1)) for x in roots]
    sd, products = map(np.array, zip(*found, strict=True))
    correlations = products / (sd[:, first] * sd[:, second])
    if (m := variation.sample) is not None:
        # The known tasks are a sample of all tasks, which adds the doubt of a sample's moments.
        rng = np.random.default_rng(0)
        sd = sd * np.sqrt((m + 2) / rng.chisquare(m + 2, sd.shape))
        z = np.arctanh(correlations.clip(-0.9999, 0.9999))
        correlations = np.tanh(z + rng.normal(size=z.shape) / m**0.5)
    return sd, correlations


def component_draws(
    posterior: Posterior,
    problem: Problem,
    task_weights: Floats,
    units: Units,
    inputs: list[Input],
    groupings: list[str],
) -> list[tuple[str, Floats]]:
    """``groupings`` names the task column, and then each further one."""
    if (variation := posterior.variation(problem.varying, task_weights)) is None:
        raise ValueError("This model was saved without its scales' posterior. Fit it again.")
    (names, matrix), own = contrasts(inputs, units), np.append(problem.varying, True)
    varies = np.asarray(matrix[:, own].any(1) & ~matrix[:, ~own].any(1))
    varies[0] = True
    names = [name for name, kept in zip(names, varies, strict=True) if kept]
    pairs = [
        x for x in combinations(range(len(names)), 2) if not x[0] or len(names) <= _MOST_PAIRED
    ]
    sd, correlations = _between_tasks(variation, matrix[varies], pairs)
    found = [(f"sd({name} | {groupings[0]})", x) for name, x in zip(names, sd.T, strict=True)]
    for (i, j), x in zip(pairs, correlations.T, strict=True):
        found.append((f"cor({names[i]}, {names[j]} | {groupings[0]})", x))
    if problem.num_tasks == 1:
        # One task shows nothing of how tasks differ.
        found = []
    for name, x in zip(groupings[1:], variation.groups.T, strict=True):
        found.append((f"sd(intercept | {name})", units.scale * x))
    return found + [("sd(noise)", units.scale * variation.noise)] * problem.likelihood.has_noise
