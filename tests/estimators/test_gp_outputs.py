"""A user's own sums of kernels fit at every size, and the export's groups agree."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mthol import MultiTaskGPClassifier, MultiTaskGPRegressor, kernels


def waves(rows, seed=0):
    rng = np.random.default_rng(seed)
    task = np.arange(2).repeat(rows)
    X = pd.DataFrame(rng.uniform(-2, 2, (len(task), 2)), columns=["a", "b"]).assign(task=task)
    f = np.sin(X.a + 2 * task).to_numpy()
    return X, rng.normal(f, 0.2), f


@pytest.mark.parametrize(
    ("kernel", "rows", "lengths"), [("rbf", 16, 1), ("rbf", 40, 2), (kernels.RBF(1.0), 40, 1)]
)
def test_each_task_has_its_own_lengths_of_a_named_kernel(kernel, rows, lengths):
    X, y, f = waves(rows)
    model = MultiTaskGPRegressor("task", kernel={"own": kernel}).fit(X, y)
    assert np.sqrt(np.mean((model.predict(X) - f) ** 2)) < 0.2
    stretch = model.to_arviz(pointwise=False)["posterior"]["own.stretch"]
    assert stretch.shape == (1, 1, 2, lengths)


def test_replicates_are_drawn_from_the_densities_that_are_exported():
    """A dense leave-one-out is the reference. In-sample draws would lie far nearer to y."""
    x = np.linspace(0, 10, 12)[:, None]
    y = np.sin(x[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=12)
    fixed = {"noise": 0.1, "lengthscale": 0.7}
    options = {"inference": "nuts", "num_chains": 1, "num_warmup": 100, "num_samples": 600}
    data = MultiTaskGPRegressor(kernel="rbf", fixed=fixed, **options).fit(x, y).to_arviz()
    replicates = data["posterior_predictive"]["y"].values[0]
    means, stds = [], []
    for variance in data["posterior"]["task_covariance"].values.ravel():
        # The task's mean has the prior spread of three of its standard deviations.
        K = variance * np.exp(-((x - x.T) ** 2) / (2 * 0.7**2)) + 9 * y.var(ddof=1)
        precision = np.linalg.inv(K + 0.01 * np.eye(12))
        means.append(y - precision @ (y - y.mean()) / np.diag(precision))
        stds.append(np.diag(precision) ** -0.5)
    expected = stats.norm(means, stds)
    np.testing.assert_allclose(data["log_likelihood"]["y"][0], expected.logpdf(y), atol=0.02)
    assert stats.kstest(expected.cdf(replicates).ravel(), "uniform").pvalue > 0.001


def test_replicated_classes_are_as_often_right_as_their_exported_probabilities():
    x = np.arange(200.0)[:, None]
    y = np.random.default_rng(0).random(200) < 0.5
    # At this length a row informs no other, so only a draw that saw its label can beat a coin.
    fixed = {"lengthscale": 0.01, "shared_scale": 5.0}
    data = MultiTaskGPClassifier(kernel="rbf", fixed=fixed).fit(x, y).to_arviz()
    right = np.mean(data["posterior_predictive"]["y"].values == y)
    assert right == pytest.approx(np.exp(data["log_likelihood"]["y"].values).mean(), abs=0.11)


def test_save_says_that_the_file_holds_the_data():
    for kind in (MultiTaskGPRegressor, MultiTaskGPClassifier):
        assert "holds the training data" in kind.save.__doc__
