"""Further groupings, crossed or nested, on top of a two-level model.

The rows gain ``G u``, for a sparse ``G`` and standard normal ``u``. With the two levels integrated
out, ``u`` has the precision ``A = I + Gᵀ P G``, where ``P`` turns targets into their residuals. Few
levels are solved exactly. Many are solved by conjugate gradients, without forming ``A``, and their
covariance is that of a few exact posterior draws (Papandreou and Yuille, 2010).
"""

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array

from mthol.arrays import Floats
from mthol.linear.two_level import Effects, TwoLevel, flat

MOST_EXACT = 256
_PRIOR_DRAWS, _NOISE_DRAWS = 16, 48
# Relative residuals. The draws' own sampling error is far above the second.
_TOLERANCE, ROUGH_TOLERANCE = 1e-9, 1e-3
_MOST_ITERATIONS = 2000


class Crossed:
    """``rows`` is ``G``. The orthonormal columns of ``frame`` are the two-level model's rows.

    ``root`` times a standard normal vector is a posterior deviation of ``u``.
    """

    def __init__(self, levels: TwoLevel, rows: csr_array, frame: csr_array) -> None:
        self.levels, self.rows, self.frame = levels, rows, frame
        self.inside, self.gram = (frame.T @ rows).tocsr(), (rows.T @ rows).tocsr()
        self._local, self._shared = self._fitted()
        self.factor, self.converged = None, True
        if (size := rows.shape[1]) <= MOST_EXACT:
            self.factor = np.linalg.cholesky(self._times(np.eye(size)))
            self.root = scipy.linalg.solve_triangular(self.factor, np.eye(size), lower=True).T
        else:
            self._diagonal = self.diagonal()
            self.root = self._inverse(self._perturbations(), ROUGH_TOLERANCE)

    def spread(self, u: Floats) -> Floats:
        """The part of ``G u`` that the two levels can fit, as their targets."""
        return (self.inside @ u).reshape(*self.levels.design.shape[:2], -1)

    def _fitted(self) -> tuple[csr_array, Floats]:
        """Roots of what the local effects, and then the shared ones, take from ``Gᵀ G``."""
        (m, height, k), s = self.levels.left.shape, self.levels.local.values
        blocks = self.levels.left.mT * (s / np.hypot(1, s))[..., None]
        layout = blocks, np.arange(m), np.arange(m + 1)
        local = scipy.sparse.bsr_array(layout, (m * k, m * height)).tocsr() @ self.inside
        s = np.asarray(self.levels.shared.values)
        return local, (s / np.hypot(1, s))[:, None] * self.levels.reader @ self.inside

    def _times(self, u: Floats) -> Floats:
        return u + self.gram @ u - sum(x.T @ (x @ u) for x in (self._local, self._shared))

    def diagonal(self) -> Floats:
        """That of ``A``, but for the few shared effects."""
        return 1 + np.maximum(self.gram.diagonal() - (self._local * self._local).sum(0), 0)

    def _perturbations(self) -> Floats:
        """Columns whose outer products sum to ``A`` on average."""
        rng, levels = np.random.default_rng(0), self.levels
        prior = rng.choice([-1.0, 1.0], (self.rows.shape[1], _PRIOR_DRAWS))
        noise, shared, local = (
            rng.normal(size=(*shape, _NOISE_DRAWS))
            for shape in (self.rows.shape[:1], levels.root.shape[:1], levels.local.values.shape)
        )
        seen = self.frame.T @ noise
        y = levels.design @ shared + levels.left @ (levels.local.values[..., None] * local)
        residual = flat(levels.solve(y + seen.reshape(y.shape)).residual)
        data = self.rows.T @ noise + self.inside.T @ (residual - seen)
        return np.hstack([prior / _PRIOR_DRAWS**0.5, data / _NOISE_DRAWS**0.5])

    def _inverse(self, b: Floats, tolerance: float) -> Floats:
        """``A⁻¹ b``. SciPy's conjugate gradients would take the columns one at a time."""
        if self.factor is not None:
            return scipy.linalg.cho_solve((self.factor, True), b)
        x, residual, direction = np.zeros_like(b), b.copy(), b / self._diagonal[:, None]
        size = first = (b * direction).sum(0)
        for _ in range(_MOST_ITERATIONS):
            if (size <= tolerance**2 * first).all():
                return x
            image = self._times(direction)
            step = size / np.maximum((direction * image).sum(0), 1e-300)
            x += step * direction
            residual -= step * image
            scaled = residual / self._diagonal[:, None]
            size, before = (residual * scaled).sum(0), size
            direction = scaled + size / np.maximum(before, 1e-300) * direction
        self.converged = False
        return x

    def solve(self, y: Floats, c: Floats, tolerance: float = _TOLERANCE) -> tuple[Floats, Effects]:
        """The mean of ``u`` and the other effects, for the targets ``y + G c``."""
        pull = self.inside.T @ flat(self.levels.solve(y).residual)
        missed = self._inverse(c - pull, tolerance)
        return c - missed, self.levels.solve(y + self.spread(missed))

    def outside(self, u: Floats) -> Floats:
        """The cross-products of the part of ``G u`` that the two levels cannot fit."""
        inside = self.inside @ u
        return u.T @ (self.gram @ u) - inside.T @ inside
