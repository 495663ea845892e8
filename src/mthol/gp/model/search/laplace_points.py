"""Fixed points of a Laplace approximation to the hyperparameters' posterior, to average over.

The curvature comes from differences of the search's own compiled gradient.
"""

import numpy as np
import scipy.linalg

from mthol.arrays import Floats, SiteValues
from mthol.gp.model.search.objective import hyperparameters_at, search_model
from mthol.gp.model.search.stages import StagedSearch
from mthol.gp.model.search.start import central_start
from mthol.gp.model.terms.log_normals import LOG_SPREAD
from mthol.inference.search import Objective, Search
from mthol.likelihoods.quadrature import antithetic_points
from mthol.programs import dense_arithmetic

NUM_POINTS = 8
# A longer site moves only as a whole, and a W of more tasks not at all: a direction costs a step.
_LONGEST_SITE = 8
_MOST_TASKS = 4
_DIFFERENCE_STEP = 0.1
# A point is drawn in at most this often, while the loss there rises this much more than it should.
_MOST_RETREATS = 3
_ACCEPTED_EXCESS = 1.2


def _directions(name: str, value: Floats) -> Floats:
    """Orthonormal columns along which a sample site moves. There may be none."""
    if name == "W_unit" and value.shape[1] <= _MOST_TASKS:
        # W moves by W S for a symmetric S, and so does not turn.
        m = value.shape[1]
        unit_matrices = np.eye(m * m).reshape(m * m, m, m)
        moves = value @ (unit_matrices + unit_matrices.mT)
        return scipy.linalg.orth(moves.reshape(m * m, -1).T)
    if name.endswith("W_coordinates") and value.size <= _LONGEST_SITE:
        return np.eye(value.size)
    if not name.startswith("log_") or name.endswith("_spread"):
        return np.zeros((value.size, 0))
    if value.size <= _LONGEST_SITE:
        return np.eye(value.size)
    return np.full((value.size, 1), value.size**-0.5)


class _LocalLoss:
    """The search's loss near the mode. A *move* is a vector of multiples of ``basis``'s columns."""

    def __init__(self, objective: Objective, basis: Floats) -> None:
        self.objective = objective
        self.basis = basis
        self.at_mode, self.record = objective.step(objective.fresh, objective.model.record)

    def position(self, move: Floats) -> Floats:
        return self.basis @ move / self.objective.widths

    def change(self, move: Floats) -> tuple[float, Floats]:
        """The rise in the loss beyond its tangent's, and the change in the gradient."""
        objective, here, position = self.objective, self.at_mode, self.position(move)
        there, _ = objective.step(objective.fresh._replace(position=position), self.record)
        rise = float(there.loss - here.loss - here.gradient @ position)
        return rise, np.asarray(there.gradient - here.gradient) / objective.widths @ self.basis

    def covariance_root(self) -> Floats:
        """Of the Laplace approximation, which is kept no wider than the prior in any direction."""
        steps = _DIFFERENCE_STEP * np.eye(self.basis.shape[1])
        hessian = np.array([self.change(step)[1] / _DIFFERENCE_STEP for step in steps])
        hessian = np.nan_to_num(hessian, posinf=0, neginf=0)
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        return vectors * np.maximum(values, LOG_SPREAD**-2) ** -0.5 @ vectors.T

    def drawn_in(self, move: Floats, expected_rise: float) -> Floats:
        """Shortened until the density has fallen no further than a normal one's would.

        A scale's posterior is skewed. This is the split normal of Geweke (1989), along one ray.
        """
        for _ in range(_MOST_RETREATS):
            excess = self.change(move)[0] / expected_rise
            if excess < _ACCEPTED_EXCESS:
                break
            move = move * max(np.nan_to_num(excess, nan=4.0) ** -0.5, 0.5)
        return move


@dense_arithmetic()
def around_mode(search: StagedSearch, mode: SiteValues) -> SiteValues | None:
    """The hyperparameters at `NUM_POINTS` points, along a first axis; None if none can move."""
    data, terms = search.data, search.terms
    start = central_start(data, terms)._replace(points=[mode])
    objective = Objective(search_model(data, terms, search.solver), start, Search())
    of_likelihood = data.likelihood.start()
    blocks = [
        np.zeros((np.size(mode[name]), 0))
        if name in of_likelihood
        else _directions(name, np.asarray(mode[name]))
        for name in objective.order
    ]
    basis = scipy.linalg.block_diag(*blocks)
    if not basis.size:
        return None
    loss = _LocalLoss(objective, basis / np.abs(basis).max(0))
    root = loss.covariance_root()
    counts = np.bincount(data.rows.task, data.rows.weight)
    points = []
    # The first coordinate moves all the tasks' own noises together.
    for node in antithetic_points(NUM_POINTS, len(root) + 1):
        z = node[1:]
        move = root @ z
        if search.rules.drawn_in_points:
            move = loss.drawn_in(move, z @ z / 2)
        latent = objective.named(loss.position(move))
        if "noise_offsets" in latent:
            # A row's information on its task's log noise is 2, of which other terms take a half.
            precision = 1 + np.exp(2 * mode["log_noise_spread"]) * counts
            latent["noise_offsets"] += node[0] * precision**-0.5
        points.append(hyperparameters_at(data, terms, latent))
    return {name: np.array([sites[name] for sites in points]) for name in points[0]}
