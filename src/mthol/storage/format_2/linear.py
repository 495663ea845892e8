"""A linear model or a baseline of format 2, which had no terms, and always held its rows."""

import numpy as np
import numpyro.distributions as dist

from mthol.linear.gaussian.least_squares import CrossedSums, LeastSquares
from mthol.linear.levels import LevelLayout, numbered_through
from mthol.storage.format_2.rows import upgraded_rows
from mthol.storage.format_3.linear import LEAST_SQUARES
from mthol.storage.layout import FileState

_NO_INPUTS = np.zeros(0, np.intp)


def _term(
    name: str, title: str, inputs: np.ndarray, grouping: int | None, **more: object
) -> FileState:
    """The file does not say what its search's priors and start were."""
    common = {"name": name, "title": title, "inputs": inputs, "grouping": grouping}
    return common | {"priors": {}, "start": {}} | more


def _terms(problem: FileState, prior: FileState) -> FileState:
    """All of the population's slopes were shrunk."""
    every_input = np.arange(len(problem["varying"]))
    varying = np.flatnonzero(problem["varying"])
    noise = _term("noise", "each task's noise", _NO_INPUTS, 0, sets_weights=True, negligible=False)
    return {
        "population": _term(
            *("population", "the effects that all tasks share", _NO_INPUTS, None),
            intercept_spread=prior.get("grand_scale", 5.0),
            slopes_root=np.zeros((0, 0)),
        ),
        "shrunk": _term(
            *("shrunk", "the shared slopes that are shrunk towards 0", every_input, None),
            log_variance_ratios=np.zeros(len(every_input)),
        ),
        "tasks": _term(
            *("tasks", "each task's deviation", varying, 0),
            num_levels=problem["num_tasks"],
            log_variance_ratios=np.zeros(len(varying)),
        ),
        "groupings": [
            _term(
                *(f"group_{number}", "each level's effect", _NO_INPUTS, number),
                num_levels=count,
                log_variance_ratios=np.zeros(0),
            )
            for number, count in enumerate(problem.get("level_counts", ()), 1)
        ],
        "noise": noise if problem["likelihood"].has_noise else None,
    }


def _grouping_prior(old: FileState, number: int) -> FileState:
    """All of them had one half-Cauchy, with an entry for each."""
    scale = np.broadcast_to(old["group_scale"].scale, len(old["level_counts"]))[number]
    return {
        "prefix": f"group_{number + 1}_",
        "inputs": _NO_INPUTS,
        "num_levels": old["level_counts"][number],
        "scales": {"intercept": dist.HalfCauchy(scale, validate_args=False), "slopes": None},
    }


def _prior(old: FileState) -> FileState:
    prior = {name: x for name, x in old.items() if name not in ("level_counts", "group_scale")}
    intercept_loadings = prior.pop("intercept_loadings", None)
    if intercept_loadings is None:
        prior.pop("grand_scale", None)
        return prior | {"kind": "separate_intercepts"}
    del prior["intercept_scale"]
    prior["groupings"] = [_grouping_prior(old, g) for g in range(len(old["level_counts"]))]
    return prior | {"kind": "joint", "loadings": np.vstack([old["loadings"], intercept_loadings])}


def _draws(old: FileState, level_counts: tuple[int, ...]) -> FileState:
    draws = {
        "kind": "draws",
        "effects": old["all_effects"],
        "level_effects": old["all_levels"],
        "noise": old["all_noise"],
        "level_layout": {"counts": level_counts, "inputs": ((),) * len(level_counts)},
        "new_level_roots": list(old["group_scales"].T[..., None, None]),
        "new_task_roots": old["new_root"][None],
        "new_task_sizes": old["new_sizes"],
    }
    if not old["unseen_root"].size:
        return draws
    unseen = {key: old[key] for key in ("unseen_root", "unseen_scale")}
    return draws | unseen | {"kind": "draws_with_unseen_directions"}


