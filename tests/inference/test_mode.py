import jax
import numpy as np
import numpyro
import pytest

from mthol.inference.mode import find_mode

pytestmark = pytest.mark.usefixtures("x64")


def rosenbrock():
    x = numpyro.sample("x", numpyro.distributions.Normal(0, 1e9).expand([2]).to_event(1))
    numpyro.factor("valley", -100 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2)


def test_the_optimiser_follows_a_curved_valley_and_says_when_it_stops_short():
    offsets = jax.tree_util.Partial(lambda z: {"x": z})
    arguments = rosenbrock, (), {"x": np.array([-1.2, 1.0])}, offsets, 2
    found = find_mode(*arguments, tolerance=1e-8, max_steps=1000)
    np.testing.assert_allclose(found.values["x"], 1, atol=1e-6)
    assert find_mode(*arguments, tolerance=1e-8, max_steps=5).gradient > 0.1


def ripples(A):
    x = numpyro.sample("x", numpyro.distributions.Normal(0, 10).expand([len(A)]).to_event(1))
    numpyro.factor("ripples", -jax.numpy.log1p((A @ x) ** 2).sum())


def test_concave_stretches_do_not_stall_the_optimiser():
    offsets, rng = jax.tree_util.Partial(lambda z: {"x": z}), np.random.default_rng(0)
    for _ in range(200):
        A, start = rng.normal(size=(6, 6)) * rng.lognormal(size=6), 5 * rng.normal(size=6)
        found = find_mode(ripples, (A,), {"x": start}, offsets, 6, tolerance=1e-6, max_steps=1000)
        assert found.gradient < 1e-6
