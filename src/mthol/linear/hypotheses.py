"""The hypothesis that one term has no effect in the population."""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats


class Hypothesis(NamedTuple):
    """That ``rows`` times the standardised effects are 0. Any rows of shrunk effects come last."""

    name: str
    rows: Floats
    #: Those of the terms that contain this one. They are held at 0, which makes a test of type II.
    relatives: Floats

    def of_classes(self, count: int) -> "Hypothesis":
        """For the effects of so many latent functions, side by side: each against the first."""
        against_first = np.eye(count)[1:] - np.eye(count)[0]
        rows, relatives = (np.kron(against_first, x) for x in (self.rows, self.relatives))
        return Hypothesis(self.name, rows, relatives)

    def whitened(self, root: Floats) -> Floats:
        """Combinations that are independent with unit variance, and so of the relatives too.

        The effects' covariance has this ``root``.
        """
        both = np.vstack([self.relatives, self.rows])
        triangle = np.linalg.qr((both @ root).T, mode="r")
        return np.asarray(
            np.linalg.solve(np.transpose(triangle), both)[len(self.relatives) :], float
        )
