import numpy as np
import pytest
import scipy.sparse
import simulate
from sklearn.decomposition import KernelPCA
from sklearn.metrics.pairwise import rbf_kernel

from mthol import MultiTaskClassifier, MultiTaskRegressor, baselines, kernels
from mthol.linear.kernel_map import KernelMap
from mthol.tables.schema import Rows

REGRESSORS = [getattr(baselines, name) for name in baselines.__all__ if "Regressor" in name]


@pytest.mark.parametrize("n", [40, 1100])
def test_components_are_those_of_kernel_pca(n):
    X, new = np.split(np.random.default_rng(0).normal(size=(n + 5, 2)) * [1, 2], [n])
    rows = Rows.of(X, np.zeros(n, int), X[:, 0])
    ours = KernelMap.start(kernels.RBF(1.5), rows, False).on(X, 6).apply(new)
    theirs = KernelPCA(6, kernel="precomputed").fit(rbf_kernel(X, gamma=1 / 4.5))
    expected = theirs.transform(rbf_kernel(new, X, gamma=1 / 4.5))
    np.testing.assert_allclose(np.abs(ours), np.abs(expected), atol=1e-6)


def waves(seed):
    X, _ = simulate.table(np.zeros((4, 1)), 40, seed=seed)
    noise = 0.1 * np.random.default_rng(seed + 10).normal(size=len(X))
    return X, np.sin(3 * X.x0) * (1 + X.task / 20) + noise


@pytest.mark.parametrize("model", [MultiTaskRegressor, *REGRESSORS])
def test_a_kernel_fits_a_curve(model):
    fitted = model("task", kernel="rbf", num_components=12).fit(*waves(0))
    X, y = waves(1)
    assert fitted.score(X[X.x0.abs() < 1.8], y[X.x0.abs() < 1.8]) > 0.9
    mean, std = fitted.predict(X[:2].assign(task=9, x0=[-0.5, 0.5]), return_std=True)
    np.testing.assert_allclose(mean, [-1.05, 1.05], atol=0.25)
    assert (std > 0.05).all()


@pytest.mark.parametrize(
    "model", [MultiTaskClassifier, baselines.SeparateSVM, baselines.MTRLClassifier]
)
def test_sparse_input_stays_sparse(model):
    X, f = simulate.small()
    narrow = scipy.sparse.csr_array(X[["task", "x0", "x1", "x2"]].to_numpy())
    wide = scipy.sparse.hstack([narrow, scipy.sparse.csr_array((len(f), 300_000))], "csr")
    fitted = model(0, kernel="linear").fit(wide, f > 0)
    assert fitted.score(wide, f > 0) > 0.85
    expected = model(0, kernel="linear").fit(narrow, f > 0).predict_proba(narrow)
    np.testing.assert_allclose(fitted.predict_proba(wide), expected, atol=1e-6)


def test_the_fit_is_described_by_its_components():
    model = MultiTaskRegressor("task", kernel="linear").fit(*simulate.small())
    assert list(model.input_names_) == ["component_1", "component_2", "component_3"]
    assert "component_3" in model.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "poly"}, "kernel must be"),
        ({"kernel": "rbf", "num_components": 0}, "num_components must be"),
        ({"kernel": "rbf", "shared_columns": ["x0"]}, "none can be shared"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor("task", **options).fit(*simulate.small())
