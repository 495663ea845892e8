"""Turn a model of format 1 into format 2. This is the only code that knows the old names.

Format 1 stored an estimator's attributes. Its records arrive here as dicts of their fields.
"""

import numpy as np

from mthol.arrays import Floats
from mthol.likelihoods import Bernoulli, Gaussian
from mthol.storage.layout import FileState

#: How the names of its records start. Those of kernels, solvers and preconditioners still hold.
RECORDS = ("table.", "linear.", "gp.", "nuts.")
_SHOWN_BY_ALL = {"tasks_", "input_names_", "converged_", "n_features_in_", "feature_names_in_"}
_SHOWN_BY_ALL |= {"classes_", "coef_", "intercept_"}


def _without(record: FileState, *names: str) -> FileState:
    return {name: value for name, value in record.items() if name not in names}


def _run(old: FileState) -> FileState:
    run = {name: old["_run"][name] for name in ("degree", "chains", "diagnostics", "gradients")}
    return run | {"scores": old["degree_scores_"].to_dict() if "degree_scores_" in old else None}


def _shrunk(rows: Floats, shrinker: FileState) -> Floats:
    basis, lost = shrinker["basis"], 1 - (1 + shrinker["values"] ** 2) ** -0.5
    return rows - rows @ basis.T * lost @ basis


def _linear_posterior(old: FileState) -> FileState:
    if "all_effects" in old:
        none = np.zeros((len(old["all_effects"]), 0))
        return old | {"all_levels": none, "group_scales": none, "new_sizes": np.ones(len(none))}
    fit, spread = old["hierarchy"], old["hierarchy"]["spread"]
    scale, local, eye = fit["local_scale"], spread["local"], np.eye(len(fit["shared_scale"]))
    leak, s = _shrunk(spread["coupling"], spread["shared"]), local["values"]
    # A new task's covariance was the posterior mean of the known tasks' outer products.
    deviations, scaled = scale * fit["local_mean"], local["basis"] * scale[:, None]
    resolved = (s**2 / (1 + s**2))[..., None] * scaled - leak @ leak.mT @ scaled
    second = deviations.T @ deviations - np.concatenate(scaled).T @ np.concatenate(resolved)
    values, vectors = np.linalg.eigh((second + np.diag((scale**2).sum(0))) / len(scale))
    scales = {"shared": fit["shared_scale"], "loadings": eye, "tasks": np.ones(len(scale))}
    component = {
        "scales": scales | {"groups": np.zeros(0), "noise": old["noise"][:-1]},
        "factor": 1.0,
        "noise": old["noise"],
        "new_root": vectors * np.sqrt(np.maximum(values, 0.0)),
    }
    fixed = {
        "shared": fit["shared_scale"] * fit["shared_mean"],
        "root": fit["shared_scale"][:, None] * _shrunk(eye, spread["shared"]),
        "loadings": eye,
        "local_scale": scale,
        "local_mean": fit["local_mean"],
        "local": local,
        "leak": leak,
    }
    added = {"levels": np.zeros(0), "components": [component], "squares": None, "spreads": None}
    return _without(old, "hierarchy") | added | {"fixed": fixed}


def _linear(old: FileState, family: Bernoulli | Gaussian) -> FileState:
    units = old["_units"]
    return {
        "run": _run(old),
        "map": old["_map"],
        "problem": _without(old["_problem"], "binary") | {"likelihood": family},
        "units": {"inputs": units["inputs"], "origin": units["y_mean"], "scale": units["y_scale"]},
        "positions": old["_positions"],
        "posteriors": [_linear_posterior(old["_posterior"])],
        "priors": [old["_run"]["prior"]],
    }


def _gp(old: FileState) -> FileState:
    problem, posterior, squash = old["_problem"], old["_posterior"], old.get("_squash")
    family = Gaussian() if problem["link"] is None else Bernoulli(problem["link"])
    return {
        "likelihood": family if squash is None else Bernoulli(squash["link"]),
        "run": _run(old),
        "problem": _without(problem, "link") | {"likelihood": family},
        **{name: posterior[name] for name in ("prior", "solver", "draws")},
        "solver_name": old["_run"]["solver"],
        "approximate": old["_run"]["approximate"],
        "squash": squash and _without(squash, "link"),
    }


def _baseline(old: FileState) -> FileState:
    names = "map", "coef", "intercept", "noise", "inputs", "covariance"
    pairs = old.get("_own")
    task_functions = pairs and [{"map": mapping, "line": line} for mapping, line in pairs]
    shown = {k: v for k, v in old.items() if k[0] != "_" and k not in _SHOWN_BY_ALL}
    return {k: old.get(f"_{k}") for k in names} | {"own": task_functions, "shown": shown}


def upgrade(estimator: str, old: FileState) -> tuple[str, FileState]:
    """The kind of the fit, and its state."""
    family = Bernoulli() if "classes_" in old else Gaussian()
    common = {
        "schema": old["_schema"] | {"classes": old.get("classes_")},
        "likelihood": family,
        "trouble": None if old["converged_"] else "The fit did not converge.",
    }
    if estimator.startswith("baselines."):
        return "baseline", common | _baseline(old)
    if estimator.startswith("MultiTaskGP"):
        return "gp", common | _gp(old)
    return "linear", common | _linear(old, family)
