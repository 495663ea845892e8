"""What only the search for the mode adds to the model: learned spreads, and their Occam factor."""

import jax
import jax.numpy as jnp
from jax import Array

from mthol.arrays import SiteValues
from mthol.gp.covariance.matrix import Covariance
from mthol.gp.model.data import GPData
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.log_normals import Hyperparameters, LogNormals
from mthol.gp.model.terms.means import MEAN_FACTOR
from mthol.gp.model.terms.noise import NOISE_SPREAD
from mthol.gp.model.terms.related import LOADING_SCALE
from mthol.gp.model.terms.sizes import LEAST_POPULATION
from mthol.gp.model.units import TargetUnits

# A row's Fisher information on its task's log noise.
_NOISE_INFORMATION = 2.0
# A row's precision, in the terms of standardised targets of which noise is a half.
_NOMINAL_PRECISION = 2.0
# A task gives up at most one degree of freedom in so many rows. Where its loadings were not needed,
# that raises its noise by about 3%.
_ROWS_A_FREEDOM = 16


def _is_penalized(terms: GPTerms) -> bool:
    return terms.related is not None and terms.related.penalty_weight > 0


def learning_spreads(terms: GPTerms, units: TargetUnits) -> GPTerms:
    """With enough tasks, the search learns how far their noises, means and loadings spread."""
    if terms.num_tasks < LEAST_POPULATION:
        return terms
    if terms.noise is not None and not terms.noise.is_common and "noise" not in terms.held:
        terms = terms._replace(noise=terms.noise._replace(learns_spread=True))
    if terms.means is not None and units.pools_means:
        terms = terms._replace(means=terms.means._replace(learns_spread=True))
    has_low_rank = 0 < terms.rank < terms.num_tasks - 1
    is_held = "W" in terms.held or "scale" in terms.held
    return terms.with_related(learns_spread=has_low_rank and _is_penalized(terms) and not is_held)


def charging_noise(terms: GPTerms) -> GPTerms:
    """The search charges a noise for ``W``, if it learns them both."""
    learns_noise = terms.noise is not None and "noise" not in terms.held
    learns_matrix = terms.rank > 0 and "W" not in terms.held
    return terms.with_related(charges_noise=learns_noise and learns_matrix and _is_penalized(terms))


def learned_spreads(terms: GPTerms) -> dict[str, LogNormals]:
    """The prior of each spread that is learned, by the name of its site."""
    candidates = (
        ("noise_spread", NOISE_SPREAD, terms.noise),
        ("mean_factor", MEAN_FACTOR, terms.means),
        ("loading_scale", LOADING_SCALE, terms.related),
    )
    return {name: prior for name, prior, term in candidates if term and term.learns_spread}


def with_known_spreads(
    terms: GPTerms, units: TargetUnits, spreads: SiteValues
) -> tuple[GPTerms, TargetUnits]:
    """Terms that learn no spread, and the units, at the values that a search gave."""
    if terms.noise is not None and "noise_spread" in spreads:
        terms = terms._replace(noise=terms.noise._replace(spread=float(spreads["noise_spread"])))
    if terms.means is not None and "mean_factor" in spreads:
        factor = float(spreads["mean_factor"])
        terms = terms._replace(means=terms.means._replace(spread=factor * terms.means.spread))
        units = units._replace(mean_spread=factor * units.mean_spread)
    return terms, units


def occam_factor(
    data: GPData, terms: GPTerms, sites: Hyperparameters, covariance: Covariance
) -> Array:
    """The log of what integrating out each task's few parameters would give, by Laplace's method.

    A joint mode gets them for free, and so would overfit small tasks, or collapse their spread.
    Each parameter of posterior precision ``h`` contributes ``-log(h) / 2``.
    """
    num_tasks, task = terms.num_tasks, data.rows.task
    targets = data.targets(sites, sites.get("noise"))
    if data.likelihood.has_noise:
        row_precision = targets.weight / targets.size**2
        nominal_precision = jnp.asarray(_NOMINAL_PRECISION)
    else:
        prior_mean = jnp.asarray(data.for_each_function(jnp.asarray(terms.prior_mean)))
        row_precision = targets.curvature(prior_mean[task])
        nominal_precision = row_precision.sum() / targets.weight.sum()
    counts = jax.ops.segment_sum(targets.weight, task, num_tasks)

    log_factor = jnp.zeros(())
    if terms.sampled_means is not None:
        task_precision = jax.ops.segment_sum(row_precision, task, num_tasks)
        prior_precision = 1 / terms.sampled_means.spread_at(sites) ** 2
        log_factor -= jnp.log(prior_precision + task_precision.T).sum() / 2
    if "noise_spread" in sites:
        information = sites["noise_spread"] ** 2 * _NOISE_INFORMATION * counts
        # The common level takes up one of the tasks' offsets.
        log_factor -= jnp.log1p(information).sum() * (1 - 1 / num_tasks) / 2
    if terms.related is not None and terms.related.learns_spread:
        # The prior's mode lies on a shell, so it does not draw a task's loadings to 0. This does.
        variance = sites["loading_scale"] ** 2
        penalty = (sites["W"] ** 2).sum() / variance
        # The volume counts twice, since the latent functions adapt to the noise as well. It is
        # taken at a nominal precision, or it would reward a large noise.
        kernel_variance = covariance.terms[0].kernel.diagonal(covariance.X).mean(where=data.is_real)
        information = nominal_precision * variance * kernel_variance / terms.rank * counts
        penalty += 2 * terms.rank * jnp.log1p(information).sum()
        # It sets in as the tasks come to outnumber the rank, and fades with their credibility.
        weight = terms.related.penalty_weight * (1 - (terms.rank + 1) / num_tasks)
        if terms.related.credibility is not None:
            weight *= terms.related.credibility
        log_factor -= weight * penalty / 2
    if terms.related is not None and terms.related.charges_noise:
        # A task's loading on the leading function is a regression coefficient, whose posterior is
        # as wide as the task's noise. The function's size takes up one of them. This is REML.
        freedom = jnp.minimum(1, counts / _ROWS_A_FREEDOM) * (1 - 1 / num_tasks)
        if terms.related.credibility is not None:
            freedom *= terms.related.credibility
        log_factor += freedom @ jnp.log(sites["noise"])
    return log_factor
