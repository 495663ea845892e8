"""The degree's posterior mode, which the search finds beside the scales."""

from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats
from mthol.inference.degree import Degree
from mthol.linear.scales.derivatives import LOG_GRID, table_mode, tabulated
from mthol.linear.scales.scoring import NewtonStep

# In its logarithm.
_LONGEST_STEP = 0.4
# Its gradient holds only near the scales' mode: within this, in a log standard deviation.
_NEAR = 0.2
#: Beyond this the prior holds the singular values closer together than a normal's draws are, so
#: that a normal stands in for it poorly.
HIGHEST_DEGREE = 4.0


class DegreeEstimate(NamedTuple):
    value: float
    #: The posterior standard deviation of its logarithm; None if it is fixed.
    error: float | None
    #: Its prior, `tabulated`.
    log_prior: Floats

    @classmethod
    def start(cls, degree: Degree, prior: dist.Distribution, has_matrix: bool) -> Self:
        """Without a matrix under the high-order prior, there is nothing to learn."""
        log_prior = tabulated(prior)
        if isinstance(degree, float):
            return cls(degree, None, log_prior)
        mode, error = table_mode(log_prior)
        return cls(min(round(mode, 9), HIGHEST_DEGREE), error if has_matrix else None, log_prior)

    def moved_to(self, value: float) -> Self:
        """A fixed degree stays as it is."""
        return (
            self if self.error is None else self._replace(value=float(min(value, HIGHEST_DEGREE)))
        )

    def next(self, steps: list[NewtonStep]) -> Self:
        """After a step on what all the latent functions say of it.

        A turn that is seen exactly has an information of about 1 on the log degree. The step
        supposes that all of them are, which keeps it short.
        """
        is_far = max(np.abs(step.move).max() for step in steps) > _NEAR
        if self.error is None or is_far:
            return self
        gradient = sum(step.degree_gradient() for step in steps)
        resolutions = np.concatenate([step.turn_resolutions for step in steps])
        distance = LOG_GRID - np.log(self.value)
        log_density = self.log_prior + gradient * distance
        value, _ = table_mode(log_density - len(resolutions) * distance**2 / 2)
        _, error = table_mode(self.log_prior - resolutions @ resolutions * distance**2 / 2)
        log_move = np.clip(np.log(value / self.value), -_LONGEST_STEP, _LONGEST_STEP)
        return self.moved_to(self.value * np.exp(log_move))._replace(error=error)
