"""The joint density of a GP's hyperparameters and its targets, as a NumPyro model."""

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.primitives import mutable

from mthol.approximate.latent import of_copies
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.distribution.marginal import estimate_by
from mthol.gp.model.data import GPData
from mthol.gp.model.roughness import discount_roughness, discount_white_curves
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.log_normals import Hyperparameters
from mthol.gp.solvers.base import Solver
from mthol.linalg.precision import full_precision
from mthol.trees import as_dtype


def empty_record(data: GPData) -> dict[str, np.ndarray]:
    """What one evaluation hands to the next: how the solver fared, and an approximation's state."""
    record = {"standard_error": np.zeros(()), "status": np.zeros((), int)}
    if data.likelihood.is_conjugate:
        return record
    return record | {"memory": np.zeros((2, data.num_rows, *data.likelihood.shape))}


def _latent_variance(data: GPData, terms: GPTerms, covariance: Covariance) -> Array:
    """The tasks' variances: summed if there is only a related term, and else a typical one."""
    if not terms.kernel_terms:
        return covariance.terms[0].amplitude.sum()
    return covariance.variances(covariance.rows).mean(where=data.is_real)


def restrain(data: GPData, terms: GPTerms, sites: Hyperparameters, covariance: Covariance) -> None:
    """Add the factors of the prior that depend on the rows' inputs."""
    discount_white_curves(data, terms, sites)
    if data.likelihood.is_conjugate:
        return
    # Without these half-normals, separation would make the latent size and roughness grow.
    variance = _latent_variance(data, terms, covariance)
    numpyro.factor("size", -variance / (2 * data.likelihood.latent_scale**2))
    discount_roughness(data, terms, sites)


@full_precision
def gp_model(data: GPData, terms: GPTerms, solver: Solver) -> tuple[dict[str, Array], Covariance]:
    """The latent functions are integrated out: exactly for normal targets, and else approximately.

    It returns the hyperparameters, and the covariance that they give.
    """
    rows, likelihood = data.rows, data.likelihood
    sites = terms.sample(likelihood)
    covariance = data.covariance(terms.covariances(sites), terms.noise_variances(sites))
    covariance = as_dtype(covariance, float)
    solver = solver.resolve(covariance)
    record = mutable("record", empty_record(data))
    if likelihood.is_conjugate:
        evidence = estimate_by(solver, covariance, rows.y - sites["mean"][rows.task])
        if data.has_copies:
            numpyro.factor("copies", of_copies(rows.weight, covariance.noise * rows.weight).sum())
    else:
        process = data.latent_process(solver, covariance, sites["mean"])
        targets = data.targets(sites, sites.get("noise"))
        evidence, record["memory"] = process.log_evidence(targets, jnp.asarray(record["memory"]))
    restrain(data, terms, sites, covariance)
    record["standard_error"] = evidence.standard_error
    record["status"] = numpyro.deterministic("solver_status", evidence.status.astype(int))
    numpyro.factor("y", evidence.value)
    return sites, covariance
