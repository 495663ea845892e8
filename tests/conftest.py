import os

import jax
import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def real_data():
    if not os.environ.get("MTHOL_DATA"):
        pytest.skip("MTHOL_DATA is unset, so the large data sets are not available")
