"""One covariance between the tasks, for a model of several terms.

Each term's ``B`` counts by how much its kernel varies over the rows. Means and further groupings
shift a task's function without changing its shape, and so do not count.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.arrays import Floats, SiteValues
from mthol.fitted.relations import MANY_TASKS
from mthol.gp.model.fitted.posterior import GPPosterior
from mthol.inference.static import Arguments
from mthol.kernels import Kernel
from mthol.likelihoods.mixtures import spaced
from mthol.programs import program
from mthol.terms import TASKS

_ROWS = 256


class TaskCovariance(NamedTuple):
    """``root rootᵀ + independent² I``, on the standardised scale."""

    root: Floats
    independent: float

    @property
    def variances(self) -> Floats:
        return (self.root**2).sum(1) + self.independent**2

    def dense(self) -> Floats:
        return self.root @ self.root.T + self.independent**2 * np.eye(len(self.root))


def _variation(kernel: Kernel, X: Array) -> Array:
    """The expected variance, over the rows, of a function that is drawn with this kernel."""
    block = kernel(X, X)
    return jnp.maximum(jnp.diagonal(block).mean() - block.mean(), 0.0)


@program("deviations")
def _root_and_diagonal(
    arguments: Arguments, sites: SiteValues, flat_slopes: Floats | None, deviations: bool
) -> tuple[Array, Array]:
    terms, X = arguments.unpack()
    covariances = terms.covariances_by_name(sites)
    counted = [term for term in terms.kernel_terms if term.grouping in (None, TASKS)]
    columns = [jnp.zeros((terms.num_tasks, 1))]
    diagonal = jnp.zeros(terms.num_tasks)
    if terms.related is not None:
        root, diagonal = terms.related.root(sites, terms.num_tasks)
        if deviations:
            root = root[:, 1:] if terms.related.has_common_part else root - root.mean(0)
        # A lone term needs no weight.
        weight = _variation(terms.related.kernel_at(sites), X) if counted else 1.0
        columns.append(root * weight**0.5)
        diagonal *= weight
    for term in counted:
        [covariance] = covariances[term.name]
        if term.flat_line is not None and flat_slopes is not None:
            weight = (X @ flat_slopes).var(0).mean()
        else:
            weight = _variation(covariance.kernel, X)
        if term.grouping == TASKS:
            diagonal += covariance.amplitude * weight
        elif not deviations:
            columns.append(jnp.sqrt(covariance.amplitude * weight)[:, None])
    return jnp.hstack(columns), diagonal


def task_covariances(
    posterior: GPPosterior,
    points: Iterable[SiteValues],
    flat_slopes: Floats | None,
    deviations: bool = False,
) -> Iterator[TaskCovariance]:
    """At each point of the hyperparameters. With ``deviations``, without what all the tasks share.

    A line with a flat prior counts by its fitted ``flat_slopes``, if they are given. Of very many
    tasks, each is given the mean of their independent variances.
    """
    X = posterior.data.rows.X[spaced(posterior.data.num_rows, _ROWS)]
    arguments = Arguments.of((posterior.terms, X))
    for sites in points:
        parts = _root_and_diagonal(arguments, sites, flat_slopes, deviations)
        root, diagonal = jax.device_get(parts)
        if len(diagonal) > MANY_TASKS or np.ptp(diagonal) == 0:
            yield TaskCovariance(root, float(diagonal.mean() ** 0.5))
        else:
            yield TaskCovariance(np.hstack([root, np.diag(diagonal**0.5)]), 0.0)
