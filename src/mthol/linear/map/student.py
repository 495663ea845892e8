"""Student's t, from a few normals of a mixture over the scales, which would cut its tails short.

Its degrees of freedom are those of the gamma with the precision's mean and variance.
"""

import numpy as np
from scipy.special import chdtri

from mthol.arrays import Floats

# With more degrees of freedom than these, a variance is as good as known.
_MOST_FREEDOM = 1e4
# A direction with a smaller share of the largest variance is rounding error.
_LEAST_SHARE = 1e-13


def student_deviations(covariances: Floats, count: int, rng: np.random.Generator) -> Floats:
    """``(count, k)`` antithetic draws, given ``(points, k, k)`` equally likely covariances.

    Each axis has degrees of freedom of its own. The axes are uncorrelated, and part the directions
    whose precision is least known from the others. They share each draw's quantile of the gamma.
    """
    covariance = covariances.mean(0)
    spreads = np.sqrt(covariance.diagonal())
    inverse = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    values, vectors = np.linalg.eigh(covariance * np.outer(inverse, inverse))
    is_kept = values > _LEAST_SHARE * values.max()
    whitening = inverse[:, None] * vectors[:, is_kept] / np.sqrt(values[is_kept])
    precisions = np.linalg.inv(whitening.T @ covariances @ whitening)
    to_unit_mean = np.linalg.inv(np.linalg.cholesky(precisions.mean(0)))
    excess = to_unit_mean @ precisions @ to_unit_mean.T - np.eye(len(to_unit_mean))
    _, axes = np.linalg.eigh((excess @ excess).mean(0))
    freedom = 2 / np.maximum((axes * (excess @ axes)).sum(1).var(0), 2 / _MOST_FREEDOM)
    root = covariance @ whitening @ to_unit_mean.T @ axes

    half = (count + 1) // 2
    shares = (np.arange(half)[:, None] + 0.5) / half
    # Nearly equal degrees of freedom share their quantiles, which are slow to find.
    distinct, place = np.unique(np.exp(np.log(freedom).round(1)), return_inverse=True)
    stretches = np.sqrt(distinct / chdtri(distinct, shares))
    standard = rng.normal(size=(half, len(axes))) * stretches[:, place]
    return np.asarray(np.vstack([standard, -standard])[:count] @ root.T, float)