def _summed_squares(old: FileState) -> FileState | None:
    """From the weighted rows to their sums."""
    root, G = old["root"], old["levels"]
    if G is None:
        return LEAST_SQUARES.write(LeastSquares(root).summed())
    num_tasks, _, width = root.shape
    # A task's row after its inputs' is the direction of its residuals, which is no sum.
    inside = (old["frame"].T @ G).tocsr()
    is_residual = np.tile(np.arange(root.shape[1]) == width - 1, num_tasks)
    inputs = tuple(range(width - 2)), *[()] * len(old["counts"])
    sums = CrossedSums(
        layout=LevelLayout((num_tasks, *old["counts"]), inputs),
        eliminated=0,
        pooled=np.zeros((0, width)),
        inside=inside[~is_residual],
        pooled_inside=np.zeros((0, G.shape[1])),
        gram=(G.T @ G).tocsr(),
        outside=inside.T @ (root[..., -1].ravel() * is_residual),
    )
    return LEAST_SQUARES.write(LeastSquares(root[:, : width - 1], None, sums))


def _scales(old: FileState, level_counts: tuple[int, ...]) -> FileState:
    further = [
        {"loadings": np.full((1, 1), spread), "mixing": np.ones(count)}
        for spread, count in zip(old["groups"], level_counts, strict=True)
    ]
    tasks = {"loadings": old["loadings"], "mixing": old["tasks"]}
    return {"shared": old["shared"], "groupings": [tasks, *further], "noise": old["noise"]}


def _scale_draws(old: FileState) -> FileState:
    tasks = {"kind": "linked", "spreads": old["own"], "links": old["links"], "pairs": old["pairs"]}
    unlinked = {"kind": "linked", "links": old["links"][:, :0], "pairs": old["pairs"][:, :0]}
    further = [unlinked | {"spreads": spreads[:, None]} for spreads in old["groups"].T]
    return {"groupings": [tasks, *further], "noise": old["noise"].ravel()}


def _mixture(old: FileState, level_counts: tuple[int, ...]) -> FileState:
    points = [
        {
            "scales": _scales(component["scales"], level_counts),
            "row_factor": component["factor"],
            "noise": component["noise"],
            "new_roots": [component["new_root"], *component["scales"]["groups"][:, None, None]],
        }
        for component in old["components"]
    ]
    mixture = {
        "effects": old["effects"],
        "level_effects": old["levels"],
        "noise": old["noise"],
        "laplace_points": points,
        "sharpness": old["sharpness"],
    }
    if old["fixed"] is not None:
        gaussian = {"gaussian": old["fixed"], "contraction": old["contraction"]}
        return mixture | gaussian | {"kind": "one_gaussian"}
    scale_draws = _scale_draws(old["spreads"])
    squares = _summed_squares(old["squares"])
    return mixture | {"kind": "mixture", "squares": squares, "scale_draws": scale_draws}


def upgrade(old: FileState) -> FileState:
    problem = old["problem"]
    level_counts = problem.get("level_counts", ())
    rows = upgraded_rows(problem, old["positions"])
    rows["levels"] = numbered_through(rows["levels"], level_counts)
    return {
        "terms": _terms(problem, old["priors"][0]),
        "kernel_map": old["map"],
        "units": old["units"],
        "data": {
            "rows": rows,
            "num_tasks": problem["num_tasks"],
            "likelihood": problem["likelihood"],
            "origin": problem.get("origin", 0.0),
            "level_counts": level_counts,
            "level_inputs": (),
        },
        "task_counts": np.bincount(rows["task"]),
        "task_weights": np.bincount(rows["task"], rows["weight"]),
        "posteriors": [
            _draws(x, level_counts) if "all_effects" in x else _mixture(x, level_counts)
            for x in old["posteriors"]
        ],
        "priors": list(map(_prior, old["priors"])),
        "equal_weights": False,
        "unshrunk": None,
    }


def upgrade_baseline(old: FileState) -> FileState:
    functions = old["own"] and [{"kernel_map": x["map"], "line": x["line"]} for x in old["own"]]
    return {
        **{key: old[key] for key in ("noise", "coef", "intercept", "covariance")},
        "kernel_map": old["map"],
        "input_scaling": old["inputs"],
        "task_functions": functions,
        "attributes": old["shown"],
    }
