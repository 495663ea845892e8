"""The high-order prior on the matrix that relates a task's intercept and slopes."""

import jax
import numpy as np
import pytest
from scipy import stats

from mthol import HighOrderMatrixT
from mthol.gp.model.terms.effects_matrix import TriangleCoordinates, coordinates_of, triangle_at

pytestmark = pytest.mark.usefixtures("x64")


def test_the_density_is_that_of_the_gram_matrix_with_a_numerical_jacobian():
    """A square W of density p(W) gives its Gram matrix S the density p(W) / √det S."""
    prior = TriangleCoordinates(3, 2.5)

    def gram_entries(coordinates):
        R = triangle_at(coordinates, 3)
        return (R.T @ R)[np.triu_indices(3)]

    gaps = []
    for coordinates in np.random.default_rng(0).normal(0, 0.5, (4, 6)):
        R = triangle_at(coordinates, 3)
        expected = HighOrderMatrixT(3, 3, 2.5).log_prob(R) - np.linalg.slogdet(R)[1]
        expected += np.linalg.slogdet(jax.jacfwd(gram_entries)(coordinates))[1]
        gaps.append(prior.log_prob(coordinates) - expected)
    assert np.ptp(gaps) < 1e-9


def test_the_order_of_the_effects_does_not_change_the_density():
    prior, W = TriangleCoordinates(3, 2.0), np.random.default_rng(0).normal(size=(3, 3))
    densities = [
        prior.log_prob(coordinates_of(np.linalg.qr(W[:, order]).R))
        for order in ([0, 1, 2], [2, 0, 1])
    ]
    assert densities[0] == pytest.approx(densities[1])


def test_draws_have_the_correlations_of_the_whole_matrix():
    def correlations(W):
        S = np.asarray(W.mT @ W)
        return S[:, 0, 1] / np.sqrt(S[:, 0, 0] * S[:, 1, 1])

    coordinates = TriangleCoordinates(2, 2.0).sample(jax.random.key(0), (2000,))
    found = correlations(jax.vmap(lambda x: triangle_at(x, 2))(coordinates))
    expected = correlations(HighOrderMatrixT(2, 2, 2.0).sample(jax.random.key(1), (2000,)))
    assert stats.ks_2samp(found, expected).pvalue > 0.01
