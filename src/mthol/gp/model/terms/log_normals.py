"""The prior of a GP's positive hyperparameters."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from mthol.arrays import Floats
from mthol.distributions.protocol import real_vector
from mthol.linalg.estimate import LOG_2PI
from mthol.trees import AnyArray

#: The hyperparameters of a GP, by the names that its export shows.
Hyperparameters = Mapping[str, AnyArray]
#: How far the logarithm of a scale or a length strays from its prior's centre.
LOG_SPREAD = 1.5


class LogNormals(NamedTuple):
    """``log x_j = log center_j + between z + within z_j``, for standard normal ``z`` and ``z_j``.

    Each row of a matrix has a ``z`` of its own.
    """

    center: Floats
    between: float = LOG_SPREAD
    within: float = 0.0
    #: Another hyperparameter, which multiplies the centre.
    follows: str | None = None
    #: A factor on a row's deviations from its mean. The sample site is without it, or a search
    #: could hardly move the row as a whole.
    credibility: float | None = None

    def center_given(self, sites: Hyperparameters) -> AnyArray:
        return self.center if self.follows is None else self.center * sites[self.follows]

    def sample(self, name: str, sites: Hyperparameters, df: float | None = None) -> Array:
        """Sample the site ``log_<name>``, which is flat, and return the values in their shape.

        With ``df``, ``within`` is only a guess that is worth so many degrees of freedom.
        """
        center = self.center_given(sites)
        row_length = jnp.shape(center)[-1] if jnp.ndim(center) else 1
        prior = _ShiftedNormals(jnp.log(center), row_length, self.between, self.within, df)
        logs = numpyro.sample(f"log_{name}", prior).reshape(jnp.shape(center))
        if self.credibility is not None:
            mean = logs.mean(-1, keepdims=True)
            logs = mean + self.credibility * (logs - mean)
        return jnp.exp(logs)

    def __str__(self) -> str:
        lowest, highest = (f"{x:.3g}" for x in (np.min(self.center), np.max(self.center)))
        center = lowest if lowest == highest else f"{lowest} to {highest}"
        if self.follows is not None:
            center = self.follows
        if np.size(self.center) == 1:
            return f"LogNormal(log {center}, {np.hypot(self.between, self.within):.3g})"
        within = self.within * (self.credibility or 1.0)
        return f"LogNormal(log {center}, {self.between:.3g} in common and {within:.3g} each)"


def spread_within(count: int) -> float:
    """How far the logarithms of a kernel's ``count`` lengthscales stray from their mean."""
    return min(1.0, 32 / max(count, 1))


def _student(squares: Array, count: int, df: float) -> Array:
    """What takes the place of a normal's sum of squares, in the deviance of a multivariate t."""
    log_gammas = gammaln((df + count) / 2) - gammaln(df / 2)
    return (df + count) * jnp.log1p(squares / df) + count * jnp.log(df / 2) - 2 * log_gammas


class _ShiftedNormals(dist.Distribution):
    """The logarithms of `LogNormals`. A row's covariance is ``between² 11ᵀ + within² I``.

    With ``df``, a row's deviations from its mean are together Student's t instead.
    """

    support = real_vector

    def __init__(
        self, loc: Array, row_length: int, between: ArrayLike, within: ArrayLike, df: float | None
    ) -> None:
        self.df = df
        self.loc = loc.reshape(-1, row_length)
        self.between = between
        self.within = within
        super().__init__((), (loc.size,))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        num_rows, row_length = self.loc.shape
        z = jax.random.normal(key, (*sample_shape, num_rows, row_length + 1))
        logs = self.loc + self.between * z[..., :1] + self.within * z[..., 1:]
        if self.df is not None:
            squares = jax.random.chisquare(jax.random.fold_in(key, 1), self.df, z[..., :1].shape)
            deviations = self.within * (z[..., 1:] - z[..., 1:].mean(-1, keepdims=True))
            logs += (jnp.sqrt(self.df / squares) - 1) * deviations
        return logs.reshape(*sample_shape, -1)

    def log_prob(self, value: Array) -> Array:
        """A row's mean and its deviations from that are independent normals."""
        length = self.loc.shape[1]
        offsets = value.reshape(*value.shape[:-1], *self.loc.shape) - self.loc
        mean = offsets.mean(-1)
        # The covariance's eigenvalue along the vector of ones. The others are within².
        largest = length * self.between**2 + self.within**2
        deviance = length * (mean**2 / largest + LOG_2PI) + jnp.log(largest)
        if length > 1:
            squares = ((offsets - mean[..., None]) ** 2).sum(-1) / self.within**2
            deviance += squares if self.df is None else _student(squares, length - 1, self.df)
            deviance += 2 * (length - 1) * jnp.log(self.within)
        return -deviance.sum(-1) / 2
