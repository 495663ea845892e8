"""The GP's search for its mode, and the easier searches whose results start it."""

from functools import reduce
from typing import cast

import jax
import numpy as np
import optax

from mthol.arrays import Floats
from mthol.gp.covariance import Covariance, find_grid
from mthol.gp.model import GPRows, empty_record, gp_model
from mthol.gp.preconditioners.vecchia import Vecchia
from mthol.gp.prior import LEAST_NOISE, MOST_FULL_RANK, GPPrior, hyperparameters
from mthol.gp.solvers.auto import is_affordable
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.cholesky import Cholesky
from mthol.gp.solvers.neighborly import Neighborly
from mthol.gp.solvers.pcg import PCG
from mthol.gp.start import covariance_at, leading_starts, starting_points
from mthol.inference.mode import Sites
from mthol.inference.search import Found, Model, Search, Start, search_mode
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import SparseRows
from mthol.programs import program

_FREE_STEPS, _ROWS_FOR_LOADINGS = 25, 20
_THINNING, _LOOSENESS = 6, 100.0
_LEAST_ROWS, _LEAST_ROWS_A_TASK, _LEAST_POINTS = 1000, 30, 200
_LEAST_ROWS_FOR_NEIGHBORS = 10_000
# Beyond this, one exact gradient costs more than the whole search on Vecchia's likelihood.
MOST_ROWS_TO_FINISH = 20_000
# In any log hyperparameter. A wild trial can cost PCG a thousand iterations, and at an enormous
# signal the approximations to a likelihood break down.
LONGEST_MOVE = 1.0
MOST_ROWS_TO_RESTART = 400
# The coordinates of W serve until the tasks' covariance has a root of this condition in them.
MOST_DISTORTION = 3.0


def _latent_sites(data: GPRows, prior: GPPrior, *_: object) -> dict[str, jax.Array]:
    return hyperparameters(prior, data.likelihood)


def search_model(data: GPRows, prior: GPPrior, solver: Solver) -> Model:
    rows, data = len(data.y) if data.weight is None else data.weight.sum(), data.padded_for(solver)
    return Model(
        gp_model,
        _latent_sites,
        lambda probes: (data, prior, solver.reseeded(probes) if probes else solver, True),
        empty_record(data),
        noisy=solver.is_stochastic,
        rows=rows,
        longest_move=LONGEST_MOVE,
    )


def _frame(prior: GPPrior, latent: Sites) -> Floats:
    """A root of the tasks' covariance, with their own terms and noise, in ``W_unit``'s units."""
    W, held = latent["W_unit"], prior.held or {}
    size = (
        np.exp(latent["log_size"]) / np.sqrt(np.mean(W**2))
        if "log_size" in latent
        else held["scale"]
    )
    names = "log_noise", "log_own.scale", "log_own_scale"
    rest = sum(np.exp(2 * latent[name]) for name in names if name in latent) + LEAST_NOISE**2
    rest = rest + np.square(held.get("noise", 0.0))
    values, vectors = np.linalg.eigh(W.T @ W / len(W) + np.eye(W.shape[1]) * rest / size**2)
    return vectors * np.sqrt(values / values.mean()) @ vectors.T


def _turned(found: Found, turn: Floats) -> optax.OptState:
    """L-BFGS's memory, once the frame is multiplied by ``turn``. ``W_unit`` is flattened first."""
    size, memory = found.latent["W_unit"].size, found.memory

    def times(pairs: Floats, matrix: Floats) -> Floats:
        turned = pairs[:, :size].reshape(-1, len(turn)) @ matrix
        return np.hstack([turned.reshape(len(pairs), size), pairs[:, size:]])

    return memory._replace(
        diff_params_memory=times(memory.diff_params_memory, np.linalg.inv(turn).T.astype(float)),
        diff_updates_memory=times(memory.diff_updates_memory, turn),
    )


def find_gp_mode(
    data: GPRows, prior: GPPrior, solver: Solver, start: Start, search: Search, stage: str = "mode"
) -> Found:
    """Where the tasks turn out nearly dependent, the search goes on in coordinates that suit that.

    The likelihood is then a thousand times as steep across ``W``'s rows as along them.
    """
    model, whole = search_model(data, prior, solver), search.looseness == 1
    whole &= solver.is_direct and search.optimizer is None and prior.num_tasks <= MOST_FULL_RANK
    if not (whole and "W_unit" in start.points[0] and data.likelihood.has_noise):
        return search_mode(model, start, search, stage)
    legs, frame = list[Found](), np.eye(prior.num_tasks)

    def too_far(latent: Sites) -> bool:
        return bool(np.linalg.cond(np.linalg.solve(frame, _frame(prior, latent))) > MOST_DISTORTION)

    while True:
        left = search.max_steps - sum(len(leg.seconds) for leg in legs)
        own = search._replace(max_steps=left, too_far=too_far)
        name = f"{stage}-again-{len(legs)}" if legs else stage
        legs.append(
            found := search_mode(model, start._replace(frames={"W_unit": frame}), own, name)
        )
        if found.converged or len(found.seconds) >= left or not too_far(found.latent):
            return reduce(Found.then, legs)
        turn = np.linalg.solve(frame, frame := _frame(prior, found.latent))
        start = Start([found.latent], start.widths, _turned(found, turn.astype(float)))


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
    fewer = data.take(rows)
    return fewer._replace(grid=find_grid(fewer.X, fewer.task, num_tasks))


