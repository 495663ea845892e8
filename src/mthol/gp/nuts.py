"""NUTS over the GP's hyperparameters, with the latent functions integrated out."""

import numpy as np
from jax import Array
from scipy.stats import ortho_group

from mthol.arrays import Floats
from mthol.gp.model import GPRows, gp_model
from mthol.gp.prior import SCALES, GPPrior
from mthol.gp.solvers.base import Solver
from mthol.inference.degree import Degree, degree_prior
from mthol.inference.nuts import Chains, Sampler, run_nuts

_MOST_DENSE = 30


def _model(degree: Array | None, data: GPRows, prior: GPPrior, solver: Solver) -> None:
    gp_model(data, prior if degree is None else prior._replace(degree=degree), solver)


def with_degree(prior: GPPrior, degree: Degree) -> GPPrior:
    """The prior with a fixed or a continuous degree; the sampler fills in a discrete one."""
    return (
        prior
        if isinstance(degree, tuple)
        else prior._replace(degree=degree_prior() if degree == "auto" else degree)
    )


def _triangular_start(
    mode: dict[str, Floats], widths: dict[str, Floats | float], scale: Floats | None
) -> tuple[dict[str, Floats], dict[str, Floats | float]]:
    """The mode and the guessed spreads, in the sites of the triangular form."""
    if "W_unit" not in mode:
        return mode, widths
    unit = mode["W_unit"]
    size = np.exp(mode["log_size"]) / np.sqrt(np.mean(unit**2)) if scale is None else scale
    R = np.linalg.qr(size * unit).R
    R *= np.where(np.diag(R) < 0, -1, 1)[:, None]
    size = np.sqrt(np.mean(np.diag(R) ** 2))
    start = {
        "W_diagonal": np.log(np.maximum(np.diag(R), 0.1 * size)),
        "W_above": R[np.triu_indices(len(R), 1, R.shape[1])] / size,
        "W_excess": np.zeros(()),
    }
    kept = {name: x for name, x in mode.items() if name not in ("W_unit", "log_size")}
    spread = widths["W_unit"] / len(unit) ** 0.5
    return kept | start, widths | {"W_diagonal": spread, "W_above": spread, "W_excess": 0.3}


def sample_gp(
    data: GPRows,
    prior: GPPrior,
    solver: Solver,
    degree: Degree,
    mode: dict[str, Floats],
    widths: dict[str, Floats | float],
    sampler: Sampler,
    rng: np.random.Generator,
) -> Chains:
    """Sample from about the mode. Each draw of ``W`` then gets the rotation that it left out."""
    start, widths = _triangular_start(mode, widths, (prior.held or {}).get("scale"))
    start, widths = start | {"degree": np.log(2.0)}, widths | {"degree": 0.4}
    few = sum(map(np.size, start.values())) <= _MOST_DENSE
    chains = run_nuts(
        _model,
        (data, with_degree(prior, degree)._replace(triangular=True), solver),
        sampler,
        rng,
        keep=(
            *prior.positives(),
            *SCALES,
            "W",
            "degree",
            "mean",
            "solver_status",
            *data.likelihood.sites,
        ),
        start=start,
        widths=widths,
        dense=tuple(name for name, x in start.items() if few or np.size(x) == 1),
        degrees=degree if isinstance(degree, tuple) and prior.rank else None,
        scatter={name: np.minimum(3 * np.asarray(x), 1.0) for name, x in widths.items()},
    )
    for draws in chains.draws["W"] if "W_unit" in mode and prior.rank > 1 else ():
        rotations = ortho_group(prior.rank, np.random.default_rng(rng.integers(2**31)))
        for W in draws:
            W[:] = rotations.rvs() @ W
    return chains
