import jax
import numpy as np
import pytest
from dense_gp import case
from scipy.special import expit, logsumexp, ndtr

from mthol.approximate.latent import Targets
from mthol.approximate.propagation import Sites, log_evidence
from mthol.gp.distribution.latent import LatentProcess
from mthol.likelihoods import Bernoulli

pytestmark = pytest.mark.usefixtures("x64")


def process(gp, mean=0.0):
    return LatentProcess(gp.solver, gp.covariance, gp.loc + mean).propagating()


def labels(y, link):
    return Targets(Bernoulli(link), y, np.ones(len(y)), np.ones(len(y)))


@pytest.mark.parametrize(("link", "chance"), [("logit", expit), ("probit", ndtr)])
def test_the_evidence_and_its_gradient_are_near_monte_carlos(link, chance):
    made = case(n=9)
    made, y = made._replace(B=4 * made.B), 1.0 * (made.y > 0)
    f = np.random.default_rng(0).multivariate_normal(np.zeros(9), made.signal(), 400_000)

    def sampled(factor, mean):
        return logsumexp(
            np.log(chance((2 * y - 1) * (mean + factor * f)) + 1e-300).sum(1), b=1 / len(f)
        )

    def value(factor, mean):
        gp = made._replace(B=factor**2 * made.B).gp()
        found, _ = log_evidence(process(gp, mean), labels(y, link), Sites(gp.loc, gp.loc))
        return found.value, found.converged

    (found, converged), gradient = jax.jit(jax.value_and_grad(value, (0, 1), has_aux=True))(
        1.0, 0.5
    )
    assert converged
    assert float(found) == pytest.approx(sampled(1, 0.5), abs=0.04)
    rises = [sampled(1.01, 0.5) - sampled(0.99, 0.5), sampled(1, 0.51) - sampled(1, 0.49)]
    np.testing.assert_allclose(gradient, np.array(rises) / 0.02, atol=0.05)


def test_sites_far_from_settled_give_no_evidence(monkeypatch):
    made = case(n=9)
    gp, y = made.gp(), 1.0 * (made.y > 0)
    problem = process(gp), labels(y, "logit"), Sites(y + 100, 1000 * (0.5 - y))
    assert log_evidence(*problem)[0].converged
    monkeypatch.setattr("mthol.approximate.propagation._MOST_SWEEPS", 1)
    found, _ = log_evidence(*problem)
    assert np.isnan(found.value)
    assert not found.converged
