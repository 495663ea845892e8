"""What the high-order prior says of a grouping's covariance matrix ``Σ``, and of its ``D``.

With ``G`` the posterior mean of the Gram matrix of ``W``, the fixed point is ``Σ⁻¹ = -2 ∂ log p(W)
/ ∂G``. The prior sees only the singular values ``s`` of a root of ``G``, so that says ``G = Σ N``.
``N`` has the eigenvectors of ``G`` and the eigenvalues ``n = -∂ log p / ∂ log s``: the *counts*,
which for a normal prior would be the length of the longer side.

A step takes ``Σ = L Lᵀ`` to ``L expm(δ) Lᵀ``, where ``L`` has the `Axes`. The diagonal of ``δ``
stretches them, and joins the other scales in one Newton step. Each other entry turns a pair of
them. Those are taken as independent given ``D``, and are eliminated from that step.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats
from mthol.linear.gaussian.solve import Solved
from mthol.linear.scales import derivatives
from mthol.linear.scales.layout import Axes, Grouping, Relates

# The log singular values are parted by this much, so that their divided differences exist.
_PARTING = 1e-6
# The turns' weights vary smoothly along the spectrum, so this many eigenvectors stand for them.
_WEIGHT_RANK = 8
# The prior can be flat in a turn, or convex, away from the fixed point.
_LEAST_STIFFNESS = 0.05


def nonnegative(curvature: Floats) -> Floats:
    """A symmetric matrix without its negative eigenvalues."""
    values, vectors = np.linalg.eigh(curvature)
    return vectors * np.maximum(values, 0) @ vectors.T


def symmetric_root(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


def _sum_over_turns(vectors: Floats, weights: Floats) -> Floats:
    """``Σ_{i≠j} weights_ij V_ai V_aj V_bi V_bj``, in a time that is cubic and not quartic."""
    values, directions = np.linalg.eigh(weights + np.diag(weights.max(1)))
    kept = np.argsort(-np.abs(values))[:_WEIGHT_RANK]
    values, directions = values[kept], directions[:, kept]
    with_diagonal = np.tensordot(values, (vectors * directions.T[:, None] @ vectors.T) ** 2, 1)
    return with_diagonal - vectors**2 * (directions**2 @ values) @ vectors.T**2


def _stiffness(counts: Floats, log_ratios: Floats) -> Floats:
    """The curvature in each turn, along a geodesic, of a function of the eigenvalues."""
    return (counts[:, None] - counts) / (2 * np.tanh(log_ratios))


class Gram(NamedTuple):
    """``G``, and what the rows say of it. Matrices are in the coordinates of the `Axes`."""

    grouping: Grouping
    axes: Axes
    #: ``L⁻¹ G L⁻ᵀ``.
    whitened: Floats
    #: Fisher's information on each entry of ``δ``, in levels or effects that are seen exactly.
    information: Floats
    #: ``log s``, each in the place of the axis that it is nearest to in rank.
    log_singular_values: Floats
    #: The eigenvectors of ``G``; and the same, whitened.
    vectors: Floats
    whitened_vectors: Floats

    @classmethod
    def of(cls, grouping: Grouping, axes: Axes, solved: Solved, number: int) -> "Gram":
        moments = solved.groupings[number]
        if grouping.relates is Relates.EFFECTS:
            excess = moments.mean.T @ moments.mean - moments.resolved_effects
        else:
            excess = moments.mean @ moments.mean.T - moments.resolved_levels
        whitened = excess + max(grouping.shape) * np.eye(grouping.side)
        left, s, right = np.linalg.svd(axes.root @ symmetric_root(whitened))
        rank = np.argsort(np.argsort(-(axes.sizes**2) * whitened.diagonal(), kind="stable"))
        parted = np.log(s) + _PARTING * (len(s) / 2 - np.arange(len(s)))
        information = moments.information
        return cls(
            grouping, axes, whitened, information, parted[rank], left[:, rank], right.T[:, rank]
        )

    @property
    def log_ratios(self) -> Floats:
        """Of each pair of singular values; with 1 on the diagonal, which is no pair."""
        return (
            self.log_singular_values[:, None] - self.log_singular_values + np.eye(len(self.vectors))
        )

    @property
    def open_share(self) -> Floats:
        """How far each entry of ``G`` follows ``Σ``: 1 if the rows say nothing of it."""
        return np.clip(1 - self.information / max(self.grouping.shape), 0, 1)


class CovarianceStep:
    """The log posterior near a point, as a quadratic in ``log D`` and the axes' log sizes.

    ``gradient`` and ``curvature`` are what it adds to the evidence's own in those, and to the prior
    of ``D``. Only a covariance between the effects depends on ``D``.
    """

    def __init__(self, gram: Gram, degree: float) -> None:
        self.gram = gram
        #: The prior's derivatives in the log singular values and the log degree.
        self.prior = derivatives.of_spectrum(gram.grouping.prior, gram.log_singular_values, degree)
        counts = -self.prior.gradient[:-1]
        longer = max(gram.grouping.shape)
        expected = gram.whitened_vectors * counts @ gram.whitened_vectors.T
        self._turn_gradient = gram.whitened - expected
        np.fill_diagonal(self._turn_gradient, 0)

        log_ratios = gram.log_ratios
        stiffness = np.maximum(_stiffness(counts, log_ratios), _LEAST_STIFFNESS)
        #: The posterior's precision in each turn.
        self.turn_precision = gram.information + gram.open_share * stiffness
        self._coupling = np.sqrt(gram.open_share) * stiffness / np.cosh(log_ratios)

        k = len(counts)
        #: From ``log D`` and the axes' log sizes, to the log singular values.
        self.jacobian = np.hstack(
            [np.zeros((k, len(gram.grouping.places))), np.diag(gram.open_share.diagonal() ** 0.5)]
        )
        self.gradient = np.append(np.zeros(len(gram.grouping.places)), longer - expected.diagonal())
        relates_effects = gram.grouping.relates is Relates.EFFECTS
        V = gram.axes.vectors
        if relates_effects:
            self.jacobian[:, :k] = -(V.T**2)
        self.curvature = self.jacobian.T @ nonnegative(self.prior.curvature[:k, :k]) @ self.jacobian
        if relates_effects:
            pull = self._coupling / self.turn_precision
            self.gradient[:k] = gram.vectors**2 @ (counts - longer)
            self.gradient[:k] += (V @ (pull * self._turn_gradient) * V).sum(1)
            weights = stiffness - pull * self._coupling
            self.curvature[:k, :k] += 2 * nonnegative(_sum_over_turns(V, weights))

    def log_turn_precision(self) -> float:
        """Summed over the turns, for Laplace's method in the matrix logarithm of ``G``.

        The degree only scales that logarithm, so where the rows say nothing, the method's error is
        the same at every degree. Its Jacobian is ``Π sinh(w) / w``, over the `Gram.log_ratios`.
        """
        gram, w = self.gram, self.gram.log_ratios
        from_jacobian = np.where(np.abs(w) < 1e-3, w / 3, 1 / np.tanh(w) - 1 / w)
        np.fill_diagonal(from_jacobian, 0)
        counts = -self.prior.gradient[:-1] - from_jacobian.sum(1)
        stiffness = np.maximum(_stiffness(counts, w), _LEAST_STIFFNESS)
        return float(np.triu(np.log(gram.information + gram.open_share * stiffness), 1).sum())

    def turns(self, scale_moves: Floats) -> Floats:
        """The entries of ``δ`` off its diagonal, given the moves of ``log D``."""
        gradient = self._turn_gradient
        if self.gram.grouping.relates is Relates.EFFECTS:
            V = self.gram.axes.vectors
            gradient = gradient + self._coupling * (2 * V.T * scale_moves @ V)
        return gradient / self.turn_precision


def moved(gram: Gram, theta: Floats, delta: Floats) -> Floats:
    """The logarithm of the covariance matrix that the search keeps, after the step ``delta``."""
    values, vectors = np.linalg.eigh(delta)
    root = gram.grouping.units(theta)[:, None] * gram.axes.root @ (vectors * np.exp(values / 2))
    vectors, sizes, _ = np.linalg.svd(root)
    return vectors * (2 * np.log(sizes)) @ vectors.T
