"""Average over the hyperparameters, by fixed points of a Laplace approximation to their posterior.

The curvature comes from differences of the search's own compiled gradient.
"""

import numpy as np
import scipy.linalg

from mthol.arrays import Floats
from mthol.gp.model import GPRows
from mthol.gp.prior import LOG_SPREAD, GPPrior
from mthol.gp.search import search_model
from mthol.gp.solvers.base import Solver
from mthol.gp.start import sites_at, starting_points
from mthol.inference.mode import Sites
from mthol.inference.search import Objective, Search
from mthol.likelihoods.quadrature import antithetic_points

POINTS, RETREATS = 8, 3
# A longer site moves only as a whole, and a W of more tasks not at all: a direction costs a step.
_LONGEST_SITE, _MOST_TASKS = 8, 4
_STEP = 0.1


def _directions(name: str, value: Floats) -> Floats:
    """Orthonormal columns. ``W`` moves by ``W S`` for a symmetric ``S``, and so does not turn."""
    if name == "W_unit" and (m := value.shape[1]) <= _MOST_TASKS:
        pairs = np.eye(m)[:, None, :, None] * np.eye(m)[None, :, None, :]
        return scipy.linalg.orth((value @ (pairs + pairs.mT)).reshape(m * m, -1).T)
    if not name.startswith("log_") or name.endswith("_spread"):
        return np.zeros((value.size, 0))
    if value.size <= _LONGEST_SITE:
        return np.eye(value.size)
    return np.full((value.size, 1), value.size**-0.5)


def around_mode(data: GPRows, prior: GPPrior, solver: Solver, mode: Sites) -> Sites | None:
    """The hyperparameters at `POINTS` points, along a first axis; None if none is learned."""
    start = starting_points(data, prior)._replace(points=[mode])
    objective = Objective(search_model(data, prior, solver), start, Search())
    # The family's own parameters stay at their mode.
    own = data.likelihood.start()
    parts = [_directions("" if k in own else k, np.asarray(mode[k])) for k in objective.order]
    basis = scipy.linalg.block_diag(*parts)
    if not basis.size:
        return None
    basis /= np.abs(basis).max(0)
    here, record = objective.step(objective.fresh, objective.model.record)

    def moved(move: Floats) -> tuple[float, Floats]:
        """The rise in the loss beyond its slope's, and the change in the gradient."""
        z = basis @ move / objective.widths
        there, _ = objective.step(objective.fresh._replace(position=z), record)
        rise = float(there.loss - here.loss - here.gradient @ z)
        return rise, (there.gradient - here.gradient) / objective.widths @ basis

    size = basis.shape[1]
    curvature = np.nan_to_num(
        [moved(_STEP * x)[1] / _STEP for x in np.eye(size)], posinf=0, neginf=0
    )
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    root = vectors * np.maximum(values, LOG_SPREAD**-2) ** -0.5 @ vectors.T
    points, found = antithetic_points(POINTS, size + 1), []
    for z, a in zip(points[:, 1:], points[:, 0], strict=True):
        # A scale's posterior is skewed. Each point is drawn in until the density there has fallen
        # no further than a normal one's would (Geweke's split normal, along its own ray).
        move = root @ z
        for _ in range(RETREATS):
            if (excess := moved(move)[0] / (z @ z / 2)) < 1.2:
                break
            move *= max(np.nan_to_num(excess, nan=4.0) ** -0.5, 0.5)
        latent = objective.named(basis @ move / objective.widths)
        if "noise_offsets" in latent:
            # A row's information on its task's log noise is 2, of which other terms take a part.
            known = np.bincount(data.task, data.weight)
            latent["noise_offsets"] += (
                a * (1 + np.exp(2 * mode["log_noise_spread"]) * known) ** -0.5
            )
        found.append(sites_at(data, prior, latent))
    return {name: np.array([sites[name] for sites in found]) for name in found[0]}
