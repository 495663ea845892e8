import numpy as np
import pytest

from mthol import MultiTaskRegressor
from mthol.experiments.protocol import PROTOCOLS

pytestmark = pytest.mark.usefixtures("real_data")


def test_school_is_predicted_better_than_in_the_paper_with_honest_intervals():
    errors, covered = [], []
    for seed in range(10):
        train, test = PROTOCOLS["school"]._replace(share=0.1).split(seed)
        mean, std = MultiTaskRegressor("school").fit(train.X, train.y).predict(test.X, True)
        errors.append(np.mean((mean - test.y) ** 2) / np.var(test.y))
        covered.append(np.mean(np.abs(mean - test.y) < 1.645 * std))
    assert np.mean(errors) <= 0.657
    assert 0.87 <= np.mean(covered) <= 0.93
