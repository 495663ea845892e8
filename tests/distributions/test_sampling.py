import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import Predictive
from scipy import stats

from mthol import HighOrderMatrixNormal, HighOrderMatrixT
from mthol.distributions import SpectralPowerTransform

KEY = jax.random.key(0)
OMEGA = np.array([[1.0, 0.6, 0.0], [0.6, 2.0, -0.5], [0.0, -0.5, 0.7]])
both = pytest.mark.parametrize(
    "make",
    [
        lambda t, **k: HighOrderMatrixNormal(4, t, jnp.asarray(OMEGA), **k),
        lambda t, **k: HighOrderMatrixT(4, 3, t, **k),
    ],
    ids=["normal", "t"],
)


def draw(distribution, n):
    return np.asarray(jax.jit(lambda: distribution.sample(KEY, (n,)))())


def within_four_standard_errors(draws, expected):
    return (np.abs(draws.mean(0) - expected) < 4 * stats.sem(draws)).all()


@pytest.mark.parametrize(("d", "degree"), [(6, 2), (3, 3), (2, 2)])
def test_samples_obey_theorems_2_and_3(x64, d, degree):
    loc = np.arange(3.0 * d).reshape(d, 3)
    W = draw(HighOrderMatrixNormal(d, degree, OMEGA, loc=loc), 20_000)
    assert within_four_standard_errors(W, loc)
    powered = np.linalg.matrix_power((W - loc).mT @ (W - loc), degree)
    assert within_four_standard_errors(powered, d * OMEGA)


@pytest.mark.parametrize(("d", "m"), [(4, 2), (3, 3), (2, 5)])
def test_t_samples_match_mixing_over_an_inverse_wishart(x64, d, m):
    n, t, rng = 4000, 1.6, np.random.default_rng(0)
    omega = stats.invwishart(m + 2, (2 + min(d, m)) / max(d, m) * np.eye(m), seed=0).rvs(n)
    u, s, vt = np.linalg.svd(rng.normal(size=(n, d, m)) @ np.linalg.cholesky(omega).mT, False)
    expected = 0.5 * np.sqrt(max(d, m)) * u * s[:, None] ** (1 / t) @ vt
    W = draw(HighOrderMatrixT(d, m, t, scale=0.5), n)
    for statistic in (lambda A: A[:, 0, 0], lambda A: A[:, -1, -1], np.linalg.cond):
        assert stats.ks_2samp(statistic(W), statistic(expected)).pvalue > 0.001


@both
def test_the_gradient_of_a_draw_matches_finite_differences(x64, make):
    size = jax.jit(lambda t: jnp.sin(make(t).rsample(KEY)).sum())
    assert jax.grad(size)(1.8) == pytest.approx(float(size(1.80001) - size(1.79999)) / 2e-5, 1e-5)


@both
@pytest.mark.parametrize("double", [False, True])
def test_batches_vmap_and_expand_agree_in_both_precisions(make, double):
    with jax.enable_x64(double), jax.numpy_rank_promotion("allow"):
        degrees = jnp.array([0.7, 1.0, 2.5])
        W = jax.jit(lambda t: make(t).expand((2, 3)).sample(KEY, (5,)))(degrees)
        assert W.shape == (5, 2, 3, 4, 3)
        assert W.dtype == ("float64" if double else "float32")
        assert not np.allclose(W[:, 0], W[:, 1])
        batched = jax.jit(lambda d, W: d.log_prob(W))(make(degrees), W)
        mapped = jax.jit(jax.vmap(lambda t, W: make(t).log_prob(W), (0, 2), 2))(degrees, W)
        assert batched.dtype == W.dtype
        np.testing.assert_allclose(batched, mapped, rtol=1e-4)
        built = jax.vmap(make)(degrees)
        np.testing.assert_allclose(
            jax.jit(jax.vmap(lambda d, W: d.log_prob(W)))(built, W[0, 0]), batched[0, 0], rtol=1e-4
        )


@both
def test_single_precision_is_close_to_double(make):
    W = np.random.default_rng(0).normal(size=(4, 3))
    single = float(jax.jit(make(2.5).log_prob)(W))
    with jax.enable_x64(True):
        assert single == pytest.approx(float(jax.jit(make(2.5).log_prob)(W)), 1e-5)


@both
def test_plates_and_predictive(make):
    def model():
        degree = numpyro.sample("degree", dist.LogNormal(0.5, 0.3))
        with numpyro.plate("group", 2):
            numpyro.sample("W", make(degree))

    W = jax.jit(Predictive(model, num_samples=6))(KEY)["W"]
    assert W.shape == (6, 2, 4, 3)
    assert np.isfinite(W).all()


@both
def test_bad_arguments_are_refused(make):
    with pytest.raises(ValueError, match="invalid degree"):
        make(0.0, validate_args=True)
    with pytest.raises(ValueError, match="loc has shape"):
        make(2, loc=np.zeros(4))
    with pytest.raises(ValueError, match="one column per task"):
        make(2).log_prob(np.ones((3, 4)))


def test_float32_stays_float32_when_float64_is_enabled(x64):
    eye = np.eye(3, dtype="float32")
    for prior in (HighOrderMatrixNormal(3, 2, eye), HighOrderMatrixT(3, 3, 2, scale=eye[0, 0])):
        assert jax.eval_shape(prior.sample, KEY).dtype == "float32"
        assert jax.eval_shape(prior.log_prob, eye).dtype == "float32"


def test_the_covariance_is_given_once_and_is_positive_definite():
    with pytest.raises(ValueError, match="exactly one"):
        HighOrderMatrixNormal(3, 2)
    with pytest.raises(ValueError, match="invalid covariance_matrix"):
        HighOrderMatrixNormal(3, 2, -np.eye(2), validate_args=True)


def test_the_transform_turns_a_matrix_normal_into_the_prior(x64):
    base = dist.MultivariateNormal(np.zeros((5, 3)), OMEGA).to_event(1)
    W = np.random.default_rng(0).normal(size=(5, 3))
    moved = jax.jit(lambda t: dist.TransformedDistribution(base, t).log_prob(W))
    transform = SpectralPowerTransform(1 / 2.5)
    assert moved(transform) == pytest.approx(
        float(HighOrderMatrixNormal(5, 2.5, OMEGA).log_prob(W))
    )
    np.testing.assert_allclose(transform.inv(transform(W)), W)
