"""What a fitted linear model knows, on the standardised scale. Task -1 is a new task."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mthol.inference.evidence import Evidence, Hierarchy
from mthol.inference.gaussian import Floats
from mthol.inference.linear_map import LinearMode
from mthol.inference.logistic import expected_log_odds
from mthol.inference.problem import with_intercept
from mthol.models.likelihoods import rows_by_task

Tasks = NDArray[np.intp]


def blocks(X: Floats, task: Tasks, size: int = 4096) -> Iterator[tuple[int, Tasks, Floats]]:
    """Yield a task, the positions of at most ``size`` of its rows, and their design matrix."""
    for i, rows in enumerate(rows_by_task(task + 1, 0), start=-1):
        for begin in range(0, len(rows), size):
            block = rows[begin : begin + size]
            yield i, block, with_intercept(X[block])


class ModeApproximation(NamedTuple):
    """A Gaussian around the mode, with the covariance of the Gaussian hierarchy.

    ``effects`` is ``(m + 1, p + 1)`` and ``noise`` is ``(m + 1,)``: the last row is a new task, and
    the last column the intercept.
    """

    effects: Floats
    noise: Floats
    hierarchy: Hierarchy
    contraction: float
    sharpness: float

    @classmethod
    def around(cls, found: LinearMode, evidence: Evidence) -> Self:
        values = found.mode.values
        effects = np.vstack([found.effects, np.append(values["mu"], values["grand_intercept"])])
        noise: Floats = np.broadcast_to(found.prior.noise_level, len(found.effects))
        noise = np.append(noise, np.sqrt(np.mean(noise**2)))
        return cls(effects, noise, evidence.hierarchy, found.contraction, evidence.sharpness)

    def latent(self, X: Floats, task: Tasks) -> tuple[Floats, Floats]:
        """The mean and variance of each row's linear predictor."""
        mean, variance = np.empty((2, len(X)))
        for i, rows, design in blocks(X, task, 65536):
            mean[rows] = design @ self.effects[i]
            if i < 0:
                variance[rows] = self.hierarchy.new_task_variance(design)
            else:
                variance[rows] = self.hierarchy.variance(i, design)
        return mean / self.contraction, variance

    def log_odds(self, X: Floats, task: Tasks) -> Floats:
        """The log odds of the second class, with the coefficients integrated out."""
        mean, variance = self.latent(X, task)
        return expected_log_odds(mean, variance) * np.where(task < 0, 1.0, self.sharpness)
