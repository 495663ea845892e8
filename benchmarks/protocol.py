"""What several benchmarks ask of a split, beside the figures of `mthol.experiments`."""

import numpy as np


def covered(model, test):
    """The share of test targets inside their 90% intervals."""
    lower, upper = model.predict_interval(test.X, level=0.9)
    return float(np.mean((lower <= test.y) & (test.y <= upper)))


def full_rank_columns(data):
    """The inputs that are not a combination of a constant and the inputs before them."""
    X, kept = data.X.drop(columns=data.task_column), []
    for name in X:
        if np.linalg.matrix_rank(X[[*kept, name]].assign(constant=1.0)) == len(kept) + 2:
            kept.append(name)
    return kept
