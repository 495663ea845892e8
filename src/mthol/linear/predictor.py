"""The linear predictor of standardised rows."""

import numpy as np

from mthol.arrays import Floats, batches, with_intercept
from mthol.rows import Rows


def linear_predictor(rows: Rows, effects: Floats, level_effects: Floats | None = None) -> Floats:
    """``(..., rows)``, from ``(..., m + 1, p + 1)`` effects and ``(..., levels)`` further ones.

    A new task has the population's effects, and a new level has none.
    """
    draws_shape = effects.shape[:-2]
    f = np.zeros((*draws_shape, rows.num_rows))
    if level_effects is not None and level_effects.size:
        for level in rows.levels.T:
            f += np.where(level < 0, 0.0, level_effects[..., np.maximum(level, 0)])
    by_draw = effects.reshape(-1, *effects.shape[-2:])
    for tasks, positions in batches(np.maximum(rows.task, -1)):
        # (tasks, rows, inputs) times (tasks, inputs, draws).
        products = with_intercept(rows.X[positions]) @ by_draw[:, tasks].transpose(1, 2, 0)
        f[..., positions] += products.transpose(2, 0, 1).reshape(*draws_shape, *positions.shape)
    return f
