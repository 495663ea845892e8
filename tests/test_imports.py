import subprocess
import sys

import pytest


def test_importing_loads_no_jax_and_then_changes_no_setting():
    code = """
import sys, mthol.cli
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
from mthol import *
assert {name: jax.config.values[name] for name in before} == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("modules", ["numpyro.distributions, mthol.models", "mthol.baselines"])
def test_arviz_may_be_imported_first(modules):
    code = f"import arviz, {modules}, numpyro; numpyro.handlers.seed(numpyro.factor, 0)('a', 0.0)"
    subprocess.run([sys.executable, "-c", code], check=True)
