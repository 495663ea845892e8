"""Easier searches whose results start the GP's search for its mode."""

import numpy as np

from mthol.gp.auto import is_affordable
from mthol.gp.covariance import find_grid
from mthol.gp.exact import Cholesky
from mthol.gp.pcg import PCG
from mthol.gp.solver import Solver
from mthol.inference.gp_map import Found, Search, find_gp_mode
from mthol.inference.gp_start import starting_points
from mthol.models.gp import GPPrior, GPRows

_FREE_STEPS, _ROWS_FOR_LOADINGS = 25, 20
_THINNING, _LOOSENESS = 6, 100.0
_LEAST_ROWS, _LEAST_ROWS_A_TASK, _LEAST_POINTS = 1000, 30, 200


def _thinned(data: GPRows, num_tasks: int) -> GPRows | None:
    """A random share of the points, with all their rows, if enough are left to learn from."""
    point = np.arange(len(data.y)) if data.grid is None else data.grid.point
    rows = np.flatnonzero(
        np.random.default_rng(0).permutation(point.max() + 1)[point] % _THINNING == 0
    )
    if (
        len(rows) < max(_LEAST_ROWS, _LEAST_ROWS_A_TASK * num_tasks)
        or point.max() < _THINNING * _LEAST_POINTS
    ):
        return None
    X, task, y, weight, row_noise = (None if part is None else part[rows] for part in data[:5])
    return GPRows(X, task, y, weight, row_noise, data.link, find_grid(X, task, num_tasks))


def search_in_stages(
    data: GPRows, prior: GPPrior, solver: Solver, search: Search, stage: str
) -> Found:
    """Under PCG, L-BFGS takes its start and its curvature from a fit to a sixth of the rows."""
    start = starting_points(data, prior)
    if (
        isinstance(solver, PCG)
        and search.optimizer is None
        and (fewer := _thinned(data, prior.num_tasks))
    ):
        dense = is_affordable(len(fewer.y), fewer.y.dtype, solver.memory_budget)
        loose = search._replace(looseness=_LOOSENESS)
        rough = search_in_stages(
            fewer, prior, Cholesky() if dense else solver, loose, f"{stage}-thin"
        )
        start = start._replace(points=[rough.latent], memory=rough.memory)
    elif "loading_scale" in prior.learned and len(data.y) >= _ROWS_FOR_LOADINGS * prior.num_tasks:
        # From an arbitrary W, the penalty would remove the loadings before they found structure.
        # Smaller tasks are left to it, since loadings that start free would fit their noise.
        brief = search._replace(max_steps=min(search.max_steps, _FREE_STEPS))
        free = find_gp_mode(
            data, prior._replace(shrinkage=0.0), solver, start, brief, f"{stage}-free"
        )
        start = start._replace(
            points=[free.latent | {"log_loading_scale": free.latent["log_size"]}]
        )
    return find_gp_mode(data, prior, solver, start, search, stage)
