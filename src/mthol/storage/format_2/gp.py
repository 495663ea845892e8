"""A GP of format 2, whose terms followed from the flags of one record, ``prior``."""

import numpy as np

from mthol.gp.model.terms.kernel_sites import kernel_inputs, kernel_values
from mthol.kernels import Kernel
from mthol.storage.format_2.lines import with_present_lines
from mthol.storage.format_2.rows import upgraded_rows
from mthol.storage.layout import FileState

_NO_INPUTS = np.zeros(0, np.intp)
# A part's prior was a tuple of these.
_PRIOR_KEYS = "center", "between", "within", "follows"


def _log_normals(center: object, within: float = 0.0) -> FileState:
    return {"center": np.asarray(center), "between": 1.5, "within": within, "follows": None}


def _inputs(kernel: Kernel, rows: FileState) -> np.ndarray:
    num_inputs = rows["X"].shape[1]
    inputs = kernel_inputs(kernel, max(num_inputs, 1) + rows["levels"].shape[1])
    return inputs[inputs < num_inputs]


def _related(prior: FileState, draws: FileState, rows: FileState) -> FileState | None:
    """The draws show which hyperparameters it had."""
    kernel = prior["kernel"]
    if kernel is None:
        return None
    priors = {
        name: _log_normals(value, min(1.0, 32 / max(np.size(value), 1)))
        for name, value in kernel_values(kernel).items()
    }
    for name, center in (("shared_scale", 0.7), ("own_scale", 0.4)):
        if name in draws:
            priors[name] = _log_normals(center)
    rank, num_fitted = draws["W"].shape[1:] if "W" in draws else (0, 1)
    return {
        "name": "related",
        "title": "related tasks",
        "inputs": _inputs(kernel, rows),
        "grouping": 0,
        "priors": priors,
        "kernel": kernel,
        "rank": rank,
        "factored": prior.get("own_rank") not in (None, num_fitted - 1),
    }


def _kernel_term(part: FileState, unit: float | None, rows: FileState) -> FileState:
    name = part["name"]
    grouping = 0 if part["own"] else None
    if name.startswith("group_"):
        grouping = int(name.removeprefix("group_"))
    return {
        **{key: part[key] for key in ("name", "title", "kernel")},
        "priors": {
            x: dict(zip(_PRIOR_KEYS, row, strict=True)) for x, row in part["priors"].items()
        },
        "inputs": _inputs(part["kernel"], rows),
        "grouping": grouping,
        "unit": unit if part["raw"] else None,
        **{key: part[key] for key in ("kind", "effects") if key in part},
        "tries_shorter": name != "line",
        "can_lead": name in ("curve", "shared", "own"),
    }


def _terms(old: FileState, rows: FileState) -> FileState:
    prior, scales = old["prior"], old["problem"]["units"]["scale"]
    each_task = np.ones(prior["num_tasks"])
    loadings = prior.get("loadings")
    unit = None if loadings is None else float(loadings[-1] * scales[-1])
    of_tasks = {"inputs": _NO_INPUTS, "grouping": 0}
    means = of_tasks | {
        "name": "means",
        "title": "each task's level",
        "priors": {},
        "spread": prior["mean_scale"] * each_task,
        "integrated": prior["integrate_means"],
    }
    noise = of_tasks | {
        "name": "noise",
        "title": "each task's noise",
        "priors": {"level": _log_normals(0.3)},
        "spread": prior["noise_spread"],
        "common": False,
    }
    return {
        "related": _related(prior, old["draws"], rows),
        "kernel_terms": [_kernel_term(part, unit, rows) for part in prior.get("parts") or ()],
        "means": means if prior.get("means", True) else None,
        "noise": noise if old["problem"]["likelihood"].has_noise else None,
        "prior_mean": prior["mean"] * each_task,
        "task_scales": scales,
        "held": prior.get("held") or {},
        "degree": prior["degree"],
    }


def upgrade(old: FileState) -> FileState:
    old = with_present_lines(old)
    problem = old["problem"]
    rows = upgraded_rows(problem["rows"], problem["rows"]["position"])
    units = dict(problem["units"])
    units["log_scale_variance"] = units.pop("between")
    return {
        **{key: old[key] for key in ("solver", "solver_name", "approximate", "draws", "squash")},
        "data": {
            "rows": rows,
            "input_center": problem["center"],
            "input_spread": problem["spread"],
            "units": units,
            "likelihood": problem["likelihood"],
            "origin": problem.get("origin", 0.0),
            "propagate": old["prior"]["propagate"],
        },
        "terms": _terms(old, rows),
        "laplace_points": old.get("around"),
        "mode": old.get("mode"),
    }
