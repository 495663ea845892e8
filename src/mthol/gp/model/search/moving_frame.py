"""A search in which the coordinates of ``W`` follow the tasks' covariance.

Where the tasks turn out nearly dependent, the likelihood is a thousand times as steep across the
rows of ``W`` as along them. So each step of ``W`` is multiplied by a *frame*: a root of that
covariance.
"""

from functools import reduce

import numpy as np
import optax

from mthol.arrays import Floats, SiteValues
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.noise import LEAST_NOISE
from mthol.inference.search import Search, SearchModel, SearchResult, Start, search_mode
from mthol.terms import TASKS

# A frame serves until the one that suits the present point has this condition number in it.
_MOST_DISTORTION = 3.0


def _independent_variance(terms: GPTerms, latent: SiteValues) -> Floats | float:
    """What each task has alone, beside ``W``: its noise, and its own curve."""
    curves = [x for x in terms.kernel_terms if x.can_lead and x.grouping == TASKS]
    sites = "log_noise", *(f"log_{term.prefix}scale" for term in curves), "log_own_scale"
    learned = sum(np.exp(2 * latent[site]) for site in sites if site in latent)
    return learned + LEAST_NOISE**2 + np.square(terms.held.get("noise", 0.0))


def _frame(terms: GPTerms, latent: SiteValues) -> Floats:
    """The symmetric root of the tasks' whole covariance, scaled to a mean eigenvalue of 1."""
    unit = latent["W_unit"]
    if "scale" in terms.held:
        scale = terms.held["scale"]
    else:
        scale = np.exp(latent["log_size"]) / np.sqrt(np.mean(unit**2))
    diagonal = np.eye(terms.num_tasks) * _independent_variance(terms, latent) / scale**2
    values, vectors = np.linalg.eigh(unit.T @ unit / len(unit) + diagonal)
    return vectors * np.sqrt(values / values.mean()) @ vectors.T


def _turned_memory(result: SearchResult, turn: Floats) -> optax.OptState:
    """L-BFGS's memory, once the frame is multiplied by ``turn``. ``W_unit`` is flattened first."""
    size, memory = result.latent["W_unit"].size, result.memory

    def times(vectors: Floats, matrix: Floats) -> Floats:
        turned = vectors[:, :size].reshape(-1, len(turn)) @ matrix
        return np.hstack([turned.reshape(len(vectors), size), vectors[:, size:]])

    # Steps change as vectors do, and differences of gradients as covectors.
    return memory._replace(
        diff_params_memory=times(memory.diff_params_memory, np.linalg.inv(turn).T.astype(float)),
        diff_updates_memory=times(memory.diff_updates_memory, turn),
    )


def search_in_moving_frames(
    model: SearchModel, terms: GPTerms, start: Start, search: Search, stage: str
) -> SearchResult:
    """`search_mode` in legs, each of which ends when its frame has stopped suiting the point."""
    legs: list[SearchResult] = []
    frame = np.eye(terms.num_tasks)

    def too_far(latent: SiteValues) -> bool:
        distortion = np.linalg.cond(np.linalg.solve(frame, _frame(terms, latent)))
        return bool(distortion > _MOST_DISTORTION)

    while True:
        steps_left = search.max_steps - sum(leg.steps for leg in legs)
        leg = search_mode(
            model,
            start._replace(frames={"W_unit": frame}),
            search._replace(max_steps=steps_left, too_far=too_far),
            f"{stage}-again-{len(legs)}" if legs else stage,
        )
        legs.append(leg)
        if leg.converged or leg.steps >= steps_left or not too_far(leg.latent):
            return reduce(SearchResult.then, legs)
        next_frame = _frame(terms, leg.latent)
        turn = np.linalg.solve(frame, next_frame).astype(float)
        frame = next_frame
        start = Start([leg.latent], start.widths, _turned_memory(leg, turn))
