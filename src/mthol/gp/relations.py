"""One covariance between the tasks, for a model of several terms."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.arrays import Floats
from mthol.gp.posterior import FittedGP, Sites
from mthol.gp.prior import named_terms, related_root
from mthol.inference.relations import MANY_TASKS
from mthol.inference.static import Arguments
from mthol.likelihoods.mixtures import spaced
from mthol.programs import program

_ROWS = 256


@program("deviations")
def _root(
    arguments: Arguments, sites: Sites, slopes: Floats | None, deviations: bool
) -> tuple[Array, Array]:
    prior, X = arguments.unpack()
    m, terms = prior.num_tasks, named_terms(prior, sites)
    parts = [part for part in prior.parts or () if not part.name.startswith("group")]

    def size(name: str) -> Array:
        """How much a draw of the term's kernel varies over the rows. One term needs no weight."""
        if not parts:
            return jnp.ones(())
        if name == "line" and slopes is not None:
            return (X @ slopes).var(0).mean()
        block = terms[name][0].kernel(X, X)
        return jnp.maximum(jnp.diagonal(block).mean() - block.mean(), 0.0)

    columns, own = [jnp.zeros((m, 1))], jnp.zeros(m)
    if prior.kernel is not None:
        root, alone = related_root(prior, sites, m)
        if deviations:
            root = root[:, 1:] if prior.common else root - root.mean(0)
        columns, own = [*columns, root * size("related") ** 0.5], alone * size("related")
    for part in parts:
        variance = terms[part.name][0].amplitude * size(part.name)
        if part.own:
            own += variance
        elif not deviations:
            columns.append(jnp.sqrt(variance)[:, None])
    return jnp.hstack(columns), own


def task_root(
    posterior: FittedGP, sites: Sites, deviations: bool = False, slopes: Floats | None = None
) -> tuple[Floats, float]:
    """``C`` and ``own``, whose ``C Cᵀ + own² I`` is that covariance, with or without the shared.

    Each term's ``B`` counts by how much its kernel varies over the rows. Levels and groupings shift
    a task's function without changing its shape, and so do not count. Of very many tasks, each is
    given the mean of their own variances. The shared line counts by its fitted ``slopes``, if any.
    """
    X = posterior.data.X[spaced(len(posterior.data.y), _ROWS)]
    arguments = Arguments.of((posterior.prior, X))
    root, own = jax.device_get(_root(arguments, sites, slopes, deviations))
    if len(own) > MANY_TASKS or np.ptp(own) == 0:
        return root, float(own.mean() ** 0.5)
    return np.hstack([root, np.diag(own**0.5)]), 0.0


def task_covariance(posterior: FittedGP, sites: Sites, slopes: Floats | None) -> Floats:
    root, own = task_root(posterior, sites, slopes=slopes)
    return root @ root.T + own**2 * np.eye(len(root))
