"""A share of a large table, whose mode and curvature start the search on the whole."""

import numpy as np

from mthol.arrays import Integers
from mthol.gp.covariance.matrix import find_grid
from mthol.gp.model.data import GPData
from mthol.gp.model.term_list import GPTerms

# It has one input or level in this many, or in fewer, if that leaves enough of each of these.
_THINNING = 6
_LEAST_THINNING = 3
_LEAST_ROWS = 1000
_LEAST_ROWS_A_TASK = 30
_LEAST_POINTS = 200
_LEAST_LEVELS = 400
_LEAST_TASKS = 100
# A step of `Blocks` on fewer rows saves less than its compiling costs.
_LEAST_BLOCK_ROWS = 5000


def _shuffled(codes: Integers) -> Integers:
    """The same partition of the rows, numbered in a random order."""
    return np.random.default_rng(0).permutation(codes.max() + 1)[codes]


def with_fewer_inputs(data: GPData, num_tasks: int) -> GPData | None:
    """A random share of the distinct inputs, with all their rows, if enough are left."""
    point = np.arange(data.num_rows) if data.grid is None else data.grid.point
    least_rows = max(_LEAST_ROWS, _LEAST_ROWS_A_TASK * num_tasks)
    thinning = min(_THINNING, data.num_rows // least_rows, (point.max() + 1) // _LEAST_POINTS)
    if thinning < _LEAST_THINNING:
        return None
    fewer = data.take(np.flatnonzero(_shuffled(point) % thinning == 0))
    return fewer._replace(grid=find_grid(fewer.rows.X, fewer.rows.task, num_tasks))


def with_fewer_levels(data: GPData, terms: GPTerms) -> tuple[GPData, GPTerms] | None:
    """Some levels of the largest further grouping, since a step costs the cube of their number."""
    rows = data.rows
    level_counts = (rows.levels.max(0, initial=0) + 1).tolist()
    thinning = min(_THINNING, max(level_counts, default=0) // _LEAST_LEVELS)
    if thinning < _LEAST_THINNING:
        return None
    largest = int(np.argmax(level_counts))
    level = _shuffled(rows.levels[:, largest])
    kept = np.flatnonzero(level % thinning == 0)
    fewer = data.take(kept)
    levels = fewer.rows.levels.copy()
    levels[:, largest] = level[kept] // thinning
    level_counts[largest] = int(levels[:, largest].max()) + 1
    X = np.column_stack([fewer.rows.X[:, : -len(level_counts)], levels])
    fewer = fewer._replace(rows=fewer.rows._replace(X=X, levels=levels))
    return fewer, terms.with_level_counts(level_counts)


def with_fewer_tasks(data: GPData, terms: GPTerms) -> tuple[GPData, GPTerms] | None:
    """Some of many tasks, if they have only shared hyperparameters. The others get no rows."""
    present, task = np.unique(data.rows.task, return_inverse=True)
    thinning = min(_THINNING, len(present) // _LEAST_TASKS, data.num_rows // _LEAST_BLOCK_ROWS)
    if thinning < _LEAST_THINNING or terms.has_task_sites or data.rows.levels.shape[1]:
        return None
    return data.take(np.flatnonzero(_shuffled(task) % thinning == 0)), terms
