import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from mthol import HighOrderMatrixNormal, HighOrderMatrixT
from mthol.distributions import printed_unnormalized_log_prob

pytestmark = pytest.mark.usefixtures("x64")
SHAPES = [(5, 3), (3, 3), (2, 4)]


def power(W, t):
    u, s, vt = np.linalg.svd(W, full_matrices=False)
    return u * s**t @ vt


def differences(f, W, h=1e-5):
    steps = h * np.eye(W.size).reshape(-1, *W.shape)
    return np.array([np.ravel(f(W + e) - f(W - e)) for e in steps]) / (2 * h)


def covariance(m):
    return stats.wishart(m + 3, np.eye(m) / (m + 3), seed=1).rvs().reshape(m, m)


def log_prob(distribution, W):
    return float(jax.jit(lambda d, W: d.log_prob(W))(distribution, W))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("degree", [0.6, 1.7, 3])
def test_log_prob_agrees_with_a_numerical_jacobian(shape, degree):
    d, m = shape
    W, loc = np.random.default_rng(0).normal(size=(2, *shape)) * 0.7
    jacobian = np.linalg.slogdet(differences(lambda A: power(A, degree), W))[1]
    expected = stats.matrix_normal(colcov=covariance(m), rowcov=np.eye(d)).logpdf(power(W, degree))
    normal = HighOrderMatrixNormal(d, degree, covariance(m), loc=loc)
    assert log_prob(normal, W + loc) == pytest.approx(expected + jacobian, abs=1e-6)

    if not hasattr(stats, "matrix_t"):
        pytest.skip("this SciPy has no matrix t to compare with")
    df, unit = 4.5, 0.8 * np.sqrt(max(shape))
    psi = (df + min(shape) - 1) / max(shape)
    t = stats.matrix_t(row_spread=np.eye(d), col_spread=psi * np.eye(m), df=df)
    expected = t.logpdf(power(W / unit, degree)) + jacobian - d * m * degree * np.log(unit)
    prior = HighOrderMatrixT(d, m, degree, df, scale=0.8, loc=loc)
    assert log_prob(prior, W + loc) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("d", "m"), SHAPES)
def test_degree_one_is_the_matrix_normal_even_at_a_singular_matrix(d, m):
    prior = HighOrderMatrixNormal(d, 1, scale_tril=np.linalg.cholesky(covariance(m)))
    reference = stats.matrix_normal(rowcov=np.eye(d), colcov=covariance(m), seed=0)
    for W in (reference.rvs(), np.ones((d, m)), np.zeros((d, m))):
        value, gradient = jax.jit(jax.value_and_grad(prior.log_prob))(W)
        assert value == pytest.approx(reference.logpdf(W), abs=1e-9)
        np.testing.assert_allclose(gradient, -W @ np.linalg.inv(covariance(m)), atol=1e-9)


def mass(log_density, d):
    """Integrate a rotation-invariant density on d x 2 matrices over its singular values."""
    log_s = np.linspace(-9, 9, 361)
    a, b = (s.ravel() for s in np.meshgrid(np.exp(log_s), np.exp(log_s + 0.025)))
    W = np.zeros((len(a), d, 2))
    W[:, 0, 0], W[:, 1, 1] = a, b
    volume = np.abs(a**2 - b**2) * (a * b) ** (d - 1)
    gaussian = stats.norm.logpdf(W).sum((1, 2))
    return (volume @ np.exp(jax.jit(log_density)(W))) / (volume @ np.exp(gaussian))


@pytest.mark.parametrize("degree", [1.5, 2])
def test_both_densities_integrate_to_one(degree):
    assert mass(HighOrderMatrixNormal(4, degree, np.eye(2)).log_prob, 4) == pytest.approx(1, 0.01)
    wide = HighOrderMatrixT(2, 4, degree)
    assert mass(lambda W: wide.log_prob(W.mT), 4) == pytest.approx(1, 0.01)


def test_the_printed_form_does_not_integrate_to_one():
    assert mass(lambda W: printed_unnormalized_log_prob(W, 2, np.eye(2)), 4) == pytest.approx(
        3.6, 0.02
    )


