"""Functions of a positive definite matrix that is known by its products with vectors.

The columns are independent problems, which share each product. SciPy would take them one at a time.
"""

from collections.abc import Callable

import numpy as np

from mthol.arrays import Floats

_MOST_ITERATIONS = 2000
# Lanczos's method keeps a vector from each step.
_MOST_LANCZOS_STEPS = 300
_TINY = 1e-300

Product = Callable[[Floats], Floats]


def _dots(first: Floats, second: Floats) -> Floats:
    return np.einsum("nc,nc->c", first, second)


def inverse_times(times: Product, b: Floats, tolerance: float) -> tuple[Floats, bool]:
    """``A⁻¹ b`` by conjugate gradients, and whether the relative residuals met the tolerance."""
    x = np.zeros_like(b)
    residual, direction = b.copy(), b.copy()
    size = first = _dots(b, b)
    for _ in range(_MOST_ITERATIONS):
        if (size <= tolerance**2 * first).all():
            return x, True
        image = times(direction)
        step = size / np.maximum(_dots(direction, image), _TINY)
        x += step * direction
        residual -= step * image
        before, size = size, _dots(residual, residual)
        direction = residual + size / np.maximum(before, _TINY) * direction
    return x, False


def inverse_root_times(times: Product, b: Floats, tolerance: float) -> tuple[Floats, bool]:
    """``A^(-1/2) b`` by Lanczos's method (Chow and Saad, 2014), and whether it converged.

    It stops where conjugate gradients would, whose residual bounds its error.
    """
    norms = np.sqrt(_dots(b, b))
    basis = [b / norms]
    diagonal: list[Floats] = []
    below = [np.zeros(len(norms))]
    # The last pivot of the tridiagonal matrix, and the relative residual of conjugate gradients.
    pivot, residual = np.ones((2, len(norms)))
    while residual.max() > tolerance and len(diagonal) < _MOST_LANCZOS_STEPS:
        image = times(basis[-1]) - below[-1] * basis[max(len(basis) - 2, 0)]
        diagonal.append(_dots(image, basis[-1]))
        image -= diagonal[-1] * basis[-1]
        pivot = np.maximum(diagonal[-1] - below[-1] ** 2 / pivot, _TINY)
        below.append(np.sqrt(_dots(image, image)))
        residual = residual * below[-1] / pivot
        basis.append(image / np.maximum(below[-1], _TINY))
    steps = np.arange(len(diagonal))
    tridiagonal = np.zeros((len(norms), len(steps), len(steps)))
    tridiagonal[:, steps, steps] = np.transpose(diagonal)
    tridiagonal[:, steps[1:], steps[:-1]] = np.transpose(below)[:, 1:-1]
    values, vectors = np.linalg.eigh(tridiagonal)
    first_row = vectors[:, 0] / np.sqrt(np.maximum(values, _TINY))
    weights = norms * np.einsum("cjk,ck->jc", vectors, first_row)
    root_times = np.zeros_like(b)
    for weight, vector in zip(weights, basis, strict=False):
        root_times += weight * vector
    return root_times, bool(residual.max() <= tolerance)
