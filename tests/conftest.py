import os
from importlib.metadata import version

# The tests' time is nearly all compiling, which these settings make several times quicker. Child
# processes inherit them. Set JAX_DISABLE_MOST_OPTIMIZATIONS=0 to test the code that users get.
if os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1" and version("jax") < "0.11":
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

import jax
import matplotlib
import pytest
from hypothesis import settings

from mthol.inference import compiled

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def room_for_compiled_code():
    compiled.trim()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def optimized():
    """For modules with long chains, whose time is in running and not in compiling."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def real_data():
    if not os.environ.get("MTHOL_DATA"):
        pytest.skip("MTHOL_DATA is unset, so the large data sets are not available")