@program()
@full_precision
def _prepared(solver: PCG, covariance: Covariance) -> tuple[PCG, jax.Array, jax.Array]:
    return solver.prepared(covariance)


def _by_neighbors(
    data: GPRows, prior: GPPrior, solver: PCG, rough: Found, search: Search, stage: str
) -> tuple[Found, PCG]:
    """Where Vecchia's approximation is the closer one: its mode, and a solver that uses it."""
    if len(data.y) < _LEAST_ROWS_FOR_NEIGHBORS or isinstance(data.X, SparseRows):
        return rough, solver
    if not data.likelihood.is_conjugate or data.grid is not None or solver.mesh is not None:
        return rough, solver
    covariance = covariance_at(data, prior, rough.latent)
    other = solver.with_preconditioner(Vecchia())
    _, neighbors, log_det = _prepared(other, covariance)
    # Each determinant exceeds the true one by about its approximation's divergence from the truth.
    if not log_det < _prepared(solver, covariance)[2]:
        return rough, solver
    start = starting_points(data, prior)._replace(points=[rough.latent], memory=rough.memory)
    loose = search._replace(looseness=max(search.looseness, _LOOSENESS / 10))
    return find_gp_mode(data, prior, Neighborly(neighbors), start, loose, f"{stage}-near"), other


def _finished(
    data: GPRows,
    prior: GPPrior,
    solver: Solver,
    rough: Found,
    search: Search,
    stage: str,
    adapt: bool,
) -> tuple[Found, Solver]:
    """Go on from a rough mode, by way of Vecchia's if that may be tried."""
    if adapt and solver.is_stochastic:
        near, solver = _by_neighbors(data, prior, cast(PCG, solver), rough, search, stage)
        if near is not rough:
            if len(data.y) > MOST_ROWS_TO_FINISH:
                return near, solver
            rough, solver = near, _prepared(solver, covariance_at(data, prior, near.latent))[0]
    start = starting_points(data, prior)._replace(points=[rough.latent], memory=rough.memory)
    return find_gp_mode(data, prior, solver, start, search, stage), solver


def _shapes(sites: Sites) -> dict[str, tuple[int, ...]]:
    return {name: np.shape(x) for name, x in sites.items()}


def search_in_stages(
    data: GPRows, prior: GPPrior, solver: Solver, search: Search, stage: str, adapt: bool = False
) -> tuple[Found, Solver]:
    """Under PCG, L-BFGS takes its start and its curvature from a fit to a sixth of the rows.

    With ``adapt``, that fit also chooses the preconditioner of the solver that is returned.
    """
    start = starting_points(data, prior)
    if search.last and _shapes(search.last) == _shapes(start.points[0]):
        rough = Found(search.last, True, 0, np.zeros(1), np.zeros(1), {}, None, 0.0)
        return _finished(data, prior, solver, rough, search, stage, adapt)
    staged = solver.is_stochastic and search.optimizer is None
    if staged and (fewer := _thinned(data, prior.num_tasks)):
        dense = is_affordable(len(fewer.y), fewer.y.dtype, solver.memory_budget)
        loose = search._replace(looseness=_LOOSENESS)
        rough, _ = search_in_stages(
            fewer, prior, Cholesky() if dense else solver, loose, f"{stage}-thin"
        )
        return _finished(data, prior, solver, rough, search, stage, adapt)
    if "loading_scale" in prior.learned and len(data.y) >= _ROWS_FOR_LOADINGS * prior.num_tasks:
        # From an arbitrary W, the penalty would remove the loadings before they found structure.
        # Smaller tasks are left to it, since loadings that start free would fit their noise.
        brief = search._replace(max_steps=min(search.max_steps, _FREE_STEPS))
        free = find_gp_mode(
            data, prior._replace(shrinkage=0.0), solver, start, brief, f"{stage}-free"
        )
        start = start._replace(
            points=[free.latent | {"log_loading_scale": free.latent["log_size"][None]}]
        )
    elif (
        len(data.y) <= MOST_ROWS_TO_RESTART
        and prior.rank
        and len(each := leading_starts(start)) > 1
    ):
        modes, loose = [], search._replace(looseness=_LOOSENESS / 10)
        for i, led in enumerate(each):
            first = find_gp_mode(data, prior, solver, led, loose, f"{stage}-led-{i}")
            freed = start._replace(points=[first.latent])
            modes.append(find_gp_mode(data, prior, solver, freed, search, f"{stage}-{i}"))
        return min(modes, key=lambda found: found.loss), solver
    return find_gp_mode(data, prior, solver, start, search, stage), solver
