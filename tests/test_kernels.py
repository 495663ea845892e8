import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import kernels as reference

from mthol.kernels import RBF, Kernel, Linear, Matern12, Matern32, Matern52

pytestmark = pytest.mark.usefixtures("x64")
SMOOTHNESS = {RBF: np.inf, Matern12: 0.5, Matern32: 1.5, Matern52: 2.5}


@pytest.mark.parametrize("p", [2, 5])
@pytest.mark.parametrize("kind", SMOOTHNESS)
def test_values_and_gradients_are_scikit_learns(kind, p):
    rng = np.random.default_rng(p)
    X, lengths = rng.normal(size=(6, p))[[0, 1, 2, 3, 4, 5, 0]] + 1e5, rng.uniform(0.5, 2, p)
    K, slopes = reference.Matern(lengths, nu=SMOOTHNESS[kind])(X, eval_gradient=True)
    np.testing.assert_allclose(kind(lengths)(X, X), K, atol=1e-9)
    found = jax.jit(jax.jacrev(lambda logs: kind(jnp.exp(logs))(X, X)))(np.log(lengths))
    np.testing.assert_allclose(found, slopes, atol=1e-8)


@given(st.integers(0, 1000), st.floats(0.1, 10))
def test_sums_and_products(seed, c):
    X = np.random.default_rng(seed).normal(size=(7, 5))
    kernel = np.float64(c) * RBF(c) * Matern32([1, 2]).on([4, 0]) + Linear(2) + 3
    expected = c * reference.RBF(c)(X) * reference.Matern([1, 2])(X[:, [4, 0]]) + X @ X.T / 4 + 3
    np.testing.assert_allclose(kernel(X, X), expected, atol=1e-10)
    np.testing.assert_allclose(kernel.diagonal(X), np.diag(expected), atol=1e-10)


def test_sparse_inputs_give_what_dense_ones_do():
    X = scipy.sparse.random_array((7, 30), density=0.2, random_state=0).tocsr()
    dense = X.toarray()
    expected = dense @ dense[:3].T / 4 + reference.RBF(3)(dense, dense[:3])
    np.testing.assert_allclose((Linear(2.0) + RBF(3.0))(X, X[:3]), expected, atol=1e-12)


def test_a_users_kernel_has_a_diagonal_and_a_gradient():
    class Square(Kernel):
        offset: float

        def __call__(self, X, Z):
            return (self.offset + X @ Z.T) ** 2

    X = jnp.array([[1.0], [2.0]])
    assert Square(1.0).diagonal(X).tolist() == [4, 25]
    assert jax.grad(lambda k: k.diagonal(X).sum())(Square(1.0)).offset == 2 * 2 + 2 * 5


def test_mistakes_are_named():
    class Undeclared(Kernel):
        def __post_init__(self):
            vars(self)["period"] = 1.0

    X = np.ones((2, 3))
    with pytest.raises(ValueError, match="above 0"):
        RBF([1.0, 0.0])
    with pytest.raises(ValueError, match="X has 3 inputs"):
        RBF([1.0, 2.0])(X, X)
    with pytest.raises(ValueError, match="there are 3 inputs"):
        RBF().on([3])(X, X)
    with pytest.raises(TypeError, match="period: float"):
        jax.tree.leaves(Undeclared())
