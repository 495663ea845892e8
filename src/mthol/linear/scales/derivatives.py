"""The priors' gradients and curvatures, which JAX takes from their NumPyro distributions."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer.util import potential_energy

from mthol.arrays import Floats
from mthol.inference.static import Arguments
from mthol.linear.priors import EffectScales, PooledScales, SpectrumPrior
from mthol.programs import program

#: The logarithms at which the prior of a spread or of the degree is tabulated.
LOG_GRID = np.linspace(np.log(0.025), np.log(25.0), 400)
# In a logarithm.
_DIFFERENCE = 1e-6


class Derivatives(NamedTuple):
    """Of a log density. The curvature is minus its Hessian."""

    gradient: Floats
    curvature: Floats


def _derivatives(log_density: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """The curvature is by differences of the gradient, which compile in half the time."""
    points = at + _DIFFERENCE * np.eye(len(at) + 1, len(at), -1)
    gradients = jax.lax.map(jax.grad(log_density), points)
    curvature = (gradients[0] - gradients[1:]) / _DIFFERENCE
    return gradients[0], (curvature + curvature.T) / 2


class ScalePriors(NamedTuple):
    """Those of all the terms' scales, under the names of their sites."""

    shrunk: PooledScales | None
    smooths: dict[str, dist.Distribution]
    #: Each grouping's, by the prefix of its sites.
    groupings: dict[str, EffectScales]
    noise_level: dist.Distribution | None

    def sample(self) -> None:
        if self.shrunk is not None:
            self.shrunk.sample("mu")
        for site, prior in self.smooths.items():
            numpyro.sample(site, prior)
        for prefix, scales in self.groupings.items():
            scales.sample(prefix)
        if self.noise_level is not None:
            numpyro.sample("noise_level", self.noise_level)


@program()
def _of_scales(
    arguments: Arguments, theta: Array, log_spreads: dict[str, Array]
) -> tuple[Array, Array]:
    priors, places = arguments.unpack()

    def log_density(theta: Array) -> Array:
        sites = {name: theta[place] for name, place in places.items()}
        return -potential_energy(priors.sample, (), {}, sites | log_spreads)

    return _derivatives(log_density, theta)


def of_scales(arguments: Arguments, theta: Floats, log_spreads: dict[str, float]) -> Derivatives:
    """In the unconstrained sites ``theta``, at given spreads.

    The ``arguments`` are the `ScalePriors`, and each site's index or slice in ``theta``.
    """
    return Derivatives(*map(np.asarray, _of_scales(arguments, theta, log_spreads)))


@program()
def _of_spectrum(prior: SpectrumPrior, at: Array) -> tuple[Array, Array]:
    return _derivatives(lambda x: prior.log_prob(2 * x[:-1], jnp.exp(x[-1])), at)


def of_spectrum(prior: SpectrumPrior, log_singular_values: Floats, degree: float) -> Derivatives:
    """In the logarithms of a matrix's singular values, and then in that of the degree."""
    at = np.append(log_singular_values, np.log(degree))
    return Derivatives(*map(np.asarray, _of_spectrum(prior, at)))


@program()
def _of_logarithm(prior: dist.Distribution, logarithms: Array) -> Array:
    return prior.log_prob(jnp.exp(logarithms)) + logarithms


@lru_cache(64)
def tabulated(prior: dist.Distribution) -> Floats:
    """The log density of a positive number's logarithm, on `LOG_GRID`."""
    return np.asarray(_of_logarithm(prior, LOG_GRID))


def table_mode(log_density: Floats) -> tuple[float, float]:
    """The number at which such a table is highest, and the standard deviation of its logarithm.

    Both are of the parabola through three points of the table.
    """
    best = int(np.clip(log_density.argmax(), 1, len(LOG_GRID) - 2))
    below, at, above = log_density[best - 1 : best + 2]
    bend = max(2 * at - below - above, 1e-300)
    spacing = LOG_GRID[1] - LOG_GRID[0]
    logarithm = LOG_GRID[best] + spacing * np.clip((above - below) / (2 * bend), -1, 1)
    return float(np.exp(logarithm)), float(spacing / bend**0.5)
