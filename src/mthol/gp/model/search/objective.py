"""What the search maximises, and the hyperparameters and the covariance at a point of it."""

import jax
import numpy as np
import numpyro
from numpyro import handlers

from mthol.arrays import SiteValues
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.terms import TermCovariance
from mthol.gp.model.data import GPData
from mthol.gp.model.density import empty_record, gp_model
from mthol.gp.model.search.spreads import occam_factor
from mthol.gp.model.term_list import GPTerms
from mthol.gp.solvers.base import Solver
from mthol.inference.search import SearchModel
from mthol.inference.static import Arguments
from mthol.linalg.precision import full_precision
from mthol.programs import program

# In any log hyperparameter. A wild trial can cost PCG a thousand iterations, and at an enormous
# signal the approximations to a likelihood break down.
_LONGEST_MOVE = 1.0


@full_precision
def _model_of_mode(data: GPData, terms: GPTerms, solver: Solver) -> None:
    sites, covariance = gp_model(data, terms, solver)
    numpyro.factor("occam", occam_factor(data, terms, sites, covariance))


def _prior(data: GPData, terms: GPTerms, _: Solver) -> dict[str, jax.Array]:
    return terms.sample(data.likelihood)


def search_model(data: GPData, terms: GPTerms, solver: Solver) -> SearchModel:
    padded = data.padded_for(solver)
    if padded.is_real is not None:
        terms = terms.padded()
    return SearchModel(
        function=_model_of_mode,
        sites=_prior,
        arguments=lambda probes: (padded, terms, solver.reseeded(probes) if probes else solver),
        record=empty_record(padded),
        noisy=solver.is_stochastic,
        rows=data.rows.weight.sum(),
        longest_move=_LONGEST_MOVE,
    )


@program()
def _hyperparameters(arguments: Arguments, latent: SiteValues) -> dict[str, jax.Array]:
    terms, likelihood = arguments.unpack()
    return handlers.substitute(terms.sample, latent)(likelihood)


def hyperparameters_at(data: GPData, terms: GPTerms, latent: SiteValues) -> SiteValues:
    """At these values of the sample sites."""
    return jax.device_get(_hyperparameters(Arguments.of((terms, data.likelihood)), latent))


@program()
def _covariances(
    arguments: Arguments, latent: SiteValues
) -> tuple[tuple[TermCovariance, ...], jax.Array]:
    terms, _ = arguments.unpack()
    sites = _hyperparameters(arguments, latent)
    return terms.covariances(sites), terms.noise_variances(sites)


def covariance_at(data: GPData, terms: GPTerms, latent: SiteValues) -> Covariance:
    """At these values of the sample sites."""
    covariances, noise_variances = _covariances(Arguments.of((terms, data.likelihood)), latent)
    return data.covariance(covariances, np.asarray(noise_variances))
