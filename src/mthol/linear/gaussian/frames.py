"""Orthonormal columns that span each level's rows of a design."""

import numpy as np
from scipy.sparse import csr_array

from mthol.arrays import Floats, Integers, batches
from mthol.linear.levels import sparse_rows

# Up to so many columns, passes over all the rows are quicker than a factorisation for each level.
_MOST_NARROW = 5
# A column with less than this share of its length outside the earlier ones adds no direction.
_LEAST_SHARE = 1e-11


def _gram_schmidt(design: Floats, level: Integers) -> Floats:
    """In all levels at once. The second pass removes what rounding left after the first."""
    frames = design.T.copy()
    for number, column in enumerate(frames):
        least_length = _LEAST_SHARE * np.sqrt(np.bincount(level, column**2))
        for earlier in 2 * list(frames[:number]):
            column -= np.bincount(level, column * earlier)[level] * earlier
        length = np.sqrt(np.bincount(level, column**2))
        column /= np.where(length > least_length, length, np.inf)[level]
    return frames.T


def _householder(design: Floats, level: Integers) -> Floats:
    frames = np.zeros((len(design), min(design.shape[1], np.bincount(level).max())))
    for _, positions in batches(level):
        frames[positions, : positions.shape[1]] = np.linalg.qr(design[positions]).Q
    return frames


def level_frames(design: Floats, level: Integers, num_levels: int) -> csr_array:
    """Every level has equally many columns, of which some may be zeros."""
    frames = (_gram_schmidt if design.shape[1] <= _MOST_NARROW else _householder)(design, level)
    height = frames.shape[1]
    return sparse_rows(height * level[:, None] + np.arange(height), frames, height * num_levels)
