import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from mthol.inference.nuts import Sampler, run_nuts

pytestmark = pytest.mark.usefixtures("x64")


def run(model, sampler, **options):
    rng = np.random.default_rng(0)
    return run_nuts(model, (), sampler, rng, keep=("degree", "x"), start={}, widths={}, **options)


def test_a_discrete_degree_gets_its_exact_posterior():
    def model(degree):
        x = numpyro.sample("x", dist.Normal(degree, 1.0))
        numpyro.sample("y", dist.Normal(x, 1.0), obs=0.5)

    draws = run(model, Sampler(2, 200, 4000), degrees=(1.0, 2.0, 3.0)).draws
    expected = special.softmax(stats.norm([1, 2, 3], np.sqrt(2)).logpdf(0.5))
    for degree, probability in zip((1, 2, 3), expected, strict=True):
        chosen = draws["degree"] == degree
        assert chosen.mean() == pytest.approx(probability, abs=0.025)
        assert draws["x"][chosen].mean() == pytest.approx((degree + 0.5) / 2, abs=0.1)


def test_divergences_that_shorter_steps_do_not_cure_are_kept():
    def cliff(_):
        x = numpyro.sample("x", dist.Normal())
        numpyro.factor("cliff", -1e6 * (x > 1.2))

    chains = run(cliff, Sampler(2, 100, 300))
    assert chains.statistics["diverging"].any(axis=1).all()
    assert chains.draws["x"].shape == (2, 300)
    assert (np.ptp(chains.statistics["step_size"], axis=1) == 0).all()


def test_a_density_that_is_never_finite_is_an_error():
    def broken(_):
        numpyro.factor("nan", numpyro.sample("x", dist.Normal()) * np.nan)

    with pytest.raises(FloatingPointError, match="not finite"):
        run(broken, Sampler(1, 10, 10))
