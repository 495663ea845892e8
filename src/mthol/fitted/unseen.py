"""What a task, a level or a category that the fit has not seen adds to a row's latent value."""

from typing import NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, Integers, batches

# The rows whose joint draws are made at once.
_BATCH_ROWS = 64


class UnseenEffects(NamedTuple):
    """Each unseen level has its own normal vector ``u``, and adds ``design @ u`` to its rows.

    At point ``k`` of a `Posterior`, the covariance of ``u`` has the square root
    ``sizes[k] * roots[k]``. One root may stand for those of all the points.
    """

    #: The latent function that it adds to.
    function: int
    #: Each row's level, which is negative if unseen.
    labels: Integers
    #: ``(rows, effects)``.
    design: Floats
    #: ``(points or 1, effects, rank)``.
    roots: Floats
    #: ``(points,)``.
    sizes: Floats

    @classmethod
    def of_intercepts(cls, function: int, labels: Integers, spreads: Floats) -> Self:
        """One effect a level, with this standard deviation at each point."""
        return cls(function, labels, np.ones((len(labels), 1)), np.ones((1, 1, 1)), spreads)

    def take(self, rows: Integers) -> Self:
        return self._replace(labels=self.labels[rows], design=self.design[rows])

    def _root_numbers(self, points: Integers) -> Integers:
        return points % len(self.roots)

    def variances(self, points: Integers) -> Floats:
        """``(points, rows)``; 0 in a row whose level is known."""
        is_unseen = self.labels < 0
        design = self.design[is_unseen]
        by_root = np.array([((design @ root) ** 2).sum(1) for root in self.roots])
        variances = np.zeros((len(points), len(self.labels)))
        variances[:, is_unseen] = (
            self.sizes[points, None] ** 2 * by_root[self._root_numbers(points)]
        )
        return variances

    def covariance(self, points: Integers) -> Floats:
        """``(rows, rows)``, averaged over the points."""
        roots = self.sizes[points, None, None] * self.roots[self._root_numbers(points)]
        of_effects = (roots @ roots.mT).mean(0)
        share_a_level = (self.labels[:, None] == self.labels) & (self.labels < 0)
        return share_a_level * (self.design @ of_effects @ self.design.T)

    def draws(self, points: Integers, rng: np.random.Generator) -> Floats:
        """``(points, rows)``: one joint draw at each of the points, which may repeat."""
        unseen = np.flatnonzero(self.labels < 0)
        draws = np.zeros((len(points), len(self.labels)))
        for number, root in enumerate(self.roots):
            at_root = np.flatnonzero(self._root_numbers(points) == number)
            loadings = self.design[unseen] @ root
            for levels, rows in batches(self.labels[unseen], _BATCH_ROWS):
                normal = rng.normal(size=(len(levels), root.shape[1], len(at_root)))
                by_row = (loadings[rows] @ normal).reshape(rows.size, len(at_root))
                draws[np.ix_(at_root, unseen[rows].ravel())] = by_row.T
        return self.sizes[points, None] * draws
