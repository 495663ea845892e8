"""Further groupings, crossed or nested, on top of a two-level model.

The rows gain ``G u``, for a sparse ``G`` and standard normal ``u``. With the two levels integrated
out, ``u`` has the precision ``A = I + Gᵀ P G``, where ``P`` turns targets into their residuals. Few
levels are solved exactly. Many are solved by conjugate gradients, without forming ``A``, and their
covariance is that of a few exact posterior draws (Papandreou and Yuille, 2010).
"""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array, diags_array

from mthol.arrays import Floats
from mthol.linear.gaussian.two_level import TwoLevel, TwoLevelMeans, stacked

MOST_EXACT = 256
# The draws for the two parts of A: the prior's I, and the rows' Gᵀ P G.
_PRIOR_DRAWS = 16
_NOISE_DRAWS = 48
# Relative residuals. The draws' own sampling error is far above the second.
_TOLERANCE = 1e-9
ROUGH_TOLERANCE = 1e-3
_MOST_ITERATIONS = 2000


def _prior_signs(rng: np.random.Generator, size: int) -> Floats:
    return rng.choice([-1.0, 1.0], (size, _PRIOR_DRAWS))


class LevelRows(NamedTuple):
    """``G``; ``F``, whose orthonormal columns are the two-level model's rows; and normal draws.

    Only many levels have any draws. ``stream`` is the state of their generator after them.
    """

    indicators: csr_array
    frame: csr_array
    noise: Floats
    stream: dict

    @classmethod
    def of(cls, indicators: csr_array, frame: csr_array) -> Self:
        rows, size = indicators.shape
        rng = np.random.default_rng(0)
        # `Crossed` draws these again, from the start of the same stream.
        _prior_signs(rng, size)
        noise = rng.normal(size=(rows, _NOISE_DRAWS * (size > MOST_EXACT)))
        return cls(indicators, frame, noise, dict(rng.bit_generator.state))


class LevelSums(NamedTuple):
    """All that the posterior needs of `LevelRows`, as sums over the rows.

    ``inside`` is ``FᵀG``, and ``gram`` is ``GᵀG``. ``outside`` is ``Gᵀ`` times any part of the
    targets that the two-level model is not given. ``level_noise`` and ``inside_noise`` are ``Gᵀ``
    and ``Fᵀ`` times the draws.
    """

    inside: csr_array
    gram: csr_array
    outside: Floats
    level_noise: Floats
    inside_noise: Floats
    stream: dict

    @classmethod
    def of(cls, rows: LevelRows) -> Self:
        indicators, frame, noise, stream = rows
        return cls(
            (frame.T @ indicators).tocsr(),
            (indicators.T @ indicators).tocsr(),
            np.zeros(indicators.shape[1]),
            indicators.T @ noise,
            frame.T @ noise,
            stream,
        )

    def scaled(self, factors: Floats) -> Self:
        """With each column of ``G`` times its factor."""
        columns = diags_array(factors)
        return self._replace(
            inside=(self.inside @ columns).tocsr(),
            gram=(columns @ self.gram @ columns).tocsr(),
            outside=factors * self.outside,
            level_noise=factors[:, None] * self.level_noise,
        )


