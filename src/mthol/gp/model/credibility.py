"""How far a table's tasks can each speak for themselves. `docs/gp.md` gives the reasons.

A mode overfits the parameters of many small tasks, and to integrate them out gives each about the
value that all the tasks share. *Credibility* is the weight of a task's own value in a mixture with
that common one. It changes smoothly with the table, so that no one row changes the model by much.
"""

import numpy as np

from mthol.trees import AnyArray

# The tasks of a table count as few up to the first number, and as many from the second.
_FEW_TASKS, _MANY_TASKS = 7, 20
# A weight this near to 0 or 1 is rounded to it, and the parameters that it scales are not learned.
_NEGLIGIBLE = 0.03


def ramp(x: float, start: float, end: float) -> float:
    """0 up to ``start``, 1 from ``end``, and between them a cubic with level ends."""
    share = float(np.clip((x - start) / (end - start), 0, 1))
    return share**2 * (3 - 2 * share)


def rounded(weight: float) -> float:
    return float(round(weight)) if min(weight, 1 - weight) < _NEGLIGIBLE else weight


def manyness(num_tasks: int) -> float:
    """0 where the tasks are few enough for each to have its own parameters, whatever its size."""
    return ramp(num_tasks, _FEW_TASKS, _MANY_TASKS)


def shows(points_a_task: float, needed: float) -> float:
    """From 0 at half the distinct inputs that a task needs, to 1 at half as many again."""
    return ramp(points_a_task / needed, 0.5, 1.5)


def mixed(variances: AnyArray, credibility: float) -> AnyArray:
    """No likelihood can undo this: a task's variance stays above a share of the tasks' mean."""
    return credibility * variances + (1 - credibility) * variances.mean()
