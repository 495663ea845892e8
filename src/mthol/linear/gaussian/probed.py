"""The posterior of the groupings that remain, where they are too many to factor.

Means are exact, by conjugate gradients, and so is all that the population's effects add to the
covariance. Given those effects, write ``z = J v``, where ``J Jᵀ`` is each level's covariance given
all the others. The precision ``A`` of ``v`` is then near ``I``. With ``K`` columns of random signs
``E``, and ``X = A^(-1/2) E``, its covariance is on average

    I + (X Xᵀ - E Eᵀ) / K,

in which only the levels' dependence is sampled. The signs belong to the levels, so the order of the
rows changes nothing.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from mthol.arrays import Floats, Integers
from mthol.linear.gaussian.factors import Factors, by_grouping
from mthol.linear.gaussian.krylov import inverse_root_times, inverse_times
from mthol.linear.gaussian.resolution import GroupingPosterior
from mthol.linear.gaussian.schur import RemainingLevels, Schur, block_diagonal
from mthol.linear.levels import sparse_rows

#: The relative standard error that a row's variance should have. Three of them are under 5%.
VARIANCE_ERROR = 0.015
# Probes are solved for so many at a time, until there are enough or the most.
_BATCH = 16
_MOST_PROBES = 1024
# Relative residuals: for the mean, for covariances, and for draws, which have sampling error too.
_MEAN_TOLERANCE = 1e-9
_TOLERANCE = 1e-5
_ROUGH_TOLERANCE = 3e-3


def _joined(blocks: list[csr_array]) -> csr_array:
    return csr_array(scipy.sparse.block_diag(blocks, "csr"))


def _diagonal_blocks(left: csr_array, right: csr_array, width: int) -> Floats:
    """The diagonal blocks of a symmetric ``left rightᵀ``, without forming the others."""
    blocks = np.empty((left.shape[0] // width, width, width))
    lefts, rights = ([side[a::width] for a in range(width)] for side in (left, right))
    for a, b in zip(*np.triu_indices(width), strict=True):
        blocks[:, a, b] = blocks[:, b, a] = lefts[a].multiply(rights[b]).sum(1)
    return blocks


def _sparse_factor(factors: Factors) -> csr_array:
    """The grouping's part of ``T``."""
    mixing = factors.mixing if factors.relates_levels else scipy.sparse.diags_array(factors.mixing)
    return csr_array(scipy.sparse.kron(mixing, factors.loadings))


