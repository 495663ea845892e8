"""Lower triangular ``W`` with ``Wᵀ W = (I + A Aᵀ)⁻¹``, for a batch of matrices ``A``."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from mthol.arrays import Floats

# Cholesky's method loses about as many digits as the largest variance inflation factor has.
_MOST_INFLATION = 1e7
# From this size on, a call of LAPACK for each matrix is quicker than NumPy's general inverse.
_LEAST_LOOPED = 12


def _inverse(lower: Floats) -> Floats:
    """Of a batch of lower triangular matrices ``L``, which it may overwrite.

    It solves ``W L = I`` rather than ``L W = I``, so that products ``W A`` are accurate.
    """
    size = lower.shape[-1]
    if size >= _LEAST_LOOPED:
        for matrix in lower:
            matrix[:] = lapack.dtrtri(matrix, lower=True)[0]
        return lower
    inverse = np.zeros_like(lower)
    for column in reversed(range(size)):
        later = slice(column + 1, size)
        pivot = 1 / lower[:, column, column, None]
        known = np.einsum("bik,bk->bi", inverse[:, later, later], lower[:, later, column])
        inverse[:, later, column] = -pivot * known
        inverse[:, column, column, None] = pivot
    return inverse


def whitener(gram: Floats, design: Callable[[], Floats]) -> Floats:
    """From ``gram = A Aᵀ``, which it overwrites; or from ``design() = A``, if that is inexact.

    Where the noise is tiny, rounding errors in ``A Aᵀ`` swamp the ``I``. The QR factorisation of
    ``[A, I]ᵀ`` forms no such product, but takes several times as long.
    """
    diagonal = np.einsum("bii->bi", gram)
    diagonal += 1
    try:
        inverse = _inverse(np.asarray(np.linalg.cholesky(gram), float))
        inflation = diagonal * np.einsum("bij,bij->bj", inverse, inverse)
        if inflation.max(initial=0.0) < _MOST_INFLATION:
            return inverse
    except np.linalg.LinAlgError:
        pass
    identity = np.broadcast_to(np.eye(gram.shape[-1]), gram.shape)
    upper = np.linalg.qr(np.concatenate([design().mT, identity], axis=1), mode="r")
    return _inverse(np.ascontiguousarray(np.asarray(upper).mT))


def row_whitener(design: Floats) -> Floats:
    """From ``A`` itself."""
    return whitener(design @ design.mT, lambda: design)
