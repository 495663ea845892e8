"""Whether a GP's likelihood suits its targets."""

from functools import cache

import jax.numpy as jnp
import numpy as np

from mthol.gp.model.search.mode import GPMode, SearchSettings
from mthol.likelihoods import NAMED, Likelihood
from mthol.likelihoods.mixtures import Latent
from mthol.rows import Rows

# The mean share of a row's fitted latent value that comes from its own target.
_HIGH_LEVERAGE = 0.15


def _mean_leverage(family: Likelihood, rows: Rows, left_out: Latent) -> float:
    precision = family.curvature(*map(jnp.asarray, (rows.y, left_out.mean[0], rows.size)))
    signal_to_noise = left_out.variance[0] * np.asarray(precision)
    return float(np.average(signal_to_noise / (1 + signal_to_noise), weights=rows.weight))


def misfit(mode: GPMode, settings: SearchSettings) -> str | None:
    """The likelihood's own test of itself, on each row's prediction from the others.

    A rough function can take up the targets' extra dispersion, and so hide it. Where the function
    follows single rows, the test is repeated on a fit that has a parameter for the dispersion.
    """
    problem, rows = mode.problem, mode.problem.rows
    left_out = cache(mode.left_out)
    family = problem.likelihood.at(mode.posterior.sites(0))
    message = family.misfit(rows.y, rows.weight, left_out)
    if message or family.wider is None:
        return message
    if _mean_leverage(family, rows, left_out()) < _HIGH_LEVERAGE:
        return None
    wider = NAMED[family.wider]()
    refit = GPMode.find(problem._replace(likelihood=wider), mode.posterior.terms, settings, "wider")
    smoother = refit.left_out()
    lead = family.log_density(rows.y, left_out())
    lead -= wider.at(refit.posterior.sites(0)).log_density(rows.y, smoother)
    # A lead of three standard errors on left-out rows shows that the roughness is real.
    if rows.weight @ lead > 3 * np.sqrt(rows.weight @ lead**2):
        return None
    return family.misfit(rows.y, rows.weight, lambda: smoother)
