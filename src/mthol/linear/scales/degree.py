"""The degree's posterior mode, which the search finds beside the scales."""

from typing import NamedTuple, Self

import numpy as np

from mthol.inference.degree import Degree, degree_prior
from mthol.linear.scales.derivatives import LOG_GRID, table_mode, tabulated
from mthol.linear.scales.scoring import NewtonStep

# In its logarithm.
_LONGEST_STEP = 0.3


class DegreeEstimate(NamedTuple):
    value: float
    #: The posterior standard deviation of its logarithm; None if it is fixed.
    error: float | None

    @classmethod
    def start(cls, degree: Degree, has_matrix: bool) -> Self:
        """Without a matrix under the high-order prior, there is nothing to learn."""
        if isinstance(degree, float):
            return cls(degree, None)
        value, error = table_mode(tabulated(degree_prior()))
        return cls(value, error) if has_matrix else cls(round(value, 6), None)

    def next(self, steps: list[NewtonStep]) -> Self:
        """After a Newton step on what all the latent functions say of it."""
        if self.error is None:
            return self
        gradient, curvature = np.sum([step.degree_score() for step in steps], axis=0)
        distance = LOG_GRID - np.log(self.value)
        log_evidence = gradient * distance - max(curvature, 0) * distance**2 / 2
        value, error = table_mode(tabulated(degree_prior()) + log_evidence)
        log_move = np.clip(np.log(value / self.value), -_LONGEST_STEP, _LONGEST_STEP)
        return type(self)(float(self.value * np.exp(log_move)), error)
