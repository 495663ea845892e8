"""Task correlations of any order."""

import numpy as np

from mthol.inference.gaussian import Floats


def correlation_factor(coef: Floats, order: float) -> Floats:
    """``F`` with ``F Fᵀ`` the matrix ``(C Cᵀ)^order`` scaled to a unit diagonal.

    ``coef`` is ``(..., tasks, inputs)``. A task whose coefficients are all 0 gets a row of zeros.
    """
    u, s, _ = np.linalg.svd(coef, full_matrices=False)
    top = s.max(-1, keepdims=True, initial=np.finfo(float).tiny)
    factor = u * np.where(s > 1e-13 * top, (s / top) ** order, 0.0)[..., None, :]
    factor *= coef.any(-1, keepdims=True)
    norm = np.linalg.norm(factor, axis=-1, keepdims=True)
    return factor / np.where(norm > 0, norm, 1.0)


def mean_correlation(factors: Floats) -> Floats:
    """The mean correlation matrix over ``(draws, tasks, k)`` factors."""
    stacked = np.hstack(list(factors))
    correlation = np.clip(stacked @ stacked.T / len(factors), -1.0, 1.0)
    np.fill_diagonal(correlation, 1.0)
    return correlation


def correlation_quantiles(factors: Floats, tails: Floats) -> Floats:
    """Quantiles of each entry over the draws, one task at a time to save memory."""
    rows = [
        np.quantile((factors @ own[..., None])[..., 0], tails, axis=0)
        for own in factors.swapaxes(0, 1)
    ]
    bounds = np.clip(np.stack(rows, axis=1), -1.0, 1.0)
    bounds[:, *np.diag_indices(len(rows))] = 1.0
    return bounds
