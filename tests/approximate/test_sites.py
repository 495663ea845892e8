import jax
import numpy as np

from mthol.approximate.latent import Targets
from mthol.approximate.propagation import Sites
from mthol.likelihoods import Categorical


def test_a_softmax_site_is_no_sharper_than_the_softmax_under_a_wide_cavity(x64):
    rng, ones = np.random.default_rng(0), np.ones(500)
    targets = Targets(Categorical(4), 1.0 * rng.integers(4, size=500), ones, ones)
    cavities = rng.normal(0, 10, (500, 4)), rng.uniform(20, 200, (500, 4))
    sites = jax.jit(Sites.matching)(targets, *cavities)
    # The second derivative of its logarithm is p (1 - p).
    assert sites.precision.max() <= 0.25
    assert np.abs(sites.shift).max() < 50