class ProbedLevels(RemainingLevels):
    """It never forms ``S``, and its memory grows as the sparse sums do."""

    is_exact = False

    def __init__(self, schur: Schur, groupings: list[Factors]) -> None:
        self._schur = schur
        self._groupings = groupings
        self._inside_transposed = schur.inside.T.tocsr()
        self._absorbed = block_diagonal(schur.absorbed) @ schur.inside
        self._conditional_roots = self._roots_given_other_levels()
        #: ``J``, and then ``T J``.
        self._to_z = _joined(list(map(block_diagonal, self._conditional_roots)))
        self._to_u = _joined(list(map(_sparse_factor, groupings))) @ self._to_z
        self._prior = (self._to_z.T @ self._to_z).tocsr()
        self._from_u = self._to_u.T.tocsr()
        self._coupling = self._from_u @ schur.coupling

    def _roots_given_other_levels(self) -> list[Floats]:
        """Each grouping's ``(levels, d, d)`` blocks of ``J``; rough, if its levels are related."""
        schur, absorbed = self._schur, self._absorbed.T.tocsr()
        identity = scipy.sparse.eye_array(len(schur.coupling), format="csr")
        roots, start = [], 0
        for factors in self._groupings:
            loadings, mixing = factors
            width = len(loadings)
            span = slice(start, start + len(mixing) * width)
            S = _diagonal_blocks(schur.gram[span], identity[span], width)
            S -= _diagonal_blocks(self._inside_transposed[span], absorbed[span], width)
            information = Factors(loadings.T, mixing.T**2).apply(S @ loadings)
            values, vectors = np.linalg.eigh(information)
            roots.append(vectors / np.sqrt(1 + np.maximum(values, 0.0))[:, None] @ vectors.mT)
            start = span.stop
        return roots

    def _times(self, v: Floats) -> Floats:
        """``A v``."""
        u = self._to_u @ v
        image = self._schur.gram @ u
        image -= self._inside_transposed @ (self._absorbed @ u)
        return self._prior @ v + self._from_u @ image

    def _marginal_times(self, v: Floats) -> Floats:
        """The precision of ``v`` with the population's effects integrated out, times ``v``."""
        return self._times(v) - self._coupling @ (self._coupling.T @ v)

    def _marginal_solve(self, vectors: Floats, tolerance: float = _TOLERANCE) -> Floats:
        v, converged = inverse_times(self._marginal_times, vectors, tolerance)
        self.converged &= converged
        return v

    def mean(self, pull: Floats) -> Floats:
        return self._to_z @ self._marginal_solve(self._to_z.T @ pull, _MEAN_TOLERANCE)

    def solve(self, vectors: Floats) -> Floats:
        return self._to_z @ self._marginal_solve(self._to_z.T @ vectors)

    @cached_property
    def _solved_coupling(self) -> Floats:
        return self._marginal_solve(self._coupling)

    def solved_coupling(self) -> Floats:
        return self._to_z @ self._solved_coupling

    @cached_property
    def _population_root(self) -> Floats:
        """A root of what the population's effects add to the covariance of ``v``, by Woodbury."""
        values, vectors = np.linalg.eigh(self._coupling.T @ self._solved_coupling)
        return self._solved_coupling @ (vectors / np.sqrt(1 + np.maximum(values, 0.0)))

    def _correlated(self, independent: Floats) -> Floats:
        """``A^(-1/2)`` times these columns."""
        correlated = np.empty_like(independent)
        for start in range(0, independent.shape[1], _BATCH):
            some = np.s_[:, start : start + _BATCH]
            correlated[some], converged = inverse_root_times(
                self._times, independent[some], _ROUGH_TOLERANCE
            )
            self.converged &= converged
        return correlated

    def deviations(self, count: int, rng: np.random.Generator) -> Floats:
        size, width = self._population_root.shape
        given_population = self._correlated(rng.normal(size=(size, count)))
        of_population = self._population_root @ rng.normal(size=(width, count))
        return self._to_z @ (given_population + of_population)

    def _signs(self, count: int) -> Floats:
        """``E``, whose first columns are the same for any count."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, self._to_z.shape[1]))
        return np.ascontiguousarray(signs.T)

    @cached_property
    def num_probes(self) -> int:
        """``K``. It is a power of 2, so that it seldom changes during a search.

        One probe's relative error in a row's variance has at most about the mean square of
        ``A E - E``.
        """
        signs = self._signs(_BATCH)
        needed = np.mean((self._times(signs) - signs) ** 2) / VARIANCE_ERROR**2
        return int(2 ** np.ceil(np.log2(np.clip(needed, _BATCH, _MOST_PROBES))))

    @cached_property
    def _probes(self) -> tuple[Floats, Floats]:
        """Two matrices, whose product's symmetric part is the covariance of ``v`` less ``I``."""
        signs = self._signs(self.num_probes)
        correlated = self._correlated(signs)
        exact = self._population_root
        return np.hstack([(correlated - signs) / self.num_probes, exact]), np.hstack(
            [correlated + signs, exact]
        )

    def posteriors(self, means: list[Floats]) -> list[GroupingPosterior]:
        lefts, rights = (by_grouping(self._groupings, self._to_z @ side) for side in self._probes)
        posteriors = []
        for number, (mean, root) in enumerate(zip(means, self._conditional_roots, strict=True)):
            if self._groupings[number].relates_levels:
                sampled = np.tensordot(lefts[number], rights[number], (2, 2))
                covariance = (sampled + sampled.transpose(2, 3, 0, 1)) / 2
                np.einsum("iaib->iab", covariance)[:] += root @ root.mT
            else:
                sampled = lefts[number] @ rights[number].mT
                covariance = (sampled + sampled.mT) / 2 + root @ root.mT
            posteriors.append(GroupingPosterior.of_covariance(mean, covariance))
        return posteriors

    @cached_property
    def _on_blocks(self) -> csr_array:
        """The blocks' rows of ``G``, as functions of ``v``."""
        return self._schur.inside @ self._to_u

    def _probe_batches(self) -> Iterator[tuple[Floats, Floats]]:
        left, right = self._probes
        for start in range(0, left.shape[1], _BATCH):
            yield left[:, start : start + _BATCH], right[:, start : start + _BATCH]

    def block_covariances(self) -> Floats:
        shape, on_blocks = self._schur.absorbed.shape[:2], self._on_blocks
        covariances = _diagonal_blocks(on_blocks, on_blocks, shape[1])
        for sides in self._probe_batches():
            left, right = ((on_blocks @ side).reshape(*shape, -1) for side in sides)
            sampled = left @ right.mT
            covariances += (sampled + sampled.mT) / 2
        return covariances

    def row_variances(self, block: Integers, t: Floats, places: Integers, values: Floats) -> Floats:
        height = t.shape[1]
        block_rows = height * block[:, None] + np.arange(height)
        on_blocks = self._on_blocks
        G = sparse_rows(places, values, self._to_u.shape[0]) @ self._to_u
        variances = G.multiply(G).sum(1)
        on_blocks.sort_indices()
        entries = G.tocoo()
        for rows, weights in zip(block_rows.T, t.T, strict=True):
            products = entries.data * on_blocks[rows[entries.row], entries.col]
            variances -= 2 * weights * np.bincount(entries.row, products, len(block))
        spread = sparse_rows(block_rows, t, on_blocks.shape[0])
        for left, right in self._probe_batches():
            G_left, G_right = G @ left, G @ right
            variances += np.einsum("nk,nk->n", G_left, G_right - spread @ (on_blocks @ right))
            variances -= np.einsum("nk,nk->n", G_right, spread @ (on_blocks @ left))
        return variances
