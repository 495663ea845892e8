"""The linear predictor of standardised rows."""

import numpy as np

from mthol.arrays import Floats, batches, with_intercept
from mthol.linear.levels import LevelLayout
from mthol.linear.terms import LinearTerms
from mthol.rows import Rows

_NO_GROUPINGS = LevelLayout()


def linear_predictor(
    rows: Rows,
    effects: Floats,
    level_effects: Floats | None = None,
    layout: LevelLayout = _NO_GROUPINGS,
) -> Floats:
    """``(..., rows)``, from ``(..., m + 1, p + 1)`` effects and ``(..., layout.size)`` others.

    A new task has the population's effects, and a new level has none.
    """
    draws_shape = effects.shape[:-2]
    f = np.zeros((*draws_shape, rows.num_rows))
    if level_effects is not None and level_effects.size:
        by_draw = level_effects.reshape(-1, level_effects.shape[-1])
        f += (layout.design(rows) @ by_draw.T).T.reshape(*level_effects.shape[:-1], -1)
    if not draws_shape:
        of_rows = effects[np.maximum(rows.task, -1)]
        return f + np.einsum("np,np->n", rows.X, of_rows[:, :-1]) + of_rows[:, -1]
    by_draw = effects.reshape(-1, *effects.shape[-2:])
    for tasks, positions in batches(np.maximum(rows.task, -1)):
        # (tasks, rows, inputs) times (tasks, inputs, draws).
        products = with_intercept(rows.X[positions]) @ by_draw[:, tasks].transpose(1, 2, 0)
        f[..., positions] += products.transpose(2, 0, 1).reshape(*draws_shape, *positions.shape)
    return f


def with_task_terms(
    effects: Floats, level_effects: Floats | None, terms: LinearTerms, numbers: list[int]
) -> Floats:
    """The tasks' effects, plus those of the further groupings whose levels are the tasks again."""
    if level_effects is None or not numbers:
        return effects
    effects, of_levels = effects.copy(), terms.level_layout.split(level_effects)
    for number in numbers:
        effects[..., :-1, terms.groupings[number].columns] += of_levels[number]
    return effects
