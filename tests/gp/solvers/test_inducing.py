import jax
import numpy as np
import pytest
from dense_gp import case, relative_error
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from mthol.solvers import FITC, PITC, VAR

pytestmark = pytest.mark.usefixtures("x64")
CASE, NEW = case(n=40, p=4), case(n=8, p=4, seed=1)[:2]


@pytest.mark.parametrize("kind", [VAR, FITC, PITC])
def test_with_every_row_inducing_each_is_the_exact_gp(kind):
    solver = kind(0, num_inducing=40)
    found, gradient = CASE.value_and_gradient(solver)
    assert float(found.value) == pytest.approx(CASE.log_density(), abs=1e-6)
    assert max(map(relative_error, gradient, CASE.gradient())) < 1e-6
    mean, variance = CASE.gp(solver).condition(CASE.y).predict(*NEW)
    assert relative_error(mean, CASE.posterior(*NEW)[0]) < 1e-6
    assert relative_error(variance, np.diag(CASE.posterior(*NEW)[1])) < 1e-6


@pytest.mark.parametrize("kind", [VAR, FITC, PITC])
def test_with_few_each_is_its_formula(kind):
    U, K = np.arange(7), CASE.signal()
    Q = K[:, U] @ np.linalg.solve(K[np.ix_(U, U)], K[U])
    block = np.argsort(np.argsort(CASE.task, kind="stable")) // 7
    kept = {VAR: 0, FITC: np.eye(40), PITC: block[:, None] == block}[kind]
    expected = multivariate_normal(cov=Q + kept * (K - Q) + np.diag(CASE.noises)).logpdf(CASE.y)
    expected -= (kind is VAR) * (np.diag(K - Q) / CASE.noises).sum() / 2
    assert float(CASE.gp(kind(rows=U)).log_prob(CASE.y)) == pytest.approx(expected, abs=1e-6)


bound = jax.jit(lambda made, key: made.gp(VAR(key, num_inducing=25)).log_prob(made.y))


@given(st.integers(0, 1000), st.floats(-3, 1))
def test_the_variational_bound_never_exceeds_the_evidence(seed, log_noise):
    made = case(n=40, seed=seed, noise=10**log_noise)
    assert bound(made, jax.random.key(seed)) <= made.log_density()
