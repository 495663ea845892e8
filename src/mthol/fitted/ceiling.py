"""A bound on the log rate of a new task or level, within the mean and variance of its counts.

The spread between tasks is uncertain, so the exact predictive mean of ``exp(f)`` is infinite, and
any sum over draws is decided by rates that no task has come near. Of ``m`` known tasks the highest
is expected at the quantile ``m / (m + 1)``, and the data say nothing of the tail beyond. Rates
there count as that quantile's, so the mean is near that of the known tasks when they are few, and
tends to the lognormal's as they grow many.
"""

import numpy as np

from mthol.arrays import Floats
from mthol.likelihoods.mixtures import Latent, mixture_quantile
from mthol.tables.schema import NewRows, Schema

# A rate within this factor of the median is no tail, so a narrow distribution stays whole.
_LEAST_RATIO = np.e


def known_units(schema: Schema, new: NewRows) -> Floats:
    """For each row, the most known levels among the groupings in which it is new; else infinity."""
    counts = [(new.rows.task < 0) * len(schema.tasks)]
    counts.extend(((new.rows.levels < 0) * [len(x.levels) for x in schema.groups]).T)
    if new.categories is not None:
        counts.extend(((new.categories < 0) * [len(x.names) for x in schema.inputs]).T)
    most = np.max(counts, axis=0)
    return np.where(most > 0, most, np.inf)


def ceilings(latent: Latent, units: Floats) -> Floats:
    """Each row's bound, given its `known_units`."""
    bounds = np.full(len(units), np.inf)
    for count in np.unique(units[np.isfinite(units)]):
        rows = units == count
        means, spreads = latent.mean[:, rows], np.sqrt(latent.variance[:, rows])
        highest = mixture_quantile(means, spreads, count / (count + 1))
        bounds[rows] = np.maximum(highest, np.median(means, axis=0) + np.log(_LEAST_RATIO))
    return bounds
