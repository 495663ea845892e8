"""Turn a model of format 2 into format 3. Only the linear model's state differs.

Format 2 always held the training rows, in ``problem`` and again in each posterior's ``squares``.
"""

from typing import Any

import numpy as np

from mthol.linear.crossed import LevelRows, LevelSums
from mthol.linear.hierarchy import Squares
from mthol.state import to_state

Old = dict[str, Any]


def _posterior(old: Old) -> Old:
    if (rows := old.get("squares")) is None:
        return old
    sums = None
    if rows["levels"] is not None:
        sums = LevelSums.of(LevelRows.of(rows["levels"], rows["frame"]))
    squares = Squares(rows["root"], None, rows["counts"], sums)
    return old | {"squares": to_state(squares.summed())}


def upgrade(kind: str, old: Old) -> Old:
    """The state of a fit of this kind."""
    if kind != "linear":
        return old
    task, weight = old["problem"]["task"], old["problem"]["weight"]
    return old | {
        "posteriors": [_posterior(posterior) for posterior in old["posteriors"]],
        "task_rows": np.bincount(task),
        "task_weights": np.bincount(task, weight),
    }
