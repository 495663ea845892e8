"""The tasks' lines in a GP of format 2, where each slope went with the intercept by its "odds".

Those are ``(1 + r) / (1 - r)``, for a correlation ``r``. A triangular ``W`` gives the same lines.
"""

from typing import Any

import jax
import numpy as np

from mthol.arrays import Floats, SiteValues
from mthol.gp.model.terms.effects_matrix import coordinates_of
from mthol.kernels import Lines, Restricted
from mthol.storage.layout import FileState


def _matrix(odds: Floats) -> Floats:
    correlations = (odds - 1) / (odds + 1)
    W = np.diag(np.append(1.0, 2 * np.sqrt(odds) / (odds + 1)))
    W[0, 1:] = correlations
    return W * len(W) ** 0.5


def _sites(old: SiteValues | None) -> SiteValues | None:
    """Hyperparameters with any first axis of draws, or the sample sites at the mode."""
    if not old:
        return old
    sites = dict(old)
    if "lines.odds" in sites:
        sites["lines.W"] = np.apply_along_axis(_matrix, -1, sites.pop("lines.odds"))
    if "log_lines.odds" in sites:
        with jax.enable_x64(True):
            coordinates = coordinates_of(_matrix(np.exp(sites.pop("log_lines.odds"))))
        sites["lines.W_coordinates"] = np.asarray(coordinates)
    return sites


def _part(old: FileState) -> FileState:
    """Its kernel was read as a plain record, inside `Restricted` if there were groupings."""
    if old["name"] != "lines":
        return old
    placed = old["kernel"]
    record: Any = placed.kernel if isinstance(placed, Restricted) else placed
    lines = Lines(record["level"], record["slope"])
    return old | {
        "kind": "lines",
        "effects": 1 + len(record["odds"]),
        "kernel": placed._replace(kernel=lines) if isinstance(placed, Restricted) else lines,
        "priors": {name: prior for name, prior in old["priors"].items() if name != "odds"},
    }


def with_present_lines(old: FileState) -> FileState:
    prior = old["prior"]
    parts = [_part(part) for part in prior.get("parts") or ()]
    prior = prior | {"parts": parts, "held": _sites(prior.get("held"))}
    sites = {key: _sites(old.get(key)) for key in ("draws", "around", "mode")}
    return old | {"prior": prior} | sites
