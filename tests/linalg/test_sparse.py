import jax
import numpy as np
import pytest
import scipy.sparse

from mthol.linalg.sparse import as_rows

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("keep_bytes", [0, 1e9])
def test_compiled_products_are_the_dense_ones(keep_bytes):
    """With empty rows, a full one, repeats, and columns that only one side has."""
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(2, 70, 1500)) * (rng.random((2, 70, 1500)) < 0.02)
    X[[0, 5, 69]], X[3] = 0, rng.normal(size=1500)
    X[:, :40] = 0
    mine, theirs = np.r_[0, 3, 3, rng.permutation(70), 69], np.r_[5, rng.permutation(70)]
    left, right, empty = (as_rows(scipy.sparse.csr_array(A), keep_bytes) for A in (X, Z, 0 * Z))
    products = jax.jit(lambda a, b: a[mine].products(b[theirs]))
    for other, dense in (left, X), (right, Z), (empty, 0 * Z):
        np.testing.assert_allclose(products(left, other), X[mine] @ dense[theirs].T, atol=1e-10)