def test_the_printed_form_is_the_papers_formula():
    W, omega, t = np.random.default_rng(0).normal(size=(5, 3)), covariance(3), 3
    S = W.T @ W
    lam = np.linalg.eigvalsh(S)
    F = [sum(a**k * b ** (t - 1 - k) for k in range(t)) for a in lam for b in lam]
    expected = (t - 1) * (5 - 3 - 1) / 2 * np.log(lam).sum() + np.log(F).sum()
    expected -= np.trace(np.linalg.solve(omega, np.linalg.matrix_power(S, t))) / 2
    expected -= 7.5 * np.log(2 * np.pi) + 2.5 * np.linalg.slogdet(omega)[1]
    assert printed_unnormalized_log_prob(W, t, omega) == pytest.approx(expected)
    with pytest.raises(ValueError, match="at least as many rows"):
        printed_unnormalized_log_prob(W.T, t, np.eye(5))


def test_a_scalar_of_degree_below_one_integrates_to_one():
    density = jax.jit(lambda w: HighOrderMatrixT(1, 1, 0.5).log_prob(jnp.full((1, 1), w)))
    half, _ = integrate.quad(lambda u: np.exp(density(np.exp(u)) + u), -60, 60, limit=200)
    assert 2 * half == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(("d", "m"), SHAPES)
@pytest.mark.parametrize("kind", ["normal", "t"])
def test_gradients_are_right_where_singular_values_meet(d, m, kind):
    def density(W, t):
        if kind == "t":
            return HighOrderMatrixT(d, m, t).log_prob(W)
        return HighOrderMatrixNormal(d, t, covariance(m)).log_prob(W)

    value, gradient = jax.jit(density), jax.jit(jax.grad(density, (0, 1)))
    for W in (np.eye(d, m), np.random.default_rng(0).normal(size=(d, m))):
        in_W, in_t = gradient(W, 2.3)
        expected = differences(lambda A: value(A, 2.3), W).reshape(d, m)
        np.testing.assert_allclose(in_W, expected, rtol=1e-6, atol=1e-6)
        assert in_t == pytest.approx(float(value(W, 2.30001) - value(W, 2.29999)) / 2e-5, 1e-6)


def test_a_singular_matrix_has_no_density_above_degree_one():
    W = np.diag([1.0, 0.0])
    for prior in (HighOrderMatrixT(2, 2, 2), HighOrderMatrixNormal(2, 2, np.eye(2))):
        assert log_prob(prior, W) == -np.inf
    assert np.isfinite(log_prob(HighOrderMatrixT(2, 2, 1), W))


def test_huge_values_do_not_give_nan():
    W = np.random.default_rng(0).normal(size=(3, 2)) * 1e60
    assert np.isfinite(log_prob(HighOrderMatrixT(3, 2, 8), W))
    assert log_prob(HighOrderMatrixNormal(3, 8, np.eye(2)), W) == -np.inf


@pytest.mark.parametrize(("d", "m"), [(4, 2), (2, 3)])
def test_the_conditional_of_omega_obeys_bayes_rule(d, m):
    W, omega, t = np.random.default_rng(0).normal(size=(d, m)), covariance(m), 2.2
    prior, unit = HighOrderMatrixT(d, m, t, scale=0.7), 0.7 * np.sqrt(max(d, m))
    psi = (2 + min(d, m)) / max(d, m)
    joint = stats.invwishart(m + 2, psi * np.eye(m)).logpdf(omega) - d * m * np.log(unit)
    joint += log_prob(HighOrderMatrixNormal(d, t, omega), W / unit)
    conditional = prior.covariance_given(W)
    assert conditional.log_prob(omega) == pytest.approx(joint - log_prob(prior, W))


@given(st.integers(0, 2**31), st.floats(0.3, 5), st.floats(0.01, 100))
def test_the_t_density_is_invariant_to_rotation_and_equivariant_to_scale(seed, degree, scale):
    W = np.random.default_rng(seed).normal(size=(5, 3))
    left, right = (stats.ortho_group.rvs(k, random_state=seed) for k in (5, 3))
    with jax.enable_x64(True):
        moved = HighOrderMatrixT(5, 3, degree, scale=scale).log_prob(scale * left @ W @ right)
        expected = HighOrderMatrixT(5, 3, degree).log_prob(W) - 15 * np.log(scale)
    assert float(moved) == pytest.approx(float(expected), abs=1e-8)
