"""Turn the state of a model of format 2 into that of format 3.

A key that format 2 gave a default may be missing, as it is in a state that came from format 1.
"""

import numpy as np

from mthol.storage.format_2 import gp, linear
from mthol.storage.layout import FileState

#: The types of object that are read as plain records, since their fields have changed.
RECORDS = ("kernels.Lines",)
#: The fields of kernels and solvers that it stored under their private names.
RENAMED = {
    "_anchors": "anchors",
    "_members": "members",
    "_pivots": "pivots",
    "_preconditioner": "preconditioner",
    "_start": "start",
    "_unit": "unit",
}
_OWN_PARTS = {"linear": linear.upgrade, "gp": gp.upgrade, "baseline": linear.upgrade_baseline}
_UNCHANGED = "likelihood", "parameters", "trouble", "misfit", "run"


def _filler(old: FileState) -> FileState:
    """It did not count its rows, so a column follows another only if they are nearly twins."""
    variances = old["within"].diagonal() + 1e-6
    follows = old["within"] ** 2 / np.outer(variances, variances) > 0.8
    return old | {"helpers": 0, "follows": follows, "freedom": np.inf}


def upgrade(kind: str, old: FileState) -> FileState:
    fillers = old["schema"].get("fillers") or []
    schema = old["schema"] | {"fillers": list(map(_filler, fillers))}
    unchanged = {key: old[key] for key in _UNCHANGED if key in old}
    return unchanged | {"schema": schema} | _OWN_PARTS[kind](old)