class Crossed:
    """``root`` times a standard normal vector is a posterior deviation of ``u``."""

    def __init__(self, two_level: TwoLevel, sums: LevelSums) -> None:
        self.two_level = two_level
        self.sums = sums
        self.inside = sums.inside
        self.gram = sums.gram
        self._local, self._shared = self._fitted()
        #: The Cholesky factor of ``A``, if the levels are few.
        self.factor = None
        self.converged = True
        if (size := len(sums.outside)) <= MOST_EXACT:
            self.factor = np.linalg.cholesky(self._times(np.eye(size)))
            self.root = scipy.linalg.solve_triangular(self.factor, np.eye(size), lower=True).T
        else:
            self._diagonal = self.diagonal()
            self.root = self._inverse(self._perturbations(), ROUGH_TOLERANCE)

    def as_targets(self, u: Floats) -> Floats:
        """The part of ``G u`` that the two levels can fit, as their targets."""
        return (self.inside @ u).reshape(*self.two_level.design.shape[:2], -1)

    def _fitted(self) -> tuple[csr_array, Floats]:
        """Roots of what the local effects, and then the shared ones, take from ``Gᵀ G``."""
        m, height, k = self.two_level.left.shape
        s = self.two_level.local.values
        blocks = self.two_level.left.mT * (s / np.hypot(1, s))[..., None]
        layout = blocks, np.arange(m), np.arange(m + 1)
        local = scipy.sparse.bsr_array(layout, (m * k, m * height)).tocsr() @ self.inside
        s = np.asarray(self.two_level.shared.values)
        return local, (s / np.hypot(1, s))[:, None] * self.two_level.reader @ self.inside

    def _times(self, u: Floats) -> Floats:
        """``A u``."""
        return u + self.gram @ u - sum(x.T @ (x @ u) for x in (self._local, self._shared))

    def diagonal(self) -> Floats:
        """That of ``A``, but for the few shared effects."""
        return 1 + np.maximum(self.gram.diagonal() - (self._local * self._local).sum(0), 0)

    def _perturbations(self) -> Floats:
        """Columns whose outer products sum to ``A`` on average."""
        rng = np.random.default_rng(0)
        two_level = self.two_level
        prior = _prior_signs(rng, len(self.sums.outside))
        rng.bit_generator.state = self.sums.stream
        shared = rng.normal(size=(len(two_level.root), _NOISE_DRAWS))
        local = rng.normal(size=(*two_level.local.values.shape, _NOISE_DRAWS))
        seen = self.sums.inside_noise
        y = two_level.design @ shared + two_level.left @ (two_level.local.values[..., None] * local)
        residual = stacked(two_level.solve(y + seen.reshape(y.shape)).residual)
        self._fitted_noise = seen - residual
        data = self.sums.level_noise - self.inside.T @ self._fitted_noise
        return np.hstack([prior / _PRIOR_DRAWS**0.5, data / _NOISE_DRAWS**0.5])

    def bounded_leverages(self, leverages: Floats, rows: LevelRows, scales: Floats) -> Floats:
        """Improve the rows' sampled leverages, so that 1 less each is as accurate as it is itself.

        The levels add ``Q = P G A⁻¹ Gᵀ P`` to the two-level model's hat matrix, and leave
        ``P - Q``. The draws estimate both diagonals, each to within a fifth of itself, and their
        sum is known. A row with a level of its own leaves far less than the first one's error.
        ``scales`` are those of ``G``'s columns.
        """
        moved = self.as_targets(self.root)
        fitted = stacked(moved - self.two_level.solve(moved).residual)
        draws = rows.indicators @ (scales[:, None] * self.root) - rows.frame @ fitted
        added = (draws**2).sum(1)
        noise_residuals = rows.noise - rows.frame @ self._fitted_noise
        draws[:, _PRIOR_DRAWS:] -= noise_residuals / _NOISE_DRAWS**0.5
        left = (draws**2).sum(1)
        return 1 - (1 - leverages + added) * left / (added + left)

    def _inverse(self, b: Floats, tolerance: float) -> Floats:
        """``A⁻¹ b``. SciPy's conjugate gradients would take the columns one at a time."""
        if self.factor is not None:
            return scipy.linalg.cho_solve((self.factor, True), b)
        x = np.zeros_like(b)
        residual = b.copy()
        direction = b / self._diagonal[:, None]
        size = first = (b * direction).sum(0)
        for _ in range(_MOST_ITERATIONS):
            if (size <= tolerance**2 * first).all():
                return x
            image = self._times(direction)
            step = size / np.maximum((direction * image).sum(0), 1e-300)
            x += step * direction
            residual -= step * image
            scaled = residual / self._diagonal[:, None]
            before = size
            size = (residual * scaled).sum(0)
            direction = scaled + size / np.maximum(before, 1e-300) * direction
        self.converged = False
        return x

    def solve(
        self, y: Floats, c: Floats, tolerance: float = _TOLERANCE, outside: Floats | float = 0.0
    ) -> tuple[Floats, TwoLevelMeans]:
        """The mean of ``u`` and the other effects, for the targets ``y + G c``.

        ``outside`` is as in `LevelSums`.
        """
        pull = self.inside.T @ stacked(self.two_level.solve(y).residual) + outside
        missed = self._inverse(c - pull, tolerance)
        return c - missed, self.two_level.solve(y + self.as_targets(missed))

    def outside(self, u: Floats) -> Floats:
        """The cross-products of the part of ``G u`` that the two levels cannot fit."""
        inside = self.inside @ u
        return u.T @ (self.gram @ u) - inside.T @ inside
