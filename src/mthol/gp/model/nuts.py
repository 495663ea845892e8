"""NUTS over the GP's hyperparameters, with the latent functions integrated out."""

import numpy as np
from jax import Array
from scipy.stats import ortho_group

from mthol.arrays import Floats, SiteValues
from mthol.gp.model.data import GPData
from mthol.gp.model.degrees import at_degree, with_degree_prior
from mthol.gp.model.density import gp_model
from mthol.gp.model.search.start import central_start
from mthol.gp.model.term_list import GPTerms
from mthol.gp.solvers.base import Solver
from mthol.inference.degree import Degree
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.nuts import Chains, Sampler, run_nuts
from mthol.inference.search import Widths

# Up to this many coordinates, the mass matrix is dense in all of them.
_MOST_DENSE = 30
# The tasks whose covariances with all the others are diagnosed.
_MOST_DIAGNOSED_TASKS = 30


def _model(degree: Array | None, data: GPData, terms: GPTerms, solver: Solver) -> None:
    gp_model(data, at_degree(terms, degree), solver)


def _triangular_start(
    mode: SiteValues, widths: Widths, held_scale: Floats | None
) -> tuple[SiteValues, Widths]:
    """The mode and the guessed posterior spreads, in the sites of the triangular form of ``W``."""
    unit = mode["W_unit"]
    scale = held_scale
    if scale is None:
        scale = np.exp(mode["log_size"]) / np.sqrt(np.mean(unit**2))
    R = np.linalg.qr(scale * unit).R
    R *= np.where(np.diag(R) < 0, -1, 1)[:, None]
    size = np.sqrt(np.mean(np.diag(R) ** 2))
    start = {name: x for name, x in mode.items() if name not in ("W_unit", "log_size")}
    start["W_diagonal"] = np.log(np.maximum(np.diag(R), 0.1 * size))
    start["W_above"] = R[np.triu_indices(len(R), 1, R.shape[1])] / size
    start["W_excess"] = np.zeros(())
    width = widths["W_unit"] / len(unit) ** 0.5
    return start, widths | {"W_diagonal": width, "W_above": width, "W_excess": 0.3}


def nuts_start(
    data: GPData, terms: GPTerms, mode: SiteValues, noise: Floats | None
) -> tuple[SiteValues, Widths]:
    """The unconstrained sites at the ``mode``, and guesses at their posterior spreads.

    ``noise`` has the tasks' own there, along a first axis of draws.
    """
    if "noise_offsets" in mode and noise is not None:
        # The noises' spread is now known, so each noise is a site again.
        mode = mode | {"log_noise": np.log(noise[0])}
    widths = central_start(data, terms).widths
    if "W_unit" in mode:
        mode, widths = _triangular_start(mode, widths, terms.held.get("scale"))
    return mode | {"degree": np.log(2.0)}, widths | {"degree": 0.4}


def _rotate_at_random(W: Floats, rng: np.random.Generator) -> None:
    """In place, give each of ``(chains, draws, d, m)`` triangular factors a uniform rotation."""
    for chain in W:
        rotations = ortho_group(W.shape[2], np.random.default_rng(rng.integers(2**31)))
        for draw in chain:
            draw[:] = rotations.rvs() @ draw


def sample_gp(
    data: GPData,
    terms: GPTerms,
    solver: Solver,
    degree: Degree,
    start: SiteValues,
    widths: Widths,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Chains:
    """Sample from about the `nuts_start`."""
    learns_matrix = "W_diagonal" in start
    has_few_coordinates = sum(map(np.size, start.values())) <= _MOST_DENSE
    others = "scale", "noise", "W", "degree", "mean", "solver_status"
    of_lines = [] if terms.lines is None else [terms.lines.matrix_name]
    chains = run_nuts(
        _model,
        (data, with_degree_prior(terms, degree).with_related(is_triangular=True), solver),
        sampler,
        rng,
        keep=(*terms.positive_priors(), *others, *of_lines, *data.likelihood.sites),
        start=start,
        widths=widths,
        dense=tuple(name for name, x in start.items() if has_few_coordinates or np.size(x) == 1),
        degrees=degree if isinstance(degree, tuple) and terms.uses_prior else None,
        scatter={name: np.minimum(3 * np.asarray(x), 1.0) for name, x in widths.items()},
    )
    if learns_matrix and terms.rank > 1:
        _rotate_at_random(chains.draws["W"], rng)
    return chains


def diagnose(chains: Chains, terms: GPTerms, degree: Degree) -> Diagnostics:
    """``W`` is known up to a rotation, so ``WᵀW`` is judged. A discrete degree is summed out."""
    hidden = {"W", *terms.held}
    if isinstance(degree, tuple):
        hidden.add("degree")
    if terms.sampled_means is None:
        hidden.add("mean")
    quantities = {name: x for name, x in chains.draws.items() if name not in hidden}
    if terms.rank and "W" not in terms.held:
        W = chains.draws["W"]
        quantities["the task covariance"] = W[..., :_MOST_DIAGNOSED_TASKS].mT @ W
    if terms.lines is not None and (name := terms.lines.matrix_name) in quantities:
        quantities[name] = quantities[name][..., *np.triu_indices(terms.lines.num_effects)]
    return Diagnostics.of(quantities, chains.statistics["diverging"])
