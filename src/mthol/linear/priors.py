"""The prior on each term's scales, and on a grouping's matrix. MAP and NUTS both use these."""

from functools import cache
from typing import NamedTuple, Self, TypeVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from scipy.special import digamma

from mthol.arrays import Floats
from mthol.distributions import HighOrderMatrixT

#: The degrees of freedom of the prior on ``W``.
DF = 3.0
DegreeT = TypeVar("DegreeT", float, Array)


class PooledScales(NamedTuple):
    """Standard deviations whose logarithms are normal about a typical one's, with a learned spread.

    Their sites are ``{name}_scale``; and for more than one, ``{name}_spread`` and ``{name}_logs``.
    """

    typical: dist.Distribution
    spread: dist.Distribution
    #: Each logarithm is expected this far above the typical one, give or take as much.
    shifts: Floats

    def sample(self, name: str) -> Array:
        typical = numpyro.sample(f"{name}_scale", self.typical)
        centers = jnp.log(typical) + self.shifts
        if len(self.shifts) == 1:
            return jnp.exp(centers)
        spread = numpyro.sample(f"{name}_spread", self.spread)
        of_logs = dist.Normal(centers, jnp.sqrt(spread**2 + self.shifts**2))
        return jnp.exp(numpyro.sample(f"{name}_logs", of_logs.to_event(1)))


class EffectScales(NamedTuple):
    """The diagonal of a grouping's ``D``: a scale for each slope, and then for the intercept."""

    intercept: dist.Distribution
    slopes: PooledScales | None

    def sample(self, prefix: str = "") -> Array:
        """The sites are ``intercept_scale``, and those of `PooledScales` under ``slope``."""
        intercept = numpyro.sample(f"{prefix}intercept_scale", self.intercept)[None]
        if self.slopes is None:
            return intercept
        return jnp.concatenate([self.slopes.sample(f"{prefix}slope"), intercept])


@cache
def degree_prior() -> dist.LogNormal:
    """A few effects hardly move it. About 2, it would draw their correlations too far towards 0."""
    return dist.LogNormal(0.0, 0.5, validate_args=False)


def matrix_shape(num_effects: int, num_levels: int) -> tuple[int, int]:
    """That of a grouping's ``W``, which has an idle last row if it would be square.

    Above degree 1 the density is 0 at a singular matrix. That splits the square ones in two, by
    their determinant's sign, and no chain could cross.
    """
    return num_effects + (num_effects == num_levels), num_levels


def typical_size(d: int, m: int, degree: DegreeT) -> DegreeT:
    """The size of an entry of ``W`` at scale 1: its singular values' expected geometric mean.

    At degree 1, their squares' product is that of ratios of chi-squares (Bartlett's factors).
    """
    shorter, longer = sorted((d, m))
    steps = np.arange(shorter)
    expected_log_ratios = digamma((longer - steps) / 2) - digamma((DF + steps) / 2)
    psi = (DF + shorter - 1) / longer
    return float(psi * np.exp(expected_log_ratios.mean())) ** (0.5 / degree)


def matrix_prior(d: int, m: int, degree: float | Array) -> HighOrderMatrixT:
    """Of a ``d x m`` matrix whose entries' `typical_size` is 1 at every degree.

    So ``D`` alone says how large the effects are, and the degree only how they go together.
    """
    return HighOrderMatrixT(d, m, degree, DF, 1 / typical_size(d, m, degree))  # type: ignore[type-var]


class SpectrumPrior(NamedTuple):
    """`matrix_prior` as a function of the spectrum. One program serves any longer side."""

    longer: float
    #: The `typical_size` at degree 1.
    unit_size: float

    @classmethod
    def of(cls, d: int, m: int) -> Self:
        return cls(float(max(d, m)), typical_size(d, m, 1.0))

    def log_prob(self, spectrum: Array, degree: Array) -> Array:
        """At a matrix whose squared singular values have these logarithms."""
        k = len(spectrum)
        prior = HighOrderMatrixT(k, k, degree, DF, self.unit_size ** (-1 / degree))
        return prior._log_prob_at(spectrum, jnp.asarray(self.longer))
