"""What the high-order prior says of a grouping's covariance matrix ``Σ``, and of its ``D``.

With ``G`` the posterior mean of the Gram matrix of ``W``, the fixed point is ``Σ⁻¹ = -2 ∂ log p(W)
/ ∂G``. The prior sees only the singular values ``s`` of a root of ``G``, so that says ``G = Σ N``.
``N`` has the eigenvectors of ``G`` and the eigenvalues ``n = -∂ log p / ∂ log s``: the *counts*,
which for a normal prior would be the length of the longer side.

The unknowns of a step are `StepEntries`. Turns that are too many to be unknowns are taken as
independent given ``D``, and eliminated.
"""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats
from mthol.linear.gaussian.roots import symmetric_root
from mthol.linear.gaussian.solve import Solved
from mthol.linear.scales import derivatives
from mthol.linear.scales.groupings import Axes, GroupingLayout, Relates

# The log singular values are parted by this much, so that their divided differences exist.
_PARTING = 1e-6
# The turns' weights vary smoothly along the spectrum, so this many eigenvectors stand for them.
_WEIGHT_RANK = 8
# The prior can be flat in a turn, or convex, away from the fixed point.
_LEAST_STIFFNESS = 0.05
# Above degree 1 the prior repels small singular values. No normal does, so one that is all but flat
# stands in for it there.
_LEAST_COUNT = 1.0


def nonnegative(curvature: Floats) -> Floats:
    """A symmetric matrix without its negative eigenvalues."""
    values, vectors = np.linalg.eigh(curvature)
    return vectors * np.maximum(values, 0) @ vectors.T


def _sum_over_turns(vectors: Floats, weights: Floats) -> Floats:
    """``Σ_{i≠j} weights_ij V_ai V_aj V_bi V_bj``, in a time that is cubic and not quartic."""
    values, directions = np.linalg.eigh(weights + np.diag(weights.max(1)))
    kept = np.argsort(-np.abs(values))[:_WEIGHT_RANK]
    values, directions = values[kept], directions[:, kept]
    with_diagonal = np.tensordot(values, (vectors * directions.T[:, None] @ vectors.T) ** 2, 1)
    return with_diagonal - vectors**2 * (directions**2 @ values) @ vectors.T**2


def _stiffness(counts: Floats, log_ratios: Floats) -> Floats:
    """The curvature in each turn, along a geodesic, of a function of the eigenvalues."""
    return np.maximum((counts[:, None] - counts) / (2 * np.tanh(log_ratios)), _LEAST_STIFFNESS)


class Gram(NamedTuple):
    """``G``, and what the rows say of it. Matrices are in the coordinates of the `Axes`."""

    grouping: GroupingLayout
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
    def of(cls, grouping: GroupingLayout, axes: Axes, solved: Solved, number: int) -> "Gram":
        posterior = solved.groupings[number]
        mean = posterior.mean.T if grouping.relates is Relates.EFFECTS else posterior.mean
        excess = mean @ mean.T - grouping.resolved(posterior)
        whitened = excess + max(grouping.shape) * np.eye(grouping.side)
        left, s, right = np.linalg.svd(axes.root @ symmetric_root(whitened))
        rank = np.argsort(np.argsort(-(axes.sizes**2) * whitened.diagonal(), kind="stable"))
        parted = np.log(s) + _PARTING * (len(s) / 2 - np.arange(len(s)))
        information = posterior.information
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
        squares = self.whitened.diagonal()
        unresolved = max(self.grouping.shape) - self.information
        return np.clip(2 * unresolved / (squares[:, None] + squares), 0, 1)


