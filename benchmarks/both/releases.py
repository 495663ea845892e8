"""What has changed since an earlier commit, in the predictions and in their cost."""

import numpy as np

from benchmarks.cases.pinned import CASES, fit_cases
from benchmarks.harness.processes import COMPILE_AFRESH, in_new_process, with_source
from benchmarks.harness.table import Column, table


def largest_move(predictions, earlier):
    """It is infinite if a prediction is not a number, since NaN would make an empty cell."""
    move = np.abs(np.subtract(predictions, earlier)).max()
    return np.inf if np.isnan(move) else move


@table(
    "case",
    Column("largest move of a prediction", ".0e"),
    Column("ratio of CPU time", ".2f"),
    peers=["release"],
)
def pinned(settings):
    """Small seeded fits of both models, under the present source and under an earlier one."""
    names = settings.cases(CASES)
    earlier_source = settings.release and with_source(settings.release)
    present = in_new_process(fit_cases, names, environment=COMPILE_AFRESH)
    if not earlier_source:
        yield from ((name, None, None) for name in names)
        return
    earlier = in_new_process(fit_cases, names, environment=COMPILE_AFRESH | earlier_source)
    moves = [largest_move(present[x]["predictions"], earlier[x]["predictions"]) for x in names]
    seconds = np.array([present[name]["seconds"] for name in names])
    earlier_seconds = np.array([earlier[name]["seconds"] for name in names])
    yield from zip(names, moves, seconds / earlier_seconds, strict=True)
    yield "**all**", max(moves), seconds.sum() / earlier_seconds.sum()
