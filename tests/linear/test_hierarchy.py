import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

from mthol.approximate.latent import Targets
from mthol.approximate.propagation import Sites
from mthol.likelihoods import Bernoulli
from mthol.likelihoods.mixtures import Latent
from mthol.linear import pooling
from mthol.linear import two_level as gaussian
from mthol.linear.evidence import fit_evidence
from mthol.linear.problem import Problem

sizes = st.integers(1, 5)
matching, ONE = jax.jit(Sites.matching), np.ones(1)


@given(sizes, sizes, sizes, sizes, st.integers(0, 99))
def test_the_two_level_posterior_matches_a_dense_one(m, rows, r, q, seed):
    rng = np.random.default_rng(seed)
    S, A, y = (rng.normal(size=(m, rows, *k)) for k in ((r,), (q,), ()))
    design = np.hstack([S.reshape(-1, r), scipy.linalg.block_diag(*A)])
    covariance = np.linalg.inv(np.eye(r + m * q) + design.T @ design)
    shared, local, spread = gaussian.solve(S, A, y)
    expected = covariance @ design.T @ y.ravel()
    np.testing.assert_allclose(np.r_[shared, local.ravel()], expected, atol=1e-10)

    unit = np.eye(r + m * q)
    g, own = spread.deviations(unit[:, :r], unit[:, r:].reshape(-1, m, q).swapaxes(0, 1))
    root = np.hstack([g, *own])
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-10)
    last = design[-rows:]
    np.testing.assert_allclose(
        spread.variance(m - 1, S[-1], A[-1]), np.diag(last @ covariance @ last.T)
    )
    basis = spread.local.basis[-1]
    marginal = np.eye(q) - basis.T @ spread.resolution()[-1] @ basis
    np.testing.assert_allclose(marginal, covariance[-q:, -q:], atol=1e-10)


@pytest.mark.parametrize("known", [0.0, 0.2])
def test_the_variances_maximise_the_dense_evidence(known, monkeypatch):
    # The dense model below gives all the tasks the same variances.
    monkeypatch.setattr(pooling, "_SPREAD", 1e-3)
    rng = np.random.default_rng(0)
    task, x = np.repeat(np.arange(30), 8), rng.normal(size=240)
    row_noise = known * rng.random(240)
    y = (0.6 + 0.4 * rng.normal(size=30))[task] * x + 0.5 * rng.normal(size=30)[task]
    y += np.sqrt(0.16 + row_noise) * rng.normal(size=240)
    same, products = task[:, None] == task, np.outer(x, x)

    def loss(log_scales):
        shared, slope, level, noise = scales = np.exp(log_scales)
        K = 25 + shared**2 * products + same * (slope**2 * products + level**2)
        prior = stats.halfnorm(scale=[2.5, 2.5, 1, 1]).logpdf(scales) + log_scales
        K += np.diag(noise**2 + row_noise)
        return -stats.multivariate_normal(cov=K).logpdf(y) - prior.sum()

    expected = np.exp(optimize.minimize(loss, np.full(4, -1.0), tol=1e-3).x)
    row_noise_or_none = row_noise if known else None
    problem = Problem(x[:, None], task, y, np.ones(240), row_noise_or_none, 30, np.ones(1, bool))
    found = fit_evidence(problem).parts[0].variances
    levels = [v.level for v in (found.shared, found.inputs, found.intercept, found.noise)]
    np.testing.assert_allclose(np.exp(np.array(levels) / 2), expected, rtol=0.02)


@given(st.floats(-8, 8), st.floats(0.01, 10), st.sampled_from([0.0, 1.0]))
def test_logistic_integrals_match_quadrature(mean, std, y):
    f = np.linspace(mean - 10 * std, mean + 10 * std, 20_001)
    tilted = stats.norm(mean, std).pdf(f) * special.expit((2 * y - 1) * f)
    mass, first, second = (integrate.trapezoid(tilted * f**k, f) for k in range(3))
    cavity = np.array([mean]), np.array([std**2])
    odds = Bernoulli().scores(Latent(*(x[None] for x in cavity), ONE[None]))
    assert (2 * y - 1) * odds[0] == pytest.approx(special.logit(mass), abs=2e-3)

    with jax.enable_x64(True):
        sites = jax.device_get(matching(Targets(Bernoulli(), np.array([y]), ONE, ONE), *cavity))
    variance = 1 / (std**-2 + sites.precision[0])
    assert variance == pytest.approx(second / mass - (first / mass) ** 2, 0.01)
    matched = variance * (mean / std**2 + sites.shift[0])
    assert matched == pytest.approx(first / mass, abs=0.005 * std)