class CovarianceStep:
    """The log posterior near a point, as a quadratic in ``log D`` and then in the `StepEntries`.

    ``gradient`` and ``curvature`` are what the high-order prior adds to the evidence's own, and to
    those of the prior of ``D``. The covariance includes ``D``, whose moves change only ``W``.
    """

    def __init__(self, gram: Gram, degree: float) -> None:
        self.gram = gram
        grouping, entries = gram.grouping, gram.grouping.entries
        #: The prior's derivatives in the log singular values and the log degree.
        self.prior = derivatives.of_spectrum(grouping.prior, gram.log_singular_values, degree)
        self._counts = counts = -self.prior.gradient[:-1]
        longer, k, q = max(grouping.shape), grouping.side, len(grouping.places)
        least = np.maximum(counts, _LEAST_COUNT)
        expected = gram.whitened_vectors * least @ gram.whitened_vectors.T
        self._turn_gradient = (gram.whitened - expected) * entries.left_out
        self._stiffness = _stiffness(counts, gram.log_ratios)
        #: The posterior's precision in each turn, if the rows said nothing of two at once.
        self.turn_precision = gram.information + gram.open_share * self._stiffness
        self._coupling = self._stiffness / np.cosh(gram.log_ratios)

        # How far each unknown moves the Gram matrix, beside what it would if the rows were silent.
        self._reach = np.concatenate(
            [np.ones(q), gram.open_share.diagonal(), gram.open_share[*entries.pairs]]
        )
        self._is_floored = np.isin(np.arange(len(self._reach)), q + np.flatnonzero(counts < least))
        self._jacobian = np.hstack([-grouping.shares(gram.axes.vectors).T, np.eye(k, entries.size)])
        self.gradient = np.append(
            grouping.shares(gram.vectors) @ (counts - longer),
            entries.gradient(longer * np.eye(k) - expected),
        )
        of_spectrum = nonnegative(self.prior.curvature[:k, :k])
        self._curvature = self._jacobian.T @ of_spectrum @ self._jacobian
        self._curvature[q + k :, q + k :] += np.diag(self._stiffness[*entries.pairs])
        if grouping.relates is Relates.EFFECTS:
            self._add_turns_by_scales()

    def _add_turns_by_scales(self) -> None:
        """A change in ``D`` turns the axes of the effects, as well as stretching them."""
        gram, entries = self.gram, self.gram.grouping.entries
        V, k = gram.axes.vectors, entries.side
        first, second = entries.pairs
        if len(first):
            turns = 2 * V[:, first] * V[:, second]
            self._curvature[:k, 2 * k :] = -turns * self._coupling[first, second]
            self._curvature[2 * k :, :k] = self._curvature[:k, 2 * k :].T
            self._curvature[:k, :k] += turns * self._stiffness[first, second] @ turns.T
            return
        pull = gram.open_share * self._coupling / self.turn_precision
        self.gradient[:k] += (V @ (pull * self._turn_gradient) * V).sum(1)
        weights = self._stiffness - pull * self._coupling
        self._curvature[:k, :k] += 2 * nonnegative(_sum_over_turns(V, weights))

    @property
    def response(self) -> Floats:
        """Minus the derivative of the ``gradient`` in each unknown. It is not symmetric."""
        return self._curvature * self._reach * ~self._is_floored[:, None]

    @property
    def curvature(self) -> Floats:
        """The symmetric matrix that is similar to the `response`."""
        return self._curvature * np.sqrt(np.outer(self._reach, self._reach))

    @property
    def jacobian(self) -> Floats:
        """From the unknowns, as in the `curvature`, to the log singular values."""
        return self._jacobian * np.sqrt(self._reach)

    def log_turn_precision(self) -> float:
        """What the turns add to the log determinant of the precision, in Laplace's method.

        That is taken in the matrix logarithm of ``G``. The degree only scales it, so where the rows
        say nothing, the method's error is the same at every degree. The logarithm's Jacobian is
        ``Π sinh(w) / w``, over the `Gram.log_ratios`.
        """
        gram, w = self.gram, self.gram.log_ratios
        from_jacobian = np.where(np.abs(w) < 1e-3, w / 3, 1 / np.tanh(w) - 1 / w)
        np.fill_diagonal(from_jacobian, 0)
        stiffness = _stiffness(self._counts - from_jacobian.sum(1), w)
        of_all = np.triu(np.log(gram.information + gram.open_share * stiffness), 1).sum()
        return float(of_all - np.log(self.turn_precision[*gram.grouping.entries.pairs]).sum())

    def eliminated_turns(self, scale_moves: Floats) -> Floats:
        """The entries of ``δ`` that are no unknowns, given the moves of ``log D``."""
        gradient = self._turn_gradient
        if self.gram.grouping.relates is Relates.EFFECTS:
            V = self.gram.axes.vectors
            gradient = gradient + self._coupling * (2 * V.T * scale_moves @ V)
        return gradient / self.turn_precision * self.gram.grouping.entries.left_out


def moved(gram: Gram, theta: Floats, delta: Floats) -> Floats:
    """The logarithm of the covariance matrix that the search keeps, after the step ``delta``."""
    values, vectors = np.linalg.eigh(delta)
    stretch = vectors * np.exp(values / 2)
    return gram.grouping.log_covariance(theta, gram.axes.root @ stretch)
