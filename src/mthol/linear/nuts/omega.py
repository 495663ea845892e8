"""The task covariance ``Ω``, given posterior draws of ``W``."""

import jax
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from mthol.arrays import Floats
from mthol.distributions import HighOrderMatrixT
from mthol.programs import program


def _conditional(draw: dict[str, Array]) -> Distribution:
    d, m = draw["W"].shape
    prior = HighOrderMatrixT(d, m, draw["degree"], scale=draw["scale"])
    return prior.covariance_given(draw["W"])


@program()
def _mean(draws: dict[str, Array]) -> Array:
    m = draws["W"].shape[-1]

    def add(total: Array, draw: dict[str, Array]) -> tuple[Array, None]:
        return total + _conditional(draw).mean, None

    return jax.lax.scan(add, jax.numpy.zeros((m, m)), draws)[0] / len(draws["W"])


@program()
def _sample(draws: dict[str, Array], keys: Array) -> Array:
    return jax.lax.map(lambda pair: _conditional(pair[0]).sample(pair[1]), (draws, keys))


def mean_covariance(draws: dict[str, Floats]) -> Floats:
    """The posterior mean, from draws of ``W``, ``degree`` and ``scale``."""
    return np.asarray(_mean(draws))


def sample_covariance(draws: dict[str, Floats], rng: np.random.Generator) -> Floats:
    """One draw for each of those."""
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), len(draws["W"]))
    return np.asarray(_sample(draws, keys))
