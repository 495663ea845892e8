"""The record of how a fit was made."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mthol.arrays import Floats
from mthol.inference.degree import Degree
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.nuts import Chains

_DEGREE_QUANTILES = 2000


class Run(NamedTuple):
    #: ``t``: the degree that was fixed, or that MAP found; or else what NUTS was asked to learn.
    degree: Degree
    #: After NUTS, the draws and how far they can be trusted.
    chains: Chains | None = None
    diagnostics: Diagnostics | None = None
    #: After MAP, how far from the mode each step was: its largest gradient, or move.
    gradients: Floats | None = None
    #: If cross-validation chose the degree: each one's held-out log density a row, less the best.
    scores: dict[float, float] | None = None
    #: If MAP learned the degree: the posterior standard deviation of its logarithm.
    degree_error: float | None = None

    @property
    def num_chains(self) -> int:
        """A mode counts as one chain of one draw."""
        return 1 if self.chains is None else len(self.chains.statistics["diverging"])

    @property
    def degree_draws(self) -> Floats | None:
        return None if self.chains is None else self.chains.draws.get("degree")

    @property
    def degree_posterior(self) -> Floats | None:
        """Equally likely values of a learned degree: NUTS's draws, or quantiles about the mode."""
        if self.degree_error is None:
            return self.degree_draws
        normal = ndtri((np.arange(_DEGREE_QUANTILES) + 0.5) / _DEGREE_QUANTILES)
        return self.mean_degree * np.exp(self.degree_error * normal)

    @property
    def mean_degree(self) -> float:
        if self.degree_draws is not None:
            return float(self.degree_draws.mean())
        return 2.0 if self.degree == "auto" else float(np.mean(self.degree))
