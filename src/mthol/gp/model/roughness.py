"""Factors of the prior against curves that are too rough for the rows to resolve.

With a noise, such a curve has the same likelihood as the noise, and by chance a little more. It
would take a share of the noise's variance. What tells them apart is a row's *neighbours*: the sum
of its squared correlations with the other rows. With ``N`` of them a row, the factor is about
``exp(-1 / N)``: the left tail of the inverse gamma that is usual for a lengthscale.

For classes, such a curve is only more of the link's own noise. If that widens the noise
``c`` times, the same classes need slopes ``c`` times as large. A nearly flat prior on ``q``
coefficients has ``c^q`` times the mass there, so the mode would be all roughness, and would fit
every label. With a rough variance ``r`` and the link's ``v``, ``c² = 1 + r / v``. The half-normal
factor ``exp(-q r / 2 v)`` is below ``c^-q``, so it leaves no such gain.
"""

import jax.numpy as jnp
import numpyro
from jax import Array

from mthol.gp.covariance.terms import TermCovariance, entries
from mthol.gp.model.data import GPData
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.log_normals import Hyperparameters
from mthol.kernels import RBF
from mthol.likelihoods import Classes
from mthol.linalg.low_rank import inverse_from_root

# The roughness is measured on this many neighbouring rows.
_PATCH_ROWS = 128
# A family's ``latent_scale`` is at most this many standard deviations of its link's noise. That of
# the softmax is the narrowest: a Gumbel variable's, 1.28.
_NOISES_A_SCALE = 4.0
_JITTER = 0.01
# This bounds the factor against a curve with no neighbours, as in tasks of one row.
_LEAST_NEIGHBORS = 0.05


def _patch(data: GPData) -> tuple[Array, Array, Array]:
    """The inputs and tasks of some neighbouring rows, and which of those are not padding."""
    X, task = jnp.asarray(data.rows.X), jnp.asarray(data.rows.task)
    is_real = jnp.ones(len(task), bool) if data.is_real is None else jnp.asarray(data.is_real)
    patch = jnp.lexsort((X[:, 0], task, ~is_real))[:_PATCH_ROWS]
    return X[patch], task[patch], is_real[patch]


def discount_white_curves(data: GPData, terms: GPTerms, sites: Hyperparameters) -> None:
    """The factor for targets whose noise is learned. It takes each kernel to be an RBF."""
    curves = [term for term in terms.with_kernels if term.needs_neighbors]
    if not curves or "noise" in terms.held:
        return
    X, task, is_real = _patch(data)
    is_pair = jnp.outer(is_real, is_real) & ~jnp.eye(len(task), dtype=bool)
    for term in curves:
        lengths = sites[f"{term.prefix}lengthscale"]
        inputs = X[:, : jnp.size(lengths)]
        squared_correlations = RBF(lengths)(inputs, inputs) ** 2
        is_coupled = is_pair if term.grouping is None else is_pair & (task[:, None] == task)
        neighbors = squared_correlations.sum(where=is_coupled) / is_real.sum()
        numpyro.factor(f"{term.name}_neighbors", -1 / (neighbors + _LEAST_NEIGHBORS))


def _rough_variance(data: GPData, curves: list[TermCovariance]) -> Array:
    """The curves' mean variance at a row, given their values at the rows around it."""
    X, task, is_real = _patch(data)
    rows = X, task
    block = jnp.where(jnp.outer(is_real, is_real), entries(curves, rows, rows), 0.0)
    root = jnp.linalg.cholesky(block + _JITTER * jnp.eye(len(task)))
    return (1 / jnp.diagonal(inverse_from_root(root)) - _JITTER).mean(where=is_real)


def discount_roughness(data: GPData, terms: GPTerms, sites: Hyperparameters) -> None:
    """The factor for classes with a nearly flat line."""
    family = data.likelihood
    flat_lines = [term.flat_line for term in terms.kernel_terms if term.flat_line is not None]
    if not (flat_lines and isinstance(family, Classes)):
        return
    by_name = terms.covariances_by_name(sites)
    names = ["related", *(term.name for term in terms.kernel_terms if term.can_lead)]
    curves = [part for name in names for part in by_name.get(name, [])]
    link_variance = (family.latent_scale / _NOISES_A_SCALE) ** 2
    roughness = _rough_variance(data, curves) / link_variance
    num_coefficients = (1 + flat_lines[0].shape[1]) * family.num_functions
    numpyro.factor("roughness", -num_coefficients * roughness / 2)
