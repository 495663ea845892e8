"""NUTS over the GP's hyperparameters, with the latent functions integrated out."""

from typing import Any

import numpy as np

from mthol.gp.solver import Solver
from mthol.inference.degree import Degree, degree_prior
from mthol.inference.gaussian import Floats
from mthol.inference.nuts import Chains, Sampler, run_nuts
from mthol.models.gp import SCALES, GPPrior, GPRows, gp_model, kernel_values

_MOST_DENSE = 40


def _model(degree: Any, data: GPRows, prior: GPPrior, solver: Solver) -> None:
    gp_model(data, prior if degree is None else prior._replace(degree=degree), solver)


def with_degree(prior: GPPrior, degree: Degree) -> GPPrior:
    """The prior with a fixed or a continuous degree; the sampler fills in a discrete one."""
    return (
        prior
        if isinstance(degree, tuple)
        else prior._replace(degree=degree_prior() if degree == "auto" else degree)
    )


def sample_gp(
    data: GPRows,
    prior: GPPrior,
    solver: Solver,
    degree: Degree,
    mode: dict[str, Floats],
    widths: dict[str, Any],
    sampler: Sampler,
    rng: np.random.Generator,
) -> Chains:
    """Sample from about the mode. ``W`` is known only up to a rotation, so its mass is diagonal."""
    coupled = [name for name in (*mode, "degree") if name not in ("W_unit", "mean")]
    if sum(np.size(mode.get(name, 0)) for name in coupled) > _MOST_DENSE:
        coupled = [name for name in coupled if np.size(mode.get(name, 0)) == 1]
    return run_nuts(
        _model,
        (data, with_degree(prior, degree), solver),
        sampler,
        rng,
        keep=(*kernel_values(prior.kernel), *SCALES, "W", "degree", "mean", "solver_status"),
        start=mode | {"degree": np.log(2.0)},
        widths=widths | {"degree": 0.4},
        dense=tuple(coupled),
        degrees=degree if isinstance(degree, tuple) and prior.rank else None,
    )
